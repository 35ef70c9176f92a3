"""Load ahead in threads. Decoding, resizing and hashing release the GIL, and threads need no fork and no pickle."""

import functools
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
T = TypeVar("T")
_MOST = 32  # More would only wait for the GIL.


def thread_count(asked: int | None) -> int:
    """As asked, or this rank's share of the cores. One core is quicker with none."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    share = min(cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), _MOST)
    return share * (share > 1) if asked is None else asked


@functools.cache
def pool(name: str, threads: int | None) -> ThreadPoolExecutor:
    """One for each name, so that a task in one may wait for tasks in another. A fork's child makes its own."""
    return ThreadPoolExecutor(threads, thread_name_prefix=f"mixwell-{name}")


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=pool.cache_clear)


def prefetch_map(function: Callable[[A], T], items: Iterable[A], threads: int) -> Iterator[T]:
    """`map(function, items)`, with the next few results made meanwhile.

    With no threads, each is made when asked for.
    """
    if not threads:
        yield from map(function, items)
        return
    submitted = (pool("loader", threads).submit(function, item) for item in items)
    waiting = deque(itertools.islice(submitted, threads))
    try:
        while waiting:
            waiting.extend(itertools.islice(submitted, 1))
            yield waiting.popleft().result()
    finally:
        for future in waiting:
            future.cancel()
