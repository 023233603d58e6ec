id: /service
container:
  type: MESOS
  docker: {image: "python:3.12-slim"}
cmd: nvidia-smi -L > index.html && exec python3 -m http.server $PORT0
cpus: 0.25
mem: 128
gpus: 1
portDefinitions: [{name: http, port: 0}]
healthChecks:
  - {protocol: MESOS_HTTP, path: /, portIndex: 0, delaySeconds: 0, intervalSeconds: 2}
