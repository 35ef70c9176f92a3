"""Class folders, with or without train, val and test above them."""

import os
from collections.abc import Iterator
from pathlib import Path

from mixwell.data.images import is_picture
from mixwell.data.index import Data, ImageSet, class_name, labelled, split_in, split_named

_LITTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}


def visible(folder: Path) -> list[Path]:
    """What a folder holds, sorted, without hidden files and what operating systems leave behind."""
    names = sorted(entry.name for entry in os.scandir(folder))
    return [folder / name for name in names if not name.startswith(".") and name.lower() not in _LITTER]


def walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every visible file at any depth. Links are followed, but not round in a circle."""
    if (real := folder.resolve()) not in above:
        for path in visible(folder):
            yield from walk(path, above | {real}) if path.is_dir() else [path]


def read_classes(folder: Path, notes: list[str]) -> ImageSet:
    """`folder/<class>/**/<picture>`."""
    paths: list[Path] = []
    others: list[Path] = []
    labels, loose = [], []
    for entry in visible(folder):
        if not entry.is_dir():
            loose += [entry] if is_picture(entry) else []
            continue
        before = len(paths)
        for path in walk(entry):
            (paths if is_picture(path) else others).append(path)
        labels += [class_name(entry.name)] * (len(paths) - before)
        if len(paths) == before:
            notes.append(f"{entry} holds no pictures, so it is not a class.")
    if not paths:
        found = f"its {len(loose)} pictures are in no class folder" if loose else "it holds no pictures"
        raise ValueError(f"{folder} must hold one folder of pictures for each class, but {found}")
    if loose:
        notes.append(f"Left out {len(loose)} pictures that are in no class folder, such as {loose[0]}.")
    if others:
        notes.append(f"Passed over {len(others)} files that are not pictures, such as {others[0]}.")
    names = [str(path) for path in paths]
    return labelled(names, names, labels)


def _refuse_misnamed_splits(root: Path, folders: list[Path]) -> None:
    """Folders such as training_set and test_set, with the same folders inside, must not become two classes."""
    inside = [{child.name for child in visible(path) if child.is_dir()} for path in folders if split_in(path.name)]
    if len(inside) > 1 and set.intersection(*inside):
        names = " and ".join(path.name for path in folders if split_in(path.name))
        raise ValueError(f"in {root}, {names} look like splits, not classes: rename them to train, val and test")


def read_folders(root: Path) -> Data:
    """A folder of classes, or of splits that each hold classes."""
    notes: list[str] = []
    folders = [path for path in visible(root) if path.is_dir()]
    named = [path for path in folders if split_named(path.name)]
    # A class may be called "test" or "train" (as in railways). A split holds folders, or has only splits beside it.
    if not (0 < len(named) == len(folders) or any(child.is_dir() for path in named for child in visible(path))):
        _refuse_misnamed_splits(root, folders)
        return Data(str(root), {"train": read_classes(root, notes)}, notes=notes)
    if stray := [path.name for path in folders if path not in named and any(map(is_picture, walk(path)))]:
        raise ValueError(
            f"{root} holds the split {named[0].name!r} beside {stray[0]!r}, which is not train, val or test. "
            "Put all classes inside the splits, or move the other folder away"
        )
    splits: dict[str, ImageSet] = {}
    for path in named:
        split = split_named(path.name) or ""
        if split in splits:
            raise ValueError(f"{root} has two folders for the {split} split: keep one")
        splits[split] = read_classes(path, notes)
    return Data(str(root), splits, notes=notes)
