"""Shards are files that each hold a part of a split, such as `train-00000-of-00002.parquet` or `val-003.tar`."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mixwell.data.decode import is_image_file
from mixwell.data.sources.base import DataInput
from mixwell.data.sources.table_formats import METADATA_STEM
from mixwell.data.words import parse_split

_NUMBERED_STEM = re.compile(r"(?P<prefix>.*?)(?P<number>\d+)(?:-of-(?P<total>\d+)(?:-[0-9a-f]+)?)?")
_STRICT_SEPARATOR = r"[-./\\ ]|_(?=\d)"
_LOOSE_SEPARATOR = r"[\W_]"


class Shards(NamedTuple):
    """Shard files, and the folder relative to which their names give their splits."""

    files: Sequence[Path]
    root: Path


def find_shards(data: DataInput, suffix: str) -> Shards:
    """Return the input if it is a shard with this suffix, or else all such shards in the input folder."""
    if data.is_file:
        is_shard = data.path.suffix.lower() == suffix and data.path.stem != METADATA_STEM
        return Shards([data.path] if is_shard else [], data.path.parent)
    files = [file for file in data.files if str(file).lower().endswith(suffix) and file.stem != METADATA_STEM]
    return Shards(files, data.path)


def has_image_folders(data: DataInput) -> bool:
    """Return whether any subfolder of the input holds image files."""
    root = data.path
    return any(file.parent != root and is_image_file(file) for file in data.files)


def group_by_split(shards: Shards) -> dict[str | None, list[Path]]:
    """Group shards by the split that their paths name. Beside a real "test" split, "test_noisy" is not one."""
    for separator in _STRICT_SEPARATOR, _LOOSE_SEPARATOR:
        groups: dict[str | None, list[Path]] = defaultdict(list)
        for file in shards.files:
            words = re.split(separator, str(file.relative_to(shards.root)))
            split = next(filter(None, map(parse_split, reversed(words))), None)
            groups[split].append(file)
        if any(groups):
            break
    return groups


def select_splits(shards: Shards) -> tuple[dict[str | None, list[Path]], list[str]]:
    """Return each split's shards, with train first, and notes. Beside named splits, other shards are left out."""
    groups, notes = group_by_split(shards), []
    if None in groups and len(groups) > 1:
        notes.append(f"Left out the shards that are not named train, val or test, such as {groups.pop(None)[0]}.")
    for files in groups.values():
        folders = sorted({str(file.parent) for file in files})
        if len(folders) > 1:
            raise ValueError(f"{shards.root} holds several versions of the data. Name one of {', '.join(folders)}.")
    return dict(sorted(groups.items(), key=lambda item: item[0] != "train")), notes


def check_complete(files: Sequence[Path]) -> None:
    """Raise an error if a numbered shard is missing. Shards are often sorted by class, so a gap changes the data.

    The numbers start at 0 or 1. They count as a series if they state their total or are padded with zeros.
    """
    series: dict[tuple[Path, str, str | None], list[str]] = defaultdict(list)
    for file in files:
        match = _NUMBERED_STEM.fullmatch(file.stem)
        if match:
            series[file.parent, match["prefix"], match["total"]].append(match["number"])
    for (folder, prefix, total), texts in series.items():
        is_padded = any(text.startswith("0") and len(text) > 2 for text in texts)
        if total is None and not is_padded:
            continue
        numbers = set(map(int, texts))
        expected = int(total) if total else max(numbers) + (0 in numbers)
        if len(numbers) >= expected:
            continue
        start = 1 if total is None or expected in numbers else 0
        missing = next(number for number in range(start, expected + 1) if number not in numbers)
        raise ValueError(
            f"{folder} has only {len(numbers)} of the {expected} shards {prefix}*: number {missing} is missing. "
            "Download the rest. To use a part of the data on purpose, number its files from 0, without '-of-'."
        )
