"""Make uint8 batches for training and for scoring. A batch depends only on its number, not on who loads it.

Training batches take the same path as those of the public `Loader`: its reader, its cache, its stages and its threads.
Scoring resizes with Pillow instead, as `predict` and the users of an exported model do.
"""

import copy
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mixwell import kernels
from mixwell.checks import Array
from mixwell.data.dataset import ImageSet
from mixwell.data.preprocessing import ELONGATED, Preprocessing
from mixwell.data.reader import ImageReader
from mixwell.data.scan import MEMORY_BYTES
from mixwell.distributed import World
from mixwell.kernels.windows import Filter
from mixwell.pixels import SMALL_IMAGE_MAX_SIDE, to_device
from mixwell.task import MULTICLASS, Task
from mixwell.threads import prefetch_map, thread_count
from mixwell.transforms.batch import LazyBatch

Batch = tuple[Tensor, Tensor]
"""uint8 `(N, 3, H, W)` images and their labels."""
_EVAL_BATCH_PIXELS = 3 << 19
_MAX_EVAL_BATCH_SIZE = 125
# Each kind of random draw has its own stream, whose seed begins with one of these.
_SHUFFLE_STREAM, _AUGMENT_STREAM, _QUOTA_STREAM, _FLIP_STREAM = range(4)


class EvalLoader:
    """The batches of a set in order, with each image passed through `prepare`.

    Attributes:
        images: The set.
        prepare: Turns an image into a uint8 `(C, H, W)` tensor.
        shape: The shape of a prepared image.
        batch_size: The batch size, which depends only on that shape.
    """

    def __init__(self, images: ImageSet, prepare: Callable[[Any], Tensor]) -> None:
        self.images = images
        self.prepare = prepare
        self.shape = _stack(images, [0], prepare).shape[1:]
        self.batch_size = int(np.clip(_EVAL_BATCH_PIXELS // (self.shape[1] * self.shape[2]), 1, _MAX_EVAL_BATCH_SIZE))
        self._batches_in_memory: list[Batch] = []

    def preload(self, limit: int = 256 << 20) -> "EvalLoader":
        """Keep the batches in memory if they fit in `limit` bytes, and return this loader."""
        if len(self.images) * self.shape.numel() <= limit:
            self._batches_in_memory = [self[number] for number in range(len(self))]
        return self

    def with_batch_size(self, size: int) -> "EvalLoader":
        """Return a loader with another batch size. A loader that holds its batches in memory keeps its size."""
        if size == self.batch_size or self._batches_in_memory:
            return self
        other = copy.copy(self)
        other.batch_size = size
        return other

    @property
    def can_prefetch(self) -> bool:
        """Whether loading in threads is faster and safe. A user's `prepare` may draw from a global generator."""
        are_small_tensors = isinstance(self.images.items[0], Tensor) and max(self.shape) <= SMALL_IMAGE_MAX_SIDE
        if self._batches_in_memory or are_small_tensors:
            return False
        return self.images.is_thread_safe and isinstance(self.prepare, Preprocessing)

    def rows(self, number: int) -> Array:
        """Return the positions of a batch's images."""
        return np.arange(number * self.batch_size, min((number + 1) * self.batch_size, len(self.images)))

    def load(self, rows: Array) -> Tensor:
        """Return the prepared images at these positions."""
        return _stack(self.images, rows, self.prepare)

    def __len__(self) -> int:
        return math.ceil(len(self.images) / self.batch_size)

    def __getitem__(self, number: int) -> Batch:
        if self._batches_in_memory:
            return self._batches_in_memory[number]
        rows = self.rows(number)
        return self.load(rows), torch.from_numpy(self.images.labels[rows])


class TrainLoader:
    """This rank's share of each step's batch, cropped and flipped.

    Small images are shifted, and larger ones get a random resized crop. Neither cuts the ends off an elongated image.
    The images that are left over after an epoch's last whole batch differ from epoch to epoch.

    Args:
        images: The training images.
        preprocessing: The network's input.
        batch_size: The batch size over all ranks.
        seed: The seed of the order, the crops and the flips.
        flip: Whether to mirror half of the images.
        min_area: The smallest crop, as a fraction of the image's area. None turns off both crops and shifts.
        world: The ranks that share each batch.
        alternate_flip: Whether to mirror a random half in even epochs and the other half in odd ones (Jordan 2024).
        max_shift: The largest shift, as a fraction of the side. An eighth at 32 px is the usual padding of 4.
        quotas: The number of images that an epoch takes from each stratum. The next epoch continues where it stopped.
        device: Where small images are kept in memory.

    Attributes:
        labels: What a batch gives with each image. They are the images' own labels, until they are replaced.
    """

    def __init__(
        self,
        images: ImageSet,
        preprocessing: Preprocessing,
        *,
        batch_size: int,
        seed: int,
        flip: bool,
        min_area: float | None,
        world: World,
        alternate_flip: bool = False,
        max_shift: float = 0,
        quotas: Array | None = None,
        device: torch.device | None = None,
    ) -> None:
        self.images = images
        self.labels = images.labels
        self.preprocessing = preprocessing
        self.batch_size = batch_size
        self.seed = seed
        self.flip = flip
        self._is_small = min(preprocessing.shape) <= SMALL_IMAGE_MAX_SIDE
        is_uncropped = min_area == 1 and preprocessing.whole_from == 1 and not self._is_small
        self.min_area = None if is_uncropped else min_area  # Then training sees the very pixels that scoring does.
        self.world = world
        self.quotas = quotas
        self.alternate_flip = alternate_flip and quotas is None  # With quotas, an image may come only in even epochs.
        self.steps_per_epoch = len(images) // batch_size
        self._max_shifts = _max_shifts(images, preprocessing, max_shift)
        self._reader = ImageReader(images, preprocessing.decode_options)
        self._last_order: tuple[tuple[int, int] | None, Array] = None, np.empty(0)

        num_bytes = len(images) * 3 * math.prod(preprocessing.shape)
        in_memory = self._is_small and num_bytes <= MEMORY_BYTES
        self._pixels = _stack(images, range(len(images)), preprocessing).to(device) if in_memory else None
        self.can_prefetch = not in_memory and images.is_thread_safe
        self.is_cached = not in_memory and images.cache.limit > 0

    def order(self, epoch: int) -> Array:
        """Return the positions of an epoch's images, in the order in which they are used."""
        key, order = self._last_order  # It is read once, since another thread may replace it.
        if key != (self.seed, epoch):
            rows = np.arange(len(self.images)) if self.quotas is None else self._rows_by_quota(self.quotas, epoch)
            order = rows[np.random.default_rng([_SHUFFLE_STREAM, self.seed, epoch]).permutation(len(rows))]
            self._last_order = (self.seed, epoch), order
        return order

    def __getitem__(self, step: int) -> Batch:
        epoch, position = divmod(step, self.steps_per_epoch)
        rank_share = slice(self.world.rank, None, self.world.size)
        rows = self.order(epoch)[position * self.batch_size :][: self.batch_size][rank_share]
        # Each image has four uniform draws for its crop or shift, and one for its flip.
        draws = np.random.default_rng([_AUGMENT_STREAM, self.seed, epoch, position]).random((self.batch_size, 5))[
            rank_share
        ]
        if self.alternate_flip:
            flips = _first_epoch_flips(self.seed, len(self.images))[rows] ^ bool(epoch % 2)
        else:
            flips = draws[:, 4] < 0.5
        return self.crop_and_flip(rows, draws, flips), torch.from_numpy(self.labels[rows])

    @property
    def augments(self) -> bool:
        """Whether it crops, shifts or flips images, and does not give the very pixels that scoring does."""
        return self.flip or self.min_area is not None

    def crop_and_flip(self, rows: Array, draws: Array, flips: Array) -> Tensor:
        """Load these images, given four uniform `draws` for each one's crop or shift, and which of them may flip."""
        flips = flips & self.flip
        if self.min_area is None or self._is_small:
            return self._shifted(rows, draws, flips)
        return self._cropped(rows, draws, flips, self.min_area)

    def _rows_by_quota(self, quotas: Array, epoch: int) -> Array:
        """Return each stratum's next images in a fixed random cycle, so that none is left out for long."""
        strata = self.images.strata
        cycle = np.lexsort((np.random.default_rng([_QUOTA_STREAM, self.seed]).random(len(strata)), strata))
        boundaries = np.cumsum(np.bincount(strata, minlength=len(quotas)))[:-1]
        parts = []
        for rows, quota in zip(np.split(cycle, boundaries), quotas, strict=True):
            parts.append(rows.take(epoch * quota + np.arange(quota), mode="wrap"))
        return np.concatenate(parts)

    def _cropped(self, rows: Array, draws: Array, flips: Array, min_area: float) -> Tensor:
        preprocessing, parts, start = self.preprocessing, [], 0
        sampling = Filter.BILINEAR if preprocessing.interpolation == "bilinear" else Filter.BICUBIC
        for group in self._reader.groups(rows.tolist()):
            part = slice(start, start + len(group))
            sizes_and_draws = zip(group.sizes, draws[part].tolist(), strict=True)
            crops = [preprocessing.random_crop(*size, min_area, image_draws) for size, image_draws in sizes_and_draws]
            batch = LazyBatch(group)
            batch.check()
            batch.resize(preprocessing.shape, sampling, np.array(crops))
            batch.flip(flips[part], axis=1)
            parts.append(batch.tensor())
            start = part.stop
        return kernels.concatenate(parts)

    def _shifted(self, rows: Array, draws: Array, flips: Array) -> Tensor:
        if self._pixels is None:
            pixels = _stack(self.images, rows, self.preprocessing)
        else:
            pixels = self._pixels[to_device(rows, self._pixels.device)]
        batch, size = LazyBatch(pixels), self.preprocessing.shape
        if self.min_area is not None:
            max_shifts = self._max_shifts[rows]
            corners = (np.floor(draws[:, :2] * (2 * max_shifts + 1)) - max_shifts)[:, ::-1].astype(np.int64)
            batch.crop(np.hstack([corners, corners + size]), size)
        batch.flip(flips, axis=1)
        return batch.tensor()


def class_quotas(labels: Array, classes: int, task: Task = MULTICLASS) -> Array:
    """Return how many images of each stratum an epoch of unbalanced data takes: in proportion to √(their number).

    That is halfway to equal shares. A rare class then appears in most steps without being memorised, and logit
    adjustment corrects the rest of the imbalance. `classes` is the number of classes.
    """
    weights = np.sqrt(np.bincount(task.strata(labels), minlength=classes))
    return np.ceil(len(labels) * weights / weights.sum()).astype(np.int64)


def worker_count(batches: EvalLoader | TrainLoader, asked: int | None) -> int:
    """Return the number of threads that load these batches, given the number that the user `asked` for."""
    return thread_count(asked) if batches.can_prefetch else 0


def iterate_batches(batches: EvalLoader | TrainLoader, numbers: range, workers: int | None) -> Iterator[Batch]:
    """Yield the batches with these numbers in order, loading ahead in threads where that is faster."""
    return prefetch_map(batches.__getitem__, numbers, worker_count(batches, workers))


def _stack(images: ImageSet, rows: Sequence[int] | Array, prepare: Callable[[Any], Tensor]) -> Tensor:
    """Return the prepared images at these positions as one batch."""
    if isinstance(prepare, Preprocessing) and not all(isinstance(images.items[row], Tensor) for row in rows):
        arrays = [images.read(row, prepare.array, repr(prepare)) for row in rows]
        return torch.from_numpy(np.ascontiguousarray(np.stack(arrays).transpose(0, 3, 1, 2)))
    tensors = [images.read(row, prepare) for row in rows]
    for row, tensor in zip(rows, tensors, strict=True):
        if tensor.shape != tensors[0].shape:
            raise ValueError(
                f"The images must have one size, but {images.names[rows[0]]} is {tuple(tensors[0].shape)} and "
                f"{images.names[row]} is {tuple(tensor.shape)}. Pass preprocess= to resize them."
            )
    return torch.stack(tensors)


def _max_shifts(images: ImageSet, preprocessing: Preprocessing, fraction: float) -> Array:
    """Return each image's largest horizontal and vertical shift in pixels. It is 0 along an elongated image."""
    height, width = preprocessing.shape
    sizes = np.array(images.sizes or [(height, width)] * len(images))
    is_seen_whole = np.array([preprocessing.sees_whole(*size) for size in sizes.tolist()])
    is_long_axis = sizes[:, ::-1] >= ELONGATED * sizes
    return np.floor(np.array([width, height]) * fraction) * ~(is_seen_whole[:, None] & is_long_axis)


@functools.lru_cache(maxsize=1)
def _first_epoch_flips(seed: int, count: int) -> Array:
    return np.random.default_rng([_FLIP_STREAM, seed]).random(count) < 0.5
