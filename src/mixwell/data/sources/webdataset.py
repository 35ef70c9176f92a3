"""WebDataset shards: tar files in which `x.jpg` has its label in `x.cls`, `x.json` or `x.txt`. Nothing is unpacked."""

import json
import tarfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mixwell.config import LayoutSettings
from mixwell.data.decode import has_picture_suffix
from mixwell.data.sources.columns import Table, heading_role, read_groups, read_labels, without_markers
from mixwell.data.sources.listing import Listing, Sample
from mixwell.data.sources.shards import splits_of, splits_of_rows
from mixwell.data.sources.tables import as_cell
from mixwell.data.stamps import Span
from mixwell.text import quote_some

_LABELS = ("cls", "cls.txt", "class", "label")
_MOST_TEXT = 1 << 20


def _records(file: Path) -> dict[str, dict[str, Any]]:
    """Each key's parts by suffix: a picture's `Span`, other small files' text, and the fields of its JSON."""
    records: dict[str, dict[str, Any]] = defaultdict(dict)
    try:
        with tarfile.open(file, "r:") as archive:
            for member in archive:
                folder, _, name = member.name.rpartition("/")
                stem, _, suffix = name.partition(".")
                if not (member.isfile() and stem and suffix):
                    continue
                record, suffix = records[f"{folder}/{stem}".lstrip("/")], suffix.lower()
                if suffix in record:
                    raise ValueError(f"it holds {member.name} twice")
                if has_picture_suffix(name):
                    record[suffix] = Span(str(file), member.offset_data, member.size)
                elif suffix in (*_LABELS, "txt", "json") and member.size < _MOST_TEXT:
                    text = Span(str(file), member.offset_data, member.size)().decode("utf-8-sig")
                    fields = json.loads(text) if suffix == "json" else text
                    record |= fields if isinstance(fields, dict) else {suffix: fields}
            if Span(str(file), archive.offset, tarfile.BLOCKSIZE)() != bytes(tarfile.BLOCKSIZE):
                raise ValueError("it is cut short")
    except (tarfile.TarError, ValueError) as error:
        raise ValueError(f"cannot read {file} as an uncompressed WebDataset shard: {error}") from error
    return records


def read_webdataset(files: Sequence[Path], root: Path, name: str, layout: LayoutSettings) -> Listing:
    """The columns of a sample are its suffixes and the fields of its JSON."""
    listing = Listing(name, [], "", "its files")
    groups = splits_of(files, root, listing.notes)
    for split, shards in groups.items():
        rows = {f"{file.relative_to(root)}:{key}": own for file in shards for key, own in _records(file).items()}
        names, keys = list(rows), list({key: None for own in rows.values() for key in own})
        pictures = [key for key in keys if any(isinstance(own.get(key), Span) for own in rows.values())]
        keys = [key for key in keys if key not in pictures]
        table = Table(name, keys, [[as_cell(own.get(key)) for own in rows.values()] for key in keys], names.__getitem__)
        if (column := _label_column(table, layout)) is None:
            if listing.samples:
                listing.notes.append(f"Left out the {split} split, which has no labels.")
                continue
            raise ValueError(
                f"the samples in {shards[0]} have no .cls file and no one label, only "
                f"{quote_some([*pictures, *keys])}. "
                "Name it with --label-column; or, if this is an archive of folders, unpack it first"
            )
        labels = without_markers(read_labels(table, [column]))
        splits = splits_of_rows(table, layout.split_column, column, split, is_alone=len(groups) == 1).values
        together = read_groups(table, layout.group_column, [column])
        listing.labels_from, listing.groups_from = labels.origin, together.origin if together else ""
        for row, (key, own) in enumerate(rows.items()):
            spans = [own[part] for part in pictures if part in own and layout.path_column in (None, part)]
            if len(spans) != 1 or not (label := labels.values[row]):
                raise ValueError(
                    f"{key} needs one picture and a label, and has "
                    f"{quote_some(list(own))}. Of several pictures, name the "
                    "suffix to read with --path-column"
                )
            listing.samples.append(
                Sample(spans[0], key, label, splits[row], together.values[row] if together else None)
            )
    if all(str(own.label).isdecimal() and int(own.label) < 100_000 for own in listing.samples):
        listing.samples = [own._replace(label=int(own.label)) for own in listing.samples]
    return listing


def _label_column(table: Table, layout: LayoutSettings) -> int | None:
    """A `.txt` is mostly a caption, so it must be named."""
    if layout.label_column:
        return table.find(layout.label_column, "label")
    found = [k for k, own in enumerate(table.names) if own in _LABELS][:1]
    found = found or [k for k, own in enumerate(table.names) if heading_role(own) == "label"]
    return found[0] if len(found) == 1 else None
