"""Find the columns of a table that give the splits, and read them."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import compress
from typing import NamedTuple

from mixwell.data.layout import NONE
from mixwell.data.questions import Answer, LayoutError
from mixwell.data.schema.booleans import is_boolean, is_true, read_booleans
from mixwell.data.schema.columns import describe_columns, select_columns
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


def read_splits(table: Table, setting: str | None, taken: Collection[Column]) -> RowSplits | None:
    """Read the splits from the columns that the setting names, or else infer them from those that are not `taken`.

    A column may hold words such as train and test, a flag such as `is_valid`, or the numbers of folds.
    """
    if setting is None:
        return _infer_splits(table, [column for column in table.scalar_columns if column not in taken])
    columns = select_columns(table, setting, Role.SPLIT)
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
    distinct = set(column.cells)
    if distinct and all(_FOLD_NUMBER.fullmatch(cell) for cell in distinct):
        return _read_numbers(column)
    meanings = {cell: parse_split(cell) for cell in distinct}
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
