"""Walk through nested tuples, lists, mappings and dataclasses, and rebuild them with new leaves."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from types import SimpleNamespace
from typing import Any

from torch import Tensor

ItemPath = tuple[str | int, ...]
"""The keys, field names and positions that lead from the outermost container to an item."""


def children(item: Any) -> dict[Any, Any] | None:
    """Return the items of a container by key, field name or position, or None if `item` is a leaf."""
    if isinstance(item, Tensor | str | int):
        return None
    if isinstance(item, tuple | list):
        return dict(enumerate(item))
    if isinstance(item, Mapping):
        return dict(item.items())
    if isinstance(item, SimpleNamespace):
        return dict(vars(item))
    if dataclasses.is_dataclass(item) and not isinstance(item, type):
        return {field.name: getattr(item, field.name, None) for field in dataclasses.fields(item)}
    return None


def flatten(tree: Any, path: ItemPath = ()) -> Iterator[tuple[ItemPath, Any]]:
    """Yield each leaf of `tree` with its path. Every step is text, except for a position in a tuple or a list."""
    items = children(tree)
    if items is None:
        yield path, tree
        return
    for name, item in items.items():
        yield from flatten(item, (*path, name if isinstance(tree, tuple | list) else str(name)))


def unflatten(tree: Any, next_leaf: Callable[[], Any]) -> Any:
    """Return a copy of `tree` in which each leaf is replaced by the result of `next_leaf()`."""
    items = children(tree)
    if items is None:
        return next_leaf()
    items = {name: unflatten(item, next_leaf) for name, item in items.items()}
    if isinstance(tree, tuple | list):
        return type(tree)(*items.values()) if hasattr(tree, "_fields") else type(tree)(items.values())
    if isinstance(tree, Mapping):
        mapping = copy.copy(tree) if isinstance(tree, MutableMapping) else {}
        mapping.update(items)
        return mapping
    record = copy.copy(tree)
    for name, item in items.items():
        object.__setattr__(record, name, item)  # A dataclass may be frozen.
    return record
