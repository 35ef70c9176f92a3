"""What one table says of the pictures that it names."""

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mixwell.config import LayoutSettings
from mixwell.data.decode import has_picture_suffix
from mixwell.data.sources import columns
from mixwell.data.sources.columns import Column, Table, heading_role
from mixwell.data.sources.listing import NONE, suggest_command
from mixwell.data.sources.locating import Locator, choose
from mixwell.data.sources.tables import read_table
from mixwell.data.words import composed, split_in, words
from mixwell.text import quote_some

_TRIED = 200  # Cells of a column, to see whether it names pictures.


class Annotations(NamedTuple):
    """For each row its picture, and what the table's columns say. `split` is the one that the file's own name gives."""

    file: Path
    paths: list[Path]
    labels: Column | None
    splits: Column | None
    groups: Column | None
    split: str | None


@dataclass
class Surroundings:
    """The `data` that the user named, how they said to read it, and a function that lists the pictures about."""

    data: Path
    layout: LayoutSettings
    pictures: Callable[[], Sequence[Path]]
    images: Path | None = None

    @functools.cached_property
    def locator(self) -> Locator:
        """Made only if some cell is not a plain path."""
        return Locator(self.pictures())

    def refusal(self, table: Table, problem: str, **fix: object) -> ValueError:
        """An error that lists what was found, and ends with a command to try."""
        folders = list(
            dict.fromkeys(os.path.relpath(path.parent, Path(table.name).parent) for path in self.locator.pictures)
        )
        found = (
            f"Its columns are {quote_some(table.names, 12)}"
            + f", and there are pictures in {quote_some(folders)}" * bool(folders)
        )
        return ValueError(f"{table.name} {problem}. {found}. Try: {suggest_command(self.layout, self.data, **fix)}")


def annotate(file: Path, around: Surroundings) -> Annotations | None:
    """None if the file is no table that names pictures."""
    base, layout = around.images or file.parent, around.layout

    def plain(cell: str) -> Path:
        return base / cell.replace("\\", "/")

    def is_plain(cell: str) -> bool:
        return len(cell) < 1000 and not cell.isdecimal() and os.path.isfile(plain(cell))  # noqa: PTH113 (it never raises)

    def names_a_picture(cell: str) -> bool:
        return (has_picture_suffix(cell) and is_plain(cell)) or around.locator.knows(cell)

    is_given = around.data == file or layout.table is not None
    table = read_table(file, lambda cell: (is_given and has_picture_suffix(cell)) or names_a_picture(cell))
    if table is None or (k := _path_column(table, around, names_a_picture, is_given)) is None:
        return None
    if empty := [row for row, cell in enumerate(table.columns[k]) if not cell]:
        raise ValueError(f"{table.where(empty[0])} has no path")
    label = (
        [table.find(layout.label_column, "label")]
        if layout.label_column and _has(table, layout.label_column, is_given)
        else []
    )
    label = label or ([] if layout.label_column else columns.one_hot_columns(table, [k]))
    taken = [k, *label, *(own for own, name in enumerate(table.names) if heading_role(name) == "label")]
    splits = columns.read_splits(table, _if_there(table, layout.split_column, is_given), taken)
    named_group = _if_there(table, layout.group_column, is_given)
    own_split = (
        None
        if around.data == file
        else split_in(file.stem) or (split_in(file.parent.name) if file.parent != around.data else None)
    )

    cells = table.columns[k]
    found = [[plain(cell)] for cell in cells] if all(map(is_plain, cells)) else around.locator.candidates(cells)
    found = [[plain(cell)] if len(own) != 1 and is_plain(cell) else own for cell, own in zip(cells, found, strict=True)]
    if not label and not layout.label_column:
        of_groups = [] if named_group in (None, NONE) else [table.find(str(named_group), "group")]
        label = _label_columns(table, around, [k, *(splits.used if splits else ()), *of_groups], found)
    groups = columns.read_groups(table, named_group, [k, *label])
    labels = columns.without_markers(columns.read_labels(table, label)) if label else None
    if labels:
        _refuse_gaps(table, labels, splits, is_given)
    hints = splits.values if splits else [own_split or split_in(file.stem)] * len(cells)
    found = choose(found, labels.values if labels else [None] * len(cells), hints)
    if unclear := [row for row, own in enumerate(found) if len(own) > 1]:
        first, second = found[unclear[0]][:2]
        raise around.refusal(
            table, f"names {cells[unclear[0]]!r}, which may be {first} or {second}", images=first.parent
        )
    if not any(found):
        beside = (
            own for own in sorted(file.absolute().parent.parent.iterdir()) if any(own.glob(f"{Path(cells[0]).name}*"))
        )
        raise around.refusal(
            table, f"names pictures that are not there, such as {cells[0]!r}", images=next(beside, "FOLDER")
        )
    paths = [
        own[0] if own else plain(cell) for cell, own in zip(cells, found, strict=True)
    ]  # The scan reports the rest.
    return Annotations(file, paths, labels, splits, groups, own_split)


def _has(table: Table, name: str, is_given: bool) -> bool:
    """A column that the user names must be in a table that they name. Other tables about may lack it."""
    return is_given or composed(name).casefold() in (composed(own).casefold() for own in table.names)


def _if_there(table: Table, name: str | None, is_given: bool) -> str | None:
    return name if name in (None, NONE) or _has(table, str(name), is_given) else NONE


def _path_column(
    table: Table, around: Surroundings, names_a_picture: Callable[[str], bool], is_given: bool
) -> int | None:
    if (named := around.layout.path_column) is not None:
        return table.find(named, "path") if _has(table, named, is_given) else None
    ranks = {}
    for k, (name, cells) in enumerate(zip(table.names, table.columns, strict=True)):
        tried = list(dict.fromkeys(cells[:: len(cells) // _TRIED + 1]))
        varied = 5 * len(set(cells)) > len(cells) and heading_role(name) != "label"
        if all(map(str.isdecimal, tried)) and not (
            name.isdecimal() or {"id", "image", "file", "name"} & {*words(name)}
        ):
            continue  # Such as the epochs of a log, which would name 1.jpg, 2.jpg and so on.
        headed, suffixed = heading_role(name) == "path", any(map(has_picture_suffix, tried))
        if varied and (2 * sum(map(names_a_picture, tried)) >= len(tried) > 0 or (is_given and (headed or suffixed))):
            ranks[k] = (suffixed, headed, name.lower() == "path", bool(name.strip()))
    best = [k for k, rank in ranks.items() if rank == max(ranks.values())]
    if len({tuple(Path(cell).stem for cell in table.columns[k]) for k in best}) > 1:
        names = [table.names[k] for k in best]
        raise around.refusal(
            table, f"has pictures in the columns {quote_some(names)}: any could be the path", path_column=names[0]
        )
    return best[0] if best else None


def _label_columns(table: Table, around: Surroundings, taken: list[int], found: list[list[Path]]) -> list[int]:
    """A column with a heading of its own may be a photographer's name, so it never silently overrules folders."""
    folders = {composed(name) for folder in {path.parent for path in around.locator.pictures} for name in folder.parts}
    readings = columns.label_candidates(table, taken, folders)
    names = [table.names[reading[0]] for reading in readings]
    if len(readings) > 1:
        raise around.refusal(table, f"is unclear: any of {quote_some(names)} could be the label", label_column=names[0])
    if not readings:
        return []
    homes = {own[0].parent.name for own in found if len(own) == 1 and not split_in(own[0].parent.name)}
    is_plain = (
        len(readings[0]) > 1 or heading_role(names[0]) == "label" or set(table.columns[readings[0][0]]) <= folders
    )
    numbered = len({name.rstrip("0123456789") for name in homes}) < 2  # Such as part0 and part1.
    if not (is_plain or numbered or around.data == Path(table.name)):
        problem = f"may hold the labels in {names[0]!r}, or the folders may (then pass --table none)"
        raise around.refusal(table, problem, label_column=names[0])
    return readings[0]


def _refuse_gaps(table: Table, labels: Column, splits: Column | None, is_given: bool) -> None:
    """A whole split may lack labels, as a competition's test does. A single row may not."""
    parts = splits.values if splits else [None] * len(labels.values)
    labelled = {part for part, label in zip(parts, labels.values, strict=True) if label or (is_given and not splits)}
    for row, (part, label) in enumerate(zip(parts, labels.values, strict=True)):
        if label is None and part in labelled:
            cell = table.columns[labels.used[0]][row] if len(labels.used) == 1 else ""
            why = f": {cell!r} stands for a missing one. If it is a class, rename it" * bool(cell)
            raise ValueError(f"{table.where(row)} has no label{why}")
