"""The Triton back end: the default for CUDA tensors. Mixup, CutMix and Cutout stay on plain torch."""

import functools
import itertools

import numpy as np
import torch
import triton

from mixwell.kernels import reference
from mixwell.kernels.extended import Banks, ExtendedOp
from mixwell.kernels.gpu.chains import augment, augment_kernel
from mixwell.kernels.gpu.search import blend
from mixwell.kernels.program import Op, Program, encode, fixed_weights
from mixwell.pixels import Scale

__all__ = ["SUPPORTED_DTYPES", "augment", "blend", "check_device"]

SUPPORTED_DTYPES = {"augment": {torch.uint8}, "blend": {torch.uint8}}
_INTERPRETED = not isinstance(augment_kernel, triton.JITFunction)


@functools.cache
def check_device(device: torch.device) -> None:
    """Refuse a device that these kernels cannot read. On its first use, check that they are right there."""
    if device.type != "cuda" and not (_INTERPRETED and device.type == "cpu"):
        raise ValueError(
            f'the "triton" back end takes CUDA tensors (CPU ones with TRITON_INTERPRET=1), got one on {device}'
        )
    try:
        with torch.inference_mode(False), torch.enable_grad():
            agrees = _agrees_with_torch(device)
    except Exception as error:
        raise RuntimeError(f"mixwell's Triton kernels did not build or run on {device} ({error})") from error
    if not agrees:
        raise RuntimeError(
            f"mixwell's Triton kernels give other results than torch on {device}, which is worth reporting"
        )


def _extended_program(shape: tuple[int, ...]) -> Program:
    """A chain for each extended instruction. The blends come last, and take the first chain's result."""
    rng, area = np.random.default_rng(0), shape[2] * shape[3]
    instructions = np.zeros((shape[0], len(ExtendedOp), 1, 7), np.int64)
    instructions[:, :, 0, 0] = list(ExtendedOp)
    instructions[:, :, 0, 3:5] = [[14, 0], *[[0, 0]] * 3, [shape[3], area], *[[1500, 700]] * 2]
    banks = Banks(rng.integers(-4000, 4000, 4 * area + 2048, np.int16), rng.integers(0, 256, shape[1] * area, np.uint8))
    return Program.extended(instructions, rng.integers(0, 900, 4 * shape[1]), banks)


def _agrees_with_torch(device: torch.device) -> bool:
    """Every operation in each build of the kernel, and the search's gradient, on images of over one block."""
    images = torch.from_numpy(np.random.default_rng(0).integers(20, 230, (2, 3, 31, 37), np.uint8))
    magnitudes = np.array([0, 0, 0, 6, 200, 1.4, 0.7, 1.2, 1.8, 11, 0.2, -0.1, 3, -2], float)
    ops = np.resize(np.arange(len(Op)), (2, 3, 3))
    weights, scale = np.tile([0.1, 0.2, 0.3, 0.4], (2, 1)), Scale.of(0.4, 0.3, 3)
    for number, build in enumerate(itertools.product([fixed_weights(weights), None], [scale, None])):
        program = encode(ops, magnitudes[ops], images.shape, 7, "nearest" if number == 2 else "bilinear")
        batch = images.contiguous(memory_format=torch.channels_last) if number == 0 else images
        wanted = reference.augment(batch, program, *build)
        for programs in 1 + number % 2, 6:  # One for each image, and one for each chain.
            if not torch.equal(augment(batch.to(device), program, *build, programs).cpu(), wanted):
                return False
    program = _extended_program(images.shape)
    if not torch.equal(
        augment(images.to(device), program, None, None).cpu(), reference.augment(images, program, None, None)
    ):
        return False
    results = []
    for function, where in (reference.blend, torch.device("cpu")), (blend, device):
        w = torch.tensor(weights[:, 1:], dtype=torch.float32, device=where, requires_grad=True)
        out = function(wanted.unflatten(0, (2, 3)).to(where), w, scale)
        results.append((out.detach().cpu(), torch.autograd.grad(out.square().mean(), w)[0].cpu()))
    return torch.equal(results[0][0], results[1][0]) and torch.allclose(results[0][1], results[1][1], 1e-3, 1e-4)
