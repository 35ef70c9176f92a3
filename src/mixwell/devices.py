"""Choose a device and its fastest precision, and set CUDA's global flags."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

HALF_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(name: str | torch.device | None) -> torch.device:
    """Resolve the device to run on, and check that it is available.

    Args:
        name: a device such as "cpu", "cuda" or "cuda:1", or None for the first available of CUDA, MPS and the CPU.

    Returns:
        The device. A CUDA device always has an index, which under torchrun defaults to the local rank.
    """
    try:
        device = torch.device(name or _default_device_type())
    except RuntimeError as error:
        raise ValueError(f"device must be a name such as 'cpu', 'cuda' or 'cuda:1', got {name!r}") from error
    if device.type not in ("cpu", "cuda"):
        accelerator = torch.accelerator.current_accelerator(True)  # None unless it is available.
        if accelerator is None or accelerator.type != device.type:
            raise ValueError(f"this machine has no {device.type} device that torch can use")
    if device.type != "cuda":
        return device
    index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
    if index >= torch.cuda.device_count():
        raise ValueError(f"device cuda:{index} was requested, but torch sees {torch.cuda.device_count()} GPUs")
    return torch.device("cuda", index)


def _default_device_type() -> str:
    """Return the first available of "cuda", "mps" and "cpu"."""
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.mps.is_available() else "cpu"


def fastest_precision(device: torch.device) -> str:
    """Return the fastest precision for training on a device.

    Args:
        device: the device to train on.

    Returns:
        "bf16" or "fp16" if the hardware supports it natively, and otherwise "fp32", which is faster than emulation.
    """
    if device.type == "cuda":
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return "bf16"
        return "fp16" if torch.cuda.get_device_capability(device) >= (7, 0) else "fp32"
    return "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"


@contextmanager
def cuda_settings(*, tf32: bool | None = None, benchmark: bool | None = None) -> Iterator[None]:
    """Set CUDA's global flags inside a `with` block, and restore them afterwards. None leaves a flag unchanged.

    Args:
        tf32: whether float32 convolutions and matrix products may use TF32, which keeps only 10 bits of mantissa.
            torch allows it for convolutions by default.
        benchmark: whether cuDNN times its algorithms for each new input shape, and picks the fastest.
    """
    cudnn: Any = torch.backends.cudnn
    matmul = torch.backends.cuda.matmul
    # torch has two interfaces for TF32, and requires them to agree. Only the newer `fp32_precision` can always be read,
    # and only the older `allow_tf32` sets both.
    flags = [
        (cudnn, "allow_tf32", cudnn.conv.fp32_precision == "tf32", tf32),
        (matmul, "allow_tf32", matmul.fp32_precision == "tf32", tf32),
        (cudnn, "benchmark", cudnn.benchmark, benchmark),
    ]
    changed = [
        (backend, name, previous) for backend, name, previous, requested in flags if requested not in (None, previous)
    ]
    try:
        for backend, name, previous in changed:
            setattr(backend, name, not previous)
        yield
    finally:
        for backend, name, previous in changed:
            setattr(backend, name, previous)
