"""Make the splits that the data lacks, and keep linked images on one side."""

import dataclasses
import functools
import hashlib
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from mixwell.checks import Array
from mixwell.data.dataset import ImageDataset, ImageSet
from mixwell.data.grouping import Links
from mixwell.data.leaks import find_group_leaks, find_leaks
from mixwell.data.words import SPLITS
from mixwell.text import count_of, quote_some

_LEFT_OUT = "-"
_DEFAULT_FRACTIONS = {"test": 0.2, "val": 0.1}
_DEFAULT_MAX_IMAGES = {"test": 10_000, "val": 2_000}
_SHARED_GROUPS_ADVICE = (
    "If they are not real groups, pass --group-column none. If each split numbers its groups anew, or they are meant "
    "to be shared, pass --keep-leaks."
)


class SplitResult(NamedTuple):
    """The data with its final splits, and where each split comes from, in words."""

    data: ImageDataset
    origins: dict[str, str]


class TeacherSplits(NamedTuple):
    """Masks of the pooled images.

    Attributes:
        trained_on: The seen images that were more than validation images. The others may validate a student too.
        inherited: The images that become "val" and "test" if the data lacks those splits.
    """

    trained_on: Array
    inherited: dict[str, Array]


def complete_splits(
    data: ImageDataset,
    links: Links,
    val_fraction: float | None,
    test_fraction: float | None,
    seed: int,
    *,
    keep_leaks: bool = False,
    seen: Array | None = None,
    teacher: TeacherSplits | None = None,
    merge_val: bool = False,
) -> SplitResult:
    """Give scanned data a train split, and a test and a val split unless their fractions are 0.

    Args:
        data: The scanned data, with the splits that it has itself.
        links: The links among its pooled images.
        val_fraction: The share of the training images to hold out for val. By default a tenth, and at most 2,000.
        test_fraction: The share to hold out for test, before val. By default a fifth, and at most 10,000.
        seed: The seed that decides which images are held out.
        keep_leaks: Whether to keep the images that have a copy, or their group, in a later split.
        seen: Whether a model has been trained on each pooled image before. Those may be trained on but never scored.
        teacher: What a teacher did with the images, if the model is its student.
        merge_val: Whether the data's own val split joins train. That changes nothing about which images are test.
    """
    if "train" not in data.splits:
        raise ValueError(f"{data.name} has no training images. It has only {' and '.join(data.splits)} images.")
    pool, given_splits = data.pooled()
    pool = dataclasses.replace(pool, clusters=links.clusters(len(pool)))
    splits, notes = given_splits.astype("U5"), list(data.notes)
    seen = np.zeros(len(pool), bool) if seen is None else seen
    barred_from = {"test": seen, "val": seen if teacher is None else teacher.trained_on}

    origins = dict.fromkeys(data.splits, f"from {data.schema.splits}" if len(data.splits) > 1 else "")
    if scored_split(data, test_fraction) == "val":
        splits[splits == "val"] = "test"
        origins["test"] = f"the data's validation split, {origins.pop('val')}"
    elif merge_val and "val" in data.splits:
        if "test" not in data.splits and test_fraction:  # Hold out from the images that train has beside val.
            is_train = splits == "train"
            if not keep_leaks:
                is_train[np.concatenate([find_leaks(pool, splits, links), find_group_leaks(splits, links)])[:, 0]] = (
                    False
                )
            splits[_rows_to_hold_out(pool, is_train, seen, "test", test_fraction, seed)] = "test"
            origins["test"] = "held out of train"
        splits[splits == "val"] = "train"
        origins["train"] = f"with the data's validation split, {origins.pop('val')}"

    for split, is_inherited in (teacher.inherited if teacher else {}).items():
        rows = np.flatnonzero(is_inherited & (splits == "train") & ~barred_from[split])
        if split not in splits and len(rows):
            splits[rows], origins[split] = split, "the teacher's"

    leaked, leak_notes = _find_and_describe_leaks(data, pool, splits, links, keep_leaks)
    notes += leak_notes
    if not keep_leaks:
        splits[leaked] = _LEFT_OUT
    is_seen_and_scored = (barred_from["val"] & (splits == "val")) | (seen & (splits == "test"))
    if is_seen_and_scored.any():
        count = count_of(int(is_seen_and_scored.sum()), "image")
        notes.append(f"Left {count} out of val and test because the model has been trained on them before.")
        splits[is_seen_and_scored] = _LEFT_OUT

    train_classes = _classes_in(pool, splits == "train")
    if len(train_classes) < 2:
        found = f"only {quote_some(train_classes)}" if train_classes else "none"
        raise ValueError(f"Training needs images of two or more classes, but {data.name} has {found}.")

    has_own_val = "val" in splits
    for split, fraction in ("test", test_fraction), ("val", val_fraction):
        if split not in splits and fraction != 0:
            splits[_rows_to_hold_out(pool, splits == "train", barred_from[split], split, fraction, seed)] = split
            origins[split] = "held out of the images new to the model" if seen.any() else "held out of train"
    if "test" not in splits and test_fraction != 0:
        raise _no_test_split_error(data, links, seen)
    notes += _describe_missing_classes(pool, splits, train_classes)
    final = {split: pool.subset(np.flatnonzero(splits == split)) for split in SPLITS if split in splits}
    return SplitResult(dataclasses.replace(data, splits=final, notes=notes, has_own_val=has_own_val), origins)


def scored_split(data: ImageDataset, test_fraction: float | None) -> str:
    """Return the data's own split that becomes test. That is val if there is no other, as with other tools."""
    return "val" if "val" in data.splits and "test" not in data.splits and test_fraction is None else "test"


def hold_out(images: ImageSet, fraction: float, seed: int) -> Array:
    """Return a mask of the images to hold out: about `fraction` of each stratum, in whole clusters.

    Each class keeps at least one image, and gives at least one if it can. Clusters are ranked by a hash of the seed
    and their pixels, so the order of the files changes nothing.
    """
    # Duplicates count once, under the smallest of their strata.
    members: dict[int, dict[str, int]] = defaultdict(dict)
    for cluster, digest, stratum in zip(images.clusters.tolist(), images.digests, images.strata.tolist(), strict=True):
        members[cluster][digest] = min(stratum, members[cluster].get(digest, stratum))
    order = sorted(members, key=lambda cluster: hashlib.sha256(f"{seed} {min(members[cluster])}".encode()).digest())
    counts_in = functools.cache(lambda cluster: Counter(members[cluster].values()))
    totals = Counter(stratum for strata in members.values() for stratum in strata.values())
    targets = {stratum: min(max(round(fraction * total), 1), total - 1) for stratum, total in totals.items()}
    held: Counter[int] = Counter()
    chosen, below_target = set(), set(targets)
    # An image with several classes is in the stratum of only one. For the others, it may be the last or the only one.
    others = _classes_besides_stratum(images)
    class_totals = totals + Counter(index for indices in others.values() for index in indices.elements())
    held_classes: Counter[int] = Counter()

    def classes_in(cluster: int) -> Counter[int]:
        return counts_in(cluster) + others[cluster] if cluster in others else counts_in(cluster)

    def take_unless_last(cluster: int) -> None:
        counts = counts_in(cluster)
        if all(held_classes[index] + count < class_totals[index] for index, count in classes_in(cluster).items()):
            chosen.add(cluster)
            held.update(counts)
            held_classes.update(classes_in(cluster))
            below_target.difference_update(stratum for stratum in counts if held[stratum] >= targets[stratum])

    def change_in_error(stratum: int, count: int) -> float:
        gap = targets[stratum] - held[stratum]
        return (abs(gap - count) - abs(gap)) / totals[stratum]

    for cluster in order:  # Take each cluster that brings the strata closer to their targets.
        if below_target.isdisjoint(members[cluster].values()):
            continue
        if sum(change_in_error(stratum, count) for stratum, count in counts_in(cluster).items()) < 0:
            take_unless_last(cluster)
    if len(held_classes) < len(class_totals):  # Give each class that still has nothing its smallest cluster.
        for cluster in sorted(order, key=lambda cluster: len(members[cluster])):
            if cluster not in chosen and not all(held_classes[index] for index in classes_in(cluster)):
                take_unless_last(cluster)
    return np.isin(images.clusters, list(chosen))


def _classes_besides_stratum(images: ImageSet) -> dict[int, Counter[int]]:
    """Count each cluster's images of the classes that are not their stratum. Duplicates count once."""
    others: dict[int, Counter[int]] = defaultdict(Counter)
    rows = {digest: row for row, digest in enumerate(images.digests)}.values()
    clusters, strata = images.clusters.tolist(), images.strata.tolist()
    for row in rows:
        for index in images.task.class_indices(images.labels[row]):
            if index != strata[row]:
                others[clusters[row]][index] += 1
    return dict(others)


def _rows_to_hold_out(
    pool: ImageSet, is_train: Array, seen: Array, split: str, fraction: float | None, seed: int
) -> Array:
    """Return the training rows that become `split`. No cluster with an image that the model has seen is among them."""
    rows = np.flatnonzero(is_train & ~np.isin(pool.clusters, pool.clusters[seen]))
    num_train = np.sum(is_train)
    fraction = fraction or min(_DEFAULT_FRACTIONS[split], _DEFAULT_MAX_IMAGES[split] / int(num_train))
    if seen.any():  # Hold out as many images as of the whole data, but leave some new ones to train on.
        fraction = min(fraction * num_train / max(len(rows), 1), max(fraction, 0.5))
    return rows[hold_out(pool.subset(rows), fraction, seed)]


def _describe_missing_classes(pool: ImageSet, splits: Array, train_classes: list[str]) -> list[str]:
    """Return a note for each split that lacks a class which another one has."""
    notes = []
    for split, consequence in ("test", "the scores do not cover that"), ("val", "nothing is tuned on that"):
        classes = set(_classes_in(pool, splits == split))
        lacking = [name for name in train_classes if name not in classes]
        if classes and lacking:
            notes.append(f"The {split} split has no image of {quote_some(lacking)}, so {consequence}.")
    untrained = sorted(set(_classes_in(pool, np.isin(splits, SPLITS))) - set(train_classes))
    if untrained:
        notes.append(f"The train split has no image of {quote_some(untrained)}, so the model cannot learn that.")
    return notes


def _classes_in(pool: ImageSet, mask: Array) -> list[str]:
    """Return the names of the classes that the images under a mask have."""
    assert pool.classes is not None
    return [pool.classes[index] for index in np.flatnonzero(pool.task.class_counts(pool.labels[mask])).tolist()]


def _find_and_describe_leaks(
    data: ImageDataset, pool: ImageSet, splits: Array, links: Links, keep_leaks: bool
) -> tuple[Array, list[str]]:
    """Return the rows that have a copy or their group in a later split, and notes that count them.

    Raises:
        ValueError: If they are to be left out, and a class would then have no training images.
    """
    copies = find_leaks(pool, splits, links)[:, 0]
    members = np.setdiff1d(find_group_leaks(splits, links)[:, 0], copies)
    leaked = np.concatenate([copies, members])
    notes = []
    for split, later_splits in ("val", "test"), ("train", "val or test"):
        reasons = {
            f"a duplicate or near-duplicate in {later_splits}": copies,
            f"a group that is also in {later_splits}, going by {data.schema.groups}": members,
        }
        for reason, rows in reasons.items():
            count = int(np.sum(splits[rows] == split))
            if count and keep_leaks:
                notes.append(f"Kept {count_of(count, 'image')} in {split} with {reason}.")
            elif count:
                notes.append(f"Left {count_of(count, 'image')} out of {split} because of {reason}.")
    if keep_leaks:
        if len(members):
            notes[-1] += " Shared groups make the scores too optimistic."
        return leaked, notes
    if len(members):
        notes[-1] += f" {_SHARED_GROUPS_ADVICE}"

    is_train = splits == "train"
    remaining = set(_classes_in(pool, is_train & ~np.isin(np.arange(len(pool)), leaked)))
    lost = [name for name in _classes_in(pool, is_train) if name not in remaining]
    if lost:
        raise _nothing_left_error(data, lost if remaining else None, is_train[members].any())
    return leaked, notes


def _nothing_left_error(data: ImageDataset, lost_classes: list[str] | None, shares_groups: bool) -> ValueError:
    """Return the error for leaks that take all training images of some classes, or of all if they are None."""
    which = f"{quote_some(lost_classes)} in {data.name}" if lost_classes else data.name
    if shares_groups:
        return ValueError(
            f"No training image of {which} is left without those whose group is also in val or test, going by "
            f"{data.schema.groups}. Split the data by group, or remove its splits and mixwell will do so. "
            f"{_SHARED_GROUPS_ADVICE}"
        )
    return ValueError(
        f"No training image of {which} is left without those that are also in val or test. Add other images, or pass "
        "--keep-leaks (keep_leaks=True in Python) to accept scores that are too optimistic."
    )


def _no_test_split_error(data: ImageDataset, links: Links, seen: Array) -> ValueError:
    message = f"{data.name} has too few different images to hold any out for testing."
    if len(links.groups):
        message += f" There are too few groups in {data.schema.groups}. To ignore them, pass --group-column none."
    elif seen.any():
        message += " Images that the model has been trained on before cannot be held out."
    return ValueError(message)
