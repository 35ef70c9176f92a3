"""What every source returns: tables of columns and, where there are any, the image files on disk."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any

import numpy as np

from mixwell.data.sources.image_files import ImageFiles


class ColumnType(Enum):
    """What the format says about the values of a column. In a typed column, None is an absent value."""

    INTEGER = auto()
    """Numbers. They may be booleans, or floats, as which pandas stores integers with gaps."""
    TEXT = auto()
    """Text, even where it looks like a number."""
    UNTYPED = auto()
    """Strings that may stand for numbers or for text, as in a CSV file."""
    LIST = auto()
    """A list or record in each row."""
    IMAGE = auto()
    """Embedded images, each in a form that `Sample.image` allows."""


class LazyValues(Sequence[Any]):
    """The values of a large column, which are loaded only if the column is used."""

    def __init__(self, load: Callable[[], Sequence[Any]]) -> None:
        self._load = functools.cache(load)

    def __len__(self) -> int:
        return len(self._load())

    def __getitem__(self, index: Any) -> Any:
        return self._load()[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._load())


@dataclass(eq=False)
class Column:
    """One column of a table.

    Attributes:
        name: The header. The columns of a table without headers are numbered from 1.
        values: One value for each row.
        type: What the format says about the values.
        class_names: The names that integer values stand for, if the format stores them.
        is_sparse: Whether some rows of an image column have their image in another column instead.
    """

    name: str
    values: Sequence[Any]
    type: ColumnType
    class_names: Sequence[str] | None = None
    is_sparse: bool = False

    @functools.cached_property
    def cells(self) -> Sequence[str]:
        """The values as a CSV file would hold them."""
        return self.values if self.type is ColumnType.UNTYPED else [to_cell(value) for value in self.values]


@dataclass(frozen=True, eq=False, kw_only=True)
class Table:
    """Rows that either embed their images or may name image files.

    Attributes:
        name: What error messages call the table.
        columns: The columns, in the order of the file.
        num_rows: The number of rows.
        locate: Returns the place of a row, such as "labels.csv, line 7". It is also the name of an embedded image.
        split: For embedded images, the split under which the whole table is stored.
        preferred_images: The format's own names for the image column, best first.
        preferred_labels: The format's own names for the label column, best first.
        file: The file of a table that may name image files.
        is_explicit: Whether the user named this one file, so that it must be a table of images.
        parses_alike_if_explicit: Whether the file would get the same header and separator if the user named it.
    """

    name: str
    columns: Sequence[Column]
    num_rows: int
    locate: Callable[[int], str]
    split: str | None = None
    preferred_images: Sequence[str] = ()
    preferred_labels: Sequence[str] = ()
    file: Path = Path()
    is_explicit: bool = False
    parses_alike_if_explicit: bool = True

    @property
    def column_names(self) -> list[str]:
        """The names of all columns."""
        return [column.name for column in self.columns]

    @property
    def scalar_columns(self) -> list[Column]:
        """The columns that hold one number or string in each row."""
        return [column for column in self.columns if column.type not in (ColumnType.LIST, ColumnType.IMAGE)]


@dataclass(frozen=True, kw_only=True)
class Listing:
    """Everything that a source found.

    Attributes:
        name: What messages and run folders call the data.
        tables: The tables, in the order in which their rows become samples.
        files: The image files on disk, or None if the tables embed their images.
        notes: What the user should know about the listing.
        defaults: Training settings that suit this data better than the usual defaults.
        label_origin: Where the labels come from, in words, if naming their column would not say it.
        split_origin: Where `Table.split` comes from, in words.
        has_named_columns: Whether the user can name columns. The two items of an (image, label) pair have no names.
        infers_splits_and_groups: Whether split and group columns are used even if the user does not name them.
        numbers_are_indices: Whether a numeric label must be a class index, and so can never be a class's name.
    """

    name: str
    tables: Sequence[Table]
    files: ImageFiles | None = None
    notes: Sequence[str] = ()
    defaults: dict[str, Any] = field(default_factory=dict)
    label_origin: str | None = None
    split_origin: str = "the file names"
    has_named_columns: bool = True
    infers_splits_and_groups: bool = True
    numbers_are_indices: bool = False


def to_cell(value: Any) -> str:
    """Return a value as a CSV file would hold it. The items of a list are separated by bars."""
    if value is None:
        return ""
    if isinstance(value, list | np.ndarray):
        return "|".join(map(to_cell, value))
    return str(value).strip()
