"""The source for Parquet files that embed their images, as on the Hugging Face hub."""

import functools
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mixwell.config import LayoutSettings
from mixwell.data.sources.base import DataInput
from mixwell.data.sources.listing import Column, ColumnType, LazyValues, Listing, Table
from mixwell.data.sources.shards import (
    Shards,
    check_complete,
    find_shards,
    group_by_split,
    has_image_folders,
    select_splits,
)
from mixwell.data.sources.table_formats import arrow_column_type
from mixwell.data.stamps import Span
from mixwell.data.words import unique_class_names
from mixwell.files import cache_folder, writing

IN_MEMORY_BYTES = 256 << 20
"""Encoded images stay in memory up to this size. Larger data is unpacked once, for random access."""
_SUFFIX = ".parquet"
_HUB_LABEL_NAMES = ("label", "labels", "fine_label")


def matches(data: DataInput) -> bool:
    """Return whether the input is Parquet shards. Beside folders of images, they count only if they name a split."""
    shards = find_shards(data, _SUFFIX)
    return bool(shards.files) and (any(group_by_split(shards)) or not has_image_folders(data))


def list_data(data: DataInput, layout: LayoutSettings) -> Listing:
    """List a Parquet file, or a folder of them."""
    shards = find_shards(data, _SUFFIX)
    if data.is_folder:
        check_complete(shards.files)
    return list_shards(shards, data.name)


def list_shards(shards: Shards, name: str) -> Listing:
    """List each Parquet file as one table."""
    files_by_split, notes = select_splits(shards)
    in_memory = sum(file.stat().st_size for file in shards.files) <= IN_MEMORY_BYTES
    tables = []
    for split, files in files_by_split.items():
        tables += [_list_file(file, shards.root, split, in_memory) for file in files]
    return Listing(name=name, tables=tables, notes=notes)


def _list_file(file: Path, root: Path, split: str | None, in_memory: bool) -> Table:
    with _naming_errors(file):
        schema, num_rows = pq.read_schema(file), pq.read_metadata(file).num_rows
    image_names, class_names = _image_column_names(schema), _class_names(schema)
    load_images = _load_images if in_memory else _unpack_images
    columns = []
    for field in schema:
        if field.name in image_names:
            images = LazyValues(functools.partial(load_images, file, field.name))
            columns.append(Column(field.name, images, ColumnType.IMAGE))
        elif not _is_binary(field.type):
            values = LazyValues(functools.partial(_load_values, file, field.name))
            columns.append(Column(field.name, values, arrow_column_type(field.type), class_names.get(field.name)))
    relative_path = str(file.relative_to(root))
    return Table(
        name=str(file),
        columns=columns,
        num_rows=num_rows,
        locate=lambda row: f"{relative_path} row {row}",
        split=split,
        preferred_labels=_HUB_LABEL_NAMES,
    )


def _is_binary(arrow_type: Any) -> bool:
    return arrow_type in (pa.binary(), pa.large_binary())


def _is_image_struct(arrow_type: Any) -> bool:
    return pa.types.is_struct(arrow_type) and arrow_type.get_field_index("bytes") >= 0


def _image_column_names(schema: Any) -> list[str]:
    """Return the columns of the hub's image type or, if there are none, the columns of bytes."""
    structs = [field.name for field in schema if _is_image_struct(field.type)]
    return structs or [field.name for field in schema if _is_binary(field.type)]


def _class_names(schema: Any) -> dict[str, list[str]]:
    """Return the class names that the hub's metadata gives for each column."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    class_names = {}
    for column, feature in metadata.get("info", {}).get("features", {}).items():
        if isinstance(feature, dict) and "names" in feature:
            class_names[column] = unique_class_names(feature["names"])
    return class_names


def _load_values(file: Path, column: str) -> list[Any]:
    with _naming_errors(file):
        return pq.read_table(file, columns=[column]).column(0).to_pylist()


def _iterate_images(file: Path, column: str) -> Iterator[bytes | str]:
    """Yield each row's encoded image, or its path if the row holds no bytes."""
    with _naming_errors(file):
        for batch in pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False).iter_batches(256, columns=[column]):
            for value in batch.column(0).to_pylist():
                image = value if isinstance(value, dict) else {"bytes": value}
                if image.get("bytes"):
                    yield image["bytes"]
                elif image.get("path"):
                    yield str(file.parent / image["path"])
                else:
                    yield b""  # The scan reports it as unreadable.


def _load_images(file: Path, column: str) -> list[bytes | str]:
    return list(_iterate_images(file, column))


def _unpack_images(file: Path, column: str) -> list[Span | str]:
    """Copy the images end to end into a cache file. Parquet is read by row group, which is too slow for shuffling."""
    stat = file.stat()
    key = hashlib.sha256(repr((file.resolve(), column, stat.st_size, stat.st_mtime_ns)).encode()).hexdigest()[:24]
    unpacked = cache_folder() / f"{key}.bin"
    if not unpacked.exists():
        unpacked.parent.mkdir(parents=True, exist_ok=True)
        with writing(unpacked) as output:
            output.writelines(image for image in _iterate_images(file, column) if isinstance(image, bytes))
    images: list[Span | str] = []
    offset = 0
    for image in _iterate_images(file, column):
        if isinstance(image, str):
            images.append(image)
        else:
            images.append(Span(str(unpacked), offset, len(image)))
            offset += len(image)
    return images


@contextmanager
def _naming_errors(file: Path) -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise ValueError(f"Cannot read the Parquet file {file}: {error}") from error
