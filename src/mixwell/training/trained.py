"""What the trainer of whole networks and the trainer of heads have in common."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import msgspec
from torch import Tensor

from mixwell.config import Settings
from mixwell.evaluation.evaluator import EvalModel
from mixwell.runs.records import Epoch
from mixwell.task import Outcomes


class TrainedModel(NamedTuple):
    """The weights that a run stores, the epochs that led to them, and the model before it is calibrated.

    `cached_views` is the mean number of them that each image got, which a timed run may leave short.
    """

    weights: Mapping[str, Tensor]
    history: list[Epoch]
    eval_model: EvalModel
    cached_views: float | None = None


def with_validation(epoch: Epoch, outcomes: Outcomes) -> Epoch:
    """Give an epoch the scores of these predictions on the validation images."""
    accuracy, loss = float(outcomes.correct.mean()), float(outcomes.nll.mean())
    return msgspec.structs.replace(epoch, val_accuracy=accuracy, val_loss=loss)


def with_fold_validation(epoch: Epoch, interval: int, fold_histories: Sequence[list[Epoch]]) -> Epoch:
    """Give an epoch of a cross-validated run the mean of its folds' validation scores at the same point."""
    if not fold_histories:
        return epoch
    epochs = [history[interval] for history in fold_histories]
    accuracy, loss = fmean(fold.val_accuracy or 0 for fold in epochs), fmean(fold.val_loss or 0 for fold in epochs)
    return msgspec.structs.replace(epoch, val_accuracy=accuracy, val_loss=loss)


def divergence_error(settings: Settings, saved_history: Sequence[Epoch]) -> FloatingPointError:
    """Return the error for a loss that is no longer finite, given the epochs that the last checkpoint covers."""
    kept = f"The checkpoint of epoch {saved_history[-1].epoch:.3g} is kept. " if saved_history else ""
    return FloatingPointError(
        f"the loss of {settings.method} turned NaN or infinite. {kept}"
        f"Try a lower --lr than {settings.lr:g}, in another folder"
    )
