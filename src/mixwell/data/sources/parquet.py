"""Parquet files in the Hugging Face layout: `train-00000-of-00002.parquet`, or `train/0000.parquet`."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mixwell.config import LayoutSettings
from mixwell.data.sources.columns import Table, heading_role, read_groups, read_labels
from mixwell.data.sources.listing import Listing, Sample
from mixwell.data.sources.shards import splits_of, splits_of_rows
from mixwell.data.sources.tables import as_cell
from mixwell.data.stamps import Span
from mixwell.data.words import distinct
from mixwell.files import cache_folder, writing

IN_MEMORY_BYTES = 256 << 20
"""Encoded images stay in memory up to this size. Beyond it they are unpacked once, for random access."""
_UNLABELLED = -1  # As the hub marks it.


def _image_columns(schema: Any) -> list[str]:
    structs = [own.name for own in schema if pa.types.is_struct(own.type) and own.type.get_field_index("bytes") >= 0]
    return structs or [own.name for own in schema if own.type in (pa.binary(), pa.large_binary())]


def _columns(file: Path, layout: LayoutSettings) -> tuple[str, str, list[str] | None]:
    """The image column, the label column, and the class names if the schema has them."""
    schema = pq.read_schema(file)
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    names = {key: f["names"] for key, f in features.items() if isinstance(f, dict) and "names" in f}
    images = _image_columns(schema)
    labels = [key for key in ("label", "labels", "fine_label") if key in schema.names][:1] or list(names)
    labels = labels or [name for name in schema.names if heading_role(name) == "label"]
    images = [name for name in images if layout.path_column in (None, name)]
    labels = [name for name in schema.names if name == layout.label_column] if layout.label_column else labels
    if len(images) != 1 or len(labels) != 1 or pa.types.is_nested(schema.field(labels[0]).type):
        raise ValueError(
            f"{file} needs one image column and one column of single classes, got {schema.names}. "
            "Name them with --path-column and --label-column"
        )
    return images[0], labels[0], names.get(labels[0])


def _encoded(file: Path, column: str) -> Iterator[bytes | str]:
    for batch in pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False).iter_batches(256, columns=[column]):
        for cell in batch.column(0).to_pylist():
            cell = cell if isinstance(cell, dict) else {"bytes": cell}
            yield cell.get("bytes") or (str(file.parent / cell["path"]) if cell.get("path") else b"")


def _unpacked(file: Path, column: str) -> list[Any]:
    """Parquet is read a row group at a time, so shuffling needs the images end to end in a file of our own."""
    stat = file.stat()
    key = hashlib.sha256(repr((file.resolve(), column, stat.st_size, stat.st_mtime_ns)).encode()).hexdigest()[:24]
    cache = cache_folder() / f"{key}.bin"
    if not cache.exists():
        cache.parent.mkdir(parents=True, exist_ok=True)
        with writing(cache) as out:
            out.writelines(item for item in _encoded(file, column) if isinstance(item, bytes))
    items, start = [], 0
    for item in _encoded(file, column):
        items.append(item if isinstance(item, str) else Span(str(cache), start, len(item)))
        start += 0 if isinstance(item, str) else len(item)
    return items


def _read_file(
    file: Path, root: Path, in_memory: bool, layout: LayoutSettings, listing: Listing, split: str | None, is_alone: bool
) -> list[Sample]:
    """Its samples, whose labels are names where the schema has them, and otherwise as stored.

    None stands for no label.
    """
    image_column, label_column, names = _columns(file, layout)
    plain = [
        own.name
        for own in pq.read_schema(file)
        if not pa.types.is_nested(own.type) and own.type not in (pa.binary(), pa.large_binary())
    ]
    values = pq.read_table(file, columns=plain).to_pydict()
    table = Table(
        str(file),
        plain,
        [list(map(as_cell, own)) for own in values.values()],
        lambda row: f"{file.relative_to(root)} row {row}",
    )
    labels = [None if label == _UNLABELLED else label for label in values[label_column]]
    if names is not None:
        if bad := [row for row, label in enumerate(labels) if label is not None and label not in range(len(names))]:
            raise ValueError(
                f"{table.where(bad[0])} has the label {labels[bad[0]]!r}, which is no class: label or remove it"
            )
        names = distinct(names)
        labels, listing.classes = [None if k is None else names[k] for k in labels], listing.classes or names
    elif any(isinstance(label, str) for label in labels):
        labels = list(read_labels(table, [plain.index(label_column)]).values)
    splits = splits_of_rows(table, layout.split_column, label_at := plain.index(label_column), split, is_alone=is_alone)
    groups = read_groups(table, layout.group_column, [label_at])
    listing.labels_from = f"the column {label_column!r}"
    listing.splits_from, listing.groups_from = splits.origin, groups.origin if groups else ""
    images = _encoded(file, image_column) if in_memory else _unpacked(file, image_column)
    return [
        Sample(image, table.where(row), label, splits.values[row], groups and groups.values[row])  # type: ignore[arg-type]
        for row, (image, label) in enumerate(zip(images, labels, strict=True))
    ]


@contextmanager
def _reading(files: list[Path]) -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise ValueError(
            f"cannot read the Parquet files in {files[0].parent} ({files[0].name}, ...): {error}"
        ) from error


def read_parquet(files: Sequence[Path], root: Path, name: str, layout: LayoutSettings) -> Listing:
    """Files whose names give no split are the training split, if none has one."""
    listing = Listing(name, [], "")
    groups = splits_of(files, root, listing.notes)
    in_memory = sum(file.stat().st_size for file in files) <= IN_MEMORY_BYTES
    for split, group in groups.items():
        with _reading(group):
            samples = [
                sample
                for file in group
                for sample in _read_file(file, root, in_memory, layout, listing, split, len(groups) == 1)
            ]
        if len(missing := [sample for sample in samples if sample.label is None]) == len(samples):
            listing.notes.append(f"Left out the {split or 'only'} split, which has no labels.")
        elif missing:
            raise ValueError(
                f"{missing[0].name} has the label {_UNLABELLED} or none, which is no class: label or remove it"
            )
        else:
            listing.samples += samples
    # Whether labels are numbers or names has one answer for all splits, or they would disagree.
    if not all(isinstance(sample.label, int) and 0 <= sample.label < 100_000 for sample in listing.samples):
        listing.samples = [sample._replace(label=str(sample.label)) for sample in listing.samples]
    return listing
