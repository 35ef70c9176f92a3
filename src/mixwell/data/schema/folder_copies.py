"""Find a folder that lies among the classes, but only repeats their files."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

_SAMPLED_FILES = 8
_MIN_FILES = 3


def find_copied_folder(paths_by_class: Mapping[str, Sequence[Path]]) -> str | None:
    """Return a class whose files all lie in other classes too, under the same names and with the same bytes.

    A few files of each class are compared. The originals are also copies of their copy, so the class that repeats
    the most others is chosen, and then the one with the longest paths.
    """
    index = _FileIndex(paths_by_class)
    ranks = {}
    for name, paths in paths_by_class.items():
        if len(paths) < _MIN_FILES:
            continue
        originals: set[str] = set()
        for path in paths[:: max(len(paths) // _SAMPLED_FILES, 1)]:
            holders = index.classes_that_hold(path) - {name}
            if not holders:
                break
            originals |= holders
        else:
            ranks[name] = (len(originals), len(str(paths[0].parent)))
    return max(ranks, key=ranks.__getitem__, default=None)


class _FileIndex:
    """Reads only the files whose names are asked for, and each of them once."""

    def __init__(self, paths_by_class: Mapping[str, Sequence[Path]]) -> None:
        self._by_name: dict[str, list[tuple[str, Path]]] = defaultdict(list)
        for name, paths in paths_by_class.items():
            for path in paths:
                self._by_name[path.name].append((name, path))
        self._holders: dict[Path, set[str]] = {}

    def classes_that_hold(self, path: Path) -> set[str]:
        """Return the classes that hold a file with this name and content."""
        if path not in self._holders:
            by_digest: dict[bytes, set[str]] = defaultdict(set)
            for name, namesake in self._by_name[path.name]:
                self._holders[namesake] = by_digest[_digest(namesake)]
                self._holders[namesake].add(name)
        return self._holders[path]


def _digest(path: Path) -> bytes:
    """Return a hash of a file. Empty and unreadable files are equal to no other, and the scan reports them."""
    try:
        content = path.read_bytes()
    except OSError:
        content = b""
    return hashlib.sha256(content).digest() if content else bytes(path)
