"""`Loader`: from files or a Dataset to augmented batches on a device, for a training loop of one's own."""

import functools
import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DistributedSampler

from mixwell import checks, kernels
from mixwell.checks import Array
from mixwell.config import LayoutSettings
from mixwell.data.loader_sources import open_source, with_context
from mixwell.data.sharding import count_batches, share_of, split_into_batches
from mixwell.devices import choose_device
from mixwell.distributed import World
from mixwell.rng import can_seed_in_threads, derive_seed, draw_seed, seeded_user_code
from mixwell.threads import prefetch_map, thread_count
from mixwell.transforms.compose import Compose
from mixwell.transforms.structure import children, flatten, unflatten, with_items


class Loader:
    """Load and augment batches in threads: `for images, targets in Loader("photos", transform, batch_size=256)`.

    Under DDP, Lightning and Accelerate, each rank gets its own share of the images, with no sampler to set up and no
    `set_epoch` to call. All ranks get the same number of batches.

    Args:
        data: A folder, table, shard or name that `train` reads, a torch Dataset, or a dict of Datasets by split. A
            batch of a Dataset has the structure of its samples.
        transform: A `Compose` of mixwell or torchvision, a list of transforms, or one transform. Without one, the
            images must have one size.
        batch_size: The number of images in a batch, on each rank.
        shuffle: Whether each epoch has a new random order.
        drop_last: Whether to leave out the images that do not fill a last batch on every rank.
        device: Where the batches go. Images are sent as uint8, and are normalised and mixed there.
        workers: The number of threads, or 0 to load each batch when it is asked for. The default is one for each core,
            or 0 if there is a Dataset or a transform of your own. With more, those must be thread-safe.
        split: The split to load, if the data has several. Defaults to "train".
        classes: The class names in the order of the labels, such as another loader's `classes`.
        cache: Whether to keep decoded images on disk, from which later epochs read them faster.
        sampler: The positions of the images for each epoch, as for a DataLoader. It replaces `shuffle`.
        distributed: Whether the ranks divide the images. With False, each rank that iterates gets all of them.
        seed: If given, the batches after `set_epoch` depend only on this and on the epoch. Give all ranks the same one.
        generator: The source of randomness if there is no `seed`. Defaults to torch's global generator.
        layout: How to read the data, with the keywords of `train`, such as `label_column`.

    Attributes:
        classes: The class names in the order of the labels, or None for a Dataset that has none.
        labels: The label of each image as a tensor, or None for a Dataset.
        transform: The pipeline, as a mixwell `Compose`.
        epoch: The number of the next epoch, counted from 0.
    """

    def __init__(
        self,
        data: Any,
        transform: Callable[..., Any] | Sequence[Callable[..., Any]] | None = None,
        *,
        batch_size: int = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        device: str | torch.device = "cpu",
        workers: int | None = None,
        split: str | None = None,
        classes: Sequence[str] | None = None,
        cache: bool = True,
        sampler: Iterable[int] | None = None,
        distributed: bool = True,
        seed: int | None = None,
        generator: torch.Generator | None = None,
        **layout: Any,
    ) -> None:
        for name in layout:
            checks.choice(
                "argument", name, [*list(inspect.signature(Loader).parameters)[:-1], *LayoutSettings().to_dict()]
            )
        self.transform = transform
        self.batch_size = checks.integer("batch_size", batch_size, 1)
        self.shuffle = checks.flag("shuffle", shuffle)
        self.drop_last = checks.flag("drop_last", drop_last)
        choose_device(device)
        self.device = device
        self.workers = None if workers is None else checks.integer("workers", workers, 0)
        self.distributed = checks.flag("distributed", distributed)
        self.seed = None if seed is None else checks.integer("seed", seed, 0)
        self.generator = generator
        if shuffle and sampler is not None:
            raise ValueError("shuffle=True cannot be used with a sampler, which sets the order itself")
        if seed is not None and generator is not None:
            raise ValueError("give either seed or generator, not both")
        self._sampler = sampler
        self._source = open_source(data, split, classes, checks.flag("cache", cache), layout)
        self.classes, self.labels = self._source.classes, self._source.labels
        self.epoch, self._num_peeks, self._sampler_epoch = 0, 0, 0

    @property
    def transform(self) -> Any:
        return self._transform

    @transform.setter
    def transform(self, transform: Any) -> None:
        steps = [] if transform is None else transform if isinstance(transform, list | tuple) else [transform]
        self._transform = Compose(steps)
        self._suits_threads: bool | None = None

    @property
    def dataset(self) -> Any:
        """The Dataset, or for a path an object whose `len` is the number of images on all ranks together."""
        return getattr(self._source, "dataset", self._source)

    @property
    def sampler(self) -> "_Sampler":
        """An object with `set_epoch`, which Lightning calls. Its `len` is the number of this rank's images."""
        return _Sampler(self)

    def set_epoch(self, epoch: int) -> None:
        """Set the number of the next epoch. That is needed only to resume, since each epoch counts itself.

        Args:
            epoch: The number, counted from 0.
        """
        self.epoch, self._num_peeks = checks.integer("epoch", epoch, 0), 0

    def __len__(self) -> int:
        return count_batches(self._count_images(), self.batch_size, self.drop_last, self._sharing_ranks())

    def __iter__(self) -> Iterator[Any]:
        epoch, world, device = self.epoch, World.current(), choose_device(self.device)
        base_seed = draw_seed(self.generator) if self.seed is None else derive_seed(self.seed, epoch, self._num_peeks)
        seed = derive_seed(base_seed, world.rank if self.distributed else 0)
        batches = self._batches(epoch, seed)
        on_host, on_device = self._transform.split()

        def load(position: int) -> tuple[Any, torch.Generator]:
            generator = torch.Generator().manual_seed(derive_seed(seed, position))
            batch = self._load(batches[position], on_host, generator, pin=device.type == "cuda")
            return (_apply(on_device, batch, generator) if device.type == "cpu" else batch), generator

        # One rank alone may look at a first batch. That must not put it an epoch ahead of the others.
        self._num_peeks += 1
        with closing(prefetch_map(load, range(len(batches)), self._count_threads())) as loaded:
            for position, (batch, generator) in enumerate(loaded):
                if position == min(1, len(batches) - 1) and self.epoch == epoch:
                    self.set_epoch(epoch + 1)
                if device.type != "cpu":
                    batch = _map_tensors(functools.partial(Tensor.to, device=device, non_blocking=True), batch)
                    batch = _apply(on_device, batch, generator)
                yield batch

    def __repr__(self) -> str:
        return f"Loader({len(self._source):,} images, batch_size={self.batch_size}, transform={self._transform!r})"

    def _count_images(self) -> int:
        return len(self._source) if self._sampler is None else len(self._sampler)  # type: ignore[arg-type]

    def _sharing_ranks(self) -> World:
        """Return the ranks that divide the images. They are looked up late, since Lightning starts them in `fit`."""
        return World.current() if self.distributed and not isinstance(self._sampler, DistributedSampler) else World()

    def _count_threads(self) -> int:
        if not self._source.runs_user_code and not self._transform.runs_user_code:
            return thread_count(self.workers)
        if self.workers and self._suits_threads is None:
            self._load_first_sample()  # Whatever happens only on first use must not count.
            self._suits_threads = can_seed_in_threads(self._load_first_sample)
            if not self._suits_threads:
                warnings.warn(
                    "The Dataset or a transform seeds torch's global generator, or draws from it in a way that threads "
                    "cannot share, so this Loader uses no threads. Let it draw from a torch.Generator of its own.",
                    stacklevel=3,
                )
        return self.workers if self.workers and self._suits_threads else 0

    def _load_first_sample(self) -> None:
        with suppress(Exception):  # An error is reported when its batch is due.
            self._load_alone(0, self._transform.split()[0])

    def _load_alone(self, row: int, pipeline: Compose) -> None:
        generator = torch.Generator()
        for arguments in self._source.groups(np.array([row]), generator):
            pipeline(*arguments, generator=generator)

    def _batches(self, epoch: int, seed: int) -> list[Array]:
        """Return the positions of this rank's images, for each batch of an epoch."""
        world, order = self._sharing_ranks(), np.arange(len(self._source))
        if self._sampler is not None:
            order = self._sample(self._sampler, epoch, seed if world.size == 1 else derive_seed(self.seed or 0, epoch))
        elif self.shuffle:  # The ranks may have different seeds, but must agree on who gets which image.
            shared_seed = seed if world.size == 1 else derive_seed(self.seed or 0, epoch)
            order = np.random.default_rng(shared_seed).permutation(order)
        share = share_of(order, self.batch_size, self.drop_last, world)
        if self.shuffle and world.size > 1:
            share = np.random.default_rng(seed).permutation(share)
        return split_into_batches(
            share, self.batch_size, count_batches(len(order), self.batch_size, self.drop_last, world)
        )

    def _sample(self, sampler: Any, epoch: int, seed: int) -> Array:
        is_set_by_user = getattr(sampler, "epoch", self._sampler_epoch) != self._sampler_epoch
        if hasattr(sampler, "set_epoch") and not is_set_by_user:
            sampler.set_epoch(epoch)
            self._sampler_epoch = epoch
        with seeded_user_code(seed):
            order = np.array(list(sampler))
        if order.size and (order.dtype.kind not in "iu" or order.ndim != 1):
            raise TypeError(f"the sampler must give one whole number for each image, got {order[0].tolist()!r}")
        checks.within("the sampler's positions", order, 0, len(self._source) - 1)
        return order.astype(np.int64)

    def _load(self, rows: Array, pipeline: Compose, generator: torch.Generator, *, pin: bool) -> Any:
        try:
            groups = [pipeline(*arguments, generator=generator) for arguments in self._source.groups(rows, generator)]
        except Exception as error:
            culprit = self._find_culprit(rows, pipeline, error)
            if culprit is None:
                raise
            raise with_context(error, f"Cannot load {culprit}") from error
        batch = groups[0] if len(groups) == 1 else _join(groups)
        return _map_tensors(Tensor.pin_memory, batch) if pin else batch

    def _find_culprit(self, rows: Array, pipeline: Compose, error: Exception) -> str | None:
        """Return the name of the first sample that fails alone in the same way, unless the error names one already."""
        if any(self._source.name_of(row) in str(error) for row in rows.tolist()):
            return None
        for row in rows.tolist():
            try:
                self._load_alone(row, pipeline)
            except Exception as own_error:
                if type(own_error) is type(error):
                    return self._source.name_of(row)
        return None


class _Sampler:
    """What training scripts ask of a DataLoader's sampler."""

    def __init__(self, loader: Loader) -> None:
        self._loader, self.set_epoch = loader, loader.set_epoch

    def __len__(self) -> int:
        loader = self._loader
        order = np.arange(loader._count_images())
        return len(share_of(order, loader.batch_size, loader.drop_last, loader._sharing_ranks()))


def _apply(pipeline: Compose, batch: Any, generator: torch.Generator) -> Any:
    if not pipeline.transforms:
        return batch
    return pipeline(*batch, generator=generator) if type(batch) is tuple else pipeline(batch, generator=generator)


def _map_tensors(function: Callable[[Tensor], Tensor], batch: Any) -> Any:
    leaves = (function(leaf) if isinstance(leaf, Tensor) else leaf for _, leaf in flatten(batch))
    return unflatten(batch, leaves.__next__)


def _join(groups: Sequence[Any]) -> Any:
    """Join groups of one structure into a batch."""
    first = groups[0]
    if isinstance(first, Tensor):
        return _concatenate(groups)
    if isinstance(first, list | tuple) and first and isinstance(first[0], str | bytes):
        return type(first)(item for group in groups for item in group)
    parts = [children(group) or {} for group in groups]
    return with_items(first, {name: _join([part[name] for part in parts]) for name in parts[0]})


def _concatenate(tensors: Sequence[Tensor]) -> Tensor:
    shapes = {tuple(tensor.shape[1:]) for tensor in tensors}
    if {shape[0] for shape in shapes if len(shape) == 3} == {1, 3}:  # A group may happen to hold only grey images.
        tensors = [tensor.expand(-1, 3, -1, -1) for tensor in tensors]
        shapes = {tuple(tensor.shape[1:]) for tensor in tensors}
    if len(shapes) > 1:
        raise ValueError(
            f"The images of a batch must end up with one shape, got {min(shapes)} and {max(shapes)}. Add a transform "
            "that gives them one size, such as RandomResizedCrop."
        )
    return kernels.concatenate(tensors)
