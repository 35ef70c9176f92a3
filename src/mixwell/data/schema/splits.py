"""Find the columns of a table that give the splits and the folds, and read them."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import compress
from typing import NamedTuple

from mixwell.data.layout import NONE
from mixwell.data.questions import Answer, LayoutError
from mixwell.data.schema.booleans import is_boolean, is_true, read_booleans
from mixwell.data.schema.columns import describe_columns, select_columns
from mixwell.data.schema.missing import MISSING_MARKERS
from mixwell.data.schema.samples import NO_FOLD
from mixwell.data.sources.listing import Column, Table
from mixwell.data.words import SPLITS, Role, header_role, mentioned_split, parse_split, tokenize

_FOLD_NUMBER = re.compile(r"(\d+|-1)(\.0)?")
_FLAG_FILLER_WORDS = {"is", "in", "for", "image", "set"}
_MAX_HELD_OUT_FRACTION = 0.8  # A lone "valid" column with more 1s than this says which images are usable.
_MAX_FOLD_FRACTION = 0.55  # A number that more rows than this share is the training split, and not a fold.


class RowSplits(NamedTuple):
    """The splits of a table's rows.

    Attributes:
        values: Each row's split.
        columns: The columns that they were read from.
        origin: Those columns in words.
        are_folds: Whether the splits were made from the folds of a cross-validation.
    """

    values: Sequence[str]
    columns: Sequence[Column]
    origin: str
    are_folds: bool = False


class RowFolds(NamedTuple):
    """Each row's fold as the table numbers it, or `NO_FOLD`, and the column that they were read from."""

    values: Sequence[int]
    column: Column


def read_splits(
    table: Table, setting: str | None, taken: Collection[Column], *, with_folds: bool
) -> tuple[RowSplits | None, RowFolds | None]:
    """Read the splits from the columns that the setting names, or else infer them from those that are not `taken`.

    A column may hold words such as train and test, a flag such as `is_valid`, or the numbers of folds. `with_folds`
    returns those numbers as folds, and not as splits. If the setting then names only the folds or only the splits, the
    other is inferred, so that neither the data's test images nor its folds are passed over.
    """
    free = [column for column in table.scalar_columns if column not in taken]
    named = select_columns(table, setting, Role.SPLIT) if setting else []
    folds = _read_folds(table, named, free) if with_folds and setting != NONE else None
    if folds is None:
        return (_read_named_splits(table, named) if setting else _infer_splits(table, free)), None
    others = [column for column in named if column is not folds.column]
    if others:
        return _read_named_splits(table, others), folds
    free = [column for column in free if column is not folds.column and not _is_fold_column(column)]
    if setting:  # A header alone is then no reason to refuse a column, since the user could not turn it off.
        free = [column for column in free if _holds_split_words(column) or _holds_numbers(column) or is_boolean(column)]
    return _infer_splits(table, free), folds


def used_columns(table: Table, splits: RowSplits | None, folds: RowFolds | None) -> list[Column]:
    """Return the columns that give the splits and the folds, in the table's order."""
    used = [*(splits.columns if splits else ()), *([folds.column] if folds else ())]
    return [column for column in table.columns if column in used]


def _read_folds(table: Table, named: Sequence[Column], free: Sequence[Column]) -> RowFolds | None:
    columns = list(filter(_holds_folds, named)) or list(filter(_is_fold_column, free))
    if len(columns) > 1:
        raise LayoutError(
            f"Cannot infer the fold column of {table.name}: {describe_columns(columns)} all hold folds.",
            [Answer(f"the column {each.name!r} holds the folds", {"split_column": each.name}) for each in columns],
        )
    if not columns:
        return None
    return RowFolds([NO_FOLD if _is_blank(cell) else int(float(cell)) for cell in columns[0].cells], columns[0])


def _is_fold_column(column: Column) -> bool:
    """Return whether a column is taken for folds even if the user does not name it."""
    return header_role(column.name) is Role.SPLIT and _holds_folds(column)


def _holds_folds(column: Column) -> bool:
    """Return whether a column holds numbers and blanks that are neither a flag nor train, val and test."""
    if not all(_is_blank(cell) or _FOLD_NUMBER.fullmatch(cell) for cell in set(column.cells)):
        return False
    if "fold" in column.name.lower():
        return True
    if header_role(column.name) is Role.SPLIT:
        return _holds_numbers(column) and _read_numbers(column).are_folds
    return not _is_split_flag(column)


def _holds_numbers(column: Column) -> bool:
    return bool(column.cells) and all(map(_FOLD_NUMBER.fullmatch, set(column.cells)))


def _is_blank(cell: str) -> bool:
    return not cell or cell.lower() in MISSING_MARKERS


def _read_named_splits(table: Table, columns: Sequence[Column]) -> RowSplits | None:
    if not columns:
        return None
    if all(map(_is_split_flag, columns)):
        return _read_flags(table, columns)
    if len(columns) > 1:
        raise ValueError(
            f"Cannot read the splits from {describe_columns(columns)} of {table.name}. Name one column, or several "
            "columns of 0 and 1 such as is_train and is_test."
        )
    return _read_split_column(table, columns[0])


def _infer_splits(table: Table, columns: Sequence[Column]) -> RowSplits | None:
    flags = [column for column in columns if _has_flag_header(column) and _is_split_flag(column)]
    if len(flags) == 1 and mentioned_split(flags[0].name) != "train":
        num_held_out = sum(map(is_true, flags[0].cells))
        if num_held_out >= _MAX_HELD_OUT_FRACTION * table.num_rows:
            flags = []
    others = [column for column in columns if column not in flags]
    for column in others:
        if header_role(column.name) is Role.SPLIT:
            return _read_split_column(table, column)
    for column in others:
        if _holds_split_words(column):
            return _read_split_column(table, column)
    return _read_flags(table, flags) if flags else None


def _is_split_flag(column: Column) -> bool:
    return mentioned_split(column.name) is not None and is_boolean(column)


def _has_flag_header(column: Column) -> bool:
    """Return whether a header names a split and nothing else, as "is_valid" does and "valid_license" does not."""
    words = set(tokenize(column.name))
    return all(parse_split(word) for word in words - _FLAG_FILLER_WORDS)


def _holds_split_words(column: Column) -> bool:
    counts: Counter[str | None] = Counter()
    for cell, count in Counter(column.cells).items():
        counts[parse_split(cell)] += count
    splits = counts.keys() - {None}
    is_mostly_train = 2 * counts["train"] > len(column.cells)
    return len(splits) > 1 or is_mostly_train or (bool(splits) and None not in counts)


def _read_split_column(table: Table, column: Column) -> RowSplits:
    if _holds_numbers(column):
        return _read_numbers(column)
    meanings = {cell: parse_split(cell) for cell in set(column.cells)}
    values = []
    for row, cell in enumerate(column.cells):
        split = meanings[cell]
        if split is None:
            raise LayoutError(
                f"{table.locate(row)}: the split must be train, val or test, got {cell!r}.",
                [Answer(f"the column {column.name!r} does not hold splits", {"split_column": NONE})],
            )
        values.append(split)
    return RowSplits(values, [column], describe_columns([column]))


def _read_flags(table: Table, columns: Sequence[Column]) -> RowSplits:
    """A row with several flags is held out. A row with none belongs to a split that has no column."""
    meanings = [str(mentioned_split(column.name)) for column in columns]
    unflagged = next((split for split in ("train", "test") if split not in meanings), "val")
    rows = read_booleans(table, columns)
    values = [max(compress(meanings, flags), key=SPLITS.index, default=unflagged) for flags in rows]
    return RowSplits(values, columns, describe_columns(columns))


def _read_numbers(column: Column) -> RowSplits:
    """Read up to three numbers as train, val and test, as in CelebA. Of folds, hold out the first two."""
    numbers = [int(float(cell)) for cell in column.cells]
    counts = Counter(number for number in numbers if number >= 0)
    majority = [number for number, count in counts.items() if count > _MAX_FOLD_FRACTION * len(numbers)]
    order = majority + sorted(counts.keys() - majority)
    looks_like_folds = "fold" in column.name.lower() or len(order) > len(SPLITS)
    are_folds = bool(order) and not majority and looks_like_folds
    held_out = order[:-1] if are_folds else order[1:][::-1]
    meanings = dict(zip(held_out, ("test", "val"), strict=False))
    explanation = ", ".join(f"{number} as {split}" for number, split in meanings.items()) or "all train"
    values = [meanings.get(number, "train") for number in numbers]
    return RowSplits(values, [column], f"{describe_columns([column])} ({explanation})", are_folds)
