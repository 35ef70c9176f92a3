"""Files that each hold a part of a split: `train-00000-of-00002.parquet`, `train/0000.parquet` or `val-003.tar`."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from mixwell.data.sources.columns import Column, Table, read_splits
from mixwell.data.words import split_named

_NUMBERED = re.compile(r"(.*?)(\d+)(?:-of-(\d+)(?:-[0-9a-f]+)?)?")


def by_split(files: Sequence[Path], root: Path) -> dict[str | None, list[Path]]:
    """Group files by the split that they name. Beside a real "test", a "test_noisy" is not one."""
    for separator in r"[-./\\ ]|_(?=\d)", r"[\W_]":
        groups: dict[str | None, list[Path]] = defaultdict(list)
        for file in files:
            words = re.split(separator, str(file.relative_to(root)))
            groups[next(filter(None, map(split_named, reversed(words))), None)].append(file)
        if any(groups):
            break
    return groups


def splits_of(files: Sequence[Path], root: Path, notes: list[str]) -> dict[str | None, list[Path]]:
    """Each split's shards, train first. Files whose names give no split are left out, unless none has one."""
    groups = by_split(files, root)
    if None in groups and len(groups) > 1:
        notes.append(f"Left out {groups.pop(None)[0]} and its like: they are not named train, val or test.")
    for group in groups.values():
        if len(folders := sorted({str(file.parent) for file in group})) > 1:
            raise ValueError(f"{root} holds several versions of the data: name one of {', '.join(folders)}")
    return dict(sorted(groups.items(), key=lambda pair: pair[0] != "train"))


def splits_of_rows(table: Table, named: str | None, label: int, split: str | None, *, is_alone: bool) -> Column:
    """For a table from the shards of `split`. Beside other splits' shards, a column only divides the training shards
    further, and folds are not used unless they are `named`.
    """
    column, own = read_splits(table, named, [label]), [split] * len(table.columns[label])
    if column is None or (column.are_folds and not (is_alone or named)):
        return Column(own, [], "its files")
    return column if is_alone or split not in ("val", "test") else column._replace(values=own)


def refuse_gaps(files: Sequence[Path]) -> None:
    """Shards are often sorted by class, so without one the data is another. Counters start at 0 or 1, with zeros."""
    series: dict[tuple[Path, str, str | None], list[str]] = defaultdict(list)
    for file in files:
        if found := _NUMBERED.fullmatch(file.stem):
            series[file.parent, found[1], found[3]].append(found[2])
    for (folder, name, total), digits in series.items():
        numbers = set(map(int, digits))
        if total is None and not any(own.startswith("0") and len(own) > 2 for own in digits):
            continue
        wanted = int(total) if total else max(numbers) + (0 in numbers)
        if len(numbers) < wanted:
            first = next(k for k in range(int(total is None or wanted in numbers), wanted + 1) if k not in numbers)
            raise ValueError(
                f"{folder} has only {len(numbers)} of the {wanted} shards {name}*: number {first} is missing. Fetch "
                "the rest. To use a part of the data on purpose, number its files from 0, with no '-of-'"
            )
