"""The source for WebDataset shards: tar files in which `x.jpg` lies beside `x.cls`, `x.json` or `x.txt`.

Nothing is unpacked. The columns of a sample are the suffixes of its files and the fields of its JSON file.
"""

import json
import tarfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mixwell.config import LayoutSettings
from mixwell.data.decode import has_image_suffix
from mixwell.data.sources.base import DataInput
from mixwell.data.sources.listing import Column, ColumnType, Listing, Table
from mixwell.data.sources.shards import check_complete, find_shards, has_image_folders, select_splits
from mixwell.data.sources.table_formats import json_column
from mixwell.data.stamps import Span

_SUFFIX = ".tar"
_LABEL_SUFFIXES = ("cls", "cls.txt", "class", "label")
_TEXT_SUFFIXES = (*_LABEL_SUFFIXES, "txt", "json")
_MAX_TEXT_BYTES = 1 << 20


def matches(data: DataInput) -> bool:
    """Return whether the input is tar shards. A tar file beside folders of images is the archive they came from."""
    return bool(find_shards(data, _SUFFIX).files) and not has_image_folders(data)


def list_data(data: DataInput, layout: LayoutSettings) -> Listing:
    """List the shards of each split as one table."""
    shards = find_shards(data, _SUFFIX)
    if data.is_folder:
        check_complete(shards.files)
    files_by_split, notes = select_splits(shards)
    tables = [_list_split(files, shards.root, split) for split, files in files_by_split.items()]
    return Listing(name=data.name, tables=tables, notes=notes)


def _list_split(files: Sequence[Path], root: Path, split: str | None) -> Table:
    row_names, records = [], []
    for file in files:
        relative_path = str(file.relative_to(root))
        for key, record in _read_records(file).items():
            row_names.append(f"{relative_path}:{key}")
            records.append(record)
    names = dict.fromkeys(name for record in records for name in record)
    return Table(
        name=str(files[0]),
        columns=[_make_column(name, [record.get(name) for record in records]) for name in names],
        num_rows=len(records),
        locate=row_names.__getitem__,
        split=split,
        preferred_labels=[name for name in names if name in _LABEL_SUFFIXES],
    )


def _make_column(name: str, values: list[Any]) -> Column:
    if any(isinstance(value, Span) for value in values):
        return Column(name, values, ColumnType.IMAGE, is_sparse=None in values)
    return json_column(name, values)


def _read_records(file: Path) -> dict[str, dict[str, Any]]:
    """Return the fields of each sample in a shard, by the sample's key."""
    records: dict[str, dict[str, Any]] = defaultdict(dict)
    try:
        with tarfile.open(file, "r:") as archive:
            for member in archive:
                folder, _, name = member.name.rpartition("/")
                stem, _, suffix = name.partition(".")
                if not (member.isfile() and stem and suffix):
                    continue
                record = records[f"{folder}/{stem}".lstrip("/")]
                if suffix.lower() in record:
                    raise ValueError(f"it holds {member.name} twice")
                record |= _read_fields(suffix.lower(), Span(str(file), member.offset_data, member.size))
            end_marker = Span(str(file), archive.offset, tarfile.BLOCKSIZE)()
            if end_marker != bytes(tarfile.BLOCKSIZE):
                raise ValueError("it is truncated")
    except (tarfile.TarError, ValueError) as error:
        raise ValueError(f"Cannot read {file} as an uncompressed WebDataset shard: {error}.") from error
    return records


def _read_fields(suffix: str, content: Span) -> dict[str, Any]:
    """Return what one file adds to its sample: the place of an image, a short text, or the fields of a JSON object."""
    if has_image_suffix(f".{suffix}"):
        return {suffix: content}
    if suffix not in _TEXT_SUFFIXES or content.length >= _MAX_TEXT_BYTES:
        return {}
    text = content().decode("utf-8-sig")
    value = json.loads(text) if suffix == "json" else text
    return value if isinstance(value, dict) else {suffix: value}
