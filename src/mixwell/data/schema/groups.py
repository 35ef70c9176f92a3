"""Find the columns of a table that name patients, videos or other groups, and read them."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from mixwell.data.schema.columns import select_columns
from mixwell.data.schema.missing import MISSING_MARKERS
from mixwell.data.schema.samples import GROUP_SEPARATOR
from mixwell.data.sources.listing import Column, Table
from mixwell.data.words import Role, header_role

_NO_GROUP = MISSING_MARKERS | {"", "unknown"}


class RowGroups(NamedTuple):
    """Each row's group keys in the form of `Sample.group`, and the columns that they were read from."""

    values: Sequence[str | None]
    columns: Sequence[Column]


def find_group_columns(table: Table, taken: Collection[Column]) -> list[Column]:
    """Return the columns that are not `taken` and whose headers name a group, as "patient_id" does."""
    free = [column for column in table.scalar_columns if column not in taken]
    return [column for column in free if header_role(column.name) is Role.GROUP]


def read_groups(table: Table, setting: str | None, taken: Collection[Column]) -> RowGroups | None:
    """Read the groups from the columns that the setting names, or else from those that `find_group_columns` finds.

    Rows that share a value in any of the columns belong to one group.
    """
    columns = find_group_columns(table, taken) if setting is None else select_columns(table, setting, Role.GROUP)
    if not columns:
        return None
    keys = [[_group_key(column.name, cell) for cell in column.cells] for column in columns]
    values = [GROUP_SEPARATOR.join(filter(None, row_keys)) or None for row_keys in zip(*keys, strict=True)]
    return RowGroups(values, columns)


def _group_key(header: str, cell: str) -> str | None:
    if cell.lower() in _NO_GROUP:
        return None
    return f"{header}={cell.removesuffix('.0')}"  # pandas writes the id 7 as 7.0 if its column has gaps.
