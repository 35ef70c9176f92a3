"""A batch of images with the work that is still to be done on it.

Transforms do not touch pixels. They add stages to a `LazyBatch`, which runs them together when its result is needed.
Crops, flips and a resize that follow one another become a single stage.
"""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from mixwell import checks, kernels
from mixwell.checks import Array, PerChannel
from mixwell.kernels import stages, windows
from mixwell.kernels.pipeline import all_rows
from mixwell.kernels.stages import Images, Interleaved, Size, Stage
from mixwell.kernels.windows import Filter, Padding
from mixwell.pixels import RANGE_TOLERANCE, Scale, fill_values
from mixwell.transforms import rendering
from mixwell.transforms.image_list import ImageList, MaskList, dtype_of, is_image
from mixwell.transforms.window import Window

T = TypeVar("T")
_RINGING = 0.5  # Bicubic and Lanczos filters overshoot by less than this.


@functools.lru_cache(maxsize=64)
def _scale(mean: PerChannel | None, std: PerChannel | None, channels: int) -> Scale:
    return Scale.of(mean, std, channels)


@functools.lru_cache(maxsize=64)
def same_sizes(count: int, size: Size) -> Array:
    """Return `count` rows of one size. The array is shared, and must not be changed."""
    return np.tile(size, (count, 1))


class LazyBatch:
    """Images, and the stages that have yet to be applied to them.

    Args:
        source: A `(N, ..., H, W)` tensor, a NumPy batch, or separate images. It is never changed.
        is_mask: Whether the values are labels, which are never interpolated and are padded with 0.
        is_single: Whether a tensor is one `(C, H, W)` image. Adding and removing its batch dimension would take a tenth
            of the whole call.

    Attributes:
        count: The number of images.
        kind: The type in which an image is handed back: "Tensor", "NumPy" or "PIL".
    """

    _source: Any
    _source_size: Size | None
    count: int
    kind: str
    dtype: torch.dtype
    """The dtype after the stages so far."""
    size: Size | None
    """The height and width after the stages so far, or None if the images differ."""

    is_blank = False
    """Whether it only stands for images of its sizes, so that a plan can be drawn."""
    is_tv_image = False
    """Whether torchvision's own pipeline would hold the images as `tv_tensors.Image` by now."""
    kind_of_images: str | None = None
    """For masks, the `kind` of their images, on which the meaning of a nearest resize depends."""

    def __init__(self, source: Images | ImageList, *, is_mask: bool = False, is_single: bool = False) -> None:
        self.is_mask = is_mask
        self._tolerance = RANGE_TOLERANCE
        self.start_from(source, is_new=False, is_single=is_single)

    @classmethod
    def blank(cls, shape: Sequence[Any]) -> "LazyBatch":
        """Return a blank batch for the shape of a batch, or for a list with the shape of each image."""
        black = torch.zeros((), dtype=torch.float32, device="cpu")
        is_list = len(shape) > 0 and isinstance(shape[0], Sequence)
        batch = cls(ImageList([black.expand(each) for each in shape]) if is_list else black.expand(tuple(shape)))
        batch.is_blank = True
        return batch

    def start_from(self, source: Images | ImageList, *, is_new: bool = True, is_single: bool = False) -> None:
        """Replace the images, and forget any stages. New images are nobody else's, so they may be the result."""
        self._source, self._is_new, self._is_single = source, is_new, is_single
        self._stages: list[Stage] = []
        self._window: Window | None = None
        self._is_described = True
        if isinstance(source, Tensor):
            shape = (1, *source.shape) if is_single else tuple(source.shape)
            self.count, self.kind = shape[0], "Tensor"
            self._set_format(shape[1:-2], shape[-2:], source.dtype)
        elif isinstance(source, Interleaved):
            shape = source.array.shape
            self.count, self.kind = shape[0], "NumPy"
            self._set_format((source.channels,), shape[1:3], dtype_of(source.array))
        else:
            self.count, self.kind, self._is_described = len(source), source.kind, False

    def _set_format(self, inner_shape: tuple[int, ...], size: Any, dtype: torch.dtype) -> None:
        self._inner_shape, self.size, self.dtype = inner_shape, size, dtype
        # Bytes that stand for floats stay bytes until a stage needs the floats.
        self._holds_bytes = dtype is torch.uint8

    def check(self) -> None:
        """Raise an error unless these are images. The size, shape, channels and dtype are known only after this."""
        if not self._is_described:
            sizes, channels, dtype = self._source.describe()
            is_even = sizes.count(sizes[0]) == len(sizes)
            self._set_format((channels,), sizes[0] if is_even else None, dtype)
            self._uneven_sizes = None if is_even else np.array(sizes)
            self._source_size, self._is_described = self.size, True

    @property
    def sizes(self) -> Array:
        """Each image's height and width, int64 of shape `(N, 2)`."""
        return self._uneven_sizes if self.size is None else same_sizes(self.count, self.size)  # type: ignore[return-value]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the batch, whose images must have one size."""
        if self.size is None:
            distinct_sizes = sorted(set(map(tuple, self.sizes.tolist())))
            raise ValueError(
                f"the images in a list must end up with the same shape, got (H, W) = {distinct_sizes[0]} and "
                f"{distinct_sizes[-1]}. Add a transform that gives them one size, such as RandomResizedCrop, or pass "
                "them one at a time."
            )
        return self.count, *self._inner_shape, *self.size

    @property
    def channels(self) -> int:
        """The number of channels."""
        return self._inner_shape[-1] if self._inner_shape else 1

    def fill_of(self, name: str, fill: PerChannel) -> Array:
        """Validate a colour in the units of these images, and return it as float64 of shape `(C,)`."""
        return fill_values(name, checks.hashable(name, fill), self.channels, self.dtype)

    # Geometry

    def flip(self, flipped: Array, axis: int) -> None:
        """Reverse the rows, if `axis` is 0, or else the columns of the images for which `flipped` is true."""
        checks.shaped("the plan's applied", flipped, (self.count,))
        if np.count_nonzero(flipped):
            self._open_window().flip(flipped, axis)

    def crop(self, boxes: Array, size: Size | None, padding: Padding = Padding.CONSTANT, fill: PerChannel = 0) -> None:
        """Keep a (top, left, bottom, right) box of each image, padded where it reaches outside.

        `size` is the size of every box, or None if they may differ.
        """
        checks.shaped("the plan's crops", boxes, (self.count, 4))
        if size is not None and not windows.have_size(boxes, size):
            raise ValueError(f"the plan's crops must all be {size[0]}×{size[1]} pixels")
        if not windows.are_inside(boxes, self.sizes):
            fill = 0 if self.is_mask else fill
            self._use_own_dtype()
            if self._window is not None and not self._window.can_pad:
                self._close_window()
            self._open_window().pad(padding, self.fill_of("fill", fill))
        self._open_window().crop(boxes)
        self._set_sizes(boxes[:, 2:] - boxes[:, :2] if size is None else size)

    def resize(self, sizes: Size | Array, sampling: Filter, boxes: Array | None = None) -> None:
        """Resize all images to one size, or each to its own row of an `(N, 2)` array.

        With `boxes`, only a (top, left, bottom, right) box of each image is resized.
        """
        if boxes is not None:
            checks.shaped("the plan's crops", boxes, (self.count, 4))
            if not windows.are_inside(boxes, self.sizes):
                raise ValueError("the plan's crops must lie inside the images. It was drawn for other sizes.")
        if self.is_mask:
            sampling = min(sampling, Filter.NEAREST_EXACT)
        if sampling > Filter.NEAREST_EXACT:
            self._use_own_dtype()
        if self._window is not None and not self._window.can_resize(sampling):
            self._close_window()
        if boxes is not None:
            self._open_window().crop(boxes)
        self._open_window().resize(same_sizes(self.count, sizes) if isinstance(sizes, tuple) else sizes, sampling)
        self._set_sizes(sizes)
        if sampling in (Filter.BICUBIC, Filter.LANCZOS, Filter.ALIASED_BICUBIC):
            self._tolerance = _RINGING

    def _set_sizes(self, sizes: Size | Array) -> None:
        if isinstance(sizes, tuple):
            self.size = sizes
        elif len(sizes) == 1 or (len(sizes) and (sizes == sizes[0]).all()):
            self.size = tuple(sizes[0].tolist())
        elif len(sizes):
            self.size, self._uneven_sizes = None, sizes

    def _open_window(self) -> Window:
        if self._window is None:
            self._window = Window(self.sizes)
        return self._window

    def _close_window(self) -> None:
        if self.size is None:
            self._finish_each([])
        elif self._window is not None:
            self._stages.append(self._window.stage(self.size, self.channels))
            self._window = None

    # Values

    def add(self, stage: Stage) -> None:
        """Add a stage that keeps the size, and takes values of any range in the images' own dtype."""
        self._use_own_dtype()
        self._add(stage)

    def add_in_range(self, stage: Stage) -> None:
        """Add a stage that takes bytes, or floats in [0, 1]."""
        if not self._holds_bytes:
            self._add(stages.CheckRange(self._tolerance))
        self.add(stage)

    def add_on_bytes(self, stage: Stage) -> None:
        """Add a stage that takes bytes. Floats are rounded to bytes for it, and become floats again afterwards."""
        if not self._holds_bytes:
            self._add(stages.ToBytes(self._tolerance))
            self._holds_bytes = True
        self._add(stage)

    def convert(self, dtype: torch.dtype) -> None:
        """Make the images tensors of this dtype, with 255 and 1.0 standing for each other."""
        if dtype is torch.uint8 and not self._holds_bytes:
            self._add(stages.ToBytes(self._tolerance))
            self._holds_bytes = True
        elif dtype is not self.dtype and not self._holds_bytes:
            self._add(stages.Cast(dtype))
        self.dtype, self.kind = dtype, "Tensor"

    def normalise(self, mean: PerChannel | None, std: PerChannel | None) -> None:
        """Subtract `mean` and divide by `std`, which are on the scale of [0, 1]. Bytes become float32."""
        self._add(stages.Normalise(_scale(checks.hashable("mean", mean), checks.hashable("std", std), self.channels)))
        if self._holds_bytes and self.dtype is not torch.uint8 and self.dtype is not torch.float32:
            self._add(stages.Cast(self.dtype))
        self._holds_bytes, self._tolerance = False, RANGE_TOLERANCE
        if self.dtype is torch.uint8:
            self.dtype = torch.float32
        if self.kind == "PIL":  # Pillow cannot hold them.
            self.kind = "Tensor"

    def _use_own_dtype(self) -> None:
        if self._holds_bytes and self.dtype is not torch.uint8:
            self.normalise(None, None)

    def _add(self, stage: Stage) -> None:
        if self.size is None:
            self._finish_each([stage])
            return
        if self._window is not None:
            self._close_window()
        self._stages.append(stage)

    # Parts

    def fork(self) -> "LazyBatch":
        """Return a batch that goes its own way from here, and reads the same source."""
        if isinstance(self._source, ImageList):
            self._source.is_shared = True
        other = copy.copy(self)
        other._stages, other._window, other._is_new = list(self._stages), copy.deepcopy(self._window), False
        return other

    def apply_to_some(self, applied: Array, function: Callable[["LazyBatch"], T]) -> T | None:
        """Call `function` with a batch of the images for which `applied` is true, unless there are none."""
        checks.shaped("the plan's applied", applied, (self.count,))
        chosen = applied.nonzero()[0]
        if len(chosen) in (0, self.count):
            return function(self) if len(chosen) else None
        self.check()
        self._use_own_dtype()
        part = copy.copy(self)
        part._source = source = _Selection(self, chosen)
        part.count, part._stages, part._window, part._source_size = len(chosen), [], None, self.size
        if self.size is None:
            part._set_sizes(self.sizes[chosen])
            part._source_size = part.size
        result = function(part)

        is_still_lazy = part._source is source and self.size is not None and part.size == self.size
        if is_still_lazy and part.dtype is self.dtype and part.kind == self.kind:
            part._use_own_dtype()
            part._close_window()
            if not any(isinstance(stage, stages.Cast) for stage in part._stages):
                self._add(stages.Subset(part._stages, np.where(applied, applied.cumsum() - 1, -1)))
                self._tolerance = max(self._tolerance, part._tolerance)
                return result
        images = list(source.all_images())
        for position, image in zip(chosen.tolist(), part.images(), strict=True):
            images[position] = image
        self.replace(images)
        return result

    def apply_to_each(self, function: Callable[[int, "LazyBatch"], T]) -> list[T]:
        """Call `function` with each image's position and a batch of it alone, which has only one size."""
        results, images = [], []
        for position, image in enumerate(self.images(may_share=True)):
            single = LazyBatch(self._as_list([image]), is_mask=self.is_mask)
            single._tolerance, single.is_blank = self._tolerance, self.is_blank
            single.kind_of_images = self.kind_of_images
            results.append(function(position, single))
            images += single.images()
        self.replace(images)
        return results

    def replace(self, images: Sequence[Any]) -> None:
        """Go on from these separate images, or clips."""
        if not all(isinstance(image, Tensor) and image.ndim == 4 for image in images):
            self.start_from(self._as_list(images))
        elif len({image.shape for image in images}) > 1:
            raise ValueError("the clips of a batch must have one size after every step")
        else:
            self.start_from(torch.stack(list(images)).as_subclass(Tensor))

    def _as_list(self, images: Sequence[Any]) -> ImageList:
        return MaskList(images) if self.is_mask else ImageList(images)

    # Results

    @property
    def is_tensor(self) -> bool:
        """Whether the images are one tensor, and not separate objects or an array."""
        return isinstance(self._source, Tensor)

    @property
    def holds_other_objects(self) -> bool:
        """Whether a user's own transform has left something other than images, such as vectors or pairs of views."""
        if self._is_described or not self._is_new:
            return False
        return not all(map(is_image, self._source.images))

    def load_for(self, forks: Sequence["LazyBatch"]) -> None:
        """Read the source once, at a scale that serves all these forks."""
        readers = [fork for fork in forks if fork._source is self._source]
        if isinstance(self._source, ImageList) and self._source.can_reduce and readers:
            limits: list[Any] = [rendering.max_reductions(fork._all_stages()) for fork in readers]
            self._source.load(None if any(limit is None for limit in limits) else np.min(limits, axis=0))

    def tensor(self) -> Tensor:
        """Return the result as a new `(N, ..., H, W)` tensor, in the memory format of any that the batch began as."""
        self._add_batch_dimension()
        self.check()
        shape = self.shape
        self._use_own_dtype()
        source, pipeline = self._source, self._all_stages()
        if isinstance(source, ImageList):
            return rendering.render_list(source, pipeline, self.channels, self._source_size)
        if self._is_new and not pipeline and isinstance(source, Tensor):
            return source
        return rendering.render_batch(source, pipeline, shape)

    def only_tensor(self) -> Tensor:
        """Return the result of a batch of one as a new tensor without a batch dimension."""
        if not self._is_single:
            return self.tensor()[0]
        self._use_own_dtype()
        pipeline = self._all_stages()
        return kernels.run(self._source, pipeline, all_rows(1)) if pipeline else self._source.clone()

    def current(self) -> tuple[Tensor, bool]:
        """Return the result as a tensor, and whether it may be changed. It may not if it is the caller's own."""
        self._add_batch_dimension()
        is_done = isinstance(self._source, Tensor) and self._source.dtype is self.dtype
        if not is_done or self._stages or self._window is not None:
            self.start_from(self.tensor())
        return self._source, self._is_new

    def array(self) -> Array:
        """Return the result of a batch that began as a NumPy batch, as a new `(N, H, W, C)` array."""
        if not isinstance(self._source, Interleaved):
            return np.stack(self.images())
        self._use_own_dtype()
        _ = self.shape  # The images must have one size.
        return kernels.run(self._source, self._all_stages(), all_rows(self.count)).array

    def images(self, *, may_share: bool = False) -> list[Any]:
        """Return each image's result in the batch's `kind`. With `may_share`, it may be the source's own image."""
        if not self._is_described:
            return rendering.untouched(self._source, self.kind, may_share or self._is_new)
        if isinstance(self._source, _Selection) and len(self._inner_shape) > 1:
            self._source = torch.stack(list(self._source.load(None)[0]))
        if self.size is not None and not isinstance(self._source, ImageList):
            return list(self.array() if self.kind == "NumPy" else self.tensor())
        self._add_batch_dimension()
        self._use_own_dtype()
        source, pipeline = self._source, self._all_stages()
        if not pipeline and self.count == 1 and type(source) is ImageList and source.kind == self.kind:
            return rendering.untouched(source, self.kind, may_share or self._is_new)
        uneven_sizes = self.sizes if self.size is None else None
        return rendering.render_each(source, pipeline, self.channels, self.kind, uneven_sizes)

    def _all_stages(self) -> list[Stage]:
        if self._window is None:
            return self._stages
        return [*self._stages, self._window.stage(self.size or (0, 0), self.channels)]

    def _add_batch_dimension(self) -> None:
        if self._is_single:
            self._source, self._is_single = self._source[None], False

    def _finish_each(self, last_stages: list[Stage]) -> None:
        """Do the work so far for each image by itself, since a stage needs images of one size."""
        kind, pipeline = "NumPy" if self.kind == "PIL" else self.kind, self._all_stages() + last_stages
        self._source = self._as_list(rendering.render_each(self._source, pipeline, self.channels, kind, self.sizes))
        self._stages, self._window, self._source_size = [], None, None


class _Selection(ImageList):
    """Some images of a batch. The batch is finished only if they are needed by themselves."""

    def __init__(self, batch: LazyBatch, chosen: Array) -> None:
        self._chosen = chosen.tolist()
        self.all_images = functools.cache(batch.images)

    def __len__(self) -> int:
        return len(self._chosen)

    def load(self, max_reductions: Array | None) -> tuple[Sequence[Any], Array | None]:
        return [self.all_images()[position] for position in self._chosen], None
