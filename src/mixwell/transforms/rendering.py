"""Run the stages of a `LazyBatch` on its source, and give the result the form that is wanted."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from mixwell import kernels
from mixwell.checks import Array
from mixwell.kernels import windows
from mixwell.kernels.pipeline import all_rows
from mixwell.kernels.stages import Images, Resample, Size, Stage, Take
from mixwell.transforms.image_list import ImageList, as_batch, as_pil, is_image, stack_alike

_MAX_STACKED_VALUES = 1 << 14  # Stacking images as small as this is faster than a call for each.


def max_reductions(stages: Sequence[Stage]) -> Array | None:
    """Return the factor by which the first stage shrinks each image, or None if it is not a filtered resize."""
    return windows.shrinking(stages[0].windows) if stages and isinstance(stages[0], Resample) else None


def render_batch(source: Images, stages: Sequence[Stage], shape: tuple[int, ...]) -> Tensor:
    """Return a batch as a tensor of the `(N, ..., H, W)` shape that the stages give it."""
    rows = all_rows(shape[0])
    if not isinstance(source, Tensor):
        return kernels.run(source, stages, rows, planar=True)
    if len(shape) == 4:
        return kernels.run(source, stages, rows)
    frames, channels = math.prod(shape[1:-3]), shape[-3] if len(shape) > 3 else 1
    flat = source.reshape(shape[0] * frames, channels, *source.shape[-2:])
    return kernels.run(flat, stages, rows.repeat(frames), planar=True).reshape(shape)  # A clip's frames share its row.


def render_list(source: ImageList, stages: Sequence[Stage], channels: int, source_size: Size | None) -> Tensor:
    """Return separate images as one contiguous tensor. `source_size` is the size that they share, if they do."""
    images, stages = _load(source, stages)
    if len(images) == 1:
        return kernels.run(as_batch(images[0], channels), stages, all_rows(1), planar=True)
    if source_size is not None and channels * math.prod(source_size) <= _MAX_STACKED_VALUES:
        images = list(images)
        stacked = stack_alike(images)
        if stacked is not None:
            return kernels.run(stacked, stages, all_rows(len(images)), planar=True)
    return kernels.run_list(images, lambda image: as_batch(image, channels), stages)


def render_each(
    source: Images | ImageList, stages: Sequence[Stage], channels: int, kind: str, uneven_sizes: Array | None
) -> list[Any]:
    """Return each image by itself.

    Args:
        source: The images.
        stages: The stages.
        channels: The number of channels, to which grey images are repeated.
        kind: The type of the results: "Tensor", "NumPy" or "PIL".
        uneven_sizes: The size of each result if they differ, which the last crop or resize then gives it.
    """
    images: Any
    if isinstance(source, ImageList):
        images, stages = _load(source, stages)
    else:
        images = source if isinstance(source, Tensor) else source.array
    results: list[Any] = []
    for n, image in enumerate(images):
        own_stages = stages if uneven_sizes is None else _with_size(stages, tuple(uneven_sizes[n].tolist()))
        rows = all_rows(len(images))[n : n + 1]
        result = kernels.run(as_batch(image, channels), own_stages, rows, planar=kind == "Tensor")
        if kind == "Tensor":
            results.append(result[0])
        elif kind == "PIL":
            results.append(as_pil(result))
        elif getattr(image, "ndim", 3) == 2 and channels == 1:
            results.append(result.array[0, :, :, 0])
        else:
            results.append(result.array[0, :, :, :channels])
    return results


def untouched(source: ImageList, kind: str, may_share: bool) -> list[Any]:
    """Return a list's images, or whatever else it holds, as they are. They are copies unless `may_share` is set."""
    results = []
    for image in source.load(None)[0]:
        if kind == "PIL" and isinstance(image, np.ndarray):  # Files are read as arrays, but count as PIL images.
            results.append(as_pil(as_batch(image, np.atleast_3d(image).shape[2])))
        elif may_share or not is_image(image):
            results.append(image)
        else:
            results.append(image.clone() if isinstance(image, Tensor) else image.copy())
    return results


def _load(source: ImageList, stages: Sequence[Stage]) -> tuple[Sequence[Any], Sequence[Stage]]:
    """Return the images, and stages that know if they were read at a reduced scale."""
    images, reductions = source.load(max_reductions(stages) if source.can_reduce else None)
    if reductions is not None and isinstance(stages[0], Resample):
        stages = [stages[0]._replace(reductions=reductions), *stages[1:]]
    return images, stages


def _with_size(stages: Sequence[Stage], size: Size) -> list[Stage]:
    result = list(stages)
    for position, stage in reversed(list(enumerate(stages))):
        if isinstance(stage, Take | Resample):
            result[position] = stage._replace(size=size)
            break
    return result
