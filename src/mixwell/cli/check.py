"""The check command."""

import hashlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from typer import Exit

import mixwell as mw
from mixwell.cli.flags import Data, setting_flags
from mixwell.cli.output import print_line, print_table
from mixwell.files import cache_folder, write_bytes
from mixwell.report.check import CHECK_SETTINGS, Section
from mixwell.report.display import Line, Table, to_text
from mixwell.text import escape_line


@setting_flags(CHECK_SETTINGS.values())
def check(data: Data, **settings: Any) -> None:
    """Say how the data would be read and split, and report label conflicts, leaks, unreadable files and duplicates.

    The exit status is 1 if the data cannot be trained on, or has any of those other than duplicates.
    """
    result = mw.check(data, **settings)
    for block in [*result.describe_data(), *_describe_sections(result.sections, data), *result.describe_failure()]:
        if isinstance(block, Table):
            print_table(block.header, block.rows)
        else:
            print_line(block.text, "bold" if block.bold else "")
    if not result.passed:
        raise Exit(1)


def _describe_sections(sections: Sequence[Section], data_name: str) -> list[Line]:
    """Shorten long lists once a file has them all. A pipe or a log still gets every error."""
    path = _save_sections(sections, data_name) if any(section.is_long for section in sections) else None
    lines = []
    for section in sections:
        lines += section.describe(shorten=path is not None and (sys.stdout.isatty() or not section.is_error))
    if path is not None:
        lines.append(Line(f"Full lists: {path}"))
    return lines


def _save_sections(sections: Sequence[Section], data_name: str) -> Path | None:
    """Write every line to this data's file in the cache folder. Return None if that cannot be written."""
    lines = [Line(f"Data: {escape_line(data_name)}")]
    for section in sections:
        lines += section.describe(shorten=False)
    key = hashlib.sha256(ascii(Path(data_name).absolute()).encode()).hexdigest()[:12]
    path = cache_folder() / "checks" / f"{key}.txt"
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_bytes(path, f"{to_text(lines)}\n".encode())
    except OSError:
        return None
    return path
