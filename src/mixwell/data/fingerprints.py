"""Hashes by which a run folder recognises its data. Stored folders depend on every detail of them."""

import hashlib

from mixwell.data.dataset import ImageDataset


def fingerprint(data: ImageDataset) -> str:
    """Return a hash of every image, label and split, in order. It does not depend on where the files are."""
    splits = [
        (split, list(images.digests), images.task.to_json(images.labels)) for split, images in data.splits.items()
    ]
    return _hash((data.classes, splits))


def source_fingerprint(data: ImageDataset) -> str:
    """Return a hash of the data as it was listed, with its groups and folds. The order of the images is ignored."""
    pool, splits = data.pooled()
    columns = [pool.digests, pool.task.to_json(pool.labels), splits.tolist(), map(str, pool.groups)]
    if len(pool.folds):
        columns.append(pool.folds.tolist())
    return _hash(sorted(zip(*columns, strict=True)))


def _hash(content: object) -> str:
    return hashlib.sha256(ascii(content).encode()).hexdigest()[:16]
