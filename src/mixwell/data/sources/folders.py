"""Labels and splits from the names of the folders that pictures lie in."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mixwell.config import LayoutSettings
from mixwell.data.decode import is_image_file
from mixwell.data.sources.columns import names_a_group
from mixwell.data.sources.listing import NONE, Listing, Sample, suggest_command
from mixwell.data.sources.tree import by_folder, walk
from mixwell.data.words import composed, names_a_part, says_nothing, split_in, split_named
from mixwell.text import quote_some


class _Place(NamedTuple):
    """A folder of pictures: its split, and the names between that and the pictures."""

    split: str | None
    names: tuple[str, ...]


Places = dict[Path, _Place]
_MANY_SOURCES = 10


def read_folders(root: Path, pictures: Sequence[Path], layout: LayoutSettings) -> Listing:
    """`<class>/**/<picture>`, with or without splits above or below the classes, and a folder round it all."""
    if not pictures:
        raise ValueError(f"{root} must hold one folder of pictures for each class, but it holds no pictures")
    folders, notes = by_folder(pictures), []
    counts = Counter({folder: len(own) for folder, own in folders.items()})
    places = _unwrapped({folder: _Place(None, folder.relative_to(root).parts) for folder in counts}, layout)
    places = _with_splits(root, places, layout)
    level = layout.class_level or 1
    labelled = {folder: place for folder, place in places.items() if len(place.names) >= level}
    if not labelled:
        raise ValueError(
            f"{root} must hold one folder of pictures for each class, but its {len(pictures):,} pictures are in "
            "no class "
            f"folder. If a table holds their labels: {suggest_command(layout, 'TABLE.csv', images=pictures[0].parent)}"
        )
    if layout.class_level is None:
        _refuse_unclear_classes(root, labelled, counts, layout)
    if loose := [folder for folder in places if folder not in labelled]:
        notes.append(
            f"Left out {sum(counts[own] for own in loose):,} pictures in no class folder, such as in {loose[0]}."
        )
    groups = {} if layout.group_column == NONE else _groups(labelled, level)
    samples = []
    for folder, place in labelled.items():
        rest = composed(place.names[level - 1]), place.split, groups.get(folder)
        samples += [Sample(name, name, *rest) for name in map(str, folders[folder])]
    samples.sort(key=lambda sample: sample.name.split(os.sep))  # noqa: PTH206 (a Path for each is slow)
    groups_from = "the folders such as " + next(iter(groups.values())) if groups else ""
    return Listing(str(root), samples, "the names of the folders", "its folder", groups_from, notes=notes)


def _groups(places: Places, level: int) -> dict[Path, str]:
    """A folder such as "patient_12" inside a class, or one of many folders that each hold the classes."""
    are_many = level > 1 and len({place.names[0] for place in places.values()}) >= _MANY_SOURCES
    found = {
        folder: [own for k, own in enumerate(names) if k != level - 1 and (names_a_group(own) or (are_many and k == 0))]
        for folder, (_, names) in places.items()
    }
    return {folder: own[0] for folder, own in found.items() if own}


def read_classes(folder: Path) -> Listing:
    """Just `folder/<class>/**/<picture>`."""
    return read_folders(folder, list(filter(is_image_file, walk(folder))), LayoutSettings(class_level=1))


def _unwrapped(places: Places, layout: LayoutSettings) -> Places:
    """Look inside a folder that holds all the others, as an unpacked archive or a repository does."""
    while layout.class_level is None:
        inside = [place.names for place in places.values() if place.names]
        if (
            len({names[0] for names in inside}) != 1
            or len({names[1:] for names in inside} - {()}) < 2
            or split_named(inside[0][0])
        ):
            break
        places = {folder: _Place(None, place.names[1:]) for folder, place in places.items()}
    return places


def _with_splits(root: Path, places: Places, layout: LayoutSettings) -> Places:
    """A class may be called "test" or "train" (as in railways). A split holds folders, or has only splits beside it."""
    tops = {place.names[0] for place in places.values() if place.names}
    deep = {place.names[0] for place in places.values() if len(place.names) > 1}
    named = {top: split for top in sorted(tops) if (split := split_in(top))}
    plain = {top for top in named if split_named(top)}
    if not (plain & deep or (tops and tops == plain) or (len(set(named.values())) > 1 and deep & set(named))):
        below = [
            split_named(place.names[1]) if len(place.names) > 1 else None for place in places.values() if place.names
        ]
        if None in below or len(set(below)) < 2:
            return places
        return {
            f: _Place(split_named(p.names[1]), (p.names[0], *p.names[2:])) if p.names else p for f, p in places.items()
        }
    if len(set(named.values())) > 1:  # Beside real splits, pictures to predict and a second copy are left out.
        classes = {place.names[1] for place in places.values() if len(place.names) > 1 and place.names[0] in named}
        used = {
            p.names[0] for p in places.values() if classes & set(p.names[:2]) - {*named} and p.names[0] not in named
        }
        places = {
            f: p if p.names[:1] and p.names[0] in {*named, *used} else _Place(None, ()) for f, p in places.items()
        }
        tops = {*named, *used} if deep & set(named) else tops
    elif layout.class_level and tops - set(named):
        return places
    if stray := sorted(tops - set(named)):
        raise ValueError(
            f"{root} holds the split {next(iter(named))!r} beside {stray[0]!r}, which is not train, val or test. "
            "Put all classes inside the splits, or move the other folder away"
        )
    for split, count in Counter(named[top] for top in deep & set(named)).items():
        if count > 1:
            raise ValueError(f"{root} has two folders for the {split} split: keep one")
    found = {f: _Place(named[p.names[0]], p.names[1:]) if p.names else p for f, p in places.items()}
    for split in set(named.values()):  # Such as seg_train/seg_train/<class>, or test/images with no class.
        own = {folder: place.names for folder, place in found.items() if place.split == split}
        while len(first := {names[0] for names in own.values() if names}) == 1 and _is_wrapper(first.pop(), split):
            own = {folder: names[1:] for folder, names in own.items()}
        found |= {folder: _Place(split, names) for folder, names in own.items()}
    return found


def _is_wrapper(name: str, split: str) -> bool:
    return says_nothing(name) or split_in(name) == split


def _refuse_unclear_classes(root: Path, places: Places, counts: Counter[Path], layout: LayoutSettings) -> None:
    """Folders that hold the same names may be classes by source or sources by class. Nothing on disk says which."""
    inside: dict[str, set[str]] = defaultdict(set)
    sizes: Counter[str] = Counter()
    for folder, (_, names) in places.items():
        inside[names[0]] |= {name for name in names[1:2] if not (says_nothing(name) or names_a_group(name))}
        sizes[names[0]] += counts[folder]
    shared = [
        name
        for name, count in Counter(name for own in inside.values() for name in own).items()
        if count > len(inside) / 2
    ]
    if len(inside) > 1 and len(shared) > 1:
        raise ValueError(
            f"in {root}, the folders {quote_some(list(inside))} hold the same names, "
            f"{quote_some(sorted(shared))}. If those "
            "are the "
            f"classes: {suggest_command(layout, root, class_level=2)}. If the outer folders are: --class-level 1"
        )
    largest, *rest = sizes.most_common()
    if (
        rest
        and len(inside[largest[0]]) > 1
        and (
            says_nothing(largest[0])
            or all(count < largest[1] / 4 and (count < 5 or not inside[name]) for name, count in rest)
        )
    ):
        raise ValueError(
            f"in {root}, {largest[0]!r} looks like the data, and {quote_some([name for name, _ in rest])} like no "
            "class. If so: "
            f"{suggest_command(layout, root / largest[0])}. If they are all classes: --class-level 1"
        )
    of_splits = [name for name in sizes if split_in(name)]
    parts = [name for name in sizes if names_a_part(name)] + of_splits * (len(set(map(split_in, of_splits))) > 1)
    if rest and 2 * len(parts) >= len(sizes):
        raise ValueError(
            f"in {root}, the folders {quote_some(parts)} do not look like classes, and no "
            f"table gives the labels. If one "
            f"does, as CSV: {suggest_command(layout, 'TABLE.csv', images=root / largest[0])}. If they are classes: "
            "--class-level 1"
        )
