"""Fits a small model with PyTorch, on the task's GPU if that is a real one, and saves the model.

usage: python train.py LEARNING_RATE
"""

import sys

import torch

STEPS = 200


def main(rate: float) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    print(f"Training on {device}.", file=sys.stderr)
    torch.manual_seed(0)
    inputs = torch.randn(256, 4, device=device)
    targets = inputs.sum(dim=1, keepdim=True)
    model = torch.nn.Linear(4, 1).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=rate)
    for _ in range(STEPS):
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    if not loss.isfinite():
        sys.exit(f"The loss diverged at the rate {rate:g}.")
    torch.save(model.state_dict(), f"model-{rate:g}.pt")
    print(f"Saved model-{rate:g}.pt")


if __name__ == "__main__":
    main(float(sys.argv[1]))
