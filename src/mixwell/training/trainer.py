"""The training loop.

It saves a checkpoint after each *interval*, which is an epoch or a tenth of a timed run. Each interval covers an equal
part of the learning rate schedule.
"""

import time
from collections.abc import Callable, Sequence

import torch
from torch import nn

from mixwell.data.batches import iterate_batches
from mixwell.distributed import Runtime
from mixwell.evaluation.evaluator import EvalModel, predict_clean
from mixwell.nn.dual_norm import single_norm
from mixwell.runs import RunDir
from mixwell.runs.records import Epoch
from mixwell.runs.run_dir import Checkpoint
from mixwell.text import format_duration
from mixwell.training.callbacks import Callback, Run
from mixwell.training.learner import Learner
from mixwell.training.spec import RunSpec
from mixwell.training.time_budget import TimeBudget
from mixwell.training.trained import TrainedModel, divergence_error, with_fold_validation, with_validation

_STEPS_BETWEEN_LOSS_CHECKS = 50  # Reading the loss waits for a GPU.
_MAX_VALIDATION_BYTES_IN_MEMORY = 32 << 20


class Trainer:
    """Trains one run, from its folder's checkpoint if there is one. Only rank 0 touches the folder."""

    def __init__(self, run: RunSpec, run_dir: RunDir, runtime: Runtime, callbacks: Sequence[Callback] = ()) -> None:
        run = run.with_teacher()
        self.run, self.run_dir, self.runtime, self.callbacks = run, run_dir, runtime, callbacks
        self.settings = run.settings
        checkpoint = runtime.world.rank_zero(run_dir.read_checkpoint)
        self.history = checkpoint.history if checkpoint else []
        if checkpoint:
            runtime.progress.log(f"{run.label}: resuming from {len(self.history)}/{self.settings.intervals}.")
        self.learner = Learner.start(run, runtime, checkpoint.tensors if checkpoint else None)
        self.budget: TimeBudget | None = None
        if self.settings.minutes and not self.settings.steps:
            self.budget = TimeBudget(run, runtime, self.learner, self.settings.minutes, is_resumed=bool(checkpoint))

    def fit(self, fold_histories: Sequence[list[Epoch]] = ()) -> TrainedModel:
        """Train to the end. A cross-validated run takes its validation scores from the histories of its folds."""
        settings, model, progress = self.settings, self.run.model, self.runtime.progress
        eval_model = self._eval_model(self.learner.eval_network)
        validation = model.monitored_loader()
        if validation is not None:
            validation.preload(_MAX_VALIDATION_BYTES_IN_MEMORY)

        with progress.bar(self.run.label, settings.intervals, len(self.history)) as advance:
            for interval in range(len(self.history), settings.intervals):
                self.learner.objective.mixing = interval < settings.intervals - settings.mix_off_epochs
                epoch = self._train_interval(advance)
                self.learner.average_buffers()
                if not self.learner.has_finite_weights():
                    raise divergence_error(self.settings, self.history)
                if validation is not None:
                    [outcomes] = predict_clean([eval_model], validation, self.runtime)
                    epoch = with_validation(epoch, outcomes.unscaled)
                epoch = with_fold_validation(epoch, interval, fold_histories)
                self.history.append(epoch)
                self.runtime.world.rank_zero(self._save_checkpoint)
                progress.status(f"{self.run.label}: {interval + 1}/{settings.intervals}, {_describe(epoch)}")
                for callback in self.callbacks:
                    callback.on_epoch(self._callback_state(self.steps_done), epoch)
        network = single_norm(self.learner.eval_network)
        return TrainedModel(network.state_dict(), self.history, self._eval_model(network))

    def _eval_model(self, network: nn.Module) -> EvalModel:
        model = self.run.model
        return EvalModel(model.predictor(model.with_cached_features(network), self.runtime), len(model.dataset.classes))

    @property
    def steps_done(self) -> int:
        """The number of steps in the finished intervals."""
        return sum(epoch.steps for epoch in self.history)

    def _train_interval(self, advance: Callable[[float], None]) -> Epoch:
        loader, num_steps = self.run.train_loader, self._steps_in_next_interval()
        steps = range(self.steps_done, self.steps_done + num_steps)
        loss_and_accuracy = torch.zeros(2, device=self.runtime.device)
        start = time.perf_counter()
        for position, (images, labels) in enumerate(iterate_batches(loader, steps, self.runtime.workers)):
            progress = (len(self.history) + (position + 0.5) / num_steps) / self.settings.intervals
            step = self.learner.step(images, labels, steps[position], progress)
            loss_and_accuracy += torch.stack([step.loss.detach(), self.learner.objective.unsmoothed_accuracy(step)])
            is_checked = (num_steps - 1 - position) % _STEPS_BETWEEN_LOSS_CHECKS == 0  # The last step always is.
            if is_checked and not self.runtime.world.average(loss_and_accuracy).isfinite().all():
                raise divergence_error(self.settings, self.history)
            for callback in self.callbacks:
                callback.on_step(self._callback_state(steps[position] + 1), step)
            advance(1 / num_steps)
        loss, accuracy = (loss_and_accuracy / num_steps).tolist()
        seconds = time.perf_counter() - start
        if self.budget and not self.history:
            seconds += self.budget.startup_seconds
        epochs = steps.stop / loader.steps_per_epoch
        return Epoch(epoch=epochs, steps=num_steps, seconds=seconds, loss=loss, train_accuracy=accuracy)

    def _steps_in_next_interval(self) -> int:
        if self.settings.steps:
            return self.settings.steps[len(self.history)]
        if self.budget:
            return self.budget.steps_in_next_interval(self.history)
        return self.run.train_loader.steps_per_epoch

    def _save_checkpoint(self) -> None:
        self.run_dir.write_checkpoint(Checkpoint(self.learner.state_dict(), self.history))

    def _callback_state(self, steps: int) -> Run:
        run, learner = self.run, self.learner
        return Run(self.run_dir.path, self.settings.method, run.seed, learner.network, steps, learner.lr, run.fold)


def _describe(epoch: Epoch) -> str:
    validation = "" if epoch.val_accuracy is None else f", val {epoch.val_accuracy:.1%}"
    return f"loss {epoch.loss:.3f}, train {epoch.train_accuracy:.1%}{validation}, {format_duration(epoch.seconds)}"
