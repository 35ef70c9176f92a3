"""Users' own code at each step and epoch, and TensorBoard logs made that way."""

from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from mixwell.methods.objective import Step
from mixwell.runs.records import Epoch


class Run(NamedTuple):
    """The run that a callback is called for.

    `steps` counts those taken so far, and `lr` is the latest learning rate.
    """

    folder: Path
    method: str
    seed: int
    network: nn.Module
    steps: int
    lr: float


class Callback:
    """Subclass it, and pass instances as `callbacks=`. They watch: a resumed run does not repeat what they change.

    Under torchrun only rank 0 calls them. The time that they take in `on_step` counts as training.
    """

    def on_step(self, run: Run, step: Step) -> None:
        """After each optimiser step. DecodeOptions a tensor's value here waits for a GPU."""

    def on_epoch(self, run: Run, epoch: Epoch) -> None:
        """After each epoch, or tenth of a timed run, once it is validated and its checkpoint is stored."""


class TensorBoard(Callback):
    """Logs the loss, its terms and the learning rate every few steps, and epochs' scores, in `<run>/tensorboard`."""

    def __init__(self, every: int = 10) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError as error:
            raise ValueError('TensorBoard logs need their extra: pip install ".[tensorboard]"') from error
        self.every, self._writer = every, SummaryWriter
        self._waiting: list[tuple[str, Any, int]] = []

    def on_step(self, run: Run, step: Step) -> None:
        if run.steps % self.every == 0:
            values = {"loss": step.loss.detach(), "learning_rate": run.lr} | {
                f"loss_{k}": v for k, v in step.terms.items()
            }
            self._waiting += [(f"step/{name}", value, run.steps) for name, value in values.items()]

    def on_epoch(self, run: Run, epoch: Epoch) -> None:
        """Steps are written with their epoch, so that a resumed run logs none twice."""
        scores = {name: getattr(epoch, name) for name in ("loss", "train_accuracy", "val_accuracy", "val_loss")}
        self._waiting += [(f"epoch/{name}", value, run.steps) for name, value in scores.items() if value is not None]
        with self._writer(run.folder / "tensorboard") as writer:
            for scalar in self._waiting:
                writer.add_scalar(*scalar)
        self._waiting = []
