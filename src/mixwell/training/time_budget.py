"""Turn the minutes of a timed run into steps."""

import time
from collections.abc import Sequence

import torch
from torch import nn

from mixwell.data.batches import iterate_batches
from mixwell.distributed import Runtime
from mixwell.models.features import CachedFeatures
from mixwell.runs.records import Epoch
from mixwell.training.learner import Learner
from mixwell.training.spec import RunSpec
from mixwell.training.timing import seconds_per_step

_MAX_SHARE_FOR_FEATURES = 0.92


class TimeBudget:
    """Shares the time that is left among the intervals that are left, at the latest speed.

    That needs a speed which changes slowly. A run that caches a frozen backbone's features becomes many times faster
    once the cache is full, so it fills the cache first, and that time counts as training.
    """

    def __init__(self, run: RunSpec, runtime: Runtime, learner: Learner, minutes: float, *, is_resumed: bool) -> None:
        self.run, self.runtime, self.seconds = run, runtime, 60 * minutes
        self._max_steps: int | None = None
        self._cached_network: nn.Module | None = None
        loader = run.train_loader
        if loader.is_cached:  # Otherwise a comparison's first run would pay for filling the cache of decoded images.
            for _ in iterate_batches(loader, range(loader.steps_per_epoch), runtime.workers):
                pass
        start = time.perf_counter()
        model = learner.objective.model
        if isinstance(model, CachedFeatures) and self._cache_features(learner, model):
            self._cached_network = learner.network
        self.startup_seconds = 0.0 if is_resumed else time.perf_counter() - start

    def steps_in_next_interval(self, history: Sequence[Epoch]) -> int:
        """Return the number of steps for the next interval. All ranks get rank 0's."""
        intervals_left = self.run.settings.intervals - len(history)
        seconds_used = sum(epoch.seconds for epoch in history) if history else self.startup_seconds

        def count_steps() -> int:
            steps_left = (self.seconds - seconds_used) / self._seconds_per_step(history)
            if self._max_steps is not None:
                steps_left = min(steps_left, self._max_steps - sum(epoch.steps for epoch in history))
            return max(1, round(steps_left / intervals_left))

        return self.runtime.world.rank_zero(count_steps)

    def _seconds_per_step(self, history: Sequence[Epoch]) -> float:
        if not history:
            return seconds_per_step(self.run, self.runtime, self._cached_network)
        startup_seconds = self.startup_seconds if len(history) == 1 else 0
        return (history[-1].seconds - startup_seconds) / history[-1].steps

    def _cache_features(self, learner: Learner, model: CachedFeatures) -> bool:
        """Run the backbone on the training batches in their order, until an epoch brings no new input.

        If the time runs out first, training is limited to the batches that were reached. Return False if the features
        cannot be cached, in which case every step will run the backbone, and the speed will not change.
        """
        loader, cache = self.run.train_loader, model.cache
        num_inputs = len(loader.images) * (2 if loader.flip else 1)
        deadline = time.perf_counter() + _MAX_SHARE_FOR_FEATURES * self.seconds
        steps = range(loader.steps_per_epoch)
        while True:
            size_before = len(cache)
            for step, (images, labels) in zip(steps, iterate_batches(loader, steps, self.runtime.workers), strict=True):
                with torch.no_grad(), learner.autocast():
                    [inputs], _ = learner.objective.views(learner.to_device(images), labels, augment=True)
                    if model.features(inputs) is None or not cache.has_room_for(num_inputs):
                        return False
                if time.perf_counter() > deadline:
                    self._max_steps = step + 1
                    share = self._max_steps / loader.steps_per_epoch
                    if share < 1:
                        self.runtime.progress.log(
                            f"{self.run.label}: the time allows for only {share:.0%} of the training images. "
                            "Give more --minutes to train on all of them."
                        )
                    return True
            if len(cache) == size_before:
                return True
            steps = range(steps.stop, steps.stop + loader.steps_per_epoch)
