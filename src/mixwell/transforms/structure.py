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
    return with_items(tree, {name: unflatten(item, next_leaf) for name, item in items.items()})


def with_items(tree: Any, items: dict[Any, Any]) -> Any:
    """Return a container like `tree` that holds these items, which are named as by `children`."""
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


def item_at(tree: Any, path: ItemPath) -> Any:
    """Return the leaf or the container to which a path leads."""
    for step in path:
        is_sequence = isinstance(tree, tuple | list)
        tree = (
            tree[step] if is_sequence else {str(name): item for name, item in (children(tree) or {}).items()}[str(step)]
        )
    return tree


def replace_at(tree: Any, path: ItemPath, value: Any) -> Any:
    """Return a copy of `tree` with `value` where the path leads."""
    if not path:
        return value
    items = children(tree) or {}
    name = next(name for name in items if str(name) == str(path[0]))
    return with_items(tree, items | {name: replace_at(items[name], path[1:], value)})
