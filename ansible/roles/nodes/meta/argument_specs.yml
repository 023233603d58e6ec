---
argument_specs:
  main:
    short_description: Runs the host's nodes from a compose file, on the host's network
    description:
      - A node whose settings have changed is replaced, which ends its tasks. The others go on.
      - The engine restarts a node that exits, and starts all of them after a reboot.
    options:
      meslab_nodes:
        description:
          - The host's nodes by their names. Each has the keys below.
          - C(role) is master, agent, zookeeper or marathon, and C(port) is where it listens.
          - >-
            C(flags), of a master or an agent, are passed to Mesos as they are. Among them are
            resources, attributes, isolation and nvidia_gpu_devices.
          - C(gpus_granted), of an agent, is how many GPUs its container has.
          - C(service) is its part of the compose file, with the start of its command.
        type: dict
        required: true
      meslab_files:
        description: Files that nodes mount, by their paths on the host, each with its local path.
        type: dict
      meslab_secrets:
        description: Further files that nodes mount, by their paths on the host, each with its text.
        type: dict
      meslab_labels:
        description: The labels by which meslab knows the cluster's containers.
        type: dict
        required: true
      nodes_kept:
        description: The nodes whose containers are not replaced, even if their settings differ.
        type: list
        elements: str
        default: []
      nodes_patience:
        description: Seconds to wait for each node to listen. With 0, the play does not wait.
        type: int
        default: 120
