"""Show a result as plain text, as HTML in a notebook, and as a data frame. The user's text is never read as markup."""

import html
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from mixwell.text import escape_control, escape_line

if TYPE_CHECKING:
    import pandas


class Line(NamedTuple):
    """A line or a paragraph."""

    text: str
    bold: bool = False


class Table(NamedTuple):
    """Rows of formatted cells. The first column names the row, and the others hold numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]


Block = Line | Table


class Displayable:
    """Gives a class that has `_blocks` a brief `repr`, and a display in IPython and in notebooks."""

    __slots__ = ()

    def _blocks(self) -> Sequence[Block]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return to_text(self._blocks())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        return to_html(self._blocks())


def to_text(blocks: Iterable[Block]) -> str:
    """Return the blocks as the command line prints them, without colours."""
    parts = [_table_to_text(block) if isinstance(block, Table) else escape_control(block.text) for block in blocks]
    return "\n".join(parts).strip("\n")


def to_html(blocks: Iterable[Block]) -> str:
    """Return the blocks as HTML that takes its fonts and colours from the notebook."""
    parts = [_table_to_html(block) if isinstance(block, Table) else _line_to_html(block) for block in blocks]
    # These classes keep MathJax 2 and 3 from reading two dollar signs in a name as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def to_data_frame(records: Iterable[Mapping[str, Any]]) -> "pandas.DataFrame":
    """Return a row for each record, with a column for each single value.

    Nested dicts give columns such as `errors.fog.3`, and an `x_interval` gives `x_low` and `x_high`. Other lists are
    left out.
    """
    try:
        import pandas
    except ImportError as error:
        raise ImportError("to_pandas needs pandas: pip install pandas") from error
    return pandas.json_normalize([_without_lists(record) for record in records])


def _without_lists(record: Mapping[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in record.items():
        if name.endswith("_interval") and (
            value is None or isinstance(value[0], int | float)
        ):  # Not one for each class.
            score = name.removesuffix("_interval")
            values[f"{score}_low"], values[f"{score}_high"] = value or (None, None)
        elif isinstance(value, Mapping):
            values[name] = _without_lists(value)
        elif not isinstance(value, list | tuple):
            values[name] = value
    return values


def to_grid(table: Table, text_columns: int = 1) -> rich.table.Table:
    """Lay out a table for a terminal. Its first `text_columns` are aligned to the left."""
    grid = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, title in enumerate(table.header):
        grid.add_column(Text(escape_line(title)), justify="left" if index < text_columns else "right", overflow="fold")
    for row in table.rows:
        grid.add_row(*(Text(escape_line(cell)) for cell in row))
    return grid


def _table_to_text(table: Table) -> str:
    output = io.StringIO()
    Console(file=output, width=10_000, color_system=None, force_terminal=False, force_jupyter=False).print(
        to_grid(table)
    )
    return f"\n{output.getvalue()}"


def _line_to_html(line: Line) -> str:
    text = html.escape(escape_control(line.text))
    return f'<div style="white-space: pre-wrap">{f"<b>{text}</b>" if line.bold else text}</div>'


def _table_to_html(table: Table) -> str:
    header, rows = _row_to_html(table.header, "th"), "".join(_row_to_html(row, "td") for row in table.rows)
    return (
        '<div style="max-height: 32em; overflow: auto; margin: 0.6em 0">'
        f'<table style="margin: 0"><thead>{header}</thead><tbody>{rows}</tbody></table></div>'
    )


def _row_to_html(row: Sequence[str], tag: str) -> str:
    cells = []
    for index, cell in enumerate(row):
        style = f"padding: 0.25em 0.6em; text-align: {'right' if index else 'left'}"
        cells.append(f'<{tag} style="{style}">{html.escape(escape_line(cell))}</{tag}>')
    return f"<tr>{''.join(cells)}</tr>"
