"""Run a kernel on slices of a batch in several threads.

Numba's own `parallel=True` does not survive a fork, which is how DataLoader workers start. So kernels are
serial, and this pool runs them side by side. It follows `torch.get_num_threads()`, which is 1 in a worker. A
thread that prefetches batches works alone too, since there are several of those.
"""

import os
from collections.abc import Callable

import torch

from mixwell.threads import is_prefetching, pool

_SLICES_PER_THREAD = 12


def share(work: Callable[[int, int], None], count: int, *, worth: int) -> None:
    """Split `range(count)` into slices, and process them on this thread and on the pool's threads.

    Images differ in cost, so each thread takes the next slice when it is free.

    Args:
        work: The function to call as `work(start, stop)` for each slice.
        count: The number of items.
        worth: The maximum number of slices that the amount of work justifies. With 0 or 1, only this thread is used.
    """
    threads = min(torch.get_num_threads(), count, worth) if worth else 1
    if threads <= 1 or is_prefetching():
        return work(0, count)
    slices = min(_SLICES_PER_THREAD * threads, count, worth) // threads * threads
    pending = iter([(count * i // slices, count * (i + 1) // slices) for i in range(slices)])

    def drain() -> None:
        for start, stop in pending:
            work(start, stop)

    futures = [pool("kernels", os.cpu_count()).submit(drain) for _ in range(threads - 1)]
    drain()
    for future in futures:
        future.result()
