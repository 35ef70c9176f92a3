"""Muon (Jordan et al. 2024): momentum whose singular values are all made about 1.

torch's own takes only 2-D parameters, and computes in bfloat16, which most CPUs emulate.
"""

from typing import Any

import torch
from torch import Tensor

Group = dict[str, Any]
_QUINTIC = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 3


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, after Newton-Schulz iterations that take all but the least values near 1.

    Each iteration multiplies by a polynomial of the Gram matrix. That is far smaller than a convolution's weights, so
    the iterations run on it, and their product is applied once.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    (a, b, c), x = _QUINTIC, matrix / (matrix.norm() + 1e-7)

    def factor(gram: Tensor) -> Tensor:
        polynomial = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        polynomial.diagonal().add_(a)
        return polynomial

    product = latest = factor(gram := x @ x.T)
    for _ in range(_ITERATIONS - 1):
        latest = factor(gram := latest @ gram @ latest)
        product = latest @ product
    return product @ x


class Muon(torch.optim.Optimizer):
    """For `matrices`, each with a row for each output, and decoupled weight decay. AdamW steps the `others`."""

    def __init__(self, matrices: list[Group], others: list[Group], *, momentum: float, nesterov: bool) -> None:
        self._matrices, self._adamw = matrices, torch.optim.AdamW(others or [{"params": []}], betas=(0.9, 0.99))
        super().__init__(matrices + others, {"lr": 0.0, "momentum": momentum, "nesterov": nesterov})
        self._adamw.state = self.state

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        self._adamw.step()
        for group in self._matrices:
            for weight in (own for own in group["params"] if own.grad is not None):
                if not (state := self.state[weight]):
                    state["momentum_buffer"] = torch.zeros_like(weight)
                velocity = state["momentum_buffer"].mul_(group["momentum"]).add_(weight.grad)
                update = weight.grad.add(velocity, alpha=group["momentum"]) if group["nesterov"] else velocity
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(orthogonalised(update.flatten(1)).reshape(weight.shape), alpha=group["lr"])
