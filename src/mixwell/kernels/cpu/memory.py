"""Output buffers."""

import ctypes
import math

import numpy as np
import torch
from torch import Tensor

_ALIGNMENT = 64
_WORTH_ALIGNING = 1 << 16


def aligned_bytes(count: int, slack: int = 0) -> np.ndarray:
    """Uninitialised bytes that start on a cache line, with `slack` more that can be read on either side."""
    memory = np.empty(count + 2 * slack + _ALIGNMENT, np.uint8)
    first = slack + -(ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) + slack) % _ALIGNMENT
    return memory[first : first + count]


def fresh_bytes(count: int) -> np.ndarray:
    """For an output. A small one is not worth the time that aligning takes."""
    return aligned_bytes(count) if count > _WORTH_ALIGNING else np.empty(count, np.uint8)


def empty(shape: tuple[int, ...], dtype: torch.dtype, channels_last: bool) -> tuple[Tensor, np.ndarray]:
    """An uninitialised batch, and its bytes.

    NumPy asks Linux for huge pages and torch does not. For a batch of photographs, faulting in small pages
    takes longer than the kernel that fills them.
    """
    data = fresh_bytes(math.prod(shape) * dtype.itemsize)
    flat = torch.from_numpy(data).view(dtype)
    if channels_last:
        return flat.view(shape[0], shape[2], shape[3], shape[1]).permute(0, 3, 1, 2), data
    return flat.view(shape), data
