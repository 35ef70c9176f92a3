"""Bring scanned data into its final splits, which are either made anew or restored from a run folder."""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from mixwell.checks import Array
from mixwell.config import DataSettings
from mixwell.data.cross_validation import split_into_folds
from mixwell.data.dataset import ImageDataset
from mixwell.data.fingerprints import fingerprint, source_fingerprint
from mixwell.data.group_hashes import group_columns
from mixwell.data.grouping import Links
from mixwell.data.layout import OUTER_FOLDERS
from mixwell.data.scan import ScanResult
from mixwell.data.schema.on_disk import FOLDER_NAMES
from mixwell.data.split import TeacherSplits, complete_splits
from mixwell.data.summary import describe_splits, find_warnings, list_problems
from mixwell.runs.data_records import DataSummary, SplitRecord


class PreparedData(NamedTuple):
    """Data that is checked and split, and what a run folder records about it."""

    dataset: ImageDataset
    summary: DataSummary


def split_dataset(
    scanned: ScanResult,
    links: Links,
    settings: DataSettings,
    seen: Array | None = None,
    teacher: TeacherSplits | None = None,
) -> PreparedData:
    """Make the splits that the data lacks. `seen` and `teacher` are as for `complete_splits`."""
    listed = scanned.readable(settings.skip_unreadable)
    if settings.folds:
        dataset, origins = split_into_folds(listed, links, settings, seen)
    else:
        dataset, origins = complete_splits(
            listed,
            links,
            settings.val_fraction,
            settings.test_fraction,
            settings.split_seed,
            keep_leaks=settings.keep_leaks,
            seen=seen,
            teacher=teacher,
        )
    summary = DataSummary(
        name=dataset.name,
        fingerprint=fingerprint(dataset),
        source_fingerprint=source_fingerprint(listed),
        classes=dataset.classes,
        counts={name: len(images) for name, images in dataset.splits.items()},
        skipped=len(scanned.unreadable),
        notes=[*dataset.notes, *find_warnings(listed, links)],
        problems=list_problems(listed, links, dataset, len(scanned.unreadable)),
        understood=describe_splits(listed, links, dataset, origins),
        schema=dataset.schema,
        task=dataset.task.name,
        in_python=dataset.in_python,
    )
    return PreparedData(dataset, summary)


def restore_dataset(
    listed: ImageDataset, summary: DataSummary, splits: Mapping[str, SplitRecord]
) -> PreparedData | None:
    """Put scanned data into a stored run's splits. Return None if it is not the data that the run was trained on."""
    if summary.source_fingerprint is None:  # The earliest run folders have none, and they used every image.
        stored_digests = {digest for members in splits.values() for digest in members.digests}
        is_same_source = stored_digests == {digest for images in listed.splits.values() for digest in images.digests}
    else:
        is_same_source = summary.source_fingerprint == source_fingerprint(listed) or _has_same_files(listed, splits)
    dataset = _restore_splits(listed, summary.classes, splits) if is_same_source else None
    if dataset is None or fingerprint(dataset) != summary.fingerprint:
        return None
    summary = msgspec.structs.replace(
        summary, name=dataset.name, schema=dataset.schema, task=dataset.task.name, in_python=dataset.in_python
    )
    return PreparedData(dataset, summary)


def _has_same_files(listed: ImageDataset, stored: Mapping[str, SplitRecord]) -> bool:
    """Return whether only folders give the groups and splits, and every file is where it was.

    The data is then the same, even if this release infers other groups or splits from those folders.
    """
    if listed.schema.layout.folds:  # A table may give the folds, or may have given them.
        return False
    pool, splits = listed.pooled()
    has_table_splits = len(set(splits)) > 1 and listed.schema.splits != FOLDER_NAMES
    if listed.in_python or has_table_splits or group_columns(pool.groups) - {OUTER_FOLDERS}:
        return False
    stored_files = [file for members in stored.values() for file in zip(members.names, members.digests, strict=True)]
    return _without_common_prefix(stored_files) == _without_common_prefix([*zip(pool.names, pool.digests, strict=True)])


def _without_common_prefix(files: Sequence[tuple[str, str]]) -> set[tuple[str, str]]:
    length = len(os.path.commonprefix([name for name, _ in files]))  # noqa: RUF071
    return {(name[length:], digest) for name, digest in files}


def _restore_splits(
    data: ImageDataset, classes: Sequence[str], stored: Mapping[str, SplitRecord]
) -> ImageDataset | None:
    """Return the data in the stored splits and class order, or None if it has other classes or lacks an image."""
    if sorted(classes) != sorted(data.classes):
        return None
    pool, given_splits = data.pooled()
    pool = pool.remap_classes({name: index for index, name in enumerate(classes)}, classes, "The run")
    unused_rows: dict[str, list[int]] = defaultdict(list)
    for row, digest in enumerate(pool.digests):
        unused_rows[digest].append(row)
    restored, has_own_val = {}, False
    for split, members in stored.items():
        rows = []
        for digest in members.digests:
            duplicates = unused_rows[digest]
            if not duplicates:
                return None
            # Duplicates may differ in their labels, so the one in the same split is preferred.
            rows.append(next((row for row in duplicates if given_splits[row] == split), duplicates[0]))
            duplicates.remove(rows[-1])
        clusters = np.array(members.clusters or range(len(rows)))
        folds = np.array(members.folds) if members.folds else ()
        restored[split] = dataclasses.replace(pool.subset(rows), clusters=clusters, folds=folds)
        if split == "val":
            has_own_val = bool(np.all(given_splits[rows] == "val"))
    return dataclasses.replace(data, splits=restored, has_own_val=has_own_val)
