"""Parquet files in the Hugging Face layout: `train-00000-of-00002.parquet`, or `train/0000.parquet`."""

import functools
import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mixwell.data.index import Data, ImageSet, class_name, distinct, labelled, split_named
from mixwell.files import writing

IN_MEMORY_BYTES = 256 << 20
"""Encoded images stay in memory up to this size. Beyond it they are unpacked once, for random access."""
_UNLABELLED = -1  # As the hub marks it.


def by_split(files: list[Path], root: Path) -> dict[str | None, list[Path]]:
    """Group files by the split that they name. Beside a real "test", a "test_noisy" is not one."""
    for separator in r"[-./\\ ]|_(?=\d)", r"[\W_]":
        groups: dict[str | None, list[Path]] = defaultdict(list)
        for file in files:
            words = re.split(separator, str(file.relative_to(root)))
            groups[next(filter(None, map(split_named, reversed(words))), None)].append(file)
        if any(groups):
            break
    return groups


def _columns(file: Path) -> tuple[str, str, list[str] | None]:
    """The image column, the label column, and the class names if the schema has them."""
    schema = pq.read_schema(file)
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    names = {key: f["names"] for key, f in features.items() if isinstance(f, dict) and "names" in f}
    images = [f.name for f in schema if pa.types.is_struct(f.type) and f.type.get_field_index("bytes") >= 0]
    labels = [key for key in ("label", "labels", "fine_label") if key in schema.names][:1] or list(names)
    if len(images) != 1 or len(labels) != 1 or pa.types.is_nested(schema.field(labels[0]).type):
        raise ValueError(f"{file} needs one image column and a 'label' column of single classes, got {schema.names}")
    return images[0], labels[0], names.get(labels[0])


def _encoded(file: Path, column: str) -> Iterator[bytes | str]:
    for batch in pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False).iter_batches(256, columns=[column]):
        for cell in batch.column(0).to_pylist():
            cell = cell or {}
            yield cell.get("bytes") or (str(file.parent / cell["path"]) if cell.get("path") else b"")


def _read_span(file: Path, start: int, length: int) -> bytes:
    with file.open("rb") as stream:
        stream.seek(start)
        return stream.read(length)


def _unpacked(file: Path, column: str) -> list[Any]:
    """Parquet is read a row group at a time, so shuffling needs the images end to end in a file of our own."""
    stat = file.stat()
    key = hashlib.sha256(repr((file.resolve(), stat.st_size, stat.st_mtime_ns)).encode()).hexdigest()[:24]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mixwell" / f"{key}.bin"
    if not cache.exists():
        cache.parent.mkdir(parents=True, exist_ok=True)
        with writing(cache) as out:
            out.writelines(item for item in _encoded(file, column) if isinstance(item, bytes))
    items, start = [], 0
    for item in _encoded(file, column):
        items.append(item if isinstance(item, str) else functools.partial(_read_span, cache, start, len(item)))
        start += 0 if isinstance(item, str) else len(item)
    return items


def _labels(file: Path) -> list[Any]:
    return pq.read_table(file, columns=[_columns(file)[1]]).column(0).to_pylist()


def _hold_indices(files: list[Path]) -> bool:
    """Whether labels are class numbers rather than names. One answer serves all splits, or they would disagree."""
    labels = {label for file in files for label in _labels(file)} - {None, _UNLABELLED}
    return all(isinstance(label, int) and 0 <= label < 100_000 for label in labels)


def _read_split(files: list[Path], root: Path, in_memory: bool, indices: bool) -> ImageSet | None:
    items: list[Any] = []
    names: list[str] = []
    labels: list[Any] = []
    classes = _columns(files[0])[2]
    for file in files:
        image_column, _, own_classes = _columns(file)
        if own_classes != classes:
            raise ValueError(f"{file} and {files[0]} list different classes")
        values = _labels(file)
        items += _encoded(file, image_column) if in_memory else _unpacked(file, image_column)
        names += [f"{file.relative_to(root)} row {row}" for row in range(len(values))]
        labels += values
    missing = [i for i, label in enumerate(labels) if label in (None, _UNLABELLED)]
    if len(missing) == len(labels):
        return None
    if bad := missing or [i for i, label in enumerate(labels) if classes and label not in range(len(classes))]:
        raise ValueError(f"{names[bad[0]]} has the label {labels[bad[0]]!r}, which is no class: label or remove it")
    if classes is None:
        if indices:
            return ImageSet(items, names, np.array(labels, np.int64), None)
        return labelled(items, names, [class_name(str(label)) for label in labels])
    return ImageSet(items, names, np.array(labels, np.int64), distinct(classes))


@contextmanager
def _reading(files: list[Path]) -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise ValueError(
            f"cannot read the Parquet files in {files[0].parent} ({files[0].name}, ...): {error}"
        ) from error


def read_parquet(files: list[Path], root: Path, name: str) -> Data:
    """Files whose names give no split are the training split, if none has one."""
    groups, notes = by_split(files, root), []
    if None in groups and len(groups) > 1:
        notes.append(f"Left out {groups.pop(None)[0]} and its like: they are not named train, val or test.")
    in_memory, splits = sum(file.stat().st_size for file in files) <= IN_MEMORY_BYTES, {}
    indices = True
    for group in groups.values():
        if len(folders := sorted({str(file.parent) for file in group})) > 1:
            raise ValueError(f"{name} holds several versions of the data: name one of {', '.join(folders)}")
        with _reading(group):
            indices &= _hold_indices(group)
    for split, group in groups.items():
        with _reading(group):
            images = _read_split(group, root, in_memory, indices)
        if images is None:
            notes.append(f"Left out the {split or 'only'} split, which has no labels.")
        else:
            splits[split or "train"] = images
    if not splits:
        raise ValueError(f"{name} holds no labelled images")
    return Data(name, splits, notes=notes)
