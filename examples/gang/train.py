"""Trains a tiny model with PyTorch's DistributedDataParallel, one rank in each task of a gang.

    meslab run --gang --count 2 --gpus 1 --workdir examples/gang -- python train.py

`--gang` sets RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, which is all that PyTorch needs.
"""

import hashlib
import os
import sys

import torch
import torch.distributed as dist

# Imported after init_process_group, this module would keep the group's threads alive until Python
# exits, and those threads then sometimes abort the process.
import torch.distributed.nn
from torch.nn.parallel import DistributedDataParallel

STEPS = 100
TRUE_WEIGHTS = [[2.0], [-3.0], [0.5], [1.0]]


def train(device: torch.device) -> tuple[torch.Tensor, float]:
    """Fits a linear model, and returns its weights and the last loss."""
    torch.manual_seed(dist.get_rank())  # each rank has its own data
    model = DistributedDataParallel(torch.nn.Linear(4, 1).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    truth = torch.tensor(TRUE_WEIGHTS, device=device)
    for _ in range(STEPS):
        inputs = torch.randn(32, 4, device=device)
        targets = inputs @ truth + 0.1 * torch.randn(32, 1, device=device)
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()  # averages the gradients of all ranks
        optimizer.step()
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach(), loss.item()


def main() -> None:
    if "RANK" not in os.environ:
        sys.exit("RANK is not set. Start this program with `meslab run --gang --count 2`.")
    if torch.cuda.is_available():
        # A task sees only its own GPU, so LOCAL_RANK is 0.
        backend, device = "nccl", torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    else:
        backend, device = "gloo", torch.device("cpu")
    dist.init_process_group(backend)
    rank, size = dist.get_rank(), dist.get_world_size()

    weights, loss = train(device)
    everyones = [torch.empty_like(weights) for _ in range(size)]
    dist.all_gather(everyones, weights)
    dist.destroy_process_group()

    digest = hashlib.sha256(str(weights.tolist()).encode()).hexdigest()[:8]
    print(f"Rank {rank} of {size}, {backend} on {device}: loss {loss:.4f}, weights {digest}")
    if not all(torch.equal(each, weights) for each in everyones):
        sys.exit("The ranks ended with different weights.")
    if rank == 0:
        print(f"All {size} ranks ended with equal weights.")


if __name__ == "__main__":
    main()
