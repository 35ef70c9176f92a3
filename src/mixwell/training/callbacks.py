"""Run the user's own code as a command starts, trains and ends. The loggers are written that way."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from mixwell.methods.objective import Step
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
        fold: The fold that it leaves out, or None if it trains on all of them.
    """

    folder: Path
    method: str
    seed: int
    network: nn.Module
    steps: int
    lr: float
    fold: int | None = None


class Callback:
    """Subclass this, and pass instances to `train` or `compare` as `callbacks=`.

    Callbacks are for watching: a resumed run does not repeat what they changed. The time that they take in `on_step`
    counts as training time. Under torchrun, `on_step` and `on_epoch` are called by the first rank that trains the run,
    `on_finish` by rank 0, and `on_start` and `on_stop` by rank 0 in `train` and by every rank in `compare`.
    """

    @property
    def needs_network_steps(self) -> bool:
        """Whether steps on cached views will not do, so that they are not the default. True if `on_step` is defined."""
        return type(self).on_step is not Callback.on_step

    def on_start(self, folder: Path) -> None:
        """Called once for each command, before anything is trained.

        Args:
            folder: The folder of the run or of the comparison. It may not exist yet.
        """

    def on_step(self, run: Run, step: Step) -> None:
        """Called after each optimizer step. Reading a tensor's value here waits for a GPU.

        Args:
            run: The run's `folder`, `method`, `seed`, `network`, `fold`, `steps` so far and latest `lr`.
            step: The step's loss, logits and targets.
        """

    def on_epoch(self, run: Run, epoch: Epoch) -> None:
        """Called after each epoch, or tenth of a timed run, once it is validated and its checkpoint is saved.

        Args:
            run: As for `on_step`.
            epoch: Its `epoch`, `steps`, `seconds`, `loss`, `train_accuracy`, `val_accuracy` and `val_loss`.
        """

    def on_finish(self, results: dict[str, Any]) -> None:
        """Called once every run is scored and the report is written, even if the folder was finished already.

        Args:
            results: What the command returns.
        """

    def on_stop(self, error: BaseException | None) -> None:
        """Called last, even if the command fails or is interrupted. Release here what `on_start` acquired.

        Args:
            error: What stopped the command, or None.
        """


def check_callbacks(callbacks: Any) -> None:
    """Raise unless this is a list of `Callback` objects."""
    if not isinstance(callbacks, Sequence) or not all(isinstance(callback, Callback) for callback in callbacks):
        raise TypeError(f"callbacks must be a list of mw.Callback objects, got {callbacks!r}")


@contextmanager
def start_callbacks(callbacks: Sequence[Callback], folder: Path) -> Iterator[None]:
    """Call each `on_start` before the block, and each `on_stop` after it, however it ends."""
    with ExitStack() as stack:
        for callback in callbacks:
            stack.enter_context(_start_callback(callback, folder))
        yield


@contextmanager
def _start_callback(callback: Callback, folder: Path) -> Iterator[None]:
    callback.on_start(folder)
    try:
        yield
    except BaseException as error:
        callback.on_stop(error)
        raise
    callback.on_stop(None)
