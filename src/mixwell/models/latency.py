"""Measure the latency of a model: the time that one image takes on one CPU thread, without decoding or resizing."""

import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

from mixwell.nn.modules import eval_mode

_MIN_CALLS, _MAX_CALLS = 3, 15
_MAX_SECONDS = 0.5


def median_seconds(call: Callable[[], object]) -> float:
    """Return the median time of some calls, after one that is not counted."""
    call()
    times: list[float] = []
    while len(times) < _MIN_CALLS or (len(times) < _MAX_CALLS and sum(times) < _MAX_SECONDS):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure_network(network: nn.Module, image: Tensor) -> float:
    """Return the latency of a network that is on the CPU, in seconds, for a `(1, C, H, W)` input."""
    num_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.no_grad(), eval_mode(network):
            return median_seconds(lambda: network(image))
    finally:
        torch.set_num_threads(num_threads)
