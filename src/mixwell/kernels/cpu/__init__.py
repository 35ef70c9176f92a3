"""The Numba back end, which is the default for CPU tensors."""

import torch

from mixwell.kernels.cpu.chains import augment
from mixwell.kernels.cpu.mixing import erase, mixup, paste, select
from mixwell.kernels.cpu.sampling import make_rng, sample

__all__ = ["SUPPORTED_DTYPES", "augment", "check_device", "erase", "make_rng", "mixup", "paste", "sample", "select"]

_COPYABLE_DTYPES = {torch.uint8, torch.int32, torch.int64, torch.float16, torch.bfloat16, torch.float32, torch.float64}
SUPPORTED_DTYPES = {
    "augment": {torch.uint8},
    "mixup": {torch.uint8, torch.float32},
    "paste": _COPYABLE_DTYPES,
    "erase": _COPYABLE_DTYPES,
    "select": _COPYABLE_DTYPES,
}


def check_device(device: torch.device) -> None:
    """Raise a ValueError unless `device` is the CPU."""
    if device.type != "cpu":
        raise ValueError(f'the "numba" back end takes CPU tensors, got one on {device}')
