---
argument_specs:
  main:
    short_description: Keeps unattended-upgrades from replacing NVIDIA's driver
    description: The hold lasts until the cluster is removed. An upgrade by hand still works.
    options:
      meslab_project:
        description: What the cluster is called on the host.
        type: str
        required: true
      meslab_cards:
        description: The real GPUs that the host's agents use. Without any, nothing is held.
        type: list
        default: []
