"""Chains and their mix in one launch.

Two programs for each processor take one image at a time through all its chains, in scratch of their own. So scratch
stops growing once the batch fills the GPU, and a barrier between instructions is all the synchronisation needed:
CUDA makes a block's writes visible to that block after one.
"""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from mixwell.checks import Array
from mixwell.kernels.gpu.extended import DISPLACE, execute
from mixwell.kernels.gpu.ops import BLOCK, HALF, Value, apply, read
from mixwell.kernels.program import Program
from mixwell.pixels import Scale, is_channels_last, to_device

# At its own choice of 128 registers, ptxas spills. Fusing a multiply and an add would change the last bit.
OPTIONS = {"num_warps": 8, "maxnreg": 255, "enable_fp_fusion": False}
_PROGRAMS_PER_PROCESSOR = 2
_SIZES = ["count", "chains", "depth", "channels", "height", "width", "interleaved"]


@triton.jit
def _position(c: Value, i: Value, channels: Value, area: Value, interleaved: Value) -> Value:
    return tl.where(interleaved != 0, i.to(tl.int64) * channels + c, c * area.to(tl.int64) + i)


@triton.jit
def _fetch(image: Value, dst: Value, channels: Value, area: Value, interleaved: Value) -> None:
    for c in range(channels):
        for start in range(0, area, BLOCK):
            i = start + tl.arange(0, BLOCK)
            x = tl.load(image + _position(c, i, channels, area, interleaved), mask=i < area)
            tl.store(dst + c * area.to(tl.int64) + i, x, mask=i < area)


@triton.jit(do_not_specialize=_SIZES)
def augment_kernel(
    images: Value,
    out: Value,
    scratch: Value,
    instructions: Value,
    weights: Value,
    sampling: Value,
    scale: Value,
    arguments: Value,
    shorts: Value,
    pictures: Value,
    count: Value,
    chains: Value,
    depth: Value,
    channels: Value,
    height: Value,
    width: Value,
    interleaved: Value,
    MIX: tl.constexpr,
    FLOATS: tl.constexpr,
    EXTENDED: tl.constexpr,
) -> None:
    """Slot 0 is spare, slot 1 holds the image, and chain k ends in slot 2 + k. A table of 256 bytes follows."""
    area = height * width
    size = channels * area.to(tl.int64)
    slots = scratch + tl.program_id(0) * ((chains + 2) * size + 256)
    for n in range(tl.program_id(0), count, tl.num_programs(0)):
        _fetch(images + n * size, slots + size, channels, area, interleaved)
        tl.debug_barrier()
        for k in range(chains):
            chain = instructions + (n * chains.to(tl.int64) + k) * depth * 7
            left = depth * 0
            for d in range(depth):
                left += (tl.load(chain + 7 * d) != 0).to(tl.int32)
            if left == 0:
                _fetch(images + n * size, slots + (2 + k) * size, channels, area, interleaved)
                tl.debug_barrier()  # A later chain may blend with it.
            current = depth * 0 + 1
            for d in range(depth):
                if tl.load(chain + 7 * d) != 0:
                    target = tl.where(left % 2 == 1, 2 + k, 0)
                    table = slots + (chains + 2) * size
                    src, dst, own = slots + current * size, slots + target * size, chain + 7 * d
                    if tl.load(own) < DISPLACE:
                        apply(src, dst, channels, height, width, own, sampling, table)
                    elif EXTENDED:
                        execute(src, dst, slots + 2 * size, channels, height, width, own, arguments, shorts, pictures)
                    tl.debug_barrier()
                    current, left = target, left - 1
        tl.debug_barrier()

        outputs = 1 if MIX else chains
        for output in range(outputs):
            for c in range(channels):
                planes = slots + size + c * area.to(tl.int64)
                for start in range(0, area, BLOCK):
                    i = start + tl.arange(0, BLOCK)
                    if MIX:  # Σ wₖ·slotₖ, rounded.
                        x = tl.zeros([BLOCK], tl.int32) + HALF
                        for j in range(chains + 1):
                            x += read(planes + j * size + i, i < area) * tl.load(weights + n * (chains + 1) + j)
                        x = x >> 16
                    else:
                        x = read(planes + (1 + output) * size + i, i < area)
                    to = out + (n * outputs + output) * size + _position(c, i, channels, area, interleaved)
                    if FLOATS:
                        offset, divisor = tl.load(scale + c), tl.load(scale + channels + c)
                        tl.store(to, tl.math.div_rn(x.to(tl.float32) - offset, divisor), mask=i < area)
                    else:
                        tl.store(to, x, mask=i < area)
        tl.debug_barrier()  # The next image overwrites the slots.


def augment(images: Tensor, program: Program, weights: Array | None, scale: Scale | None, programs: int = 0) -> Tensor:
    """See `reference.augment`. By default there are enough `programs` to fill the GPU."""
    (count, chains, depth, _) = program.instructions.shape
    device = images.device
    interleaved = is_channels_last(images)
    layout = torch.channels_last if interleaved else torch.contiguous_format
    out = torch.empty(
        (count * chains if weights is None else count, *images.shape[1:]),
        dtype=torch.uint8 if scale is None else torch.float32,
        device=device,
        memory_format=layout,
    )
    processors = torch.cuda.get_device_properties(device).multi_processor_count if images.is_cuda else 1
    programs = programs or min(count, _PROGRAMS_PER_PROCESSOR * processors)
    sampling = np.array([program.rounding, program.fraction_mask, *program.fill], np.int32)
    with torch.cuda.device_of(images):
        augment_kernel[(programs,)](
            images.contiguous(memory_format=layout),
            out,
            images.new_empty(programs * ((chains + 2) * images.shape[1:].numel() + 256)),
            to_device(program.instructions, device),
            None if weights is None else to_device(weights, device),
            to_device(sampling, device),
            None if scale is None else to_device(np.array(scale), device),
            *(
                (to_device(program.arguments, device), *program.banks.on(device))
                if len(program.arguments)
                else [None] * 3
            ),
            *(count, chains, depth, *images.shape[1:], int(interleaved)),
            MIX=weights is not None,
            FLOATS=scale is not None,
            EXTENDED=len(program.arguments) > 0,
            **OPTIONS,
        )
    return out
