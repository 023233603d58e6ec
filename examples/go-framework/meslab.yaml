marathon: false
agents: {count: 1, gpus: 2, cards: false}
master_flags:
  filter_gpu_resources: true  # as in production: only a framework with GPU_RESOURCES gets offers
