"""Train heads on a frozen backbone's cached views. A head takes seconds, so it saves no checkpoints."""

import copy
import itertools
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from mixwell.checks import Array
from mixwell.distributed import Runtime
from mixwell.evaluation.evaluator import EvalModel
from mixwell.methods.cached import CachedObjective
from mixwell.methods.objective import Step
from mixwell.models.encoder import Encoder, HeadPredictor
from mixwell.nn.mlp_head import MLPHead
from mixwell.rng import derive_seed, seed_global_rngs
from mixwell.runs.records import Epoch
from mixwell.training.cached_views import ViewFeatures
from mixwell.training.callbacks import Callback, Run
from mixwell.training.optim import make_optimizer, set_learning_rate, update_ema
from mixwell.training.spec import RunSpec
from mixwell.training.trained import TrainedModel, divergence_error, with_fold_validation, with_validation

_MAX_SHARE_FOR_FEATURES = 0.85  # Of a timed run.
_NUM_TRANSFERRED_VIEWS = 2
_CPU = torch.device("cpu")


class HeadTrainer:
    """Trains the head of a run, and those of its folds, on one set of views. Heads are trained on the CPU."""

    def __init__(self, run: RunSpec, runtime: Runtime) -> None:
        self.runtime = runtime
        if run.seed not in run.model.frozen_networks:
            seed_global_rngs(derive_seed(run.seed), runtime.device)
            run.model.frozen_networks[run.seed] = run.build_network(load_weights=True)
        self.network = run.model.frozen_networks[run.seed]
        self.encoders = run.model.encoders(self.network, runtime.device)
        self.views = ViewFeatures(run, self.encoders.fast)
        self._unreported_seconds = 0.0

    def fit(
        self,
        run: RunSpec,
        folder: Path,
        callbacks: Sequence[Callback] = (),
        fold_histories: Sequence[list[Epoch]] = (),
    ) -> TrainedModel:
        """Train the head of the whole run or of one of its folds. The callbacks are told of `folder`."""
        model, settings = run.model, run.settings
        feature_seconds = self._fill_views(run)
        initial_head = model.head(self.network)
        learner = _HeadLearner(run, copy.deepcopy(initial_head), self.views)
        predictor = HeadPredictor(learner.eval_head, model.dataset.task)
        encoder = self.encoders.exact if run.fold is None else self.encoders.fast
        validation = self._validation_features(run, encoder)
        # Callbacks see a whole network with the head that is being trained. The backbone is not copied.
        network = _with_head(self.network, initial_head, learner.head) if callbacks else self.network

        history: list[Epoch] = []
        for interval in range(settings.intervals):
            learner.is_mixing = interval < settings.intervals - settings.mix_off_epochs
            start = time.perf_counter() - (0 if history else feature_seconds)
            totals, steps_before = torch.zeros(2), learner.num_steps
            for progress in _schedule(run, history, feature_seconds):
                step = learner.step(progress)
                totals += torch.stack([step.loss.detach(), learner.objective.objective.unsmoothed_accuracy(step)])
                for callback in callbacks:
                    callback.on_step(learner.callback_state(folder, network), step)
            if not totals.isfinite().all():
                raise divergence_error(settings, ())
            num_steps = learner.num_steps - steps_before
            loss, accuracy = (totals / num_steps).tolist()
            epoch = Epoch(
                epoch=learner.num_steps / run.train_loader.steps_per_epoch,
                steps=num_steps,
                seconds=time.perf_counter() - start,
                loss=loss,
                train_accuracy=accuracy,
            )
            if validation is not None:
                features, labels = validation
                epoch = with_validation(epoch, predictor.task.outcomes(predictor(features), labels))
            history.append(with_fold_validation(epoch, interval, fold_histories))
            for callback in callbacks:
                callback.on_epoch(learner.callback_state(folder, network), history[-1])

        weights = _named_as_in(self.network, initial_head, learner.eval_head)
        if run.fold is None:  # A fold stores only its head.
            weights = self.network.state_dict() | weights
        eval_model = EvalModel(predictor, len(model.dataset.classes), encoder=encoder)
        return TrainedModel(weights, history, eval_model, round(max(self.views.passes - 1, 0), 1))

    def encode_clean_images(self, run: RunSpec) -> None:
        """Put the features of the clean training images into the cache, outside any run's time."""
        loader = run.model.eval_loader("train")
        with self.runtime.progress.bar("Computing the clean images' features", len(loader)) as advance:
            for index in range(len(loader)):
                self.encoders.fast(loader[index][0])
                advance(1)

    def _fill_views(self, run: RunSpec) -> float:
        """Return the seconds that count as this run's. The folds' features count as the whole run's, unless timed."""
        start, settings = time.perf_counter(), run.settings
        if settings.minutes and not settings.steps:
            self.views.fill(self.runtime.progress, _MAX_SHARE_FOR_FEATURES * 60 * settings.minutes)
        else:
            self.views.fill(self.runtime.progress)
        self._unreported_seconds += time.perf_counter() - start
        if run.fold is not None and not settings.minutes:
            return 0.0
        seconds, self._unreported_seconds = self._unreported_seconds, 0.0
        return seconds

    def _validation_features(self, run: RunSpec, encoder: Encoder) -> tuple[Tensor, Tensor] | None:
        loader = run.model.monitored_loader()
        if loader is None:
            return None
        features = torch.cat([encoder(loader[index][0]) for index in range(len(loader))])
        return features, torch.from_numpy(loader.images.labels)


class _HeadLearner:
    """One head with its objective, its optimizer and its batches. It reads only its own training images' views."""

    def __init__(self, run: RunSpec, head: nn.Module, views: ViewFeatures) -> None:
        self.run, self.settings, self.views = run, run.settings, views
        self.head = head.cpu().train()
        rows = run.model.rows_among(views.images)
        self._usable_rows = rows[views.is_encoded[rows]]
        if isinstance(head, MLPHead):
            head.fit_statistics(views.features[:, self._usable_rows].flatten(0, 1))
        self.eval_head = copy.deepcopy(head) if self.settings.ema else head
        self.objective = CachedObjective(run.objective(head))
        self.optimizer = make_optimizer(head, head, self.settings, decays_norms=True)
        self.num_steps, self.lr, self.is_mixing = 0, 0.0, True
        self._batches = self._iterate_batches(rows)
        targets = views.targets[:, self._usable_rows].nan_to_num(-1)  # An unknown label would not equal itself.
        self._keeps_labels = not run.method.mixes and bool((targets == targets[0]).all())
        is_bf16 = views.encoder.device == _CPU and views.encoder.precision == "bf16"
        self._autocast = torch.autocast("cpu", torch.bfloat16, enabled=is_bf16)
        seed_global_rngs(derive_seed(run.seed, 1), _CPU)

    def step(self, progress: float) -> Step:
        """Train on the next batch, at `progress` in [0, 1]."""
        self.lr = set_learning_rate(self.optimizer, progress, self.settings)
        with self._autocast:
            step = self.objective(*self._features_and_targets(next(self._batches)))
        self.optimizer.zero_grad()
        step.loss.backward()
        if self.settings.clip_grad:
            nn.utils.clip_grad_norm_(self.head.parameters(), self.settings.clip_grad)
        self.optimizer.step()
        if self.settings.ema:
            update_ema(self.eval_head, self.head, self.settings, self.num_steps)
        self.num_steps += 1
        return step

    def callback_state(self, folder: Path, network: nn.Module) -> Run:
        """Return what a callback is told of the run."""
        return Run(folder, self.settings.method, self.run.seed, network, self.num_steps, self.lr, self.run.fold)

    def _features_and_targets(self, rows: Array) -> tuple[Tensor, Tensor]:
        features, targets = self.views.features[:, rows], self.views.targets[:, rows]
        if self.run.method.mixes and not self.is_mixing:
            return features[:1], targets[:1]
        if len(features) == 1 or not self._keeps_labels:
            return features, targets
        # A few views show little of what an augmentation can do to one image. But it moves the features of different
        # images in similar directions, so each image also gets the displacements of some other images' views.
        shape = _NUM_TRANSFERRED_VIEWS, len(rows)
        donors = torch.from_numpy(self._usable_rows)[torch.randint(len(self._usable_rows), shape)]
        displacements = self.views.features[torch.randint(1, len(features), shape), donors]
        displacements -= self.views.features[0, donors]
        features = torch.cat([features, features[0] + displacements])
        return features, targets[0].expand(len(features), -1, -1)

    def _iterate_batches(self, rows: Array) -> Iterator[Array]:
        """Yield the rows of the loader's batches, among the views' images. Those without features are passed over."""
        loader = self.run.train_loader
        for epoch in itertools.count():
            order = rows[loader.order(epoch)]
            order = order[self.views.is_encoded[order]] if self.views.is_encoded[order].any() else self._usable_rows
            for batch in range(min(max(len(order) // loader.batch_size, 1), loader.steps_per_epoch)):
                yield order[batch * loader.batch_size :][: loader.batch_size]


def _schedule(run: RunSpec, history: Sequence[Epoch], feature_seconds: float) -> Iterator[float]:
    """Yield the progress of the whole run, in [0, 1], at each step of the next interval."""
    settings, interval = run.settings, len(history)
    if settings.steps or not settings.minutes:
        num_steps = settings.steps[interval] if settings.steps else run.train_loader.steps_per_epoch
        yield from (interval + (np.arange(num_steps) + 0.5) / num_steps) / settings.intervals
        return
    seconds_used = sum(epoch.seconds for epoch in history) if history else feature_seconds
    seconds = max(60 * settings.minutes - seconds_used, 1e-3) / (settings.intervals - interval)
    start, elapsed = time.perf_counter(), 0.0
    while elapsed < seconds:
        yield (interval + elapsed / seconds) / settings.intervals
        elapsed = time.perf_counter() - start


def _with_head(network: nn.Module, old_head: nn.Module, new_head: nn.Module) -> nn.Module:
    """Return a copy of the network that has another head, and shares the backbone's tensors."""
    shared: dict[int, object] = {id(tensor): tensor for tensor in (*network.parameters(), *network.buffers())}
    return copy.deepcopy(network, shared | {id(old_head): new_head})


def _named_as_in(network: nn.Module, head: nn.Module, trained_head: nn.Module) -> dict[str, Tensor]:
    """Return the tensors of a trained copy of a network's head, under the names that they have in that network."""
    pairs = zip(head.state_dict(keep_vars=True).values(), trained_head.state_dict().values(), strict=True)
    trained = {id(tensor): trained_tensor for tensor, trained_tensor in pairs}
    named = network.state_dict(keep_vars=True).items()
    return {name: trained[id(tensor)] for name, tensor in named if id(tensor) in trained}
