"""The processes that share a job: one, or the ranks that torchrun started."""

import importlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from mixwell import checks
from mixwell.progress import Progress

T = TypeVar("T")
_PATIENCE = timedelta(days=365)


@dataclass(frozen=True)
class World:
    """This process's place among the ranks. Every method must be called by all of them."""

    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> "World":
        """The default process group, or this process alone."""
        return cls(dist.get_rank(), dist.get_world_size()) if dist.is_available() and dist.is_initialized() else cls()

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in order of rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def rank_zero(self, function: Callable[[], T]) -> T:
        """Call `function` on rank 0 alone. All ranks get its result, or its error."""
        if self.size == 1:
            return function()
        box: list[Any] = [None, None]
        if self.rank == 0:
            try:
                box[0] = function()
            except (OSError, ValueError) as error:
                box[1] = error
        dist.broadcast_object_list(box)
        if box[1] is not None:
            raise box[1]
        return box[0]

    @contextmanager
    def barrier(self) -> Iterator[None]:
        """The ranks meet again after this block, however long it takes. Any other method gives up after minutes."""
        group: Any = dist.new_group(backend="gloo", timeout=_PATIENCE) if self.size > 1 else None
        yield
        if group is not None:
            dist.barrier(group)

    def average(self, tensor: Tensor) -> Tensor:
        """Replace a float tensor by its mean over the ranks."""
        if self.size > 1:
            dist.all_reduce(tensor)
            tensor /= self.size
        return tensor


@dataclass(frozen=True)
class Runtime:
    """Where work is done and reported. None of it changes what is computed."""

    device: torch.device
    world: World
    workers: int | None
    progress: Progress

    def __post_init__(self) -> None:
        if self.workers is not None:
            checks.integer("workers", self.workers, 0)


@contextmanager
def join(device: torch.device) -> Iterator[World]:
    """Join torchrun's process group for the block, unless the caller has one or there is none."""
    ours = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if ours:
        # DDP imports this module, whose default arguments keep the group of that moment. Its threads would then
        # outlive `destroy_process_group`, and could abort the process as it exits.
        importlib.import_module("torch.distributed.nn")
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield World.current()
    finally:
        if ours:
            dist.destroy_process_group()
