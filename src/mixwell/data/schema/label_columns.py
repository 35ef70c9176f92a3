"""Infer which columns of a table hold the labels."""

import re
from collections.abc import Collection, Sequence

from mixwell.data.layout import join_names
from mixwell.data.questions import Answer
from mixwell.data.schema.booleans import count_true, is_boolean
from mixwell.data.schema.columns import describe_columns
from mixwell.data.schema.flags import holds_flags
from mixwell.data.schema.joined_labels import split_joined_labels
from mixwell.data.schema.missing import parse_number
from mixwell.data.sources.listing import Column, ColumnType, Table
from mixwell.data.words import ID_WORDS, Role, header_role, is_tags_header, mentioned_split, tokenize

CONVENTIONAL_NAMES = ("cls", "label", "labels", "fine_label", "class", "target")
"""The usual names of the label column in tables with embedded images, best first."""
_MEASUREMENT_WORDS = {"width", "height", "size", "date", "time"}
_PERSON_WORDS = {"user", "author", "annotator", "worker", "rater", "photographer"}
_FRACTION = re.compile(r"-?\d*\.\d*[1-9]\d*")
_MAX_GRADES = 10  # A column with a few distinct fractions holds grades rather than measurements.
_BOX_COLUMNS = 4
_MAX_SUGGESTED_COLUMNS = 6


def has_label_header(column: Column) -> bool:
    """Return whether a column's header announces labels, as "class_id" and "target" do."""
    return header_role(column.name) is Role.LABEL


def find_embedded_label_columns(tables: Sequence[Table]) -> list[Column | None]:
    """Return the label column of each table with embedded images, or None where it cannot be inferred.

    A name that is conventional in the table's own format comes first. Next comes the only column with class names, or
    else the only one with a label header. If that leaves several columns or none in the first table, the best of the
    `CONVENTIONAL_NAMES` decides. A column is never chosen merely because it has few values.
    """
    columns = [_find_evident_label_column(table) for table in tables]
    if columns[0] is not None:
        return columns
    fallback = _first_named(tables[0], CONVENTIONAL_NAMES)
    if fallback is None:
        return columns
    return [_first_named(table, [fallback.name]) for table in tables]


def find_one_hot_columns(table: Table, path_column: Column) -> list[Column]:
    """Return the columns of which exactly one holds a 1 in every row. Even "person" or "train" is then a class."""
    if any(map(has_label_header, table.columns)):
        return []
    booleans = [column for column in table.columns if column is not path_column and is_boolean(column)]
    if len(booleans) < 2 or all(mentioned_split(column.name) for column in booleans):
        return []
    return booleans if all(count == 1 for count in count_true(booleans)) else []


def find_label_candidates(table: Table, taken: Collection[Column], folder_names: set[str]) -> list[list[Column]]:
    """Return the equally likely ways to read labels from a table that names image files, each as its columns.

    The candidates are those of the first kind that the table has:

    1. columns with a header such as "label";
    2. columns whose values are the names of folders;
    3. a column of flags for each class, all together; and columns with few values that are not measurements, ids or
       groups.
    """
    free = [column for column in table.columns if column not in taken]
    with_header = _best_by_header(list(filter(has_label_header, free)))
    if len(with_header) > 1 and all(map(holds_flags, with_header)):
        return [*([column] for column in with_header), list(with_header)]
    if with_header:
        return [[column] for column in with_header]

    values = {column: set(column.cells) for column in free if any(column.cells)}
    naming_folders = [column for column, cells in values.items() if len(cells) > 1 and cells <= folder_names]
    if naming_folders:
        return [[column] for column in naming_folders]

    categorical = [column for column, cells in values.items() if _is_categorical(column, cells)]
    if sum(map(_holds_unnamed_numbers, values)) >= _BOX_COLUMNS:  # They are probably the corners of a box.
        categorical = [column for column in categorical if not column.name.isdecimal()]
    flags = [column for column in values if holds_flags(column) and not _is_id_or_group(column)]
    if len(flags) > 1:
        others = [column for column in categorical if column not in flags and not _is_id_or_group(column)]
        are_classes = len(flags) > 2 or 2 * sum(count > 0 for count in count_true(flags)) > table.num_rows
        return [flags, *([column] for column in (others if are_classes else [*flags, *others]))]
    # A column such as `species_id`, `lesion` or `grade` is never the label on its own, but makes another one doubtful.
    if all(_is_id_or_group(column) or _holds_fractions(values[column]) for column in categorical):
        return []
    return [[column] for column in categorical]


def suggest_label_columns(table: Table, taken: Collection[Column]) -> list[Answer]:
    """Return an answer for each column that could hold classes or tags, although it would not be inferred."""
    readings, flags = [], []
    for column in table.columns:
        if column in taken or column.type is ColumnType.IMAGE:
            continue
        if column.type is ColumnType.LIST:
            is_plausible = is_tags_header(column.name) or has_label_header(column)
        else:
            values = set(column.cells)
            is_plausible = _is_categorical(column, values) or split_joined_labels(values, column.name) is not None
            flags += [column] if holds_flags(column) else []
        if is_plausible:
            readings.append([column])
    return label_column_answers([flags, *readings] if len(flags) > 1 else readings)


def label_column_answers(readings: Sequence[Sequence[Column]]) -> list[Answer]:
    """Return an answer for each of these ways to read the labels, which are given as their columns."""
    return [
        Answer(
            f"{describe_columns(columns)} {'holds' if len(columns) == 1 else 'hold'} the labels",
            {"label_column": join_names([column.name for column in columns])},
            reports_failure=True,
        )
        for columns in readings[:_MAX_SUGGESTED_COLUMNS]
    ]


def names_a_person(column: Column) -> bool:
    """Return whether a column's header says who made or labelled an image."""
    return not _PERSON_WORDS.isdisjoint(tokenize(column.name))


def _find_evident_label_column(table: Table) -> Column | None:
    preferred = _first_named(table, table.preferred_labels)
    if preferred is not None:
        return preferred
    columns = [column for column in table.columns if column.type is not ColumnType.IMAGE]
    with_class_names = [column for column in columns if column.class_names is not None]
    candidates = with_class_names or list(filter(has_label_header, columns))
    return candidates[0] if len(candidates) == 1 else None


def _first_named(table: Table, names: Sequence[str]) -> Column | None:
    """Return the column with the first of these names that the table has, unless it holds images."""
    columns = {column.name: column for column in table.columns if column.type is not ColumnType.IMAGE}
    return next((columns[name] for name in names if name in columns), None)


def _best_by_header(columns: Sequence[Column]) -> Sequence[Column]:
    """Prefer the column called "label". If the columns are a class's name and its number, prefer the name."""
    exact = [column for column in columns if tokenize(column.name) == ["label"]]
    if len(exact) == 1:
        return exact
    with_names = [column for column in columns if not all(map(str.isdecimal, column.cells))]
    if len(with_names) == 1:
        combinations = set(zip(*(column.cells for column in columns), strict=True))
        if all(len(set(column.cells)) == len(combinations) for column in columns):
            return with_names
    return columns


def _is_categorical(column: Column, values: Collection[str]) -> bool:
    """Return whether a column with these distinct values could hold classes."""
    words = tokenize(column.name)
    if _MEASUREMENT_WORDS.intersection(words[-1:]) or names_a_person(column):
        return False
    if is_tags_header(column.name) and split_joined_labels(values, column.name):
        return True
    if not 1 < len(values) <= max(len(column.cells) / 2, 2):
        return False
    if _holds_fractions(values) and len(values) > _MAX_GRADES:
        return False
    is_numbered_group = header_role(column.name) is Role.GROUP and any(re.search(r"\d", value) for value in values)
    return not is_numbered_group


def _holds_fractions(values: Collection[str]) -> bool:
    return any(_FRACTION.fullmatch(value) for value in values)


def _holds_unnamed_numbers(column: Column) -> bool:
    return column.name.isdecimal() and parse_number(column.cells[0]) is not None


def _is_id_or_group(column: Column) -> bool:
    ends_in_id = bool((ID_WORDS - {"name", "code"}).intersection(tokenize(column.name)[-1:]))
    return ends_in_id or header_role(column.name) is Role.GROUP
