"""Run and mix chains of operations one image at a time, so that all of the work stays in the CPU cache."""

import threading

import numpy as np
import torch
from torch import Tensor

from mixwell.checks import Array
from mixwell.kernels.cpu import extended, memory, pool, tone
from mixwell.kernels.cpu.jit import helper, inline, kernel
from mixwell.kernels.cpu.lanes import BLOCK, LANES, SHORTS, copy, load, repeat, store
from mixwell.kernels.cpu.warp import Geometry, Tables, warp
from mixwell.kernels.extended import ExtendedOp
from mixwell.kernels.program import HALF, ONE, Op, Program
from mixwell.pixels import Scale, is_channels_last

_BYTES_PER_THREAD = 1 << 17  # Less work than this is finished before another thread wakes up.
_MAX_CACHED_SCRATCH_BYTES = 16 << 20
_thread_cache = threading.local()
_NO_BYTES, _NO_INTS, _NO_FLOATS = (np.empty((0, 0), dtype) for dtype in (np.uint8, np.int32, np.float32))


@helper
def _read_planes(image: Array, interleaved: bool, dst: Array, area: int) -> None:
    if interleaved:
        for i in range(area):
            for c in range(3):
                dst[c, i] = image[3 * i + c]
    else:
        for c in range(len(dst)):
            copy(dst[c], 0, image, c * area, area)


@helper
def _write_bytes(src: Array, interleaved: bool, out: Array, area: int) -> None:
    if interleaved:
        for i in range(area):
            for c in range(3):
                out[3 * i + c] = src[c, i]
    else:
        for c in range(len(src)):
            copy(out, c * area, src[c], 0, area)


@helper
def _write_floats(src: Array, interleaved: bool, out: Array, area: int, scale: Array) -> None:
    """Write (x - offset) / divisor for each pixel x. The rows of `scale` are the offsets and the divisors."""
    if interleaved:
        offsets, divisors = (scale[0, 0], scale[0, 1], scale[0, 2]), (scale[1, 0], scale[1, 1], scale[1, 2])
        for i in range(area):
            for c in range(3):
                out[3 * i + c] = (np.float32(src[c, i]) - offsets[c]) / divisors[c]
    else:
        for c in range(len(src)):
            plane, offset, divisor = out[c * area :], scale[0, c], scale[1, c]
            for i in range(area):
                plane[i] = (np.float32(src[c, i]) - offset) / divisor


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
def _augment(
    images: Array,
    interleaved: bool,
    instructions: Array,
    banks: extended.ProgramData,
    weights: Array,
    geometry: Geometry,
    scale: Array,
    out_bytes: Array,
    out_floats: Array,
    scratch: tuple[Array, Array, Tables],
    start: int,
    stop: int,
) -> None:
    """Augment the images from `start` to `stop`.

    Each image and each output is one flat row. `weights` is empty if the chains are not mixed, and one of `out_bytes`
    and `out_floats` is always empty.

    Slot 0 holds the image, and slot 1 is a spare buffer. Chain k alternates between the spare and slot 2 + k, and
    starts so that its result ends up in slot 2 + k.
    """
    slots, results, tables = scratch
    chains, depth, area = instructions.shape[1], instructions.shape[2], geometry[0] * geometry[1]
    outputs = 1 if len(weights) else chains
    for n in range(start, stop):
        _read_planes(images[n], interleaved, slots[0], area)
        for k in range(chains):
            current = remaining = 0
            for d in range(depth):
                remaining += instructions[n, k, d, 0] != Op.IDENTITY
            for d in range(depth):
                if instructions[n, k, d, 0] != Op.IDENTITY:
                    instruction = instructions[n, k, d]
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
        needs_mix = len(weights) > 0 and weights[n, chains] != ONE
        if needs_mix:
            _mix(slots, results, weights[n], slots[1])
        for k in range(outputs):
            result = slots[1 if needs_mix else results[chains if len(weights) else 1 + k]]
            if len(out_floats):
                _write_floats(result, interleaved, out_floats[n * outputs + k], area, scale)
            else:
                _write_bytes(result, interleaved, out_bytes[n * outputs + k], area)


def _get_scratch(*sizes: int) -> tuple[Array, Array, Tables]:
    """Return this thread's scratch memory, which is cached for its next call unless it is large."""
    if getattr(_thread_cache, "sizes", None) == sizes:
        return _thread_cache.scratch
    scratch = _allocate_scratch(*sizes)
    if scratch[0].nbytes <= _MAX_CACHED_SCRATCH_BYTES:
        _thread_cache.sizes, _thread_cache.scratch = sizes, scratch
    return scratch


def _allocate_scratch(chains: int, channels: int, height: int, width: int) -> tuple[Array, Array, Tables]:
    """Allocate scratch memory, whose planes are aligned and have padding before the first and after the last."""
    stride = (height * width + SHORTS + BLOCK - 1) // BLOCK * BLOCK
    columns = max(4 * 256, (width + SHORTS + BLOCK) // BLOCK * BLOCK)
    planes = (chains + 2) * channels * stride
    data = memory.aligned_bytes(planes + 12 * columns + 256, padding=width + 2 * BLOCK)
    ints, shorts = data[planes : planes + 8 * columns], data[planes + 8 * columns : -256]
    tables = ints.view(np.int32).reshape(2, -1), shorts.view(np.int16).reshape(2, -1), data[-256:]
    return data[:planes].reshape(-1, channels, stride), np.zeros(chains + 1, np.int64), tables


def augment(images: Tensor, program: Program, weights: Array | None, scale: Scale | None) -> Tensor:
    """Run and mix chains as `reference.augment` does. With `weights`, `images` may also be one `(C, H, W)` image.

    Shapes are handled in NumPy, whose calls cost a fifth of torch's.
    """
    pixels = images.numpy()
    count, chains, _, _ = program.instructions.shape
    channels, height, width = pixels.shape[-3:]
    size = channels * height * width
    outputs = count * chains if weights is None else count
    channels_last = not pixels.flags.c_contiguous and is_channels_last(images)
    interleaved = channels_last and channels == 3
    if scale is None:
        out = memory.output_bytes(outputs * size).reshape(outputs, size)
    else:
        out = memory.output_bytes(outputs * size * 4).view(np.float32).reshape(outputs, size)
    arguments = (
        np.ascontiguousarray(pixels.transpose(0, 2, 3, 1) if interleaved else pixels).reshape(count, size),
        interleaved,
        program.instructions,
        (program.arguments, program.banks.shorts, program.banks.bytes),
        _NO_INTS if weights is None else np.ascontiguousarray(weights),
        (height, width, program.rounding, program.fraction_mask, program.fill),
        *((_NO_FLOATS, out, _NO_FLOATS) if scale is None else (np.array(scale), _NO_BYTES, out)),
    )
    pool.share(
        lambda start, stop: _augment(*arguments, _get_scratch(chains, channels, height, width), start, stop),
        count,
        worth=count * size // _BYTES_PER_THREAD,
    )
    if interleaved:
        return torch.from_numpy(out.reshape(outputs, height, width, 3).transpose(0, 3, 1, 2))
    result = torch.from_numpy(out.reshape((outputs, channels, height, width)[-pixels.ndim :]))
    return result.contiguous(memory_format=torch.channels_last) if channels_last else result
