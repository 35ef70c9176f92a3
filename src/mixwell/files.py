"""Atomic file writes, so that a file is either complete or absent, the location of the cache, and shell quoting."""

import json
import os
import re
import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

PathLike = str | os.PathLike[str]
PARTIAL_SUFFIX = ".partial"
_SECONDS_BETWEEN_RETRIES = (0.05, 0.2, 0.5, 1, 2, 0)
_NUMBER_LIST = re.compile(r"\[\n[-+\d.e,\s]+\]")


def cache_folder() -> Path:
    """Return the folder for files that mixwell can recreate: `$XDG_CACHE_HOME/mixwell`, or `~/.cache/mixwell`."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mixwell"


def shell_command(arguments: Sequence[str]) -> str:
    """Quote a suggested command so that the user can paste it into their shell.

    Args:
        arguments: the program and its arguments, or only some arguments.

    Returns:
        One line for a POSIX shell, or on Windows for cmd.exe and PowerShell.
    """
    if sys.platform == "win32":
        return " ".join(_quote_for_windows(argument) for argument in arguments)
    return shlex.join(arguments)


def _quote_for_windows(argument: str) -> str:
    if re.fullmatch(r"[\w./:=+-]+", argument):
        return argument
    # PowerShell expands `$` and backticks between double quotes, and cmd.exe keeps single quotes, so here no form
    # suits both. cmd.exe sets PROMPT and PowerShell does not.
    if re.search(r"[$`]", argument) and "PROMPT" not in os.environ:
        return "'" + argument.replace("'", "''") + "'"
    # Windows programs halve the backslashes before a quote, and read a doubled quote as one.
    return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", argument).replace('"', '""') + '"'


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that atomically replaces `path` when the `with` block ends without an error.

    Args:
        path: the destination, in a folder that exists.

    Yields:
        The temporary file, open for binary writing. It is synced to disk before it is renamed.
    """
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace(partial, path)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        partial.unlink(missing_ok=True)


def _replace(source: Path, destination: Path) -> None:
    """Rename a file over another. Windows refuses while either is open, as it briefly is in a virus scanner."""
    if sys.platform != "win32":
        source.replace(destination)
        return
    for seconds in _SECONDS_BETWEEN_RETRIES:
        try:
            source.replace(destination)
            return
        except PermissionError:
            time.sleep(seconds)
    raise PermissionError("it is read-only, or open in another program. Close it, and run the command again")


def write_bytes(path: Path, content: bytes) -> None:
    """Write bytes to a file atomically.

    Args:
        path: the destination, which is replaced if it exists.
        content: the bytes to write.
    """
    with writing(path) as file:
        file.write(content)


def write_json(path: Path, content: Any, *, indent: int | None = 1) -> None:
    """Write JSON to a file atomically, with each list of numbers on one line.

    Args:
        path: the destination, which is replaced if it exists.
        content: the value to serialise. NaN and infinity are not allowed.
        indent: the number of spaces for each level, or None to write a single line.
    """
    text = json.dumps(content, indent=indent, allow_nan=False)
    write_bytes(path, _NUMBER_LIST.sub(lambda match: "".join(match[0].split()), text).encode())


def read_json(path: Path) -> Any:
    """Read a JSON file. If it is invalid, the error names the file.

    Args:
        path: the file to read.

    Returns:
        The parsed value.
    """
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error


def check_new_file(path: Path | None) -> None:
    """Raise unless this path, if there is one, is free and lies in a folder that exists."""
    if path is not None and path.exists():
        raise ValueError(f"{path} exists. Remove it, or choose another name")
    if path is not None and not path.parent.is_dir():
        raise ValueError(f"there is no folder {path.parent} to write {path.name} in")
