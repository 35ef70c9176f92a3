"""Where a sample's bytes lie on disk, and what shows that they have changed."""

import os
import time
from pathlib import Path
from typing import Any, NamedTuple

Stamp = tuple[int, ...]


class Span(NamedTuple):
    """Some bytes of a file that holds many images. Call it to read them."""

    file: str
    start: int
    length: int

    def __call__(self) -> bytes:
        with Path(self.file).open("rb") as stream:
            stream.seek(self.start)
            return stream.read(self.length)


def place_of(item: Any) -> str | None:
    """What names a path or a `Span` among the others of its data. Anything else is not on disk."""
    return item if isinstance(item, str) else f"{item.file}\0{item.start}" if isinstance(item, Span) else None


def stamp_of(item: Any) -> Stamp | None:
    """What changes whenever the file of a path or a `Span` is written or replaced."""
    if not isinstance(item, str | Span):
        return None
    try:
        stat = os.stat(item if isinstance(item, str) else item.file)  # noqa: PTH116 (a Path costs more than the call)
    except OSError:
        return ()
    return stat.st_size, stat.st_ino % 2**63, stat.st_mtime_ns, stat.st_ctime_ns


def is_settled(stamp: Stamp) -> bool:
    """Whether any further write would change it. A file system's clock ticks every few milliseconds, or 2 s on FAT."""
    return bool(stamp) and all(abs(time.time_ns() - own) > (5e7 if own % 10**9 else 2e9) for own in stamp[2:])


def encoded_size(item: Any, stamp: Stamp | None) -> int | None:
    """The number of bytes that the image is stored in, if that is known."""
    return (
        len(item)
        if isinstance(item, bytes)
        else item.length
        if isinstance(item, Span)
        else next(iter(stamp or ()), None)
    )
