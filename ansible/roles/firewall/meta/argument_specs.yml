---
argument_specs:
  main:
    short_description: Closes the cluster's ports to all but its own hosts, and links its bridged tasks
    description:
      - The rules are in chains of their own, and concern only new TCP connections to these ports.
      - They drop in the table mangle, so that no rule in the table filter can admit a stranger.
      - Bridged tasks get a bridge of their own on each host, and a VXLAN tunnel joins the bridges.
      - A unit of systemd restores all this at boot, before the engine starts the nodes.
    options:
      meslab_ports:
        description: The ports of the host's nodes and of their tasks, as in 5050 or 31000-31099.
        type: list
        elements: str
        required: true
      meslab_addresses:
        description: Each node's IPv4 address, by the names that other nodes know it by.
        type: dict
        required: true
      meslab_agent_group:
        description:
          - The id of a group that only the host's agents are in, through their C(group_add).
          - Ports that the kernel picks for that group's processes, such as executors, are closed too.
        type: int
      meslab_task_network:
        description:
          - The host's part of the network of bridged tasks. Without it, the host has none.
          - C(subnet) is the whole network's, and C(gateway) is this host's address in it.
          - C(agent_addresses) are those of the name servers of its agents.
          - C(host_address) is this host's end of the tunnel, and C(port) is the tunnel's UDP port.
        type: dict
