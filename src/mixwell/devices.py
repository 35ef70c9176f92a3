"""What differs between devices: which one to use, its fastest precision, and CUDA's global switches."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device, or CUDA or MPS where present. Under torchrun each rank takes its own GPU."""
    try:
        device = torch.device(
            name or ("cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu")
        )
    except RuntimeError as error:
        raise ValueError(f"device must be such as 'cpu', 'cuda' or 'cuda:1', got {name!r}") from error
    if device.type not in ("cpu", "cuda") and device.type != getattr(
        torch.accelerator.current_accelerator(True), "type", ""
    ):
        raise ValueError(f"this machine has no {device.type} device that torch can use")
    if device.type != "cuda":
        return device
    index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
    if index >= torch.cuda.device_count():
        raise ValueError(f"device cuda:{index} was asked for, but torch sees {torch.cuda.device_count()} GPUs")
    return torch.device("cuda", index)


def fastest_precision(device: torch.device) -> str:
    """A 16-bit type only where the hardware computes in it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return "bf16"
        return "fp16" if torch.cuda.get_device_capability(device) >= (7, 0) else "fp32"
    return "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"


@contextmanager
def cuda_settings(*, tf32: bool | None = None, benchmark: bool | None = None) -> Iterator[None]:
    """By default, CUDA's float32 convolutions keep only TF32's 10 bits. `benchmark` times cuDNN for each new shape.

    Only the newer names can always be read, and only the older ones set both kinds, which torch requires to agree.
    """
    cudnn: Any = torch.backends.cudnn
    matmul = torch.backends.cuda.matmul
    switches = [
        (cudnn, "allow_tf32", cudnn.conv.fp32_precision == "tf32", tf32),
        (matmul, "allow_tf32", matmul.fp32_precision == "tf32", tf32),
        (cudnn, "benchmark", cudnn.benchmark, benchmark),
    ]
    changed = [(owner, name, was) for owner, name, was, wanted in switches if wanted not in (None, was)]
    try:
        for owner, name, was in changed:
            setattr(owner, name, not was)
        yield
    finally:
        for owner, name, was in changed:
            setattr(owner, name, was)
