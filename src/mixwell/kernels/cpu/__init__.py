"""The Numba back end, which is the default for CPU tensors."""

import torch

from mixwell.kernels.cpu.chains import each_chain
from mixwell.kernels.cpu.memory import output
from mixwell.kernels.cpu.mixing import mixup, paste, paste_in_place, paste_resized, select
from mixwell.kernels.cpu.pipeline import run_batch, run_list

__all__ = [
    "SUPPORTED_DTYPES",
    "check_device",
    "each_chain",
    "mixup",
    "output",
    "paste",
    "paste_in_place",
    "paste_resized",
    "run_batch",
    "run_list",
    "select",
]

_COPYABLE_DTYPES = {torch.uint8, torch.int32, torch.int64, torch.float16, torch.bfloat16, torch.float32, torch.float64}
SUPPORTED_DTYPES = {
    "augment": {torch.uint8},
    "mixup": {torch.uint8, torch.float32},
    "paste": _COPYABLE_DTYPES,
    "paste_resized": {torch.uint8, torch.float32},
    "select": _COPYABLE_DTYPES,
}


def check_device(device: torch.device) -> None:
    """Raise a ValueError unless `device` is the CPU."""
    if device.type != "cpu":
        raise ValueError(f'the "numba" back end takes CPU tensors, got one on {device}')
