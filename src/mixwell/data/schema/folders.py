"""Infer which folder level names the classes, and which folders are splits and groups.

The usual layout is `<class>/**/<image>`. Splits may lie above or below the classes, and folders may wrap it all.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mixwell.data.questions import Answer, LayoutError
from mixwell.data.schema.context import DatasetContext
from mixwell.data.schema.folder_groups import Position, find_groups
from mixwell.data.schema.samples import Sample
from mixwell.data.words import (
    SPLITS,
    is_generic_name,
    mentioned_split,
    parse_split,
    to_nfc,
)

ImagesByFolder = Mapping[Path, Sequence[Path]]


class FolderMeaning(NamedTuple):
    """The class, split and group of the images in one folder, and the names on its path other than the split."""

    label: str
    split: str | None
    group: str | None
    names: tuple[str, ...]


class FolderReading(NamedTuple):
    """The meaning of each folder that lies in a class, and the names of the folders that wrap the whole data."""

    meanings: dict[Path, FolderMeaning]
    wrappers: tuple[str, ...]

    @property
    def first_group(self) -> str | None:
        """An example of a group, or None if the folders name no groups."""
        return next((meaning.group for meaning in self.meanings.values() if meaning.group), None)


_Positions = dict[Path, Position]


def read_folders(root: Path, images: ImagesByFolder, context: DatasetContext) -> FolderReading:
    """Interpret the names of the folders between `root` and its images. `folder_checks` judges the result."""
    layout = context.layout
    if not images:
        raise ValueError(f"{root} must hold one folder of images for each class, but it holds no images.")
    positions = {folder: Position(None, folder.relative_to(root).parts) for folder in images}
    wrappers: tuple[str, ...] = ()
    if layout.class_level is None:
        positions, wrappers = _remove_wrappers(positions)
    positions = _find_splits(root.joinpath(*wrappers), positions, context)
    level = layout.class_level or 1
    positions = {folder: position for folder, position in positions.items() if len(position.names) >= level}
    if level > 1:
        positions = _find_deep_splits(positions, level)
    groups = find_groups(positions, level, layout.group_column)
    meanings = {
        folder: FolderMeaning(to_nfc(position.names[level - 1]), position.split, groups.get(folder), position.names)
        for folder, position in positions.items()
    }
    return FolderReading(meanings, wrappers)


def make_samples(reading: FolderReading, images: ImagesByFolder) -> list[Sample]:
    """Return the images of the class folders, sorted by path."""
    samples = []
    for folder, (label, split, group, _) in reading.meanings.items():
        labels = (label,)
        samples += [Sample(name, name, labels, split, group) for name in map(str, images[folder])]
    samples.sort(key=lambda sample: sample.name.split(os.sep))  # noqa: PTH206 (making a Path of each is slow)
    return samples


def _remove_wrappers(positions: _Positions) -> tuple[_Positions, tuple[str, ...]]:
    """Look inside any folder that holds all the others, as that of an unpacked archive or a repository does."""
    wrappers: list[str] = []
    while True:
        paths = [position.names for position in positions.values() if position.names]
        top_names = {names[0] for names in paths}
        subfolders = {names[1:] for names in paths if len(names) > 1}
        if len(top_names) != 1 or len(subfolders) < 2 or parse_split(paths[0][0]):
            return positions, tuple(wrappers)
        wrappers.append(paths[0][0])
        positions = {folder: Position(None, position.names[1:]) for folder, position in positions.items()}


def _find_splits(root: Path, positions: _Positions, context: DatasetContext) -> _Positions:
    """Move the names of split folders from each position's `names` to its `split`.

    A class may be called "test" or "train". A split differs from it in that it holds folders, or has only splits
    beside it.
    """
    paths = [position.names for position in positions.values() if position.names]
    top_names = {names[0] for names in paths}
    with_subfolders = {names[0] for names in paths if len(names) > 1}
    splits = {name: str(mentioned_split(name)) for name in sorted(top_names) if mentioned_split(name)}
    exact_splits = set(filter(parse_split, splits))
    nested_splits = with_subfolders & splits.keys()
    has_several_splits = len(set(splits.values())) > 1

    has_only_splits = bool(top_names) and top_names == exact_splits
    if not (has_only_splits or exact_splits & with_subfolders or (has_several_splits and nested_splits)):
        return _find_splits_below_classes(positions)

    strays = top_names - splits.keys()
    if has_several_splits:
        # Images to predict and second copies are left out. A folder that holds the same classes is not.
        classes = {names[1] for names in paths if len(names) > 1 and names[0] in splits} - splits.keys()
        strays &= {names[0] for names in paths if classes.intersection(names[:2])}
    elif strays and context.layout.class_level:
        return positions
    if strays:
        split = next(iter(splits))
        raise LayoutError(
            f"{root} holds the split {split!r} beside {min(strays)!r}, which is not train, val or test.",
            [
                context.without([root / name for name in sorted(strays)], "only the splits are the data"),
                Answer(f"{split!r} is a class", {"class_level": 1}, is_last_resort=True),
            ],
            otherwise="Put all classes inside the splits.",
        )
    for split in SPLITS:
        rivals = {name for name in nested_splits if splits[name] == split}
        if len(rivals) > 1:
            answers = []
            for name in sorted(rivals):
                others = [root / other for other in sorted(rivals - {name})]
                answers.append(context.without(others, f"{name!r} is the {split} split"))
            raise LayoutError(f"{root} has two folders for the {split} split.", answers, "Keep only one of them.")

    result = dict.fromkeys(positions, Position(None, ()))
    for split in set(splits.values()):
        inside = {}
        for folder, (_, names) in positions.items():
            if names and splits.get(names[0]) == split:
                inside[folder] = names[1:]
        result |= _remove_split_wrappers(inside, split)
    return result


def _find_splits_below_classes(positions: _Positions) -> _Positions:
    """Read `<class>/<split>/...` if every class is divided in that way. Otherwise change nothing."""
    splits = {}
    for folder, (_, names) in positions.items():
        if names:
            splits[folder] = parse_split(names[1]) if len(names) > 1 else None
    if None in splits.values() or len(set(splits.values())) < 2:
        return positions
    return {folder: Position(splits.get(folder), names[:1] + names[2:]) for folder, (_, names) in positions.items()}


def _find_deep_splits(positions: _Positions, level: int) -> _Positions:
    """Read splits that lie deeper, as in `<set>/<domain>/<split>/<class>`. They count towards the class level."""
    splits = {}
    for folder, (split, names) in positions.items():
        others = names[: level - 1] + names[level:]
        splits[folder] = None if split else next(filter(None, map(parse_split, others)), None)
    if None in splits.values() or len(set(splits.values())) < 2:
        return positions
    return {folder: Position(splits[folder], names) for folder, (_, names) in positions.items()}


def _remove_split_wrappers(paths: dict[Path, tuple[str, ...]], split: str) -> _Positions:
    """Look inside a split's only folder if that is no class, as in `seg_train/seg_train/<class>` or `test/images`."""
    while True:
        top_names = [*{names[0] for names in paths.values() if names}]
        if len(top_names) != 1 or not (is_generic_name(top_names[0]) or mentioned_split(top_names[0]) == split):
            return {folder: Position(split, names) for folder, names in paths.items()}
        paths = {folder: names[1:] for folder, names in paths.items()}
