id: /pair
containers:
  - name: writer
    resources: {cpus: 0.1, mem: 64}
    exec: {command: {shell: "while date; do sleep 60; done"}}
  - name: sidecar
    resources: {cpus: 0.1, mem: 64}
    exec: {command: {shell: "while uptime; do sleep 60; done"}}
