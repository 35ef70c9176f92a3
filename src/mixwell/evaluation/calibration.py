"""Temperature scaling, and the calibration metrics as public functions."""

import torch
from torch import Tensor

from mixwell import checks
from mixwell.nn.logits import is_softmax, read_logits
from mixwell.task import MULTICLASS
from mixwell.task.metrics import ECE_BINS, Calibration
from mixwell.task.temperature import best_temperature

_MIN_ROWS_TO_JUDGE = 4


def calibration(logits: Tensor, labels: Tensor, *, bins: int = ECE_BINS, temperature: float = 1.0) -> Calibration:
    """Measure the accuracy and calibration of a batch of predictions.

    Args:
        logits: A float tensor of shape `(N, K)`, or `(N,)` or `(N, 1)` for one logit of two classes. Rows of
            probabilities that sum to 1 are taken by their logarithms.
        labels: Class indices of shape `(N,)`.
        bins: The number of confidence bins for ECE. They have equal widths.
        temperature: The logits are divided by this first.

    Returns:
        A record with `count`, `accuracy`, `ece`, `rms_calibration_error`, `nll`, `brier` and `bins`.
    """
    outcomes = MULTICLASS.outcomes(*_check_inputs(logits, labels), checks.positive("temperature", temperature))
    return Calibration.of(outcomes, checks.integer("bins", bins, 1))


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """Fit the temperature T that minimises the negative log-likelihood of `logits / T`.

    Fit it on validation images, never on test images.

    Args:
        logits: A float tensor of shape `(N, K)`, or `(N,)` or `(N, 1)` for one logit of two classes. Rows of
            probabilities that sum to 1 are taken by their logarithms.
        labels: Class indices of shape `(N,)`.

    Returns:
        The temperature, between 0.05 and 20. It is 1 if every prediction is correct, because the loss then keeps
        falling as T shrinks, and has no minimum.
    """
    return best_temperature(MULTICLASS, *_check_inputs(logits, labels))


def _check_inputs(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return `(N, K)` logits and `(N,)` class indices on the CPU."""
    if not isinstance(logits, Tensor) or not isinstance(labels, Tensor):
        raise TypeError("logits must be a float tensor and labels an integer tensor")
    if logits.ndim not in (1, 2) or labels.shape not in (logits.shape[:1], (len(logits), 1)) or not len(labels):
        raise ValueError(
            f"logits must be (N, K) and labels (N,), N ≥ 1, got {tuple(logits.shape)} and {tuple(labels.shape)}"
        )
    outputs, labels = read_logits(logits.detach().cpu()), labels.cpu().flatten()
    if labels.is_floating_point() and not torch.equal(labels, labels.round()):
        raise TypeError("labels must be class indices, and not soft targets")
    if not is_softmax(outputs) and len(outputs) >= _MIN_ROWS_TO_JUDGE and 0 <= outputs.min() < outputs.max() <= 1:
        raise ValueError(
            "every logit lies in [0, 1], so they seem to be probabilities. Pass the values from before the sigmoid "
            "or the softmax, or else torch.logit(p) for a sigmoid and p.log() for a softmax"
        )
    return MULTICLASS.to_logits(outputs), labels.long()
