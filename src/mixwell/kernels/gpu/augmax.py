"""AugMax's mix and its gradient, computed directly from the uint8 results of the chains."""

from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from mixwell.kernels.gpu.chains import OPTIONS
from mixwell.kernels.gpu.ops import BLOCK, Value, read
from mixwell.pixels import Scale, to_device

_SIZES = ["chains", "channels", "area"]


@triton.jit(do_not_specialize=_SIZES)
def blend_kernel(
    stack: Value, weights: Value, scale: Value, out: Value, chains: Value, channels: Value, area: Value
) -> None:
    """Compute (Σ wₖ·stackₖ - offset) / divisor, summed in order, with one program for each block of each plane."""
    blocks = tl.cdiv(area, BLOCK)
    plane, i = ((tl.program_id(0) // blocks).to(tl.int64), tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK))
    n, c = plane // channels, plane % channels
    total = tl.zeros([BLOCK], tl.float32)
    for k in range(chains):
        x = read(stack + ((n * chains + k) * channels + c) * area + i, i < area)
        total += x.to(tl.float32) * tl.load(weights + n * chains + k)
    value = tl.math.div_rn(total - tl.load(scale + c), tl.load(scale + channels + c))
    tl.store(out + plane * area + i, value, mask=i < area)


@triton.jit(do_not_specialize=_SIZES)
def gradient_kernel(
    stack: Value, grad_output: Value, scale: Value, out: Value, chains: Value, channels: Value, area: Value
) -> None:
    """Compute ∂/∂wₖ = Σ grad_output·stackₖ / divisor.

    Each weight has its own program, so there are no atomics and the result is deterministic.
    """
    weight = tl.program_id(0).to(tl.int64)
    total = tl.zeros([BLOCK], tl.float32)
    for c in range(channels):
        inverse = 1.0 / tl.load(scale + channels + c)
        for start in range(0, area, BLOCK):
            i = start + tl.arange(0, BLOCK)
            gradient = tl.load(grad_output + (weight // chains * channels + c) * area + i, mask=i < area, other=0.0)
            total += gradient * inverse * read(stack + (weight * channels + c) * area + i, i < area).to(tl.float32)
    tl.store(out + weight, tl.sum(total))


def _sizes(stack: Tensor) -> tuple[int, int, int]:
    return stack.shape[1], stack.shape[2], stack.shape[3] * stack.shape[4]


class _Blend(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, stack: Tensor, weights: Tensor, scale: Tensor) -> Tensor:
        context.save_for_backward(stack, scale)
        out = weights.new_empty(len(stack), *stack.shape[2:])
        _, channels, area = _sizes(stack)
        with torch.cuda.device_of(stack):
            grid = (len(stack) * channels * triton.cdiv(area, BLOCK.value),)
            blend_kernel[grid](stack, weights, scale, out, *_sizes(stack), **OPTIONS)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, grad_output: Tensor) -> tuple[None, Tensor, None]:
        stack, scale = context.saved_tensors
        out = grad_output.new_empty(stack.shape[:2])
        with torch.cuda.device_of(stack):
            gradient_kernel[(out.numel(),)](stack, grad_output.contiguous(), scale, out, *_sizes(stack), **OPTIONS)
        return None, out, None


def blend(stack: Tensor, weights: Tensor, scale: Scale) -> Tensor:
    """Compute differentiable weighted sums of images. See `kernels.blend` for the arguments and the result."""
    return _Blend.apply(stack.contiguous(), weights.contiguous(), to_device(np.array(scale), stack.device))
