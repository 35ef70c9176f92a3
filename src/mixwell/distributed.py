"""The processes that work together: one, or the ranks that torchrun started."""

import functools
import importlib
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from mixwell import checks
from mixwell.progress import Progress

T = TypeVar("T")
_BARRIER_TIMEOUT = timedelta(days=365)
_NO_GRADIENT = 2.0**-100
_group_numbers = itertools.count()


@dataclass(frozen=True)
class World:
    """This process's rank and the world size. Every method is a collective: all ranks must call it."""

    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> "World":
        """Return the default process group, or a world of one process if there is none."""
        if dist.is_available() and dist.is_initialized():
            return cls(dist.get_rank(), dist.get_world_size())
        return cls()

    def gather(self, value: T) -> list[T]:
        """Return every rank's value, in order of rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def rank_zero(self, function: Callable[[], T]) -> T:
        """Call `function` on rank 0 only. All ranks return its result, or raise its error."""
        if self.size == 1:
            return function()
        result, error = None, None
        if self.rank == 0:
            try:
                result = function()
            except (OSError, ValueError) as raised:
                error = raised
        message: list[Any] = [result, error]
        dist.broadcast_object_list(message)
        if message[1] is not None:
            raise message[1]
        return message[0]

    @contextmanager
    def barrier(self) -> Iterator[None]:
        """Wait for all ranks at the end of the block, however long it takes. Other collectives time out in minutes."""
        group: Any = dist.new_group(backend="gloo", timeout=_BARRIER_TIMEOUT) if self.size > 1 else None
        yield
        if group is not None:
            dist.barrier(group)

    def average(self, tensor: Tensor) -> Tensor:
        """Replace a float tensor in place by its mean over the ranks, and return it."""
        if self.size > 1:
            dist.all_reduce(tensor)
            tensor /= self.size
        return tensor

    def finish_backward(self, parameters: Sequence[Tensor]) -> None:
        """Let DDP finish a backward pass that did not reach all of its `parameters`, whose gradients began as None.

        DDP waits for every gradient, so this rank sends a negligible placeholder for those that it lacks. If the mean
        over the ranks is still the placeholder, no rank used the parameter. It then ends with no gradient, as in one
        process, so that weight decay leaves it alone. Unlike DDP's `find_unused_parameters`, this adds no search of
        the graph and no collective to a step that uses every parameter.
        """
        unused = [parameter for parameter in parameters if parameter.grad is None]
        if self.size == 1 or not unused:
            return
        torch.autograd.backward(unused, [torch.full_like(parameter, _NO_GRADIENT) for parameter in unused])
        gradients: list[Any] = [parameter.grad for parameter in unused]
        deviations = torch.stack([(gradient / _NO_GRADIENT - 1).abs().sum() for gradient in gradients]).tolist()
        for parameter, deviation in zip(unused, deviations, strict=True):
            if deviation <= parameter.numel() * 0.5 / self.size:  # One rank's true zeros would give twice as much.
                parameter.grad = None


@dataclass(frozen=True)
class Runtime:
    """The device, the ranks, the loader threads and the progress output. None of these is stored with a run."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    world: World = field(default_factory=World)
    workers: int | None = None
    progress: Progress = field(default_factory=lambda: Progress(show=False))

    def __post_init__(self) -> None:
        if self.workers is not None:
            checks.integer("workers", self.workers, 0)

    def single_process(self) -> "Runtime":
        """Return the runtime for work that this rank does by itself."""
        return replace(self, world=World())

    def on_rank_zero_alone(self, work: Callable[["Runtime"], T]) -> T:
        """Let rank 0 do some work by itself, however long that takes. All ranks return its result."""
        results = []
        with self.world.barrier():
            if self.world.rank == 0:
                results.append(work(self.single_process()))
        return self.world.rank_zero(results.pop)


@functools.cache
def _rendezvous() -> tuple[Any, int, int]:
    """Connect to torchrun's store, once. Return it with this process's rank and the world size."""
    return next(dist.rendezvous("env://"))


@contextmanager
def start_runtime(device: torch.device, workers: int | None, show_progress: bool) -> Iterator[Runtime]:
    """Join torchrun's process group for the block, unless the caller has joined it or there is none."""
    needs_group = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if needs_group:
        # DDP imports this module, whose default arguments keep the group of that moment. Its threads would then
        # outlive `destroy_process_group`, and could abort the process as it exits.
        importlib.import_module("torch.distributed.nn")
        # A script may call several commands. Each group needs keys of its own, or a rank would read an earlier one's.
        store, rank, size = _rendezvous()
        store = dist.PrefixStore(f"mixwell-{next(_group_numbers)}", store)
        backend = "nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"  # Windows has no NCCL.
        dist.init_process_group(backend, store=store, rank=rank, world_size=size)
    try:
        world = World.current()
        yield Runtime(device, world, workers, Progress(show_progress and world.rank == 0))
    finally:
        if needs_group:
            dist.destroy_process_group()
