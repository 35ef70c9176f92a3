"""Callbacks that write to experiment trackers. Each imports its tracker's package only when it is made."""

from collections.abc import Sequence

from mixwell.progress import Progress
from mixwell.training.callbacks import Callback
from mixwell.training.loggers.base import Logger
from mixwell.training.loggers.mlflow import MLflow
from mixwell.training.loggers.tensorboard import TensorBoard
from mixwell.training.loggers.wandb import WandB

LOGGERS = {logger.name: logger for logger in (TensorBoard, MLflow, WandB)}


def with_loggers(callbacks: Sequence[Callback], names: Sequence[str]) -> list[Callback]:
    """Return the callbacks, and a logger with its defaults for each of these names that has none among them."""
    given = {callback.name for callback in callbacks if isinstance(callback, Logger)}
    return [*callbacks, *(LOGGERS[name]() for name in dict.fromkeys(names) if name not in given)]


def announce_loggers(callbacks: Sequence[Callback], progress: Progress) -> None:
    """Say where each logger writes, so that nothing is uploaded unnoticed."""
    for callback in callbacks:
        if isinstance(callback, Logger):
            progress.log(f"Tracking with {callback.destination}.")
