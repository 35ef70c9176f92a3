"""Make the splits that the data lacks, and keep what belongs together on one side."""

import dataclasses
import functools
import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mixwell.checks import Array
from mixwell.data.dataset import ImageDataset, ImageSet
from mixwell.data.dedup import components
from mixwell.data.grouping import Links
from mixwell.data.words import SPLITS
from mixwell.runs.data_records import Members
from mixwell.text import quote_some

_LEFT_OUT = "-"


class Split(NamedTuple):
    """The data with its final splits, and in words where each came from."""

    data: ImageDataset
    origins: dict[str, str]


def hold_out(images: ImageSet, fraction: float, seed: int) -> Array:
    """Which images to hold out: about `fraction` of each class, in whole clusters.

    Each class keeps at least one picture, and gives at least one if it can. Clusters are ranked by a hash of the seed
    and their pixels, so reordering files changes nothing.
    """
    pictures: dict[int, dict[str, int]] = defaultdict(dict)
    for cluster, digest, label in zip(images.clusters.tolist(), images.digests, images.labels.tolist(), strict=True):
        pictures[cluster][digest] = min(label, pictures[cluster].get(digest, label))
    order = sorted(pictures, key=lambda cluster: hashlib.sha256(f"{seed} {min(pictures[cluster])}".encode()).digest())
    counts = functools.cache(lambda cluster: Counter(pictures[cluster].values()))
    totals = Counter(label for own in pictures.values() for label in own.values())
    wanted = {label: min(max(round(fraction * total), 1), total - 1) for label, total in totals.items()}
    held: Counter[int] = Counter()
    chosen, short = set(), set(wanted)

    def take(cluster: int) -> None:
        if all(held[label] + count < totals[label] for label, count in counts(cluster).items()):
            chosen.add(cluster)
            held.update(counts(cluster))
            short.difference_update(label for label in counts(cluster) if held[label] >= wanted[label])

    for cluster in order:  # Take each that brings the classes' shares closer to what is wanted.
        if short.isdisjoint(pictures[cluster].values()):
            continue
        gaps = ((wanted[label] - held[label], count, totals[label]) for label, count in counts(cluster).items())
        if sum((abs(gap - count) - abs(gap)) / total for gap, count, total in gaps) < 0:
            take(cluster)
    for cluster in sorted(order, key=lambda cluster: len(pictures[cluster])) if len(+held) < len(totals) else ():
        if cluster not in chosen and not all(held[label] for label in counts(cluster)):
            take(cluster)
    return np.isin(images.clusters, list(chosen))


def leaks(pool: ImageSet, splits: Array, links: Links) -> Array:
    """The `(N, 2)` pairs in which the first image is a copy of the second, which lies in a later split.

    A near-duplicate counts only under the same label. Under another, telling the two apart is the task.
    """
    near = np.concatenate([links.near, links.sources])
    near = near[pool.labels[near[:, 0]] == pool.labels[near[:, 1]]]
    cluster = components(len(pool), np.concatenate([links.equal, near]))
    rank = np.array([SPLITS.index(s) for s in splits])
    last = np.zeros(cluster.max() + 1, np.int64)
    order = np.argsort(rank, kind="stable")
    last[cluster[order]] = order
    rows = np.flatnonzero(rank < rank[last[cluster]])
    return np.stack([rows, last[cluster[rows]]], axis=1)


def complete(
    data: ImageDataset,
    links: Links,
    val_fraction: float | None,
    test_fraction: float | None,
    seed: int,
    *,
    keep_leaks: bool = False,
    seen: Array | None = None,
) -> Split:
    """Scanned data with a train and a test split, and a val split unless `val_fraction` is 0.

    By default a fifth (at most 10,000) is held out for test, and a tenth (at most 2,000) of the rest for val.
    `seen` marks the images that a model has been trained on before, which may be trained on again but never scored.
    """
    if "train" not in data.splits:
        raise ValueError(f"{data.name} has no training images, only {' and '.join(data.splits)}")
    (pool, given), notes = data.pooled(), list(data.notes)
    pool, splits = dataclasses.replace(pool, clusters=links.clusters(len(pool))), given.astype("U5")
    origins = dict.fromkeys(data.splits, data.schema.splits if len(data.splits) > 1 else "")
    if "val" in data.splits and "test" not in data.splits and test_fraction is None:  # The score that others report.
        splits[splits == "val"], origins["test"] = "test", f"the data's validation split, by {origins.pop('val')}"
    leaked = leaks(pool, splits, links)[:, 0]
    for name, others in ("val", "test"), ("train", "val or test"):
        if count := np.sum(splits[leaked] == name):
            notes.append(
                f"Kept {count:,} images in {name} that are also in {others}, or nearly so."
                if keep_leaks
                else f"Left {count:,} images out of {name} because they are also in {others}, or nearly so."
            )
    splits[leaked[: 0 if keep_leaks else None]] = _LEFT_OUT
    if shared := len(np.unique(components(len(pool), links.groups)[_across(links.groups, given)])):
        notes.append(
            f"The data's own splits share {shared:,} of the groups in {data.schema.groups}, which flatters the scores."
        )
    seen = np.zeros(len(pool), bool) if seen is None else seen
    if count := np.sum(scored := seen & np.isin(splits, ("val", "test"))):
        notes.append(f"Left {count:,} images out of val and test because the model has been trained on them before.")
        splits[scored] = _LEFT_OUT
    if len(present := np.unique(pool.labels[splits == "train"])) < 2:
        found = f"only {data.classes[present[0]]!r}" if len(present) else "none that are not also in val or test"
        raise ValueError(f"training needs images of two or more classes, but {data.name} has {found}")

    for name, fraction, default, most in (("test", test_fraction, 0.2, 10_000), ("val", val_fraction, 0.1, 2_000)):
        if name not in splits and fraction != 0:
            rows = np.flatnonzero((splits == "train") & ~np.isin(pool.clusters, pool.clusters[seen]))
            share = fraction or min(default, most / int(np.sum(splits == "train")))
            if seen.any():  # As many as of all the data, but some of what is new is there to be trained on.
                share = min(share * np.sum(splits == "train") / max(len(rows), 1), max(share, 0.5))
            splits[rows[hold_out(pool.subset(rows), share, seed)]] = name
            origins[name] = "held out of train" + " and what the model has not seen" * bool(seen.any())
    if "test" not in splits:
        why = f". Its groups, from {data.schema.groups}, are too few: pass --group-column none" * bool(
            len(links.groups)
        )
        why = why or " that the model has not been trained on before" * bool(seen.any())
        raise ValueError(f"{data.name} has too few different images to hold any out for testing{why}")
    if untested := [data.classes[k] for k in np.setdiff1d(present, pool.labels[splits == "test"])]:
        notes.append(f"The test split has no image of {quote_some(untested)}, so the scores say nothing of that.")
    final = {name: pool.subset(np.flatnonzero(splits == name)) for name in SPLITS if name in splits}
    return Split(dataclasses.replace(data, splits=final, notes=notes), origins)


def _across(pairs: Array, splits: Array) -> Array:
    return pairs[splits[pairs[:, 0]] != splits[pairs[:, 1]], 0]


def _hashed(content: object) -> str:
    return hashlib.sha256(ascii(content).encode()).hexdigest()[:16]


def fingerprint(data: ImageDataset) -> str:
    """A hash of every picture, label and split, in order. It does not depend on where the files are."""
    return _hashed(
        (data.classes, [(name, list(own.digests), own.labels.tolist()) for name, own in data.splits.items()])
    )


def source_fingerprint(data: ImageDataset) -> str:
    """The same for data as it was listed, with its groups, in any order."""
    pool, splits = data.pooled()
    return _hashed(sorted(zip(pool.digests, pool.labels.tolist(), splits.tolist(), map(str, pool.groups), strict=True)))


def restore(
    data: ImageDataset, classes: Sequence[str], stored: Mapping[str, Members], *, whole: bool
) -> ImageDataset | None:
    """Scanned data in a stored run's splits. None if it lacks some of them, or with `whole` holds other pictures."""
    if sorted(classes) != sorted(data.classes):
        return None
    pool, origins = data.pooled()
    pool = pool.remap_classes({name: k for k, name in enumerate(classes)}, classes, "the run")
    rows_of: dict[str, list[int]] = defaultdict(list)
    for row, digest in enumerate(pool.digests):
        rows_of[digest].append(row)
    if whole and rows_of.keys() != {digest for members in stored.values() for digest in members.digests}:
        return None
    restored = {}
    for name, members in stored.items():
        rows = []
        for digest in members.digests:
            if not (free := rows_of[digest]):
                return None
            rows.append(next((row for row in free if origins[row] == name), free[0]))  # Copies may differ in label.
            free.remove(rows[-1])
        restored[name] = dataclasses.replace(pool.subset(rows), clusters=np.array(members.clusters or range(len(rows))))
    return dataclasses.replace(data, splits=restored)
