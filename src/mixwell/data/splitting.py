"""Make the splits that the data lacks, and keep each picture on one side."""

import dataclasses
import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from mixwell.data.index import SPLITS, Data, ImageSet, joined


def hold_out(images: ImageSet, fraction: float, seed: int) -> tuple[ImageSet, ImageSet]:
    """(kept, held out), with about `fraction` of each class held out and all copies of a picture together.

    Each class keeps at least one picture, and gives at least one if it has two. Pictures are ranked by a hash
    of the seed and their pixels, so renaming or reordering files changes nothing.
    """
    label_of: dict[str, int] = {}
    for digest, label in zip(images.digests, images.labels.tolist(), strict=True):
        label_of[digest] = min(label, label_of.get(digest, label))
    by_class = defaultdict(list)
    for digest, label in label_of.items():
        by_class[label].append(digest)
    held: set[str] = set()
    for digests in by_class.values():
        digests.sort(key=lambda digest: hashlib.sha256(f"{seed} {digest}".encode()).digest())
        held.update(digests[: min(max(round(fraction * len(digests)), 1), len(digests) - 1)])
    is_held = np.array([digest in held for digest in images.digests])
    return images.subset(np.flatnonzero(~is_held)), images.subset(np.flatnonzero(is_held))


def complete(data: Data, val_fraction: float | None, test_fraction: float | None, seed: int) -> Data:
    """Scanned data with a train and a test split, and a val split unless `val_fraction` is 0.

    By default a fifth (at most 10,000) is held out for test, and a tenth (at most 2,000) of the rest for val.
    """
    if "train" not in data.splits:
        raise ValueError(f"{data.name} has no training images, only {' and '.join(data.splits)}")
    classes, notes = data.classes, list(data.notes)
    splits = {name: dataclasses.replace(images, classes=classes) for name, images in data.splits.items()}

    for name, others in ("val", ["test"]), ("train", ["val", "test"]):
        taken = {digest for other in others if other in splits for digest in splits[other].digests}
        if name in splits and (leaks := sum(digest in taken for digest in splits[name].digests)):
            splits[name] = splits[name].subset([i for i, d in enumerate(splits[name].digests) if d not in taken])
            notes.append(f"Left {leaks} images out of {name} because they are also in {' or '.join(others)}.")
    if len(present := np.unique(splits["train"].labels)) < 2:
        found = f"only {classes[present[0]]!r}" if len(present) else "none that are not also in val or test"
        raise ValueError(f"training needs images of two or more classes, but {data.name} has {found}")

    for name, fraction, default, most in (("test", test_fraction, 0.2, 10_000), ("val", val_fraction, 0.1, 2_000)):
        if name not in splits and fraction != 0:
            share = fraction or min(default, most / len(splits["train"]))
            splits["train"], splits[name] = hold_out(splits["train"], share, seed)
            notes.append(f"Held out {len(splits[name]):,} training images as {name}.")
    if not splits.get("test"):
        raise ValueError(f"{data.name} has too few different images to hold any out for testing")
    if untested := [classes[k] for k in np.setdiff1d(present, splits["test"].labels)]:
        notes.append(f"The test split has no image of {len(untested)} classes, such as {untested[0]!r}.")
    return dataclasses.replace(data, splits={name: splits[name] for name in SPLITS if splits.get(name)}, notes=notes)


def fingerprint(data: Data) -> str:
    """A hash of every picture, label and split, in order. It does not depend on where the files are."""
    parts = [(name, list(images.digests), images.labels.tolist()) for name, images in data.splits.items()]
    return hashlib.sha256(ascii((data.classes, parts)).encode()).hexdigest()[:16]


def restore(data: Data, classes: Sequence[str], splits: Mapping[str, Sequence[str]]) -> Data | None:
    """Scanned data in a stored run's splits, given as digests. None if it does not hold just those pictures."""
    if sorted(classes) != sorted(data.classes):
        return None
    index = {name: k for k, name in enumerate(classes)}
    parts = [dataclasses.replace(images, classes=data.classes) for images in data.splits.values()]
    pool = joined(parts).relabelled(index, classes, "the run")
    origins = np.repeat(list(data.splits), [len(images) for images in parts])
    rows_of: dict[str, list[int]] = defaultdict(list)
    for row, digest in enumerate(pool.digests):
        rows_of[digest].append(row)
    if rows_of.keys() != {digest for digests in splits.values() for digest in digests}:
        return None
    restored = {}
    for name, digests in splits.items():
        rows = []
        for digest in digests:
            if not (free := rows_of[digest]):
                return None
            rows.append(next((row for row in free if origins[row] == name), free[0]))  # Copies may differ in label.
            free.remove(rows[-1])
        restored[name] = pool.subset(rows)
    return dataclasses.replace(data, splits=restored)
