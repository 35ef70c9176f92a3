"""Which column of a table holds the labels, the splits and the groups, and what their cells mean."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import compress
from typing import NamedTuple

from mixwell import checks
from mixwell.data.sources.listing import NONE
from mixwell.data.words import composed, split_in, split_named, words
from mixwell.text import join_words

_HEADINGS = {
    "path": "path file filename filepath image imagepath imagename imagefile imageid img imgpath imgname fname",
    "label": "label labels class classname category target classlabel",
    "split": "split set subset usage partition fold kfold",
}
_GROUPS = (
    "patient subject lesion video group case participant person individual session scene study specimen slide clip"
)
_GROUPS += " sequence series burst subj"
_IDS = {"id", "ids", "uid", "no", "nr", "num", "number", "name", "code", "index", "idx", "key"}
_MISSING = {"", "nan", "na", "<na>", "n/a", "null"}
_TRUTH = {"1": True, "1.0": True, "true": True, "yes": True, "0": False, "0.0": False, "false": False, "no": False}


class Table(NamedTuple):
    """`columns` holds each column's cells.

    `where(row)` names a row for an error. Without a header, `names` count from 1.
    """

    name: str
    names: list[str]
    columns: list[list[str]]
    where: Callable[[int], str]

    def find(self, name: str, role: str) -> int:
        """The column that the user named, in any letter case."""
        for same in (str, str.casefold):
            if same(composed(name)) in (names := [same(composed(own)) for own in self.names]):
                return names.index(same(composed(name)))
        raise ValueError(
            f"{self.name} has no column {name!r} for the {role}.{checks.hint(name, self.names)} "
            f"Its columns are {', '.join(self.names)}"
        )


class Column(NamedTuple):
    """What some columns say of each row, their positions, and their names in words."""

    values: Sequence[str | None]
    used: list[int]
    origin: str
    are_folds: bool = False

    @classmethod
    def of(cls, table: Table, used: list[int], values: Sequence[str | None]) -> "Column":
        """With the usual words."""
        names = [repr(table.names[k]) for k in used]
        return cls(
            values, used, f"the column{'s' * (len(used) > 1)} {join_words(names[:3] + ['…'] * (len(names) > 3))}"
        )


def heading_role(name: str) -> str | None:
    """ "path", "label", "split" or "group", where a heading plainly says so."""
    letters = "".join(filter(str.isalpha, name.lower()))
    if letters == "pid" or re.fullmatch(f"({'|'.join(_GROUPS.split())})s?(instance)?({'|'.join(_IDS)})?", letters):
        return "group"
    if re.fullmatch(f"(label|class|category|target)({'|'.join(_IDS)})", letters):
        return "label"
    return next((role for role, own in _HEADINGS.items() if letters in own.split()), None)


def names_a_group(folder: str) -> bool:
    """Whether a folder's name is such as "patient_12"."""
    return len(own := words(folder)) > 1 and own[0] in _GROUPS.split() and any(map(str.isdecimal, own))


def one_hot_columns(table: Table, taken: Collection[int]) -> list[int]:
    """Columns of which exactly one holds a 1 in every row. They are classes, even one called "person" or "train"."""
    flags = [k for k in range(len(table.names)) if k not in taken and _is_flag(table.columns[k])]
    if any(heading_role(name) == "label" for name in table.names) or all(split_in(table.names[k]) for k in flags):
        return []
    rows = zip(*(table.columns[k] for k in flags), strict=True)
    return flags if len(flags) > 1 and all(sum(_TRUTH.get(c.lower(), 0) for c in row) == 1 for row in rows) else []


def read_splits(table: Table, named: str | None, taken: Collection[int]) -> Column | None:
    """From words such as train and test under any heading, from flags such as `is_valid`, or from numbered folds."""
    if named == NONE:
        return None
    free = [table.find(named, "split")] if named else [k for k in range(len(table.names)) if k not in taken]
    flags = [k for k in free if split_in(table.names[k]) and _is_flag(table.columns[k])]
    flags = [
        k
        for k in flags
        if named
        or set(words(table.names[k])) - {"is", "in", "for", "image", "set"}
        == set(filter(split_named, words(table.names[k])))
    ]
    if not named and len(flags) == 1 and split_in(table.names[flags[0]]) != "train":  # "valid" may mean usable.
        is_rare = sum(_TRUTH.get(cell.lower(), 0) for cell in table.columns[flags[0]]) < 0.8 * len(table.columns[0])
        flags = flags if is_rare else []
    for k in sorted(set(free) - set(flags), key=lambda k: heading_role(table.names[k]) != "split"):
        cells, headed = table.columns[k], bool(named) or heading_role(table.names[k]) == "split"
        splits = {cell: split_named(cell) for cell in set(cells)}
        known = set(splits.values()) - {None}
        if headed and splits and all(re.fullmatch(r"(\d+|-1)(\.0)?", cell) for cell in splits):
            return _folds(table, k)
        mostly_train = 2 * sum(splits[cell] == "train" for cell in cells) > len(cells)
        if headed or len(known) > 1 or mostly_train or (known and None not in splits.values()):
            if bad := [row for row, cell in enumerate(cells) if splits[cell] is None]:
                raise ValueError(
                    f"{table.where(bad[0])}: the split must be train, val or test, got {cells[bad[0]]!r}. "
                    f"If {table.names[k]!r} holds no splits, pass --split-column none"
                )
            return Column.of(table, [k], [splits[cell] for cell in cells])
    if not flags:
        return None
    meanings = [str(split_in(table.names[k])) for k in flags]
    rest = "train" if "train" not in meanings else "test" if "test" not in meanings else "val"
    held = [list(compress(meanings, row)) for row in _flags(table, flags)]
    return Column.of(table, flags, [min(own, key=("test", "val", "train").index, default=rest) for own in held])


def _is_flag(cells: Sequence[str]) -> bool:
    """Mostly is enough. A stray cell must then be an error, and not a reason to pass the column over."""
    return sum(cell.lower() in _TRUTH for cell in cells) >= 0.8 * len(cells)


def _flags(table: Table, used: list[int]) -> list[list[bool]]:
    for k in used:
        if bad := [row for row, cell in enumerate(table.columns[k]) if cell.lower() not in _TRUTH]:
            raise ValueError(
                f"{table.where(bad[0])}: {table.names[k]!r} must be 0 or 1, got {table.columns[k][bad[0]]!r}"
            )
    return [[_TRUTH[cell.lower()] for cell in row] for row in zip(*(table.columns[k] for k in used), strict=True)]


def _folds(table: Table, k: int) -> Column:
    """Up to three numbers are train, val and test, as in CelebA, unless the heading says that they are folds."""
    numbers = [int(float(cell)) for cell in table.columns[k]]
    counts = Counter(number for number in numbers if number >= 0)
    order = sorted(counts, key=lambda n: (counts[n] <= 0.55 * len(numbers), n))  # Whichever holds most rows is train.
    are_folds = bool(order) and counts[order[0]] <= 0.55 * len(numbers)
    are_folds &= "fold" in table.names[k].lower() or len(order) > 3
    meaning = dict(zip(order[:-1] if are_folds else order[:0:-1], ("test", "val"), strict=False))
    column = Column.of(table, [k], [meaning.get(number, "train") for number in numbers])
    return column._replace(
        origin=f"{column.origin} ({', '.join(f'{n} as {split}' for n, split in meaning.items()) or 'all train'})",
        are_folds=are_folds,
    )


def read_groups(table: Table, named: str | None, taken: Collection[int]) -> Column | None:
    """From each column that plainly names one. Rows that share a value in any of them are one group."""
    if named == NONE:
        return None
    used = (
        [table.find(named, "group")]
        if named
        else [k for k, n in enumerate(table.names) if heading_role(n) == "group" and k not in taken]
    )
    if not used:
        return None
    rows = zip(*(table.columns[k] for k in used), strict=True)
    keys = [
        [
            f"{table.names[k]}={cell.removesuffix('.0')}"
            for k, cell in zip(used, row, strict=True)
            if cell.lower() not in {*_MISSING, "unknown"}
        ]
        for row in rows
    ]
    return Column.of(table, used, ["\0".join(own) or None for own in keys])


def label_candidates(table: Table, taken: Collection[int], folders: Collection[str]) -> list[list[int]]:
    """The best kind of reading that the table allows, each as its columns. A label is plain if there is just one.

    The kinds are: a heading such as "label"; a column that names the `folders`; one column of 0 and 1 for each class;
    any column with few values that is no measurement, id or group. Beside the last, an id or a group with few values,
    such as `species_id` or `lesion`, is as likely.
    """
    free = [k for k in range(len(table.names)) if k not in taken and any(table.columns[k])]
    headed = [k for k in range(len(table.names)) if k not in taken and heading_role(table.names[k]) == "label"]
    exact = [k for k in headed if words(table.names[k]) == ["label"]]
    values = {k: set(table.columns[k]) for k in free}
    flags = [k for k in free if _is_flag(table.columns[k])]
    one_hot = len(flags) > 1 and 2 * sum(
        any(_TRUTH.get(c.lower()) for c in row) for row in zip(*(table.columns[k] for k in flags), strict=True)
    ) > len(table.columns[0])
    possible = [
        k
        for k in free
        if not (table.names[k].isdecimal() and len(free) > 1)  # With no heading, these may be a box's corners.
        and not set(words(table.names[k])[-1:]) & {"width", "height", "size", "date", "time"}
        and not set(words(table.names[k])) & {"user", "author", "annotator", "worker", "rater", "photographer"}
        and 1 < len(values[k]) <= max(len(table.columns[k]) / 2, 2)
        and not any(re.fullmatch(r"-?\d*\.\d*[1-9]\d*", cell) for cell in values[k])  # A measurement.
        and not (heading_role(table.names[k]) == "group" and any(re.search(r"\d", cell) for cell in values[k]))
    ]
    is_plain = any(
        heading_role(table.names[k]) != "group" and not set(words(table.names[k])[-1:]) & (_IDS - {"name", "code"})
        for k in possible
    )
    few = possible if is_plain else []
    if len(named := [k for k in headed if not all(map(str.isdecimal, table.columns[k]))]) == 1:
        together = set(zip(*(table.columns[k] for k in headed), strict=True))
        if all(len(set(table.columns[k])) == len(together) for k in headed):  # A class's name, and its number.
            headed = named
    kinds = [
        exact if len(exact) == 1 else headed,
        [k for k in free if len(values[k]) > 1 and values[k] <= set(folders)],
    ]
    return next(([[k] for k in own] for own in kinds if own), [flags] if one_hot else [[k] for k in few])


def without_markers(labels: Column) -> Column:
    """With no label wherever a script wrote nan, NA or -1 for a missing one. -1 is a class beside 1 alone."""
    found = set(labels.values) - {None}
    numbers = {_spelling(str(own)) for own in found}
    has_names = any(isinstance(own, str) and own not in _MISSING for own in numbers)  # NA may then be North America.
    missing = {own for own in found if str(own).lower() in _MISSING - ({"na"} if has_names else set())}
    missing |= {own for own in found if _spelling(str(own)) == -1 and 0 in numbers and -2 not in numbers}
    return labels._replace(values=[None if own in missing else own for own in labels.values])


def read_labels(table: Table, used: list[int]) -> Column:
    """From one column, or from the heading of the one among several that holds a 1. An empty cell is no label."""
    if len(used) > 1:
        cells = ["|".join(compress((table.names[k] for k in used), row)) for row in _flags(table, used)]
    else:
        cells = table.columns[used[0]]
    labels = [composed(cell) for cell in cells]
    first = {label: row for row, label in reversed(list(enumerate(labels))) if label}
    if several := _several_in_one(first):
        raise multi_label(f"{table.where(first[several])} has several labels, {several!r}")
    spellings: dict[str | float, str] = {}
    for label, row in sorted(first.items(), key=lambda pair: pair[1]):
        if "\n" in label or label in ("#N/A", "#REF!", "#VALUE!", "#NAME?"):
            raise ValueError(f"{table.where(row)}: the label {label[:40]!r} is an open quote or a spreadsheet's error")
        if (earlier := spellings.setdefault(_spelling(label), label)) != label:
            raise ValueError(
                f"{table.where(row)}: is {label!r} the same class as {earlier!r}? Spell them alike, or further apart"
            )
    return Column.of(table, used, [label or None for label in labels])


def multi_label(what: str) -> ValueError:
    """The error for data with several labels to a picture."""
    return ValueError(
        f"{what}. This is multi-label data, and train and compare need one class for each picture. "
        "Train on it in your own loop, with mw.Objective and a binary loss"
    )


def _several_in_one(labels: Collection[str]) -> str | None:
    """A label made of others. "golden retriever" is not, unless "golden" and "retriever" are classes too."""
    parts = {label: re.findall(r"[^\s,;|+\[\]'\"]+", label) for label in labels}
    pieces = {label: [own.strip(" '\"") for own in re.split(r"[,;|+]", label.strip("[]"))] for label in labels}
    tokens = {token for own in parts.values() for token in own}
    joined, lengths = {token for own in parts.values() if len(own) > 1 for token in own}, set(map(len, parts.values()))
    recombined = len(tokens) < len(labels) and len(lengths) > 1 and (len(lengths) > 2 or bool(joined & set(labels)))
    for label, own in parts.items():
        if len(own) > 1 and (
            "|" in label
            or recombined
            or set(own) <= set(labels)
            or (len(pieces[label]) > 1 and set(pieces[label]) <= set(labels))
        ):
            return label
    return None


def _spelling(label: str) -> str | float:
    """What is left of a label once a spreadsheet's or a typist's changes are taken away."""
    if label.lstrip("-").replace(",", ".").replace(".", "", 1).isdecimal():
        return float(label.replace(",", "."))
    return " ".join(unicodedata.normalize("NFKC", label).casefold().removesuffix(".").split())
