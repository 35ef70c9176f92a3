"""uint8 batches for training and for scoring. A batch depends on its number alone, not on who loads it."""

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mixwell.checks import Array
from mixwell.data.dataset import ImageSet
from mixwell.data.preprocessing import ELONGATED, Preprocessing
from mixwell.data.scan import MEMORY_BYTES
from mixwell.distributed import World
from mixwell.kernels.program import Op
from mixwell.pixels import SMALL, to_device
from mixwell.threads import prefetch_map, thread_count
from mixwell.transforms.chains import ChainPlan, apply_chain

Batch = tuple[Tensor, Tensor]


def _stack(images: ImageSet, rows: Sequence[int] | Array, prepare: Callable[[Any], Tensor]) -> Tensor:
    if isinstance(prepare, Preprocessing) and not all(isinstance(images.items[row], Tensor) for row in rows):
        arrays = [images.read(row, prepare.array, repr(prepare)) for row in rows]
        return torch.from_numpy(np.ascontiguousarray(np.stack(arrays).transpose(0, 3, 1, 2)))
    pixels = [images.read(row, prepare) for row in rows]
    for row, image in zip(rows, pixels, strict=True):
        if image.shape != pixels[0].shape:
            raise ValueError(
                f"images must be of one size, but {images.names[rows[0]]} is {tuple(pixels[0].shape)} and "
                f"{images.names[row]} is {tuple(image.shape)}. Pass preprocess= to resize them"
            )
    return torch.stack(pixels)


class EvalLoader:
    """A set in order, each image through `prepare`. The batch size follows from the image size alone."""

    def __init__(self, images: ImageSet, prepare: Callable[[Any], Tensor]) -> None:
        self.images, self.prepare = images, prepare
        self.shape = _stack(images, [0], prepare).shape[1:]
        self.size = int(np.clip((3 << 19) // (self.shape[1] * self.shape[2]), 1, 125))
        self.held: list[Batch] = []

    def hold(self, limit: int = 256 << 20) -> "EvalLoader":
        """Keep the batches in memory if they fit in `limit` bytes, for a set that is read many times."""
        if len(self.images) * self.shape.numel() <= limit:
            self.held = [self[number] for number in range(len(self))]
        return self

    def sized(self, size: int) -> "EvalLoader":
        """The same images, so many at a time."""
        if size == self.size or self.held:
            return self
        other = copy.copy(self)
        other.size = size
        return other

    @property
    def loads_ahead(self) -> bool:
        """Whether threads would pay, and are safe. A user's own `prepare` may draw from a global generator."""
        is_slow = not self.held and (not isinstance(self.images.items[0], Tensor) or max(self.shape) > SMALL)
        return is_slow and self.images.is_thread_safe and isinstance(self.prepare, Preprocessing)

    def rows(self, number: int) -> Array:
        """The positions of a batch's images."""
        return np.arange(number * self.size, min((number + 1) * self.size, len(self.images)))

    def __len__(self) -> int:
        return -(-len(self.images) // self.size)

    def __getitem__(self, number: int) -> Batch:
        if self.held:
            return self.held[number]
        rows = self.rows(number)
        return _stack(self.images, rows, self.prepare), torch.from_numpy(self.images.labels[rows])


def class_quotas(labels: Array, classes: int) -> Array:
    """How many images of each class an epoch holds where classes are unbalanced: in proportion to √(their number).

    That is half of the way to equal shares. A rare class then has a part in most steps without being learnt by heart,
    and logit adjustment goes the rest of the way.
    """
    counts = np.bincount(labels, minlength=classes)
    return np.ceil(len(labels) * np.sqrt(counts) / np.sqrt(counts).sum()).astype(np.int64)


@functools.lru_cache(maxsize=1)
def _first_flips(seed: int, count: int) -> Array:
    return np.random.default_rng([3, seed]).random(count) < 0.5


class TrainLoader:
    """This rank's share of each step's batch, cropped and flipped.

    Small images are shifted by up to `max_shift` of their side: an eighth at 32 px is the usual padding of 4. Larger
    ones get a random resized crop. Neither cuts the ends off a strip, and with no `min_area` there is neither.
    With `alternate_flip`, a random half is mirrored in even epochs and the other half in odd ones (Jordan 2024).
    The images left over after an epoch's last whole batch differ each epoch.
    With `quotas`, an epoch takes so many of each class, and the next goes on where it stopped.
    Small images stay in memory, on `device`.
    """

    def __init__(
        self,
        images: ImageSet,
        preprocessing: Preprocessing,
        *,
        size: int,
        seed: int,
        flip: bool,
        min_area: float | None,
        world: World,
        alternate_flip: bool = False,
        max_shift: float = 0,
        quotas: Array | None = None,
        device: torch.device | None = None,
    ) -> None:
        self.images, self.preprocessing, self.size, self.seed = images, preprocessing, size, seed
        self.flip, self.min_area, self.world = flip, min_area, world
        self.alternate_flip = alternate_flip and quotas is None  # Else an image may come in even epochs alone.
        self.quotas, (height, width) = quotas, preprocessing.shape
        sizes = np.array(images.sizes or [(height, width)] * len(images))
        whole = np.array([preprocessing.sees_whole(*size) for size in sizes.tolist()])
        is_long = sizes[:, ::-1] >= ELONGATED * sizes  # Across, and down.
        self._reach = np.floor(np.array([width, height]) * max_shift) * ~(whole[:, None] & is_long)
        self._order: tuple[Any, Array] = None, np.empty(0)
        self.steps_per_epoch = len(images) // size
        fits = min(preprocessing.shape) <= SMALL and len(images) * 3 * np.prod(preprocessing.shape) <= MEMORY_BYTES
        self._pixels = _stack(images, range(len(images)), preprocessing).to(device) if fits else None
        self.loads_ahead, self.is_cached = not fits and images.is_thread_safe, not fits and images.cache.limit > 0

    def order(self, epoch: int) -> Array:
        """The positions of an epoch's images."""
        if (known := self._order)[0] != (self.seed, epoch):  # Another thread may replace it meanwhile.
            rows = np.arange(len(self.images))
            if self.quotas is not None:
                rows = np.lexsort((np.random.default_rng([2, self.seed]).random(len(rows)), self.images.labels))
                counts = np.bincount(self.images.labels, minlength=len(self.quotas))
                each = zip(np.split(rows, np.cumsum(counts)[:-1]), self.quotas, strict=True)
                rows = np.concatenate([own.take(epoch * quota + np.arange(quota), mode="wrap") for own, quota in each])
            shuffled = rows[np.random.default_rng([0, self.seed, epoch]).permutation(len(rows))]
            known = self._order = (self.seed, epoch), shuffled
        return known[1]

    def __getitem__(self, step: int) -> Batch:
        epoch, position = divmod(step, self.steps_per_epoch)
        mine = slice(self.world.rank, None, self.world.size)
        rows = self.order(epoch)[position * self.size :][: self.size][mine]
        draws = np.random.default_rng([1, self.seed, epoch, position]).random((self.size, 5))[mine]
        flips = (
            _first_flips(self.seed, len(self.images))[rows] ^ bool(epoch % 2)
            if self.alternate_flip
            else draws[:, 4] < 0.5
        )
        flips, labels = flips & self.flip, torch.from_numpy(self.images.labels[rows])
        if self.min_area is None or min(self.preprocessing.shape) <= SMALL:
            return self._shifted(rows, draws, flips), labels
        how, side = self.preprocessing, self.preprocessing.side_for(self.min_area)
        pixels, reduce = np.empty((len(rows), *how.shape, 3), np.uint8), functools.partial(how.reduced, side=side)
        for out, row, own, flip in zip(pixels, rows.tolist(), draws.tolist(), flips, strict=True):
            out[:] = how.random(self.images.read(row, reduce, (side, how.decode_options)), self.min_area, own, flip)
        return torch.from_numpy(pixels).permute(0, 3, 1, 2), labels

    def _shifted(self, rows: Array, draws: Array, flips: Array) -> Tensor:
        if self._pixels is None:
            pixels = _stack(self.images, rows, self.preprocessing)
        else:
            pixels = self._pixels[to_device(rows, self._pixels.device)]
        if self.min_area is not None:
            reach = self._reach[rows, None]
            shifts = np.floor(draws[:, None, :2] * (2 * reach + 1)) - reach
            pixels = apply_chain(
                pixels, ChainPlan(np.broadcast_to([Op.TRANSLATE_X, Op.TRANSLATE_Y], shifts.shape), shifts)
            )
        flipped = to_device(np.flatnonzero(flips), pixels.device)
        pixels[flipped] = pixels[flipped].flip(3)
        return pixels


def worker_count(batches: EvalLoader | TrainLoader, asked: int | None) -> int:
    """The threads that load these batches."""
    return thread_count(asked) if batches.loads_ahead else 0


def stream(batches: EvalLoader | TrainLoader, numbers: range, workers: int | None) -> Iterator[Batch]:
    """The batches with these numbers, in order."""
    return prefetch_map(batches.__getitem__, numbers, worker_count(batches, workers))
