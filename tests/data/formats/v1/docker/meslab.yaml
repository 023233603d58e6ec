version: 1
name: lab
driver: docker
images: {base: meslab-lab-base}
mounts: ["/var/tmp/meslab/data:/data:ro"]
agents: {count: 1, gpus: 2, gpu_mode: virtual, gpu_devices: [], resources: "cpus:2;mem:2G"}
