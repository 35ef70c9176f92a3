"""The Triton back end, which is the default for CUDA tensors. Mixup, CutMix and Cutout use plain torch."""

import functools
import itertools

import numpy as np
import torch
import triton

from mixwell.kernels import reference
from mixwell.kernels.extended import Banks, ExtendedOp
from mixwell.kernels.gpu.augmax import blend
from mixwell.kernels.gpu.chains import augment, augment_kernel
from mixwell.kernels.program import Op, Program, encode, fixed_weights
from mixwell.pixels import Scale

__all__ = ["SUPPORTED_DTYPES", "augment", "blend", "check_device"]

SUPPORTED_DTYPES = {"augment": {torch.uint8}, "blend": {torch.uint8}}
_INTERPRETED = not isinstance(augment_kernel, triton.JITFunction)


@functools.cache
def check_device(device: torch.device) -> None:
    """Check that the kernels work on a device, by comparing them with torch the first time it is used.

    Args:
        device: A CUDA device, or the CPU under Triton's interpreter.

    Raises:
        ValueError: If the kernels cannot read tensors on the device.
        RuntimeError: If they fail to build or run, or if their results differ from torch's.
    """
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
            f"mixwell's Triton kernels give different results from torch on {device}, so please report this as a bug"
        )


def _extended_program(shape: tuple[int, ...]) -> Program:
    """Build a chain for each extended instruction. The blends come last, and read the first chain's result."""
    rng, area = np.random.default_rng(0), shape[2] * shape[3]
    instructions = np.zeros((shape[0], len(ExtendedOp), 1, 7), np.int64)
    instructions[:, :, 0, 0] = list(ExtendedOp)
    instructions[:, :, 0, 3:5] = [[14, 0], *[[0, 0]] * 3, [shape[3], area], *[[1500, 700]] * 2]
    banks = Banks(rng.integers(-4000, 4000, 4 * area + 2048, np.int16), rng.integers(0, 256, shape[1] * area, np.uint8))
    return Program.extended(instructions, rng.integers(0, 900, 4 * shape[1]), banks)


def _agrees_with_torch(device: torch.device) -> bool:
    """Return whether every operation in every kernel variant, and AugMax's gradient, match the torch back end.

    The test images are larger than one block.
    """
    images = torch.from_numpy(np.random.default_rng(0).integers(20, 230, (2, 3, 31, 37), np.uint8))
    magnitudes = np.array([0, 0, 0, 6, 200, 1.4, 0.7, 1.2, 1.8, 11, 0.2, -0.1, 3, -2], float)
    ops = np.resize(np.arange(len(Op)), (2, 3, 3))
    weights, scale = np.tile([0.1, 0.2, 0.3, 0.4], (2, 1)), Scale.of(0.4, 0.3, 3)
    for index, variant in enumerate(
        itertools.product([fixed_weights(weights[:, 0], weights[:, 1:] / 0.9), None], [scale, None])
    ):
        program = encode(ops, magnitudes[ops], images.shape, 7, "nearest" if index == 2 else "bilinear")
        batch = images.contiguous(memory_format=torch.channels_last) if index == 0 else images
        expected = reference.augment(batch, program, *variant)
        for programs in 1 + index % 2, 6:  # One for each image, and one for each chain.
            if not torch.equal(augment(batch.to(device), program, *variant, programs).cpu(), expected):
                return False
    program = _extended_program(images.shape)
    actual = augment(images.to(device), program, None, None).cpu()
    if not torch.equal(actual, reference.augment(images, program, None, None)):
        return False
    results = []
    for function, target_device in (reference.blend, torch.device("cpu")), (blend, device):
        w = torch.tensor(weights[:, 1:], dtype=torch.float32, device=target_device, requires_grad=True)
        out = function(expected.unflatten(0, (2, 3)).to(target_device), w, scale)
        results.append((out.detach().cpu(), torch.autograd.grad(out.square().mean(), w)[0].cpu()))
    (expected_out, expected_grad), (actual_out, actual_grad) = results
    return torch.equal(expected_out, actual_out) and torch.allclose(expected_grad, actual_grad, rtol=1e-3, atol=1e-4)
