"""Files that are whole or absent, never half written."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

PathLike = str | os.PathLike[str]
PARTIAL = ".partial"
_NUMBERS = re.compile(r"\[\n[-+\d.e,\s]+\]")


def cache_folder() -> Path:
    """Where mixwell keeps what it can make again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mixwell"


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


def write_json(path: Path, content: Any, *, indent: int | None = 1) -> None:
    """Replace `path` atomically. Lists of numbers stay on one line."""
    text = json.dumps(content, indent=indent, allow_nan=False)
    write_bytes(path, _NUMBERS.sub(lambda found: "".join(found[0].split()), text).encode())


def read_json(path: Path) -> Any:
    """With an error that names the file."""
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error
