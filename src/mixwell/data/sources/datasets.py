"""The source for a torch Dataset, or a dict of them by split. A row is an (image, label) pair or a dict."""

import functools
import itertools
import math
import operator
import random
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from PIL import Image
from torch.utils.data import IterableDataset

from mixwell.config import LayoutSettings
from mixwell.data.sources.base import DataInput
from mixwell.data.sources.dataset_classes import match_classes
from mixwell.data.sources.listing import Column, ColumnType, LazyValues, Listing, Table
from mixwell.data.words import SPLITS, parse_split

_IMAGE_KEYS = ("image", "img", "pixel_values")
_LABEL_KEYS = ("label", "labels", "fine_label", "target")


class _Pair(dict[str, Any]):
    """A row that was given as an (image, label) pair, so that its keys are not the user's."""


def matches(data: DataInput) -> bool:
    """Return whether the input is a Python object rather than a path or a name."""
    return data.in_python


def list_data(data: DataInput, layout: LayoutSettings) -> Listing:
    """Read every row once. A Dataset's `targets` would be faster, but a `target_transform` can make them wrong."""
    datasets = _datasets_by_split(data.value)
    tables: list[Table] = []
    has_dict_rows, first_class_names = False, None
    for split, dataset in datasets.items():
        rows = [_summarise_row(_read_row(dataset, index)) for index in range(len(dataset))]
        has_dict_rows |= not all(isinstance(row, _Pair) for row in rows)
        keys = [_label_key(row) for row in rows]
        class_names, labels = match_classes(dataset, [row.get(key) for row, key in zip(rows, keys, strict=True)])
        if not tables:
            first_class_names = class_names
        # Names can be matched between splits only if the first split has them.
        class_names = (class_names or first_class_names) if first_class_names else None
        for row, key, label in zip(rows, keys, labels, strict=True):
            if key is not None:
                row[key] = label
        start = 0
        # The parts of a ConcatDataset may have different keys, so each run of rows with equal keys is one table.
        for _, run in itertools.groupby(rows, key=set):
            tables.append(_make_table(dataset, split, start, list(run), class_names))
            start += tables[-1].num_rows
    return Listing(
        name=data.name,
        tables=tables,
        label_origin="the Dataset",
        split_origin="the dict of Datasets",
        has_named_columns=has_dict_rows,
        infers_splits_and_groups=False,
        numbers_are_indices=True,
    )


def _datasets_by_split(source: Any) -> dict[str, Any]:
    given = source if isinstance(source, Mapping) else {"train": source}
    datasets = {parse_split(str(key)): dataset for key, dataset in given.items()}
    if not datasets or None in datasets or len(datasets) != len(given):
        raise ValueError(f"The keys of a dict of Datasets must be train, val or test, got {list(given)}.")
    for split, dataset in datasets.items():
        can_be_indexed = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
        if isinstance(dataset, IterableDataset) or not can_be_indexed:
            raise TypeError(
                f"The data must be a path, a name, or a Dataset that can be indexed, got {type(dataset).__name__}."
            )
        if len(dataset) == 0:
            raise ValueError(f"The Dataset of the {split} split is empty.")
    return {split: datasets[split] for split in SPLITS if split in datasets}


def _read_row(dataset: Any, index: int) -> Mapping[Any, Any]:
    """Return a row as a mapping. The index seeds any randomness in the Dataset's transforms."""
    torch_state, python_state = torch.default_generator.get_state(), random.getstate()
    torch.default_generator.manual_seed(index)
    random.seed(index)
    try:
        row = dataset[index]
    finally:
        torch.default_generator.set_state(torch_state)
        random.setstate(python_state)
    if isinstance(row, Mapping):
        return row
    if not isinstance(row, tuple | list) or len(row) < 2:
        raise TypeError("A Dataset must return (image, label) pairs, or dicts with keys such as 'image' and 'label'.")
    return _Pair(image=row[0], label=row[1])


def _read_value(dataset: Any, index: int, key: Any) -> Any:
    return _read_row(dataset, index)[key]


def _read_lists(dataset: Any, indices: range, key: Any) -> list[Any]:
    """Vectors stay arrays, since a thousand labels as Python floats would take eight times the memory."""
    values = (_read_value(dataset, index, key) for index in indices)
    arrays = (value.detach().cpu().numpy() if isinstance(value, torch.Tensor) else value for value in values)
    return [value.item() if getattr(value, "ndim", None) == 0 else value for value in arrays]


def _summarise_row(row: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return a row's numbers and strings. Any larger value is replaced by its `ColumnType`, to save memory."""
    summary = _Pair() if isinstance(row, _Pair) else {}
    for key, value in row.items():
        summary[key] = _summarise_value(key, value)
    return summary


def _summarise_value(key: Any, value: Any) -> Any:
    if key in _IMAGE_KEYS:
        return ColumnType.IMAGE
    if hasattr(value, "item"):
        with suppress(TypeError, ValueError, RuntimeError):  # An array of several numbers has no single item.
            value = value.item()
    if value is None or isinstance(value, str | float):
        return value
    with suppress(TypeError, ValueError, RuntimeError):
        return int(operator.index(value))
    looks_like_image = isinstance(value, Image.Image | bytes) or getattr(value, "ndim", 0) >= 2
    # A segmentation mask under a label's key must be refused as a label, rather than passed over for another key.
    return ColumnType.IMAGE if looks_like_image and key not in _LABEL_KEYS else ColumnType.LIST


def _make_table(
    dataset: Any, split: str, start: int, rows: Sequence[Mapping[Any, Any]], class_names: list[str] | None
) -> Table:
    indices = range(start, start + len(rows))
    columns = []
    for key in rows[0]:
        values = [row[key] for row in rows]
        if ColumnType.IMAGE in values:
            readers = [functools.partial(_read_value, dataset, index, key) for index in indices]
            columns.append(Column(str(key), readers, ColumnType.IMAGE))
            continue
        # A Dataset's `classes` describe its usual label, and not every number in its rows.
        names = class_names if key == _label_key(rows[0]) else None
        if ColumnType.LIST in values:
            lists = LazyValues(functools.partial(_read_lists, dataset, indices, key))
            columns.append(Column(str(key), lists, ColumnType.LIST, names))
        elif any(map(_is_number, values)):
            columns.append(Column(str(key), values, ColumnType.INTEGER, names))
        else:
            columns.append(Column(str(key), values, ColumnType.TEXT))
    return Table(
        name=f"the {split} Dataset",
        columns=columns,
        num_rows=len(rows),
        locate=lambda row: f"item {start + row}",
        split=split,
        preferred_images=_IMAGE_KEYS,
        preferred_labels=_LABEL_KEYS,
    )


def _label_key(row: Mapping[Any, Any]) -> str | None:
    return next((key for key in _LABEL_KEYS if key in row), None)


def _is_number(value: Any) -> bool:
    return isinstance(value, int) or (isinstance(value, float) and not math.isnan(value))
