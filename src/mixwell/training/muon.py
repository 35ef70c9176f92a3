"""Muon (Jordan et al. 2024): SGD with momentum, with each update orthogonalised so that its singular values are near 1.

`torch.optim.Muon` takes only 2-D parameters, and computes in bfloat16, which most CPUs emulate.
"""

from typing import Any

import torch
from torch import Tensor

ParamGroup = dict[str, Any]
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_STEPS = 3


def newton_schulz(matrix: Tensor) -> Tensor:
    """Approximately orthogonalise a matrix with Newton-Schulz iterations.

    Each iteration multiplies the matrix by a polynomial of its Gram matrix. The Gram matrix is far smaller than a
    convolution's weights, so the iterations run on it, and their product is applied to the matrix once.

    Args:
        matrix: a 2-D float tensor.

    Returns:
        A matrix of the same shape, dtype and singular vectors, with all but the smallest singular values near 1.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return newton_schulz(matrix.T).T
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    x = matrix / (matrix.norm() + 1e-7)

    def polynomial(gram: Tensor) -> Tensor:
        """Return a·I + b·G + c·G² for the Gram matrix G."""
        result = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        result.diagonal().add_(a)
        return result

    gram = x @ x.T
    product = factor = polynomial(gram)
    for _ in range(_NEWTON_SCHULZ_STEPS - 1):
        gram = factor @ gram @ factor
        factor = polynomial(gram)
        product = factor @ product
    return product @ x


class Muon(torch.optim.Optimizer):
    """Muon with decoupled weight decay for the weight matrices, and AdamW for all other parameters.

    Args:
        matrices: the parameter groups for Muon, each with `lr` and `weight_decay`. Every parameter is flattened to a
            matrix with one row for each output.
        others: the parameter groups for AdamW. The list may be empty.
        momentum: Muon's momentum factor, in [0, 1).
        nesterov: whether Muon uses Nesterov momentum.
    """

    def __init__(
        self, matrices: list[ParamGroup], others: list[ParamGroup], *, momentum: float, nesterov: bool
    ) -> None:
        self._matrices, self._adamw = matrices, torch.optim.AdamW(others or [{"params": []}], betas=(0.9, 0.99))
        super().__init__(matrices + others, {"lr": 0.0, "momentum": momentum, "nesterov": nesterov})
        self._adamw.state = self.state

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update every parameter that has a gradient."""
        self._adamw.step()
        for group in self._matrices:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state = self.state[weight]
                if not state:
                    state["momentum_buffer"] = torch.zeros_like(weight)
                velocity = state["momentum_buffer"].mul_(group["momentum"]).add_(weight.grad)
                update = weight.grad.add(velocity, alpha=group["momentum"]) if group["nesterov"] else velocity
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(newton_schulz(update.flatten(1)).reshape(weight.shape), alpha=group["lr"])
