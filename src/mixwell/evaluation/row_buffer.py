"""Collect the results of many batches in memory that is set aside once."""

from typing import Any, Generic, TypeVar

import numpy as np

from mixwell.checks import Array
from mixwell.distributed import World

T = TypeVar("T")


class RowBuffer(Generic[T]):
    """Joins batches of results, each a list or named tuple, at any depth, of arrays that have a row per image.

    Keeping each batch's own small arrays would pin the heap between the large temporary ones, and take about three
    times the memory. Any value that is not an array must be the same in every batch.
    """

    def __init__(self, max_rows: int) -> None:
        self._positions = np.empty(max_rows, np.int64)
        self._num_rows = 0
        self._buffers: Any = None

    def add(self, position: int, num_rows: int, batch: T) -> None:
        """Add a batch. The result is ordered by `position`, and then as the batches were added."""
        if self._buffers is None:
            self._buffers = _map_arrays(
                lambda rows: np.empty((len(self._positions), *rows.shape[1:]), rows.dtype), batch
            )
        rows = slice(self._num_rows, self._num_rows + num_rows)
        _map_arrays(lambda buffer, values: np.copyto(buffer[rows], values), self._buffers, batch)
        self._positions[rows] = position
        self._num_rows += num_rows

    def gather(self, world: World) -> T:
        """Return the batches of all ranks as one."""
        filled = _map_arrays(lambda buffer: buffer[: self._num_rows], [self._positions, self._buffers])
        if world.size == 1:
            return filled[1]
        positions, results = _map_arrays(
            lambda *parts: np.concatenate(parts), *(part for part in world.gather(filled) if len(part[0]))
        )
        order: Array = np.argsort(positions, kind="stable")
        return _map_arrays(lambda rows: rows[order], results)


def _map_arrays(function: Any, *structures: Any) -> Any:
    """Apply a function to the arrays at each place of some structures that are alike."""
    first = structures[0]
    if isinstance(first, np.ndarray):
        return function(*structures)
    if not isinstance(first, list | tuple):
        return first
    items = [_map_arrays(function, *parts) for parts in zip(*structures, strict=True)]
    return items if isinstance(first, list) else type(first)(*items)
