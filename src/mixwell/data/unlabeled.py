"""Open images that have no labels, and leave out those that would carry a held-out image into training."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mixwell.checks import Array
from mixwell.config import DataSettings, LayoutSettings
from mixwell.data.dataset import ImageDataset, ImageSet, concatenate
from mixwell.data.group_hashes import group_columns
from mixwell.data.grouping import find_links, share_an_original
from mixwell.data.layout import NONE, OUTER_FOLDERS, join_names
from mixwell.data.scan import scan
from mixwell.data.schema.context import DatasetContext
from mixwell.data.schema.groups import read_groups
from mixwell.data.schema.paths import find_candidates, find_path_column
from mixwell.data.schema.samples import GROUP_SEPARATOR
from mixwell.data.seen import SeenImages
from mixwell.data.sources import folder as folder_source
from mixwell.data.sources.base import DataInput
from mixwell.data.sources.listing import Listing
from mixwell.data.words import is_group_name, to_nfc
from mixwell.distributed import Runtime
from mixwell.runs.data_records import Schema
from mixwell.text import count_of, join_words


class UnlabeledImages(NamedTuple):
    """The scanned images that may be trained on, whose `labels` mean nothing; and a sentence that counts them."""

    images: ImageSet
    description: str


def open_unlabeled(
    folder: str, dataset: ImageDataset, held_out: Mapping[str, ImageSet], settings: DataSettings, runtime: Runtime
) -> UnlabeledImages:
    """Read the images in a folder at any depth.

    Args:
        folder: The folder, as the user gave it.
        dataset: The labelled data, in its final splits.
        held_out: The images that will be scored. Neither they, their near-duplicates nor their groups are returned.
        settings: Says whether to skip unreadable images, and whether the folder's groups are all new.
        runtime: Where the images are checked.
    """
    labelled, _ = dataset.pooled()
    has_groups = any(labelled.groups) and not settings.new_groups
    listed = _list_images(folder, labelled if has_groups else None, dataset)
    scanned = scan(listed, runtime, dataset.decode_options).readable(settings.skip_unreadable)
    images = scanned.splits["train"]

    scored = concatenate(list(held_out.values()))
    overlap = SeenImages().including([scored]).overlap(images, find_links(images), new_groups=not has_groups)
    is_copy = overlap.copies | share_an_original(images.names, scored.names)
    reasons = {
        f"copies or near-duplicates of {join_words(list(held_out), 'or')} images": is_copy,
        f"in a group with {join_words(list(held_out), 'or')} images": overlap.group_members,
        "labelled already, or repeated": _is_repeated(images, labelled),
    }
    is_kept, left_out = np.ones(len(images), bool), []
    for reason, applies in reasons.items():
        if (is_kept & applies).any():
            left_out.append(f"{(is_kept & applies).sum():,} as {reason}")
        is_kept &= ~applies
    if not is_kept.any():
        raise ValueError(
            f"No unlabelled image is left in {folder}: {join_words(left_out)} cannot be used. Give a folder of other "
            "images. If this one lies inside the labelled data, leave it out of that with --exclude."
        )
    sentences = [f"{count_of(int(is_kept.sum()), 'image')} in {Path(folder).resolve().name}.", *scanned.notes]
    if left_out:
        sentences.append(f"Left out {join_words(left_out)}.")
    return UnlabeledImages(images.subset(np.flatnonzero(is_kept)), " ".join(sentences))


def sample_unlabeled(folder: str, count: int, dataset: ImageDataset, runtime: Runtime) -> ImageSet:
    """Read at most `count` of the images in a folder, as those of `dataset` were read. They are not for training."""
    listed = _list_images(folder, None, dataset)
    sample = dataclasses.replace(listed, splits={"train": listed.splits["train"].sample(count, seed=0)})
    return scan(sample, runtime, dataset.decode_options).readable(skip_unreadable=True).splits["train"]


def _list_images(folder: str, grouped: ImageSet | None, dataset: ImageDataset) -> ImageDataset:
    """List the files. If the labelled images are `grouped`, each file must have a group too."""
    data = DataInput(folder)
    if not data.is_folder:
        raise ValueError(f"unlabeled must be a folder of images, but there is no folder {folder}")
    layout = LayoutSettings() if grouped else LayoutSettings(table=NONE)  # Only groups are read from tables.
    listing = folder_source.list_data(data, layout)
    assert listing.files is not None
    paths = listing.files.paths
    if not paths:
        raise ValueError(f"The unlabelled folder {folder} holds no images.")
    groups = _find_groups(listing, grouped) if grouped else []
    without_group = [path for path, group in zip(paths, groups, strict=False) if group is None]
    if without_group:
        raise ValueError(
            f"The labelled images come in groups, going by {dataset.schema.groups}, but the group of "
            f"{count_of(len(without_group), 'unlabelled image')} is unknown, such as {without_group[0]}. An image of "
            f"a held-out group would inflate the scores. Put each group's images in a folder with its name, or add "
            f"a table of file names and groups to {folder}. If none of them is of a group in the labelled data, pass "
            "--new-groups (new_groups=True in Python)."
        )
    names = [str(path) for path in paths]
    labels = dataset.task.encode([[0]] * len(names), len(dataset.classes))
    images = ImageSet(names, names, labels, dataset.classes, groups, task=dataset.task)
    return dataclasses.replace(
        dataset, name=folder, splits={"train": images}, schema=Schema(labels="nowhere"), notes=list(listing.notes)
    )


def _find_groups(listing: Listing, labelled: ImageSet) -> list[str | None]:
    """Return each file's group keys, from any table that names it, or else from the folders on its path."""
    assert listing.files is not None
    files, columns = listing.files, sorted(group_columns(labelled.groups) - {OUTER_FOLDERS})
    from_tables: dict[Path, list[str]] = {}
    for table in listing.tables:
        path_column = find_path_column(table, DatasetContext(files, LayoutSettings()))
        if path_column is None:
            continue
        groups = read_groups(table, join_names(columns), [path_column]) or read_groups(table, None, [path_column])
        if groups is None:
            continue
        for candidates, group in zip(find_candidates(table, path_column, files), groups.values, strict=True):
            for path in candidates if group else ():
                from_tables.setdefault(path, []).append(str(group))
    from_folders = _folder_groups([path.relative_to(files.root).parts[:-1] for path in files.paths], labelled)
    keys = [from_tables.get(path, folder_keys) for path, folder_keys in zip(files.paths, from_folders, strict=True)]
    return [GROUP_SEPARATOR.join(image_keys) or None for image_keys in keys]


def _folder_groups(folders: Sequence[tuple[str, ...]], labelled: ImageSet) -> list[list[str]]:
    """Return the group keys on each path. A level holds groups if any folder there is named like one, or as one is."""
    known_keys: dict[str, list[str]] = {}
    for key in {key for group in set(labelled.groups) if group for key in group.split(GROUP_SEPARATOR)}:
        known_keys.setdefault(to_nfc(key.rpartition("=")[2]).casefold(), []).append(key)

    def keys_of(name: str) -> list[str]:
        return known_keys.get(to_nfc(name).casefold(), [name] if is_group_name(name) else [])

    levels = {level for names in set(folders) for level, name in enumerate(names) if keys_of(name)}
    by_folder = {
        names: [key for level, name in enumerate(names) if level in levels for key in keys_of(name) or [name]]
        for names in set(folders)
    }
    return [by_folder[names] for names in folders]


def _is_repeated(images: ImageSet, labelled: ImageSet) -> Array:
    """Return whether each image has the pixels of a labelled one, or of one before it."""
    _, first_rows = np.unique(images.digests, return_index=True)
    return np.isin(images.digests, labelled.digests) | ~np.isin(np.arange(len(images)), first_rows)
