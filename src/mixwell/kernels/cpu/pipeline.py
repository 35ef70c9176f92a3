"""Take a few images at a time through all the stages of a pipeline.

What lies between two stages then stays in the CPU's cache, so that memory is read once and written once, whatever the
stages and their order. Images are arrays of shape `(N, P, H, W, S)`: P planes of pixels with S values. Planar images
have S = 1, and interleaved ones have P = 1.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mixwell.checks import Array
from mixwell.kernels import stages
from mixwell.kernels.cpu import chains, color, copying, filters, floats, memory, pool
from mixwell.kernels.stages import Images, Interleaved, Stage

_VALUES_PER_CHUNK = 3 << 18
_VALUES_PER_THREAD = 1 << 17  # Less work than this is finished before another thread wakes up.
_BYTES, _FLOATS = np.dtype(np.uint8), np.dtype(np.float32)


class _Kernel(NamedTuple):
    """How the CPU runs one kind of stage.

    Attributes:
        function: It is called with the stage, the images, the output unless it works in place, and the rows.
        in_place: Whether it changes the images that it is given.
        reads_planes: Whether the images must be planar.
        writes_planes: Whether the output is planar. Otherwise it has the layout of the input.
        writes_any: Whether the output may have the other layout too, if the stage is the last.
        resizes: Whether the stage gives the size of the output.
        dtype: The dtype of the output, or None for that of the input.
    """

    function: Callable[..., None]
    in_place: bool = False
    reads_planes: bool = False
    writes_planes: bool = False
    writes_any: bool = False
    resizes: bool = False
    dtype: Any = None


def _run_subset(stage: stages.Subset, images: Array, rows: Array) -> None:
    positions = stage.positions[rows]
    chosen = (positions >= 0).nonzero()[0]
    if len(chosen):
        name = f"subset {_nesting(stage)}"
        subset = memory.scratch(name, (len(chosen), *images.shape[1:]), images.dtype)
        images.take(chosen, 0, subset, "clip")  # The default mode would copy once more.
        images[chosen] = _run_stages(stage.stages, subset, images.shape[1], positions[chosen], None, name)


def _nesting(stage: Stage) -> int:
    return 1 + max(map(_nesting, stage.stages), default=0) if isinstance(stage, stages.Subset) else 0


_KERNELS: dict[type, _Kernel] = {
    stages.Take: _Kernel(copying.take, resizes=True),
    stages.Resample: _Kernel(filters.apply_filter, writes_planes=True, resizes=True),
    stages.Blur: _Kernel(filters.apply_filter, writes_planes=True),
    stages.Color: _Kernel(color.adjust_color, in_place=True, reads_planes=True),
    stages.Chains: _Kernel(chains.run_chains, writes_planes=True, writes_any=True),
    stages.Warp: _Kernel(floats.warp, reads_planes=True),
    stages.Erase: _Kernel(copying.erase, in_place=True),
    stages.EraseWithNoise: _Kernel(copying.erase_with_noise, in_place=True, reads_planes=True),
    stages.CheckRange: _Kernel(floats.check_range, in_place=True),
    stages.ToBytes: _Kernel(floats.to_bytes, dtype=_BYTES),
    stages.Normalise: _Kernel(floats.normalise, dtype=_FLOATS),
    stages.Subset: _Kernel(_run_subset, in_place=True, reads_planes=True),
}


class _Buffers:
    """Hands out the place of each stage's result: `out` when that can be the last place, and else scratch memory."""

    __slots__ = ("_is_second", "_name", "_out")

    def __init__(self, out: Array | None, name: str) -> None:
        self._out, self._name, self._is_second = out, name, False

    def next(self, shape: tuple[int, ...], dtype: Any, is_last: bool) -> Array:
        if is_last and self._out is not None and self._out.shape == shape:
            return self._out
        self._is_second = not self._is_second
        return memory.scratch((self._name, self._is_second), shape, dtype)


def _run_stages(
    pipeline: Sequence[Stage], images: Array, channels: int, rows: Array, out: Array | None, owner: str = ""
) -> Array:
    """Run stages on a few images, and return the result, which is `out` if that is given.

    `owner` names the scratch memory that holds the images. Without one they are the caller's, and are never changed.
    """
    if len(pipeline) == 1 and out is not None:  # The usual case of a single transform has nothing to arrange.
        kernel, are_planes = _KERNELS[type(pipeline[0])], images.shape[4] == 1 == out.shape[4]
        if kernel.in_place and are_planes:
            out[...] = images
            kernel.function(pipeline[0], out, rows)
            return out
        if kernel.writes_any or are_planes:
            kernel.function(pipeline[0], images, out, rows)
            return out
    buffers, may_change = _Buffers(out, owner), bool(owner)
    last_move = len(pipeline) - 1  # The stages after this one work in place.
    while last_move >= 0 and _KERNELS[type(pipeline[last_move])].in_place:
        last_move -= 1
    for position, stage in enumerate(pipeline):
        function, in_place, reads_planes, writes_planes, writes_any, resizes, dtype = _KERNELS[type(stage)]
        count, planes, height, width, values_per_pixel = shape = images.shape
        if reads_planes or (dtype is _FLOATS and values_per_pixel > channels):
            shape = count, channels, height, width, 1
        elif dtype is _FLOATS and position == last_move and out is not None:  # Bytes change their layout faster.
            shape = out.shape
        if shape != images.shape or (in_place and not may_change):
            result = buffers.next(shape, images.dtype, position > last_move)
            copying.copy_images(images, result)
            images, may_change = result, True
        if in_place:
            function(stage, images, rows)
            continue
        planes, values_per_pixel = (channels, 1) if writes_planes else shape[1::3]
        if resizes:
            height, width = stage.size  # type: ignore[union-attr]
        shape = count, planes, height, width, values_per_pixel
        if writes_any and out is not None and position == len(pipeline) - 1:
            shape = out.shape
        result = buffers.next(shape, images.dtype if dtype is None else dtype, position == last_move)
        function(stage, images, result, rows)
        images, may_change = result, True
    if out is None or images is out:
        return images
    copying.copy_images(images, out)
    return out


def _as_array(images: Images) -> tuple[Array, int]:
    """Return a batch as a contiguous `(N, P, H, W, S)` array, which is a view if possible, and its channels."""
    if isinstance(images, Interleaved):
        array, channels = images
        return np.ascontiguousarray(array)[:, None], channels
    array = (images.detach() if images.requires_grad else images).numpy()
    if array.ndim == 3:
        array = array[None]
    if not array.flags.c_contiguous:
        interleaved = array.transpose(0, 2, 3, 1)
        if interleaved.flags.c_contiguous:
            return interleaved[:, None], array.shape[1]
        array = np.ascontiguousarray(array)
    return array[..., None], array.shape[1]


def _allocate_output(pipeline: Sequence[Stage], count: int, like: Array, channels: int, planar: bool) -> Array:
    (_, planes, height, width, values_per_pixel), dtype = like.shape, like.dtype
    for stage in pipeline:
        kernel = _KERNELS[type(stage)]
        if kernel.resizes:
            height, width = stage.size  # type: ignore[union-attr]
        if kernel.dtype is not None:
            dtype = kernel.dtype
    if planar:
        planes, values_per_pixel = channels, 1
    return memory.output((count, planes, height, width, values_per_pixel), dtype)


def _in_chunks(work: Callable[[int, int], object], count: int, values_per_image: int) -> None:
    """Call `work(start, stop)` for each chunk of a batch, in several threads if there is enough to do."""
    chunk_size = _VALUES_PER_CHUNK // values_per_image or 1

    def work_through(first: int, last: int) -> None:
        for start in range(first, last, chunk_size):
            work(start, min(start + chunk_size, last))

    pool.share(work_through, count, worth=count * values_per_image // _VALUES_PER_THREAD)


def run_batch(images: Images, pipeline: Sequence[Stage], rows: Array, planar: bool) -> Images:
    """Run stages on a batch. See `kernels.run` for the arguments and the result."""
    array, channels = _as_array(images)
    out = _allocate_output(pipeline, len(array), array, channels, planar)
    if len(array) == 1:
        _run_stages(pipeline, array, channels, rows, out)
    else:
        _in_chunks(
            lambda start, stop: _run_stages(pipeline, array[start:stop], channels, rows[start:stop], out[start:stop]),
            len(array),
            max(array.size, out.size) // len(array),
        )
    if isinstance(images, Interleaved) and not planar:
        return Interleaved(out[:, 0], channels)
    result = out[..., 0] if out.shape[4] == 1 else out[:, 0].transpose(0, 3, 1, 2)
    return torch.from_numpy(result[0] if not isinstance(images, Interleaved) and images.ndim == 3 else result)


def run_list(image_at: Callable[[int], Images], pipeline: Sequence[Stage], rows: Array) -> Tensor:
    """Run stages on separate images, each of which `image_at` gives as a batch of one. See `kernels.run_list`."""
    first_image, channels = _as_array(image_at(0))
    num_first_stages = 1 if pipeline and isinstance(pipeline[0], stages.Take | stages.Resample) else 0
    first_stages, later_stages = pipeline[:num_first_stages], pipeline[num_first_stages:]
    size = first_stages[0].size if first_stages else first_image.shape[2:4]  # type: ignore[union-attr]
    out = _allocate_output(pipeline, len(rows), first_image, channels, True)

    def work(start: int, stop: int) -> None:
        chunk = out[start:stop]
        if later_stages:
            chunk = memory.scratch("list", (stop - start, channels, *size, 1), first_image.dtype)
        images = (memory.read_only(_as_array(image_at(n))[0]) for n in range(start, stop))
        if first_stages and isinstance(first_stages[0], stages.Resample):
            filters.filter_separate(first_stages[0], images, chunk, rows[start:stop])
        else:
            for n, image in enumerate(images):
                _run_stages(first_stages, image, channels, rows[start + n : start + n + 1], chunk[n : n + 1])
        if later_stages:
            _run_stages(later_stages, chunk, channels, rows[start:stop], out[start:stop], "list")

    _in_chunks(work, len(rows), channels * size[0] * size[1])
    return torch.from_numpy(out[..., 0])
