"""Threads over slices of a batch.

Numba's own `parallel=True` does not survive a fork, which is how DataLoader workers start. So kernels are
serial, and this pool runs them side by side. It follows `torch.get_num_threads()`, which is 1 in a worker.
"""

import functools
import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="mixwell")


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_pool.cache_clear)


def run(work: Callable[[int, int], None], count: int, *, worth: int) -> None:
    """Call `work(start, stop)` over `range(count)`, in at most `worth` threads, this one included."""
    threads = min(torch.get_num_threads(), count, worth)
    if threads <= 1:
        return work(0, count)
    first, *rest = itertools.pairwise(np.linspace(0, count, threads + 1).astype(int).tolist())
    futures = [_pool().submit(work, *bounds) for bounds in rest]
    work(*first)
    for future in futures:
        future.result()
