"""Where an image's bytes lie on disk, and how to tell that they have changed."""

import os
import time
from pathlib import Path
from typing import Any, NamedTuple

Stamp = tuple[int, ...]
"""A file's size, inode, modification time and change time. It is empty if the file does not exist."""
_FINE_CLOCK_TICK_NS = 5e7
_COARSE_CLOCK_TICK_NS = 2e9  # FAT stores times in steps of two seconds.


class Span(NamedTuple):
    """A range of bytes in a file that holds many images. Calling it reads them."""

    file: str
    start: int
    length: int

    def __call__(self) -> bytes:
        with Path(self.file).open("rb") as stream:
            stream.seek(self.start)
            return stream.read(self.length)


def location_of(item: Any) -> str | None:
    """Return a string that identifies a path or a `Span`, or None for an image that is not on disk."""
    if isinstance(item, Span):
        return f"{item.file}\0{item.start}"
    return item if isinstance(item, str) else None


def stamp_of(item: Any) -> Stamp | None:
    """Return the stamp of the file behind a path or a `Span`, or None for an image that is not on disk."""
    if not isinstance(item, str | Span):
        return None
    try:
        stat = os.stat(item if isinstance(item, str) else item.file)  # noqa: PTH116 (a Path costs more than the call)
    except OSError:
        return ()
    return stat.st_size, stat.st_ino % 2**63, stat.st_mtime_ns, stat.st_ctime_ns


def is_settled(stamp: Stamp | None) -> bool:
    """Return whether the file system's clock has ticked since the last write, so that a new write would show."""
    if not stamp:
        return False
    for time_ns in stamp[2:]:
        tick = _FINE_CLOCK_TICK_NS if time_ns % 10**9 else _COARSE_CLOCK_TICK_NS
        if abs(time.time_ns() - time_ns) <= tick:
            return False
    return True


def encoded_size(item: Any, stamp: Stamp | None) -> int | None:
    """Return the number of bytes in which an image is stored, or None if that is unknown."""
    if isinstance(item, bytes):
        return len(item)
    if isinstance(item, Span):
        return item.length
    return stamp[0] if stamp else None
