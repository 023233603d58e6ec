"""A task that fits a line with PyTorch on its GPU, and prints a report as JSON.

In a gang, the tasks also add up their ranks with NCCL.
"""

import json
import os

import torch

inputs = torch.linspace(-1, 1, 256, device="cuda").unsqueeze(1)
model = torch.nn.Linear(1, 1).to("cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
for _ in range(200):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(inputs), 3 * inputs + 2).backward()
    optimizer.step()
report = {
    "gpus": torch.cuda.device_count(),
    "line": [round(model.weight.item(), 2), round(model.bias.item(), 2)],
}
if "RANK" in os.environ:
    torch.distributed.init_process_group("nccl")
    total = torch.tensor([int(os.environ["RANK"]) + 1], device="cuda")
    torch.distributed.all_reduce(total)
    report["sum"] = total.item()
    torch.distributed.destroy_process_group()
print(json.dumps(report))
