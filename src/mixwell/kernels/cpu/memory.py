"""Allocate the output and scratch buffers of the CPU kernels."""

import ctypes
import functools
import math
import threading
import weakref
from collections import deque
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import numpy as np

from mixwell.checks import Array

_ALIGNMENT = 64
_MIN_ALIGNED_BYTES = 1 << 16
_MIN_RECYCLED_BYTES = 1 << 20
_MAX_UNUSED_BYTES = 400 << 20  # Two batches of 256 float images at 224 px, and their bytes.
_unused_outputs: deque[Array] = deque(maxlen=32)
MAX_KEPT_BYTES = 16 << 20
"""A thread keeps a scratch buffer for its next call, unless the buffer is larger than this."""


def aligned_bytes(count: int, padding: int = 0) -> Array:
    """Allocate an uninitialised buffer that starts on a cache line.

    Args:
        count: The size of the buffer, in bytes.
        padding: The number of extra bytes that may be read on either side of it.

    Returns:
        A uint8 array of shape `(count,)`.
    """
    memory = np.empty(count + 2 * padding + _ALIGNMENT, np.uint8)
    first = padding + -(ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) + padding) % _ALIGNMENT
    return memory[first : first + count]


def output(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Allocate an uninitialised result. A small one is not aligned, which would cost more than it saves.

    For a batch of large images, getting fresh pages from the system takes longer than the kernel that fills them. So
    this goes through NumPy, which asks Linux for huge pages as torch does not, and the memory of a large result is
    used again once nothing refers to it.
    """
    count = math.prod(shape) * dtype.itemsize
    if count <= _MIN_ALIGNED_BYTES:
        return np.empty(shape, dtype)
    if not _MIN_RECYCLED_BYTES <= count <= _MAX_UNUSED_BYTES:
        return np.ndarray(shape, dtype, aligned_bytes(count))
    memory = _take_unused(count)
    values = np.frombuffer(
        memory.data, dtype, count // dtype.itemsize
    )  # Every view and tensor of the result keeps this array alive.
    weakref.finalize(values, _keep_unused, memory).atexit = False
    return values.reshape(shape)


def _keep_unused(memory: Array) -> None:
    """Keep memory for a later result. This takes no lock, since the garbage collector may call it at any moment."""
    _unused_outputs.append(memory)
    with suppress(IndexError):
        while sum(map(len, _unused_outputs.copy())) > _MAX_UNUSED_BYTES:
            _unused_outputs.popleft()


def _take_unused(count: int) -> Array:
    with suppress(IndexError):  # Another thread may have emptied the queue.
        for _ in range(len(_unused_outputs)):
            memory = _unused_outputs.pop()
            if count <= len(memory) <= 1.25 * count:
                return memory
            _unused_outputs.appendleft(memory)
    return aligned_bytes(count)


class _ThreadBuffers(threading.local):
    def __init__(self) -> None:
        self.by_name: dict[Hashable, Array] = {}


_kept = _ThreadBuffers()


def scratch(name: Hashable, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Return uninitialised memory that is this thread's until it next asks for the same `name`."""
    count, buffer = math.prod(shape) * dtype.itemsize, _kept.by_name.get(name)
    if buffer is None or len(buffer) < count:
        buffer = aligned_bytes(count)
        if count <= MAX_KEPT_BYTES:
            _kept.by_name[name] = buffer
    return np.ndarray(shape, dtype, buffer)


def read_only(array: Array) -> Array:
    """Return a read-only view. A user's array may be one, and Numba would compile a kernel for each kind."""
    view = array.view()
    view.setflags(write=False)
    return view


@functools.lru_cache(maxsize=64)
def whole_boxes(count: int, height: int, width: int) -> tuple[Array, Array]:
    """Return the positions of `count` images, and for each a box that covers it."""
    return read_only(np.arange(count)), read_only(np.tile([0, 0, height, width], (count, 1)))
