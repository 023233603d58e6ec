version: 1
name: lab
driver: embedded
masters: 1
marathon: false
agents:
  - name: gpu
    count: 2
    gpus: 4
    gpu_mode: counted
    resources: "cpus:8;mem:16384;fpgas:{f0,f1}"
    attributes: {hasGpu: true}
    flags: {executor_registration_timeout: 5mins}
  - {name: cpu, gpus: 0, resources: {cpus: 2, mem: 4G, cpus(ml): 1}}
master_flags: {offer_timeout: 30secs}
