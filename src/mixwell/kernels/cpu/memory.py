"""Allocate the output and scratch buffers of the CPU kernels."""

import ctypes
import math

import numpy as np
import torch
from torch import Tensor

_ALIGNMENT = 64
_MIN_ALIGNED_BYTES = 1 << 16


def aligned_bytes(count: int, padding: int = 0) -> np.ndarray:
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


def output_bytes(count: int) -> np.ndarray:
    """Allocate an output buffer of `count` bytes. A small one is not aligned, which would cost more than it saves."""
    return aligned_bytes(count) if count > _MIN_ALIGNED_BYTES else np.empty(count, np.uint8)


def empty(shape: tuple[int, ...], dtype: torch.dtype, channels_last: bool) -> tuple[Tensor, np.ndarray]:
    """Allocate an uninitialised batch through NumPy.

    NumPy asks Linux for huge pages and torch does not. For a batch of large images, faulting in small pages takes
    longer than the kernel that fills them.

    Args:
        shape: The shape of the batch.
        dtype: The dtype of the batch.
        channels_last: Whether to lay out a 4-D batch in NHWC order.

    Returns:
        The tensor, and a flat uint8 array over the same memory.
    """
    data = output_bytes(math.prod(shape) * dtype.itemsize)
    flat = torch.from_numpy(data).view(dtype)
    if channels_last:
        return flat.view(shape[0], shape[2], shape[3], shape[1]).permute(0, 3, 1, 2), data
    return flat.view(shape), data
