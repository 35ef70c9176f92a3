"""Measure how long a training step takes."""

import copy
import statistics
import time

from torch import nn

from mixwell.data.batches import worker_count
from mixwell.distributed import Runtime
from mixwell.rng import fork_global_rngs
from mixwell.training.learner import Learner
from mixwell.training.spec import RunSpec


def compute_seconds_per_step(run: RunSpec, runtime: Runtime, cached_network: nn.Module | None = None) -> float:
    """Time a few steps of a network that is then dropped, without loading. The first step is not counted.

    With `cached_network`, a copy of it is timed, and uses the features that are cached for it.
    """
    images, labels = run.train_loader[0]
    times: list[float] = []
    with fork_global_rngs(runtime.device):
        is_cached = cached_network is not None
        network = run.build_network(load_weights=False) if cached_network is None else copy.deepcopy(cached_network)
        learner = Learner(run, network, runtime.single_process(), cache_features=is_cached, compile=False)
        while len(times) < 2 or (len(times) < 12 and sum(times[1:]) < 0.5):
            start = time.perf_counter()
            learner.step(images, labels, len(times), 0.01).loss.item()
            times.append(time.perf_counter() - start)
    return statistics.median_high(times[1:])


def add_loading_time(compute_seconds: float, run: RunSpec, runtime: Runtime) -> float:
    """Return the time of a step with its loading. Threads load alongside, and on a fast device they set the pace."""
    start = time.perf_counter()
    run.train_loader[1]
    loading_seconds = time.perf_counter() - start
    workers = worker_count(run.train_loader, runtime.workers)
    return max(compute_seconds, loading_seconds / workers) if workers else compute_seconds + loading_seconds


def seconds_per_step(run: RunSpec, runtime: Runtime, cached_network: nn.Module | None = None) -> float:
    """Measure the time of a step with its loading."""
    return add_loading_time(compute_seconds_per_step(run, runtime, cached_network), run, runtime)
