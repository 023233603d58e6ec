---
nodes_patience: 120
nodes_kept: []
