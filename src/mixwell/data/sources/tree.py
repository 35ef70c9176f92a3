"""The files under a folder, each once."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from mixwell.data.words import says_nothing

_LITTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}
_MASK = re.compile(r"(.+)[-_. ](?:masks?|seg|segmentation|gt|labels?)(?:[-_ ]?\d+)?|mask([-_ ]?\d+)", re.IGNORECASE)
_ANY_MASK = re.compile("mask|seg|gt|label|ground")
_MASK_FOLDER = re.compile(r"(?:.+[-_ ])?(?:masks?|segmentations?|ground[-_ ]?truth|gt)", re.IGNORECASE)


def walk(root: Path) -> list[Path]:
    """Every visible file at any depth, sorted, without what operating systems and mixwell's own runs leave behind.

    A link to a folder is followed only if that folder is reached in no other way, and does not hold the link.
    """
    files: list[Path] = []
    seen: set[Path] = set()
    waiting = [root]
    for start in waiting:  # Links join the end, so real folders are all visited first.
        real = start.resolve()
        if start is root or not (
            real in seen or start.parent.resolve().is_relative_to(real) or root.resolve().is_relative_to(real)
        ):
            files += _below(start, real, seen, waiting)
    return sorted(files, key=lambda path: path.parts) if len(waiting) > 1 else files


def _below(folder: Path, real: Path, seen: set[Path], links: list[Path]) -> Iterator[Path]:
    seen.add(real)
    entries = [e for e in os.scandir(folder) if not e.name.startswith(".") and e.name.lower() not in _LITTER]
    if {"settings.json", "splits.json"} <= {entry.name for entry in entries}:
        return
    for entry in sorted(entries, key=lambda entry: entry.name):
        if not entry.is_dir():
            yield folder / entry.name
        elif entry.is_symlink():
            links.append(folder / entry.name)
        elif real / entry.name not in seen:
            yield from _below(folder / entry.name, real / entry.name, seen, links)


def by_folder(files: Sequence[Path]) -> dict[Path, list[Path]]:
    """Through text, since `Path.parent` is most of the time that listing a large data set takes."""
    groups = defaultdict(list)
    for file in files:
        groups[str(file).rpartition(os.sep)[0]].append(file)
    return {own[0].parent: own for own in groups.values()}


def find_masks(pictures: Sequence[Path]) -> set[Path]:
    """Segmentation masks: `x_mask.png` beside `x.png`, `mask_1.png` beside `img_1.png`, or `masks/**/x.png` beside
    `images/**/x.jpg` or `x.jpg`.
    """
    if not _ANY_MASK.search("\n".join(map(str, pictures)).lower()):
        return set()
    folders = by_folder(pictures)
    stems = {folder: {path.stem for path in own} for folder, own in folders.items()}
    near: dict[tuple[str, ...], set[str]] = defaultdict(
        set
    )  # The pictures in a folder, under its path less any "images".
    for folder, own in stems.items():
        near[tuple(part for part in folder.parts if not says_nothing(part))] |= own
    masks = set()
    for folder, paths in folders.items():
        parts = tuple(part for part in folder.parts if not says_nothing(part))
        last = max((k for k, part in enumerate(parts) if _MASK_FOLDER.fullmatch(part)), default=None)
        beside = set() if last is None else near.get(parts[:last] + parts[last + 1 :], set())
        for path in paths:
            named = _MASK.fullmatch(stem := path.stem)
            sources = (
                [named[1]] if named and named[1] else [own + named[2] for own in ("img", "image")] if named else []
            )
            if stem in beside or any(own in stems[folder] or own in beside for own in sources):
                masks.add(path)
    return masks
