"""The head that is trained on a frozen backbone's features."""

import torch
from torch import Tensor, nn

_DROPOUT = 0.2
_MIN_RELATIVE_STD = 0.05  # A feature that hardly varies in training must not blow up on other images.


class MLPHead(nn.Module):
    """Standardise `(N, D)` features, and classify them with one hidden layer of GELU units, after dropout."""

    mean: Tensor
    std: Tensor

    def __init__(self, num_features: int, hidden_units: int, num_classes: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(num_features))
        self.register_buffer("std", torch.ones(num_features))
        self.hidden = nn.Linear(num_features, hidden_units)
        self.output = nn.Linear(hidden_units, num_classes)
        for parameter in self.output.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> Tensor:
        standardised = (features - self.mean) / self.std
        if self.training:  # On a CPU, torch's own dropout takes longer than all the rest of a step.
            standardised = standardised * torch.rand_like(standardised).ge_(_DROPOUT).div_(1 - _DROPOUT)
        return self.output(nn.functional.gelu(self.hidden(standardised)))

    def fit_statistics(self, features: Tensor) -> None:
        """Measure the mean and the deviation on training features. A head that has been trained keeps its own."""
        if self.mean.any():
            return
        std, mean = torch.std_mean(features, dim=0, correction=0)
        self.mean.copy_(mean)
        self.std.copy_(std.clamp(min=max(_MIN_RELATIVE_STD * std.mean().item(), 1e-6)))
