"""Pictures on disk, labelled by the tables that lie with them or else by their folders."""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from mixwell.config import LayoutSettings
from mixwell.data.decode import has_picture_suffix, is_image_file
from mixwell.data.sources.annotations import Annotations, Surroundings, annotate
from mixwell.data.sources.columns import multi_label
from mixwell.data.sources.folders import read_folders
from mixwell.data.sources.listing import NONE, Listing, Sample, suggest_command
from mixwell.data.sources.tables import SUFFIXES
from mixwell.data.sources.tree import find_masks, walk
from mixwell.data.words import composed, split_in, words
from mixwell.text import join_words, quote_some

_MOST_TABLES = 50  # More files of one kind in a folder are one for each picture, such as captions or boxes.
_ANSWERS = {"prediction", "predictions", "preds", "submit"}


def read_table_file(file: Path, layout: LayoutSettings) -> Listing:
    """The pictures that one table names."""
    images = _beside(layout.images, file.parent, "folder")
    pictures = functools.cache(
        lambda: _without_masks(list(filter(is_image_file, walk(images or file.parent))), layout, [])
    )
    around = Surroundings(file, layout, pictures, images)
    if (found := annotate(file, around)) is None:
        raise ValueError(
            f"{file} needs a header with the columns 'path' and 'label', or names of pictures that lie with it. "
            f"Try: {suggest_command(layout, file, images='FOLDER', path_column='NAME', label_column='NAME')}"
        )
    if found.labels is None or not any(found.labels.values):
        raise ValueError(
            f"{file} has no labels that are plain to see. Try: {suggest_command(layout, file, label_column='NAME')}"
        )
    return _labelled(file, [found], [], around, [])


def read_tree(root: Path, files: Sequence[Path], layout: LayoutSettings) -> Listing:
    """A folder, given its `files`."""
    notes: list[str] = []
    images = _beside(layout.images, root, "folder")
    everything = list(filter(is_image_file, walk(images) if images else files))
    pictures = _without_masks(everything, layout, notes)
    around = Surroundings(root, layout, lambda: pictures, images)
    rest = [file for file in files if not has_picture_suffix(file.name)]
    candidates = _tables(root, rest, layout)
    tables = [own for file in candidates if (own := _annotate(file, around))]
    if layout.table not in (None, NONE) and not tables:
        raise ValueError(f"{layout.table} names none of the pictures in {images or root}")
    unread = [file for file in candidates if file not in {own.file for own in tables}]
    if lists := [file.name for file in unread if {"split", "test", "val"} & set(words(file.stem))]:
        notes.append(
            f"Passed over {quote_some(lists)}, in which no column names the pictures: a split there is not used."
        )
    tables = _first_of_numbered_sets(tables, notes)
    labelled = [own for own in tables if own.labels and any(own.labels.values)]
    for own in [own for own in labelled if _holds_no_truth(own)] if not all(map(_holds_no_truth, labelled)) else []:
        notes.append(f"Passed over {own.file.name}, which looks like answers or a template, not labels.")
        tables, labelled = ([table for table in kept if table is not own] for kept in (tables, labelled))
    for flag, role in (
        ("label", labelled),
        ("split", [t for t in tables if t.splits]),
        ("group", [t for t in tables if t.groups]),
    ):
        if (name := getattr(layout, f"{flag}_column")) not in (None, NONE) and not role:
            raise ValueError(f"no table in {root} both names its pictures and has a column {name!r}")
    used = {own.file for own in tables}
    if others := [
        file for file in rest if file not in used and not is_image_file(file) and file.parent != root and not images
    ]:
        notes.append(f"Passed over {len(others):,} files that are not pictures, such as {others[0]}.")
    if labelled:
        return _labelled(root, tables, pictures, around, notes)
    listing = read_folders(images or root, pictures, layout)
    listing.notes += notes
    _overlay(listing, tables, layout)
    return listing


def _first_of_numbered_sets(tables: list[Annotations], notes: list[str]) -> list[Annotations]:
    """train1.txt and test1.txt, beside train2.txt and test2.txt, are other splits of the same pictures."""
    sets: dict[int, list[Annotations]] = defaultdict(list)
    for table in tables:
        if table.split and (numbers := list(filter(str.isdecimal, words(table.file.stem)))):
            sets[int(numbers[-1])].append(table)
    first, *others = [sets[number] for number in sorted(sets)] or [[]]
    covered = {path for table in first for path in table.paths}
    again = [table for own in others for table in own if len(first) > 1 and covered.issuperset(table.paths)]
    if again:
        notes.append(f"Of several splits of the same pictures, took {join_words([own.file.name for own in first])}.")
    return [table for table in tables if all(table is not own for own in again)]


def _beside(name: str | None, folder: Path, kind: str) -> Path | None:
    """A path as typed, or else relative to the data."""
    if name is None:
        return None
    if found := next((path for path in (folder / name, Path(name).expanduser()) if path.exists()), None):
        return found
    raise ValueError(f"there is no {kind} {name!r}, here or in {folder}")


def _without_masks(pictures: list[Path], layout: LayoutSettings, notes: list[str]) -> list[Path]:
    if masks := set() if layout.keep_masks else find_masks(pictures):
        notes.append(f"Left out {len(masks):,} segmentation masks, such as {min(masks)}. --keep-masks keeps them.")
    return [path for path in pictures if path not in masks] if masks else pictures


def _tables(root: Path, files: Sequence[Path], layout: LayoutSettings) -> list[Path]:
    if layout.table is not None:
        return [] if layout.table == NONE else [_beside(layout.table, root, "table") or root]
    tables = [file for file in files if file.suffix.lower() in SUFFIXES and "submission" not in file.stem.lower()]
    tables = [file for file in tables if file.suffix.lower() != ".parquet" or file.stem == "metadata"]
    counts = Counter((file.parent, file.suffix) for file in tables)
    return [file for file in tables if counts[file.parent, file.suffix] <= _MOST_TABLES]


def _annotate(file: Path, around: Surroundings) -> Annotations | None:
    """A stray file that cannot be read is an error only if it mentions the pictures."""
    try:
        return annotate(file, around)
    except ValueError:
        with file.open("rb") as stream:
            start = stream.read(1 << 16).replace(b"\0", b"").decode(errors="ignore")
        cells = start.translate(str.maketrans(',;\t|"', "\n" * 5)).split("\n")
        if around.layout.table or sum(map(around.locator.knows, map(str.strip, cells))) > 1:
            raise
        return None


def _holds_no_truth(table: Annotations) -> bool:
    is_constant = table.labels is not None and len(set(table.labels.values)) == 1 and table.split in (None, "test")
    return is_constant or bool(_ANSWERS & set(words(table.file.stem)))


def _labelled(
    data: Path, tables: list[Annotations], pictures: Sequence[Path], around: Surroundings, notes: list[str]
) -> Listing:
    """The tables' pictures, and any others that lie in folders named after the tables' classes."""
    labels: dict[Path, list[str]] = defaultdict(list)
    sources = [table for table in tables if table.labels and any(table.labels.values)]
    for table in sources:
        own: dict[Path, list[str]] = defaultdict(list)
        for path, label in zip(table.paths, table.labels.values if table.labels else (), strict=True):
            own[path] += [label] if label and label not in own[path] else []
        if 10 * len(several := [path for path, found in own.items() if len(found) > 1]) > len(own):
            raise multi_label(f"{table.file} gives {several[0].name} the labels {quote_some(own[several[0]])}")
        if clash := next((path for path, found in own.items() if found and labels.get(path, found) != found), None):
            raise ValueError(
                f"{quote_some([str(other.file) for other in sources])} disagree on the label of {clash}. "
                f"Name the one to read: {suggest_command(around.layout, data, table=sources[0].file)}"
            )
        labels |= {path: found for path, found in own.items() if found}
    root = around.images or (data if data.is_dir() else data.parent)
    class_of = _class_folders(root, [*pictures, *labels], {label for own in labels.values() for label in own})
    if data.is_dir() and around.layout.table is None:
        if wrong := [path for path, own in labels.items() if class_of.get(path.parent, own[0]) not in own]:
            raise ValueError(
                f"{sources[0].file} gives {len(wrong):,} pictures another class than their folder, such as "
                f"{wrong[0]}, and "
                f"may be a model's answers. If the folders are right: "
                f"{suggest_command(around.layout, data, table=NONE)}. "
                f"If the table is: --table {sources[0].file}"
            )
        labels |= {path: [class_of[path.parent]] for path in pictures if path not in labels and path.parent in class_of}
    named = {path for table in sources for path in table.paths}
    if rest := [path for path in (*pictures, *named.difference(pictures)) if path not in labels]:
        notes.append(f"Left out {len(rest):,} pictures with no label, such as {min(rest)}.")
    origins = dict.fromkeys(table.labels.origin for table in sources if table.labels)
    origin = f"{join_words(list(origins))} of {quote_some([_relative(table.file, data) for table in sources])}"
    origin += f", and the folders of {len(labels.keys() - named):,} other pictures" * bool(labels.keys() - named)
    splits = {folder: _split_of(root, folder, class_of) for folder in {path.parent for path in labels}}
    splits = splits if len(set(splits.values()) - {None}) > 1 else {}
    samples = [
        Sample(str(path), str(path), label, splits.get(path.parent)) for path, own in labels.items() for label in own
    ]
    listing = Listing(str(data), samples, origin, "its folder", notes=notes)
    _overlay(listing, tables, around.layout)
    return listing


def _relative(path: Path, root: Path) -> str:
    return str(path.relative_to(root)) if root in path.parents else path.name


def _class_folders(root: Path, pictures: Sequence[Path], classes: set[str]) -> dict[Path, str]:
    """For each folder of pictures, its class: the name above it that is one, or that stands beside one."""
    folders = {path.parent for path in pictures if root in path.parent.parents}
    above = {own for folder in folders for own in (folder, *folder.parents) if root in own.parents}
    homes = {own.parent for own in above if composed(own.name) in classes and not split_in(own.name)}
    homes -= (
        {root}
        if any(own.parent == root and composed(own.name) not in classes and split_in(own.name) for own in above)
        else set()
    )
    found = {
        folder: [own.name for own in (folder, *folder.parents) if own.parent in homes and own in above]
        for folder in folders
    }
    return {folder: composed(names[-1]) for folder, names in found.items() if names}


def _split_of(root: Path, folder: Path, class_of: dict[Path, str]) -> str | None:
    names = folder.relative_to(root).parts if folder.is_relative_to(root) else folder.parts[-2:]
    return next(filter(None, (split_in(name) for name in names if composed(name) != class_of.get(folder))), None)


def _overlay(listing: Listing, tables: list[Annotations], layout: LayoutSettings) -> None:
    """Give the samples the splits and groups of the tables.

    A column overrules a file's name, which overrules a folder. But a test.csv is held out whatever its columns say, and
    folds are not used beside it.
    """
    splits: dict[str, str] = {}
    groups: dict[str, list[str]] = defaultdict(list)
    by_name = len({table.split for table in tables} - {None}) > 1 or any(sample.split for sample in listing.samples)
    has_held_out = by_name and any(own.split in ("val", "test") and own.labels for own in tables)
    has_held_out |= any(sample.split in ("val", "test") for sample in listing.samples)
    for table in sorted(tables, key=_weight):
        names, is_named = [str(path) for path in table.paths], layout.split_column is not None
        if table.splits and not (has_held_out and (table.split == "test" or (table.splits.are_folds and not is_named))):
            own = {
                name: split
                for name, split in sorted(zip(names, table.splits.values, strict=True), key=_test_last)
                if split
            }
            splits, listing.splits_from = splits | own, f"{table.splits.origin} of {table.file.name}"
        elif table.split and by_name:
            splits, listing.splits_from = splits | dict.fromkeys(names, table.split), "its table or folder"
        if table.groups:
            for name, group in zip(names, table.groups.values, strict=True):
                groups[name] += [group] if group else []
            listing.groups_from = join_words(
                list(dict.fromkeys(filter(None, [listing.groups_from, table.groups.origin])))
            )
    listing.samples = [
        s._replace(split=splits.get(s.name, s.split), group="\0".join(filter(None, [s.group, *groups[s.name]])) or None)
        for s in (listing.samples if tables else ())
    ] or listing.samples


def _weight(table: Annotations) -> tuple[bool, bool, bool]:
    """A competition's unlabelled test.csv may use the very ids of its train.csv, for other pictures."""
    return table.splits is not None, table.split != "test" or table.labels is not None, table.split != "train"


def _test_last(row: tuple[str, str | None]) -> int:
    """A picture that is listed in two splits belongs to the one that is held out."""
    return ("train", "val", "test").index(row[1] or "train")
