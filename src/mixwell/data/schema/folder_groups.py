"""Find the folders that name patients, sites or other groups, whatever gives the labels."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mixwell.data.layout import NONE, OUTER_FOLDERS
from mixwell.data.schema.samples import Sample
from mixwell.data.words import is_group_name, parse_split, to_nfc

MIN_OUTER_GROUPS = 10
"""With this many folders that hold the same classes, each of them is a group, such as a site or a writer."""


class Position(NamedTuple):
    """A folder's split, and the names on its path that remain to be interpreted."""

    split: str | None
    names: tuple[str, ...]


def find_groups(positions: Mapping[Path, Position], level: int, setting: str | None) -> dict[Path, str]:
    """Return each folder's group: one of many outer folders, or else a folder on its path such as "patient_12".

    Args:
        positions: The folders of images.
        level: The level of the class folders, counted from 1.
        setting: The `group_column` setting.
    """
    if setting == NONE:
        return {}
    outer_names = _outer_names(positions, level)
    if setting == OUTER_FOLDERS or _are_groups(outer_names, positions, level):
        return {folder: f"{OUTER_FOLDERS}={name}" for folder, name in outer_names.items()}
    named = {folder: _named_group(names[: level - 1] + names[level:]) for folder, (_, names) in positions.items()}
    return {folder: group for folder, group in named.items() if group}


def with_folder_groups(samples: Sequence[Sample], root: Path) -> list[Sample]:
    """Give groups to samples that tables or file names label, if they lie in folders such as "patient_12"."""
    groups: dict[tuple[str, tuple[str | int, ...]], str | None] = {}
    updated = []
    for sample in samples:
        key = os.path.dirname(sample.name), sample.labels  # noqa: PTH120 (making a Path of each is slow)
        if key not in groups:
            folder = Path(key[0])
            names = folder.relative_to(root).parts if folder.is_relative_to(root) else ()
            groups[key] = _named_group([name for name in names if to_nfc(name) not in sample.labels])
        updated.append(sample._replace(group=groups[key]) if groups[key] else sample)
    return updated


def _named_group(names: Sequence[str]) -> str | None:
    return next(filter(is_group_name, names), None)


def _outer_names(positions: Mapping[Path, Position], level: int) -> dict[Path, str]:
    """Return each folder's name at the first level above the classes that is neither a wrapper nor the splits."""
    names_by_depth = {depth: {names[depth] for _, names in positions.values()} for depth in range(level - 1)}
    depths = [depth for depth, names in names_by_depth.items() if not all(map(parse_split, names))]
    if not depths:
        return {}
    depth = next((depth for depth in depths if len(names_by_depth[depth]) > 1), depths[-1])
    return {folder: position.names[depth] for folder, position in positions.items()}


def _are_groups(outer_names: Mapping[Path, str], positions: Mapping[Path, Position], level: int) -> bool:
    """Outer folders are no groups if each has classes of its own, or if each is itself divided into splits."""
    num_outer = len(set(outer_names.values()))
    if num_outer < MIN_OUTER_GROUPS:
        return False
    outer_by_class = defaultdict(set)
    for folder, name in outer_names.items():
        outer_by_class[positions[folder].names[level - 1]].add(name)
    num_shared_classes = sum(len(names) > 1 for names in outer_by_class.values())
    names_inside = [folder.parts[folder.parts.index(name) :] for folder, name in outer_names.items()]
    holds_splits = all(any(map(parse_split, names)) for names in names_inside)
    return 2 * num_shared_classes >= len(outer_by_class) and not holds_splits
