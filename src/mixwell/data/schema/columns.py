"""Translate between the columns of tables and the settings that name them."""

from collections.abc import Iterable, Mapping, Sequence

from mixwell import checks
from mixwell.config import LayoutSettings
from mixwell.data.layout import NONE, OUTER_FOLDERS, join_names, split_names
from mixwell.data.sources.listing import Column, Table
from mixwell.data.words import Role, to_nfc
from mixwell.text import join_words, quote_some

ColumnChoices = Mapping[Role, Sequence[Column]]
"""The columns of one table that are used in each role."""
_MAX_DESCRIBED_COLUMNS = 3


def column_setting(layout: LayoutSettings, role: Role) -> str | None:
    """Return what the user said about the column of a role, or None if it is to be inferred."""
    settings = {
        Role.PATH: layout.path_column,
        Role.LABEL: layout.label_column or None,
        Role.SPLIT: layout.split_column or None,
        Role.GROUP: NONE if layout.group_column == OUTER_FOLDERS else layout.group_column or None,
    }
    return settings[role]


def select_columns(table: Table, setting: str, role: Role) -> list[Column]:
    """Return those of the columns named by a setting that this table has, in the table's order."""
    if setting == NONE and role in (Role.SPLIT, Role.GROUP):
        return []
    column = _find_column(table, setting)
    if column is not None:  # The name of one column may hold commas.
        return [column]
    named = [_find_column(table, name) for name in split_names(setting)]
    return [column for column in table.columns if column in named]


def check_named_columns(tables: Sequence[Table], layout: LayoutSettings) -> None:
    """Raise an error if a setting names a column that none of the tables has."""
    for role in Role:
        setting = column_setting(layout, role)
        if setting is None or setting == NONE or _any_has_column(tables, setting):
            continue
        for name in split_names(setting) or [setting]:
            if not _any_has_column(tables, name):
                available = tables[0].column_names
                raise ValueError(
                    f"There is no column {name!r} for the {role} in {tables[0].name}."
                    f"{checks.did_you_mean(name, available)} Its columns are {', '.join(available)}."
                )


def resolve_columns(layout: LayoutSettings, choices: Mapping[Table, ColumnChoices]) -> LayoutSettings | None:
    """Return the layout with the column settings that select exactly the chosen columns in every table.

    Return None if there are no such settings, as when two columns share a name, or when a column is the label in one
    table and unused in another.
    """
    settings = {}
    for role in Role:
        chosen = {table: list(columns[role]) for table, columns in choices.items() if role in columns}
        names = dict.fromkeys(column.name for columns in chosen.values() for column in columns)
        settings[role] = join_names(list(names))
        if any(select_columns(table, settings[role], role) != columns for table, columns in chosen.items()):
            return None
    return layout.replace(
        path_column=settings[Role.PATH],
        label_column=settings[Role.LABEL],
        split_column=settings[Role.SPLIT],
        group_column=settings[Role.GROUP],
    )


def describe_columns(columns: Sequence[Column]) -> str:
    """Name some columns in words, as in "the columns 'cat' and 'dog'"."""
    noun = "column" if len(columns) == 1 else "columns"
    return f"the {noun} {quote_some([column.name for column in columns], _MAX_DESCRIBED_COLUMNS)}"


def join_origins(origins: Iterable[str]) -> str:
    """Join several descriptions of where something comes from, without repeats and empty ones."""
    return join_words([origin for origin in dict.fromkeys(origins) if origin])


def _find_column(table: Table, name: str) -> Column | None:
    """Return the column with this name, or else the first one whose name differs only in case."""
    name = to_nfc(name)
    for column in table.columns:
        if to_nfc(column.name) == name:
            return column
    return next((column for column in table.columns if to_nfc(column.name).casefold() == name.casefold()), None)


def _any_has_column(tables: Sequence[Table], name: str) -> bool:
    return any(_find_column(table, name) is not None for table in tables)
