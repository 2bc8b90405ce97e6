"""Muon (Jordan et al. 2024): momentum whose steps are made orthogonal. PyTorch's own takes no convolutions."""

from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.9
# Of the Newton-Schulz iteration that takes all singular values to about 1.
COEFFICIENTS = (3.4445, -4.7750, 2.0315)
ITERATIONS = 5
# The root mean square of a step at a learning rate of 1, as AdamW's.
STEP_SIZE = 0.2


class Muon(torch.optim.Optimizer):
    def __init__(self, kernels: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(kernels, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override, unused-ignore]
        (group,) = self.param_groups
        for kernel in group["params"]:
            velocity = self.state[kernel].setdefault("velocity", torch.zeros_like(kernel))
            velocity.lerp_(kernel.grad, 1 - MOMENTUM)
            direction = _orthogonalize(kernel.grad.lerp(velocity, MOMENTUM).flatten(1))
            kernel.mul_(1 - group["lr"] * group["weight_decay"])
            kernel.sub_(direction.view(kernel.shape), alpha=group["lr"] * STEP_SIZE * direction.shape[1] ** 0.5)


def _orthogonalize(matrix: Tensor) -> Tensor:
    """`matrix` is wider than it is tall."""
    a, b, c = COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        matrix = a * matrix + (b * gram + c * gram @ gram) @ matrix
    return matrix
