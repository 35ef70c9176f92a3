"""Run the user's own code after each step and epoch. TensorBoard logs are written that way."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from mixwell.methods.objective import Step
from mixwell.runs import RunDir
from mixwell.runs.records import Epoch


class Run(NamedTuple):
    """The run that a callback is called for.

    Attributes:
        folder: The run's folder.
        method: The name of its method.
        seed: Its seed.
        network: The network that is being trained.
        steps: The number of optimizer steps so far.
        lr: The learning rate of the last step.
    """

    folder: Path
    method: str
    seed: int
    network: nn.Module
    steps: int
    lr: float


class Callback:
    """Subclass this, and pass instances to `train` or `compare` as `callbacks=`.

    Callbacks are for watching: a resumed run does not repeat what they changed. Under torchrun only rank 0 calls them.
    The time that they take in `on_step` counts as training time.
    """

    @property
    def needs_network_steps(self) -> bool:
        """Whether steps on cached views will not do, so that they are not the default. True if `on_step` is defined."""
        return type(self).on_step is not Callback.on_step

    def on_step(self, run: Run, step: Step) -> None:
        """Called after each optimizer step. Reading a tensor's value here waits for a GPU.

        Args:
            run: The run's `folder`, `method`, `seed`, `network`, `steps` so far and latest `lr`.
            step: The step's loss, logits and targets.
        """

    def on_epoch(self, run: Run, epoch: Epoch) -> None:
        """Called after each epoch, or tenth of a timed run, once it is validated and its checkpoint is saved.

        Args:
            run: As for `on_step`.
            epoch: Its `epoch`, `steps`, `seconds`, `loss`, `train_accuracy`, `val_accuracy` and `val_loss`.
        """


def check_callbacks(callbacks: Any) -> None:
    """Raise unless this is a list of `Callback` objects."""
    if not isinstance(callbacks, Sequence) or not all(isinstance(callback, Callback) for callback in callbacks):
        raise TypeError(f"callbacks must be a list of mw.Callback objects, got {callbacks!r}")


class TensorBoard(Callback):
    """Logs the loss, its terms, the learning rate and each epoch's scores to `<run>/tensorboard`.

    Args:
        every: The number of steps between logs of the loss and the learning rate.
    """

    needs_network_steps = False

    def __init__(self, every: int = 10) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError as error:
            raise ValueError('TensorBoard logs need their extra: pip install ".[tensorboard]"') from error
        self.every, self._writer_class = every, SummaryWriter
        self._pending: list[tuple[str, Any, int]] = []

    def on_step(self, run: Run, step: Step) -> None:
        if run.steps % self.every == 0:
            values = {"loss": step.loss.detach(), "learning_rate": run.lr}
            values |= {f"loss_{name}": term for name, term in step.terms.items()}
            self._pending += [(f"step/{name}", value, run.steps) for name, value in values.items()]

    def on_epoch(self, run: Run, epoch: Epoch) -> None:
        # Steps are written with their epoch, so that a resumed run logs none twice.
        scores = {
            "loss": epoch.loss,
            "train_accuracy": epoch.train_accuracy,
            "val_accuracy": epoch.val_accuracy,
            "val_loss": epoch.val_loss,
        }
        self._pending += [(f"epoch/{name}", value, run.steps) for name, value in scores.items() if value is not None]
        with self._writer_class(RunDir(run.folder).tensorboard_path) as writer:
            for tag, value, step in self._pending:
                writer.add_scalar(tag, value, step)
        self._pending = []
