"""AugMax's mix and its gradient, straight from the chains' bytes."""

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
    """out = (Σ wₖ·stackₖ - offset) / divisor, summed in order. One program for each block of each plane."""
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
    stack: Value, upstream: Value, scale: Value, out: Value, chains: Value, channels: Value, area: Value
) -> None:
    """∂/∂wₖ = Σ upstream·stackₖ / divisor. One program for each weight, so there are no atomics and it repeats."""
    weight = tl.program_id(0).to(tl.int64)
    total = tl.zeros([BLOCK], tl.float32)
    for c in range(channels):
        inverse = 1.0 / tl.load(scale + channels + c)
        for start in range(0, area, BLOCK):
            i = start + tl.arange(0, BLOCK)
            gradient = tl.load(upstream + (weight // chains * channels + c) * area + i, mask=i < area, other=0.0)
            total += gradient * inverse * read(stack + (weight * channels + c) * area + i, i < area).to(tl.float32)
    tl.store(out + weight, tl.sum(total))


def _sizes(stack: Tensor) -> tuple[int, int, int]:
    return stack.shape[1], stack.shape[2], stack.shape[3] * stack.shape[4]


class _Blend(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, stack: Tensor, weights: Tensor, scale: Tensor) -> Tensor:
        context.save_for_backward(stack, scale)
        out, (_, channels, area) = weights.new_empty(len(stack), *stack.shape[2:]), _sizes(stack)
        with torch.cuda.device_of(stack):
            grid = (len(stack) * channels * triton.cdiv(area, BLOCK.value),)
            blend_kernel[grid](stack, weights, scale, out, *_sizes(stack), **OPTIONS)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[None, Tensor, None]:
        stack, scale = context.saved_tensors
        out = upstream.new_empty(stack.shape[:2])
        with torch.cuda.device_of(stack):
            gradient_kernel[(out.numel(),)](stack, upstream.contiguous(), scale, out, *_sizes(stack), **OPTIONS)
        return None, out, None


def blend(stack: Tensor, weights: Tensor, scale: Scale) -> Tensor:
    """See `reference.blend`."""
    return _Blend.apply(stack.contiguous(), weights.contiguous(), to_device(np.array(scale), stack.device))
