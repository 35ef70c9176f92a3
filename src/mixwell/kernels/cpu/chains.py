"""Run and mix chains of operations one image at a time, so that all of the work stays in the CPU cache."""

import threading

import numpy as np
import torch
from torch import Tensor

from mixwell.checks import Array
from mixwell.kernels.cpu import extended, memory, pool, tone
from mixwell.kernels.cpu.copying import from_planes, to_planes
from mixwell.kernels.cpu.jit import inline, kernel
from mixwell.kernels.cpu.lanes import BLOCK, LANES, SHORTS, load, repeat, store
from mixwell.kernels.cpu.warp import Geometry, Tables, warp
from mixwell.kernels.extended import ExtendedOp
from mixwell.kernels.program import HALF, ONE, Op, Program
from mixwell.kernels.stages import Chains

_BYTES_PER_THREAD = 1 << 17  # Less work than this is finished before another thread wakes up.
_thread_cache = threading.local()
_NO_WEIGHTS = np.empty((0, 0), np.int32)


@inline
def _execute(src: Array, dst: Array, geometry: Geometry, instruction: Array, tables: Tables) -> None:
    height, width = geometry[0], geometry[1]
    op, argument, area = instruction[0], instruction[1], height * width
    if op >= Op.ROTATE:
        warp(src, dst, geometry, instruction, tables)
    elif op == Op.AUTOCONTRAST:
        tone.autocontrast(src, dst, area)
    elif op == Op.EQUALIZE:
        tone.equalize(src, dst, area, tables[0][0], tables[2])
    elif op == Op.POSTERIZE:
        tone.posterize(src, dst, argument)
    elif op == Op.SOLARIZE:
        tone.solarize(src, dst, argument)
    elif op == Op.COLOR:
        tone.color(src, dst, area, argument)
    elif op == Op.SHARPNESS:
        tone.sharpness(src, dst, height, width, argument)
    else:
        tone.fade(src, dst, area, tone.mean_luma(src, dst, area) if op == Op.CONTRAST else 0, argument)


@inline
def _mix(slots: Array, results: Array, weights: Array, dst: Array) -> None:
    """Write Σ wₖ·slots[results[k]], rounded, to `dst`. The weights sum to 2¹⁶."""
    for i in range(0, dst.size, BLOCK):
        a = b = c = d = repeat(HALF)  # Four sums at once hide the cost of the inner loop.
        for k in range(len(weights)):
            src, weight = slots[results[k]], weights[k]
            a, b = a + load(src, i) * weight, b + load(src, i + LANES) * weight
            c, d = c + load(src, i + 2 * LANES) * weight, d + load(src, i + 3 * LANES) * weight
        store(dst, i, a >> 16)
        store(dst, i + LANES, b >> 16)
        store(dst, i + 2 * LANES, c >> 16)
        store(dst, i + 3 * LANES, d >> 16)


@kernel
def _run_chains(
    images: Array,
    instructions: Array,
    banks: extended.ProgramData,
    weights: Array,
    geometry: Geometry,
    rows: Array,
    out: Array,
    scratch: tuple[Array, Array, Tables],
) -> None:
    """Run the chains of each image, and write their mix to `out`, or every chain's result if `weights` is empty.

    Slot 0 holds the image, and slot 1 is a spare buffer. Chain k alternates between the spare and slot 2 + k, and
    starts so that its result ends up in slot 2 + k.
    """
    slots, results, tables = scratch
    chains, depth = instructions.shape[1], instructions.shape[2]
    outputs = 1 if len(weights) else chains
    for n in range(len(images)):
        row = rows[n]
        to_planes(images[n], slots[0])
        for k in range(chains):
            current = remaining = 0
            for d in range(depth):
                remaining += instructions[row, k, d, 0] != Op.IDENTITY
            for d in range(depth):
                if instructions[row, k, d, 0] != Op.IDENTITY:
                    instruction = instructions[row, k, d]
                    target = 2 + k if remaining & 1 else 1
                    if instruction[0] < ExtendedOp.DISPLACE:
                        _execute(slots[current], slots[target], geometry, instruction, tables)
                    else:
                        partner = slots[results[1 + instruction[2]] if instruction[0] >= ExtendedOp.ADD else 0]
                        extended.execute(
                            slots[current], slots[target], partner, geometry[0], geometry[1], instruction, banks, tables
                        )
                    current, remaining = target, remaining - 1
            results[1 + k] = current
        needs_mix = len(weights) > 0 and weights[row, chains] != ONE and weights[row, 0] != ONE
        if needs_mix:
            _mix(slots, results, weights[row], slots[1])
        for k in range(outputs):
            slot = results[1 + k]
            if len(weights):
                slot = 1 if needs_mix else 0 if weights[row, 0] == ONE else results[chains]
            from_planes(slots[slot], out[n * outputs + k])


def _get_scratch(*sizes: int) -> tuple[Array, Array, Tables]:
    """Return this thread's scratch memory, which is cached for its next call unless it is large."""
    if getattr(_thread_cache, "sizes", None) == sizes:
        return _thread_cache.scratch
    scratch = _allocate_scratch(*sizes)
    if scratch[0].nbytes <= memory.MAX_KEPT_BYTES:
        _thread_cache.sizes, _thread_cache.scratch = sizes, scratch
    return scratch


def _allocate_scratch(chains: int, channels: int, height: int, width: int) -> tuple[Array, Array, Tables]:
    """Allocate scratch memory, whose planes are aligned and have padding before the first and after the last."""
    stride = (height * width + SHORTS + BLOCK - 1) // BLOCK * BLOCK
    columns = max(4 * 256, (width + SHORTS + BLOCK) // BLOCK * BLOCK)
    planes = (chains + 2) * channels * stride
    data = memory.aligned_bytes(planes + 16 * columns + 256, padding=width + 2 * BLOCK)
    ints, shorts = data[planes : planes + 12 * columns], data[planes + 12 * columns : -256]
    tables = ints.view(np.int32).reshape(3, -1), shorts.view(np.int16).reshape(2, -1), data[-256:]
    return data[:planes].reshape(-1, channels, stride), np.zeros(chains + 1, np.int64), tables


def run_chains(stage: Chains, images: Array, out: Array, rows: Array) -> None:
    """Run chains on bytes, from and to any layout. Without weights, `out` has room for every chain's result."""
    program, weights, channels = stage
    _, _, height, width, _ = images.shape
    _run_chains(
        memory.read_only(images),
        program.instructions,
        (program.arguments, program.banks.shorts, program.banks.bytes),
        _NO_WEIGHTS if weights is None else weights,
        (height, width, program.rounding, program.fraction_mask, program.fill),
        rows,
        out,
        _get_scratch(program.instructions.shape[1], channels, height, width),
    )


def each_chain(images: Tensor, program: Program) -> Tensor:
    """Return the result of every chain. See `kernels.chains` for the arguments and the result."""
    planes, stage = images.contiguous().numpy()[..., None], Chains(program, None, images.shape[1])
    count, chains = program.instructions.shape[:2]
    out, rows = memory.output((count * chains, *planes.shape[1:]), planes.dtype), np.arange(count)
    pool.share(
        lambda start, stop: run_chains(stage, planes[start:stop], out[start * chains :], rows[start:stop]),
        count,
        worth=planes.size // _BYTES_PER_THREAD,
    )
    return torch.from_numpy(out[..., 0])
