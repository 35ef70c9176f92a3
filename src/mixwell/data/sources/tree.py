"""Walk a folder tree, and list each file once."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from mixwell.runs import RunDir

_SYSTEM_FILES = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}


def walk(root: Path) -> list[Path]:
    """Return the files under `root` in sorted order, without hidden files, system files and mixwell's run folders.

    A link to a folder is followed only if that folder is reached in no other way and does not contain the link.
    """
    visited: set[Path] = set()
    links: list[Path] = []
    real_root = root.resolve()
    files = list(_walk_folder(root, real_root, visited, links))
    for link in links:  # The list grows while it is read. All real folders have been visited by now.
        target = link.resolve()
        is_loop = link.parent.resolve().is_relative_to(target) or real_root.is_relative_to(target)
        if target not in visited and not is_loop:
            files += _walk_folder(link, target, visited, links)
    return sorted(files, key=lambda path: path.parts) if links else files


def group_by_folder(files: Sequence[Path]) -> dict[Path, list[Path]]:
    """Return the files of each folder."""
    groups = defaultdict(list)
    for file in files:  # Calling `Path.parent` on each file would take most of the time of listing a large data set.
        groups[str(file).rpartition(os.sep)[0]].append(file)
    return {group[0].parent: group for group in groups.values()}


def _walk_folder(folder: Path, real_folder: Path, visited: set[Path], links: list[Path]) -> Iterator[Path]:
    """Yield the files under a folder. Links to folders are not followed, but appended to `links`."""
    visited.add(real_folder)
    entries = [entry for entry in os.scandir(folder) if _is_visible(entry.name)]
    if RunDir.is_recognised_by({entry.name for entry in entries}):
        return
    for entry in sorted(entries, key=lambda entry: entry.name):
        if not entry.is_dir():
            yield folder / entry.name
        elif entry.is_symlink():
            links.append(folder / entry.name)
        elif real_folder / entry.name not in visited:
            yield from _walk_folder(folder / entry.name, real_folder / entry.name, visited, links)


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _SYSTEM_FILES
