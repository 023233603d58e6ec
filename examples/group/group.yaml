id: /pipeline
apps:
  - id: feeder
    cmd: while date; do sleep 60; done
    cpus: 0.1
    mem: 64
    portDefinitions: []
  - id: worker
    cmd: while nvidia-smi -L; do sleep 60; done
    cpus: 0.25
    mem: 128
    gpus: 1
    instances: 2
    portDefinitions: []
    dependencies: [/pipeline/feeder]
