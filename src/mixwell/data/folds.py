"""Divide images into the folds of a cross-validation: stratified, and in whole clusters."""

import dataclasses
import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from mixwell.checks import Array
from mixwell.data.dataset import ImageDataset, ImageSet, concatenate
from mixwell.text import count_of, quote_some

DEFAULT_NUM_FOLDS = 5
_GROUPS_ADVICE = " If the groups are not real, pass --group-column none."


def assign_folds(images: ImageSet, num_folds: int, seed: int) -> Array:
    """Return each image's fold, from 0. Each fold gets whole clusters, and about an equal share of each stratum.

    A hash of the seed and its pixels gives each cluster a preferred fold, which it gets if that has room. So the order
    of the files changes nothing, and most images keep their fold when a few are added.

    Raises:
        ValueError: If there are fewer clusters than folds, or the images outside some fold cannot be trained on.
    """
    hashes = _hash_clusters(images, seed)
    if len(hashes) < num_folds:
        raise ValueError(
            f"Cannot make {num_folds} folds from {count_of(len(images), 'image')} in {count_of(len(hashes), 'group')}, "
            "counting each set of near-duplicates and each unrelated image as one group. Ask for fewer folds, or add "
            f"images.{_GROUPS_ADVICE if any(images.groups) else ''}"
        )
    clusters = images.clusters.tolist()
    members: dict[int, dict[int, int]] = defaultdict(dict)
    for (cluster, stratum), count in sorted(Counter(zip(clusters, _pool_lone_strata(images), strict=True)).items()):
        members[cluster][stratum] = count
    sizes = Counter(clusters)
    overall = _Quota(num_folds)
    quotas: dict[int, _Quota] = defaultdict(lambda: _Quota(num_folds))
    for cluster, counts in members.items():
        overall.expect(sizes[cluster])
        for stratum, count in counts.items():
            quotas[stratum].expect(count)

    fold_of = {}
    for cluster in sorted(members, key=lambda cluster: (-sizes[cluster], hashes[cluster])):
        parts = [(quotas[stratum], count) for stratum, count in members[cluster].items()]
        fold = fold_of[cluster] = _choose_fold(parts, overall, sizes[cluster], hashes[cluster])
        for quota, count in *parts, (overall, sizes[cluster]):
            quota.place(fold, count)
    folds = np.array([fold_of[cluster] for cluster in clusters], np.int64)
    check_trainable(images, folds)
    return folds


def default_folds(images: ImageSet, seed: int) -> Array | None:
    """Return five folds, or fewer if the clusters are too few, or None if the images cannot be cross-validated."""
    for num_folds in range(DEFAULT_NUM_FOLDS, 1, -1):
        with suppress(ValueError):
            return assign_folds(images, num_folds, seed)
    return None


def cross_validated_images(dataset: ImageDataset) -> ImageSet:
    """Return the images of train and then of val, which cross-validation uses alike."""
    return concatenate([images for split, images in dataset.splits.items() if split != "test"])


def with_default_folds(dataset: ImageDataset, seed: int) -> ImageDataset | None:
    """Return the data with folds on train and val, or None if it has none and they cannot be made."""
    pool = cross_validated_images(dataset)
    folds = pool.folds if len(pool.folds) else default_folds(pool, seed)
    if folds is None:
        return None
    splits = dict(dataset.splits)
    for split, split_folds in zip(("train", "val"), np.split(folds, [len(splits["train"])]), strict=True):
        if split in splits:
            splits[split] = dataclasses.replace(splits[split], folds=split_folds)
    return dataclasses.replace(dataset, splits=splits)


def unite_clusters(images: ImageSet, folds: Array, seed: int) -> Array:
    """Return the folds with each cluster moved whole into the fold that holds most of it. A hash breaks ties."""
    clusters, hashes = images.clusters.tolist(), _hash_clusters(images, seed)
    counts: dict[int, Counter[int]] = defaultdict(Counter)
    for cluster, fold in zip(clusters, folds.tolist(), strict=True):
        counts[cluster][fold] += 1
    fold_of = {}
    for cluster, by_fold in counts.items():
        most = max(by_fold.values())
        tied = sorted(fold for fold, count in by_fold.items() if count == most)
        fold_of[cluster] = tied[hashes[cluster] % len(tied)]
    return np.array([fold_of[cluster] for cluster in clusters], np.int64)


def check_trainable(images: ImageSet, folds: Array) -> None:
    """Raise an error unless the images outside each fold are two or more, and have two or more classes."""
    counts = _class_counts_by_fold(images, folds)
    for fold, outside in enumerate(counts.sum(0) - counts):
        if np.count_nonzero(outside) < 2 or np.sum(folds != fold) < 2:
            names = images.classes or [str(index) for index in range(len(outside))]
            absent = [names[index] for index in np.flatnonzero((outside == 0) & (counts[fold] > 0)).tolist()]
            cause = f"one fold holds every image of {quote_some(absent)}" if absent else "there are too few images"
            raise ValueError(
                "Cross-validation needs images of two or more classes to train on outside each fold, but "
                f"{cause}. Add unrelated images, or leave out --folds.{_GROUPS_ADVICE if any(images.groups) else ''}"
            )


def is_class_learnt(images: ImageSet) -> Array:
    """Return whether each image's stratum also has images in another fold, from which a model could learn it."""
    strata = images.strata
    strata_by_fold = np.unique(np.stack([strata, images.folds]), axis=1)[0]
    return np.bincount(strata_by_fold)[strata] > 1


def describe_missing_classes(images: ImageSet, folds: Array, classes: Sequence[str]) -> list[str]:
    """Return notes on the classes that lie within one fold, and on the others that some fold lacks."""
    counts = _class_counts_by_fold(images, folds)
    num_folds_with = np.count_nonzero(counts, axis=0)
    in_one = [classes[index] for index in np.flatnonzero(num_folds_with == 1).tolist()]
    is_in_some = (num_folds_with > 1) & (num_folds_with < len(counts))
    in_some = [classes[index] for index in np.flatnonzero(is_in_some).tolist()]
    notes = []
    if in_one:
        notes.append(
            f"Only one group or fold has images of {quote_some(in_one)}, so cross-validation scores them with a model "
            "that never saw their class."
        )
    if in_some:
        notes.append(f"Some of the {len(counts)} folds have no image of {quote_some(in_some)}.")
    return notes


class _Quota:
    """How the images of one stratum, or all images, are spread over the folds so far."""

    def __init__(self, num_folds: int) -> None:
        self.counts = [0] * num_folds
        self._num_images = self._clusters_left = 0

    def expect(self, count: int) -> None:
        """Announce a cluster with this many of the images."""
        self._num_images += count
        self._clusters_left += 1

    def place(self, fold: int, count: int) -> None:
        """Put an announced cluster into a fold."""
        self.counts[fold] += count
        self._clusters_left -= 1

    def starves(self, fold: int) -> bool:
        """Return whether putting the next cluster into this fold leaves too few for the folds that have none."""
        return self.counts[fold] > 0 and self._clusters_left <= self.counts.count(0)

    def overflow(self, fold: int, count: int) -> float:
        """Return the fraction of all the images by which `count` more would take a fold further past its share."""
        share = self._num_images / len(self.counts)
        return min(max(self.counts[fold] + count - share, 0), count) / self._num_images


def _choose_fold(parts: Sequence[tuple[_Quota, int]], overall: _Quota, size: int, cluster_hash: int) -> int:
    """Return the best fold for a cluster with so many images of each stratum. Of equals, its hash prefers one."""
    num_folds, costs = len(overall.counts), {}
    for offset in range(num_folds):
        fold = (cluster_hash + offset) % num_folds
        costs[fold] = (
            overall.starves(fold),
            sum(quota.starves(fold) for quota, _ in parts),
            sum(quota.overflow(fold, count) for quota, count in parts),
            overall.overflow(fold, size),
        )
        if not any(costs[fold]):
            return fold
    return min(costs, key=costs.__getitem__)


def _hash_clusters(images: ImageSet, seed: int) -> dict[int, int]:
    """Return a hash of the seed and each cluster's smallest digest. It is unrelated to the hash that holds out."""
    smallest: dict[int, str] = {}
    for cluster, digest in zip(images.clusters.tolist(), images.digests, strict=True):
        smallest[cluster] = min(digest, smallest.get(cluster, digest))
    return {
        cluster: int.from_bytes(hashlib.sha256(f"fold {seed} {digest}".encode()).digest())
        for cluster, digest in smallest.items()
    }


def _pool_lone_strata(images: ImageSet) -> list[int]:
    """Return the strata, with those that lie within one cluster joined as -1, so that they spread over the folds."""
    strata = images.strata.tolist()
    num_clusters = Counter(stratum for stratum, _ in set(zip(strata, images.clusters.tolist(), strict=True)))
    return [stratum if num_clusters[stratum] > 1 else -1 for stratum in strata]


def _class_counts_by_fold(images: ImageSet, folds: Array) -> Array:
    """Return the `(folds, classes)` numbers of images."""
    num_classes = len(images.class_counts())
    by_fold = [images.labels[folds == fold] for fold in range(folds.max() + 1)]
    return np.stack([images.task.class_counts(labels, num_classes) for labels in by_fold])
