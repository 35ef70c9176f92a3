"""From the cells of a table to the pictures that they name."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from mixwell.data.words import composed, split_in


def _parts(cell: str) -> tuple[str, ...]:
    return tuple(part for part in composed(cell).casefold().replace("\\", "/").split("/") if part not in ("", "."))


class Locator:
    """Finds a picture by the end of its path: with or without its suffix, in any letter case or form of accent."""

    def __init__(self, pictures: Sequence[Path]) -> None:
        self.pictures = pictures
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        for path in pictures:
            for name in {path.name, path.stem}:
                self._by_name[composed(name).casefold()].append(path)

    def knows(self, cell: str) -> bool:
        """Whether any picture has the name that `cell` ends in."""
        return bool(parts := _parts(cell)) and parts[-1] in self._by_name

    def candidates(self, cells: Sequence[str]) -> list[list[Path]]:
        """The pictures that each cell may mean.

        Leading folders of another machine, which all cells share, are dropped.
        """
        rows = [_parts(cell) for cell in cells]
        while True:
            found = [self._ending_in(parts) for parts in rows]
            if any(found) or len({parts[:1] for parts in rows if parts}) != 1 or max(map(len, rows)) < 2:
                return found
            rows = [parts[1:] for parts in rows]

    def _ending_in(self, parts: tuple[str, ...]) -> list[Path]:
        named, above = self._by_name.get(parts[-1], []) if parts else [], parts[:-1]
        return [path for path in named if not above or _parts(os.path.abspath(path.parent))[-len(above) :] == above]  # noqa: PTH100


def choose(found: list[list[Path]], labels: Sequence[str | None], splits: Sequence[str | None]) -> list[list[Path]]:
    """Narrow each row's candidates: to the folder of its split, then of its label, then to one shared by all rows."""
    covering = Counter(folder for own in found for folder in {path.parent for path in own})
    narrowed = []
    for own, label, split in zip(found, labels, splits, strict=True):
        if len(own) > 1:
            own = [path for path in own if split and split in map(split_in, path.parts[-4:-1])] or own
            own = [path for path in own if composed(path.parent.name) == label] or own
            own = [path for path in own if covering[path.parent] == len(found)] or own
        narrowed.append(own)
    return narrowed
