"""Prefetch in threads. Decoding, resizing and hashing release the GIL, and threads need no forking or pickling."""

import contextvars
import functools
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
T = TypeVar("T")
_MAX_THREADS = 32  # More threads would only wait for the GIL.
_PREFETCH_NAME = "mixwell-prefetch"


def thread_count(asked: int | None) -> int:
    """Return the number of worker threads to use.

    Args:
        asked: the number that the user requested, or None to choose automatically.

    Returns:
        `asked` if it is given, and otherwise this rank's share of the cores, up to 32. With a single core it is 0,
        because working in the calling thread is then faster.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cores_per_rank = min(cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), _MAX_THREADS)
    if asked is not None:
        return asked
    return cores_per_rank if cores_per_rank > 1 else 0


@functools.cache
def pool(name: str, threads: int | None) -> ThreadPoolExecutor:
    """Return a shared thread pool, which is created on first use, and again in a forked child process.

    Args:
        name: the pool's purpose. Each name has a separate pool, so a task in one can wait for tasks in another.
        threads: the number of threads, or None for Python's default.

    Returns:
        The same executor for every call with these arguments.
    """
    return ThreadPoolExecutor(threads, thread_name_prefix=f"mixwell-{name}")


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=pool.cache_clear)


def is_prefetching() -> bool:
    """Return whether this is one of the threads of `prefetch_map`."""
    return threading.current_thread().name.startswith(_PREFETCH_NAME)


def prefetch_map(function: Callable[[A], T], items: Iterable[A], threads: int) -> Generator[T, None, None]:
    """Apply a function to each item like `map`, while computing the next few results in the background.

    The threads end when the iterator is exhausted, closed or dropped.

    Args:
        function: the function to apply. It must be safe to call from several threads.
        items: the inputs, which are read lazily.
        threads: the number of threads, and of results computed ahead. With 0, each is computed when it is requested.

    Yields:
        The results, in the order of `items`.
    """
    if not threads:
        yield from map(function, items)
        return
    executor = ThreadPoolExecutor(threads, thread_name_prefix=_PREFETCH_NAME)
    try:
        submitted = (executor.submit(contextvars.copy_context().run, function, item) for item in items)
        pending = deque(itertools.islice(submitted, threads))
        while pending:
            pending.extend(itertools.islice(submitted, 1))
            yield pending.popleft().result()
    finally:
        # The garbage collector may drop this iterator in one of its own threads, which cannot wait for itself.
        executor.shutdown(wait=not is_prefetching(), cancel_futures=True)
