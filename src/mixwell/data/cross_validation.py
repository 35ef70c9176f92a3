"""Split data for cross-validation: a train split in folds, which are the data's own if it has any, and a test split."""

import dataclasses

import numpy as np

from mixwell.checks import Array
from mixwell.config import DataSettings
from mixwell.data.dataset import ImageDataset, ImageSet
from mixwell.data.folds import assign_folds, check_trainable, describe_missing_classes, unite_clusters
from mixwell.data.grouping import Links
from mixwell.data.schema.samples import NO_FOLD
from mixwell.data.split import SplitResult, complete_splits, scored_split
from mixwell.text import count_of

_IGNORE_ADVICE = "To ignore the data's columns of folds and splits, pass --split-column none."


def split_into_folds(data: ImageDataset, links: Links, settings: DataSettings, seen: Array | None) -> SplitResult:
    """Put every scanned image that is not test into one of `settings.folds` folds of the train split.

    There is no test split if the data's own folds cover every image and the user asks for none. `seen` marks the pooled
    images that a model has been trained on before.
    """
    num_folds, test_fraction = settings.folds, settings.test_fraction
    assert num_folds is not None
    if settings.val_fraction:
        raise ValueError("Give folds or val_fraction, not both: cross-validation validates on each fold in turn.")
    if seen is not None and seen.any():
        raise ValueError(
            f"Cannot cross-validate on {data.name}, because every fold is scored, and the model has been trained on "
            f"{seen.sum():,} of these images or on their groups. Leave out --folds, or start from another model."
        )
    pool, given_splits = data.pooled()
    if data.fold_origin and NO_FOLD not in pool.folds and "test" not in data.splits and test_fraction is None:
        test_fraction = 0
    not_test = pool.subset(np.flatnonzero(given_splits != scored_split(data, test_fraction)))
    numbers = _own_fold_numbers(not_test, num_folds, data.fold_origin)

    data, origins = complete_splits(
        data, links, 0, test_fraction, settings.split_seed, keep_leaks=settings.keep_leaks, merge_val=True
    )
    train = data.splits["train"]
    if len(numbers):
        folds, notes = _read_own_folds(train, numbers, settings, data.fold_origin)
        origin = f"{num_folds} folds from {data.fold_origin}"
    else:
        folds, notes = assign_folds(train, num_folds, settings.split_seed), []
        origin = f"{num_folds} stratified folds made by mixwell"
    origins["train"] = "; ".join(filter(None, [origins["train"], origin]))
    splits = {name: dataclasses.replace(images, folds=()) for name, images in data.splits.items()}
    splits["train"] = dataclasses.replace(train, folds=folds)
    notes = [*data.notes, *notes, *describe_missing_classes(train, folds, data.classes)]
    return SplitResult(dataclasses.replace(data, splits=splits, notes=notes), origins)


def _own_fold_numbers(images: ImageSet, num_folds: int, origin: str) -> Array:
    """Return the sorted numbers of the data's own folds, which are none if it gives no fold to any of these images."""
    numbers = np.setdiff1d(images.folds, [NO_FOLD])
    if not len(numbers):
        return numbers
    without = np.flatnonzero(images.folds == NO_FOLD)
    if len(without):
        raise ValueError(
            f"There is no fold in {origin} for {count_of(len(without), 'image')} outside the test split, such as "
            f"{images.names[without[0]]}. Give each a fold, or mark it as test in a column of splits. {_IGNORE_ADVICE}"
        )
    if len(numbers) != num_folds:
        advice = f"Pass --folds {len(numbers)} to use them. " if len(numbers) > 1 else ""
        raise ValueError(
            f"--folds is {num_folds}, but the images outside the test split have {count_of(len(numbers), 'fold')} in "
            f"{origin}. {advice}{_IGNORE_ADVICE}"
        )
    return numbers


def _read_own_folds(train: ImageSet, numbers: Array, settings: DataSettings, origin: str) -> tuple[Array, list[str]]:
    """Return the data's folds counted from 0, in whole clusters unless leaks are kept, and a note on what crossed."""
    given = np.searchsorted(numbers, train.folds)
    united = unite_clusters(train, given, settings.split_seed)
    folds = given if settings.keep_leaks else united
    empty = np.setdiff1d(numbers, numbers[folds])
    if len(empty):
        cause = "those of its images that remain have their groups or near-duplicates mostly in other folds"
        if empty[0] not in train.folds:
            cause = "all its images are in the test split, or share a group or a near-duplicate with it"
        raise ValueError(
            f"Fold {empty[0]} of {origin} would be empty, because {cause}. {_IGNORE_ADVICE} If the folds are meant to "
            "share groups or images, pass --keep-leaks."
        )
    check_trainable(train, folds)
    moved = np.flatnonzero(united != given)
    if not len(moved):
        return folds, []
    images = f"{count_of(len(moved), 'image')}, such as {train.names[moved[0]]},"
    if settings.keep_leaks:
        note = (
            f"Kept {images} in another fold than their group or near-duplicates. That makes the scores too optimistic."
        )
    else:
        note = f"Moved {images} to the fold that holds most of their group or near-duplicates."
    return folds, [note]
