"""Open images that have no labels, and leave out those that would carry a held-out image into training."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mixwell.checks import Array
from mixwell.config import DataSettings, LayoutSettings
from mixwell.data.dataset import ImageDataset, ImageSet, concatenate
from mixwell.data.group_hashes import GroupHash, group_columns, hash_groups, hash_key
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
from mixwell.data.words import is_group_name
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
    unknown: list[int] = np.flatnonzero(_lack_a_kind_of_group(groups, grouped)).tolist() if grouped else []
    if unknown:
        raise ValueError(
            f"The labelled images come in groups, going by {dataset.schema.groups}, but that is not known of "
            f"{count_of(len(unknown), 'unlabelled image')}, such as {paths[unknown[0]]}. An image of a held-out group "
            f"would inflate the scores. Add a table to {folder} that gives each file the same columns, or put the "
            "files in folders such as patient_12. If none of them is of a group in the labelled data, pass "
            "--new-groups (new_groups=True in Python)."
        )
    names = [str(path) for path in paths]
    labels = dataset.task.encode([[0]] * len(names), len(dataset.classes))
    images = ImageSet(names, names, labels, dataset.classes, groups, task=dataset.task)
    return dataclasses.replace(
        dataset, name=folder, splits={"train": images}, schema=Schema(labels="nowhere"), notes=list(listing.notes)
    )


def _find_groups(listing: Listing, labelled: ImageSet) -> list[str | None]:
    """Return each file's group keys, from any table that names it and from the folders on its path."""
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
    keys = [
        from_tables.get(path, []) + folder_keys for path, folder_keys in zip(files.paths, from_folders, strict=True)
    ]
    return [GROUP_SEPARATOR.join(image_keys) or None for image_keys in keys]


def _folder_groups(folders: Sequence[tuple[str, ...]], labelled: ImageSet) -> list[list[str]]:
    """Return the group keys on each path: names such as patient_12, and all those at a level that has a known id.

    A bare number could be a month or a batch, so it is an id only if the labelled data's folders are named so too.
    """
    columns_by_id: dict[GroupHash, set[str]] = defaultdict(set)
    for key in {key for group in set(labelled.groups) if group for key in group.split(GROUP_SEPARATOR)}:
        column, _, value = key.partition("=")
        if value and (column == OUTER_FOLDERS or not value.isdecimal()):
            columns_by_id[hash_key(value)].add(column)
    columns_by_level: dict[int, set[str]] = defaultdict(set)
    for names in set(folders):
        for level, name in enumerate(names):
            columns_by_level[level] |= columns_by_id[hash_key(name)]

    def keys_on(names: tuple[str, ...]) -> list[str]:
        of_columns = [f"{column}={name}" for level, name in enumerate(names) for column in columns_by_level[level]]
        return [*of_columns, *filter(is_group_name, names)]

    by_folder = {names: keys_on(names) for names in set(folders)}
    return [by_folder[names] for names in folders]


def _lack_a_kind_of_group(groups: Sequence[str | None], labelled: ImageSet) -> Array:
    """Return whether each image's groups leave some kind open, as a video's id does not say who the patient is."""
    kinds = {group.kind for hashes in hash_groups(list(set(labelled.groups))) for group in hashes}
    return np.array([not kinds <= {group.kind for group in hashes} for hashes in hash_groups(groups)], bool)


def _is_repeated(images: ImageSet, labelled: ImageSet) -> Array:
    """Return whether each image has the pixels of a labelled one, or of one before it."""
    _, first_rows = np.unique(images.digests, return_index=True)
    return np.isin(images.digests, labelled.digests) | ~np.isin(np.arange(len(images)), first_rows)
