"""Run and mix chains of operations in one kernel launch, or in two for a small batch.

A Triton program has 256 threads of about 200 registers, so a multiprocessor, which has 65,536, runs one at a time. A
program takes one image at a time through all its chains, in its own scratch memory. Scratch memory therefore stops
growing once the batch fills the GPU. A barrier between instructions is the only synchronisation needed, because it
makes a block's writes visible to that block. A batch that is too small to fill the GPU has one program for each chain
instead, and a second launch for the mix.
"""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from mixwell.checks import Array
from mixwell.kernels.extended import ExtendedOp
from mixwell.kernels.gpu.extended import DISPLACE, execute
from mixwell.kernels.gpu.ops import BLOCK, HALF, Value, apply, read
from mixwell.kernels.program import Program
from mixwell.pixels import Scale, is_channels_last, to_device

# At its own choice of 128 registers, ptxas spills. Fusing a multiply and an add would change the last bit.
OPTIONS = {"num_warps": 8, "maxnreg": 255, "enable_fp_fusion": False}
# Chains differ in cost, so a second wave of programs is queued for the multiprocessors that finish first.
_WAVES = 2
_SIZES = ["count", "copies", "chains", "depth", "channels", "height", "width", "interleaved"]


@triton.jit
def _pixel_offset(c: Value, i: Value, channels: Value, area: Value, interleaved: Value) -> Value:
    return tl.where(interleaved != 0, i.to(tl.int64) * channels + c, c * area.to(tl.int64) + i)


@triton.jit
def _read_planes(image: Value, dst: Value, channels: Value, area: Value, interleaved: Value) -> None:
    for c in range(channels):
        for start in range(0, area, BLOCK):
            i = start + tl.arange(0, BLOCK)
            x = tl.load(image + _pixel_offset(c, i, channels, area, interleaved), mask=i < area)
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
    mixing_images: Value,
    count: Value,
    copies: Value,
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
    """Run every chain of each image, and write either their results or their mix.

    In scratch memory, slot 0 is a spare buffer, slot 1 holds the image, and chain k ends in slot 2 + k. A lookup table
    of 256 bytes follows. Each image is used by `copies` consecutive rows of the instructions.
    """
    area = height * width
    size = channels * area.to(tl.int64)
    slots = scratch + tl.program_id(0) * ((chains + 2) * size + 256)
    for n in range(tl.program_id(0), count, tl.num_programs(0)):
        _read_planes(images + n // copies * size, slots + size, channels, area, interleaved)
        tl.debug_barrier()
        for k in range(chains):
            chain = instructions + (n * chains.to(tl.int64) + k) * depth * 7
            remaining = depth * 0
            for d in range(depth):
                remaining += (tl.load(chain + 7 * d) != 0).to(tl.int32)
            if remaining == 0:
                _read_planes(images + n // copies * size, slots + (2 + k) * size, channels, area, interleaved)
                tl.debug_barrier()  # A later chain may blend with it.
            current = depth * 0 + 1
            for d in range(depth):
                if tl.load(chain + 7 * d) != 0:
                    target = tl.where(remaining % 2 == 1, 2 + k, 0)
                    table = slots + (chains + 2) * size
                    src, dst, instruction = slots + current * size, slots + target * size, chain + 7 * d
                    if tl.load(instruction) < DISPLACE:
                        apply(src, dst, channels, height, width, instruction, sampling, table)
                    elif EXTENDED:
                        execute(
                            src,
                            dst,
                            slots + 2 * size,
                            channels,
                            height,
                            width,
                            instruction,
                            arguments,
                            shorts,
                            mixing_images,
                        )
                    tl.debug_barrier()
                    current, remaining = target, remaining - 1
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
                    out_pointers = (
                        out + (n * outputs + output) * size + _pixel_offset(c, i, channels, area, interleaved)
                    )
                    if FLOATS:
                        offset, divisor = tl.load(scale + c), tl.load(scale + channels + c)
                        tl.store(out_pointers, tl.math.div_rn(x.to(tl.float32) - offset, divisor), mask=i < area)
                    else:
                        tl.store(out_pointers, x, mask=i < area)
        tl.debug_barrier()  # The next image overwrites the slots.


@triton.jit(do_not_specialize=["chains", "channels", "area", "interleaved"])
def mix_kernel(
    images: Value,
    results: Value,
    out: Value,
    weights: Value,
    scale: Value,
    chains: Value,
    channels: Value,
    area: Value,
    interleaved: Value,
    FLOATS: tl.constexpr,
) -> None:
    """Mix as `augment_kernel` does, with one program for each block of each image.

    `images`, `results` and `out` have the same memory format.
    """
    size = channels * area.to(tl.int64)
    n, i = tl.program_id(1).to(tl.int64), tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    x = read(images + n * size + i, i < size) * tl.load(weights + n * (chains + 1)) + HALF
    for k in range(chains):
        x += read(results + (n * chains + k) * size + i, i < size) * tl.load(weights + n * (chains + 1) + 1 + k)
    x = x >> 16
    if FLOATS:
        c = tl.where(interleaved != 0, i % channels, i // area % channels)
        value = tl.math.div_rn(x.to(tl.float32) - tl.load(scale + c), tl.load(scale + channels + c))
        tl.store(out + n * size + i, value, mask=i < size)
    else:
        tl.store(out + n * size + i, x, mask=i < size)


def augment(images: Tensor, program: Program, weights: Array | None, scale: Scale | None, programs: int = 0) -> Tensor:
    """Run and mix chains as `reference.augment` does.

    `programs` is the number of Triton programs to launch. The default of 0 launches one for each multiprocessor in
    each wave.
    """
    count, chains, depth, _ = program.instructions.shape
    device, interleaved = images.device, is_channels_last(images)
    processors = torch.cuda.get_device_properties(device).multi_processor_count if images.is_cuda else 1
    programs = programs or _WAVES * processors
    if not interleaved:
        images = images.contiguous()
    fills_gpu = count > programs // _WAVES
    # A blend reads the results of the image's other chains, so those must run in the same program.
    if fills_gpu or chains == 1 or (program.instructions[..., 0] >= ExtendedOp.ADD).any():
        return _launch(images, program, weights, scale, programs, 1)
    per_chain = program._replace(instructions=program.instructions.reshape(count * chains, 1, depth, 7))
    results = _launch(images, per_chain, None, scale if weights is None else None, programs, chains)
    if weights is None:
        return results
    out = _empty_output(images, count, scale)
    channels, height, width = images.shape[1:]
    with torch.cuda.device_of(images):
        mix_kernel[(triton.cdiv(channels * height * width, BLOCK.value), count)](
            *(images, results, out, to_device(weights, device)),
            None if scale is None else to_device(np.array(scale), device),
            *(chains, channels, height * width, int(interleaved)),
            FLOATS=scale is not None,
            **OPTIONS,
        )
    return out


def _empty_output(images: Tensor, count: int, scale: Scale | None) -> Tensor:
    layout = torch.channels_last if is_channels_last(images) else torch.contiguous_format
    dtype = torch.uint8 if scale is None else torch.float32
    return torch.empty((count, *images.shape[1:]), dtype=dtype, device=images.device, memory_format=layout)


def _launch(
    images: Tensor, program: Program, weights: Array | None, scale: Scale | None, programs: int, copies: int
) -> Tensor:
    count, chains, depth, _ = program.instructions.shape
    device = images.device
    out = _empty_output(images, count * chains if weights is None else count, scale)
    programs = min(count, programs)
    sampling = np.array([program.rounding, program.fraction_mask, *program.fill], np.int32)
    is_extended = len(program.arguments) > 0
    with torch.cuda.device_of(images):
        augment_kernel[(programs,)](
            images,
            out,
            images.new_empty(programs * ((chains + 2) * images.shape[1:].numel() + 256)),
            to_device(program.instructions, device),
            None if weights is None else to_device(weights, device),
            to_device(sampling, device),
            None if scale is None else to_device(np.array(scale), device),
            *((to_device(program.arguments, device), *program.banks.on(device)) if is_extended else [None] * 3),
            *(count, copies, chains, depth, *images.shape[1:], int(is_channels_last(images))),
            MIX=weights is not None,
            FLOATS=scale is not None,
            EXTENDED=is_extended,
            **OPTIONS,
        )
    return out
