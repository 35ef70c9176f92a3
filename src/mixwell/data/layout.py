"""The syntax of the values in `LayoutSettings`: "none", lists of names, and paths."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

NONE = "none"
"""The value of a table or column setting which says that there is no such table or column."""
OUTER_FOLDERS = "outer-folders"
"""The value of `group_column` which says that the folders above the class folders are the groups."""


def split_names(setting: str) -> list[str]:
    """Return the names in a comma-separated list. A name that holds a comma is quoted, as in a CSV file."""
    rows = csv.reader(io.StringIO(setting, newline=""), skipinitialspace=True)
    return [name.strip() for row in rows for name in row]


def named_columns(setting: str | None) -> list[str]:
    """Return the columns that a setting names, which are none if it is unset or "none"."""
    return split_names(setting) if setting and setting != NONE else []


def join_names(names: Sequence[str]) -> str:
    """Return the setting that lists these names, which is "none" if there are no names."""
    if not names:
        return NONE
    if len(names) == 1 and names[0]:
        return names[0]
    output = io.StringIO()
    csv.writer(output).writerow(names)
    return output.getvalue().removesuffix("\r\n")


def find_path(setting: str, data_folder: Path) -> Path | None:
    """Return the existing path that a setting names, relative to the data or else to the working directory."""
    for path in data_folder / setting, Path(setting).expanduser():
        try:
            if path.exists():
                return path
        except OSError:  # A list of names may be too long to be a file name.
            continue
    return None


def require_path(setting: str, data_folder: Path, kind: str) -> Path:
    """Return the path that `find_path` finds, or raise an error that names the `kind` of path that is missing."""
    path = find_path(setting, data_folder)
    if path is None:
        raise ValueError(f"There is no {kind} {setting!r} in the working directory or in {data_folder}.")
    return path


def require_paths(setting: str, data_folder: Path, kind: str) -> list[Path]:
    """Return the paths that a setting lists, as `require_path` finds them. The name of one path may hold commas."""
    if setting == NONE:
        return []
    names = [setting] if find_path(setting, data_folder) else split_names(setting)
    return [require_path(name, data_folder, kind) for name in names]
