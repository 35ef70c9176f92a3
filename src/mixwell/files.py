"""Files that are whole or absent, never half written."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

FORMAT = 1
"""The version of run folders and results."""
PARTIAL = ".partial"


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once all of it is on disk."""
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Replace `path` atomically."""
    with writing(path) as file:
        file.write(content)


def write_json(path: Path, content: dict[str, Any], *, indent: int | None = 1) -> None:
    """Store `content` with the format version."""
    write_bytes(path, json.dumps({"format": FORMAT, **content}, indent=indent, allow_nan=False).encode())


def read_json(path: Path) -> dict[str, Any]:
    """What `write_json` stored. A file from a later release is refused."""
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(content, dict) or "format" not in content:
        raise ValueError(f"{path} was not written by mixwell: it has no format version")
    if content["format"] != FORMAT:
        raise ValueError(f"{path} has format {content['format']!r} and this mixwell reads {FORMAT}: upgrade mixwell")
    return content
