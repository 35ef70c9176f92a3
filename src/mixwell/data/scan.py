"""Read every image once: what is damaged, how large the rest are, and which are the same picture."""

import dataclasses
import functools
import hashlib
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from mixwell.data.images import as_image, as_rgb
from mixwell.data.index import Data, ImageSet
from mixwell.progress import Progress

SMALL = 64
"""Images up to this side are small: they get a small network, and stay in memory."""
MEMORY_BYTES = 2 << 30
_CHUNK = 256


@dataclass(frozen=True)
class Scan:
    """`data` holds the readable images, with digests and sizes. `unreadable` says what is wrong with the rest."""

    data: Data
    unreadable: list[str]

    def copies(self) -> list[list[tuple[str, str, int]]]:
        """Each picture that occurs more than once, pixel for pixel, as its (split, name, label)s."""
        groups = defaultdict(list)
        for split, images in self.data.splits.items():
            for digest, name, label in zip(images.digests, images.names, images.labels.tolist(), strict=True):
                groups[digest].append((split, name, label))
        return [group for group in groups.values() if len(group) > 1]

    def readable(self, skip_unreadable: bool) -> Data:
        """The data, unless some of it is unreadable and the user has not chosen to go on without."""
        if not self.unreadable:
            return self.data
        count, listed = len(self.unreadable), "\n  ".join(self.unreadable[:10])
        if not skip_unreadable:
            raise ValueError(
                f"{count} of the images cannot be read. Mend or remove them, or leave them out with "
                f"--skip-unreadable (skip_unreadable=True):\n  {listed}"
            )
        return dataclasses.replace(self.data, notes=[*self.data.notes, f"Skipped {count} unreadable images."])


def _inspect(images: ImageSet, keep_bytes: int, index: int) -> tuple[Any, str, tuple[int, int]] | str:
    try:
        pixels = images.read(index, as_rgb)
    except ValueError as error:
        return str(error)
    keep = max(pixels.shape[1:]) <= SMALL and pixels.numel() <= keep_bytes
    return pixels if keep else images.items[index], digest(pixels), (pixels.shape[1], pixels.shape[2])


def digest(pixels: torch.Tensor) -> str:
    """The first 16 hex digits of the SHA-256 of an image's (H, W, C) shape and bytes. Grey counts as RGB."""
    array = np.ascontiguousarray((pixels.expand(3, -1, -1) if len(pixels) == 1 else pixels).permute(1, 2, 0).numpy())
    hashed = hashlib.sha256(repr(array.shape).encode())
    hashed.update(array.data)
    return hashed.hexdigest()[:16]


def digests_of(images: ImageSet) -> Sequence[str]:
    """Those of a scan, or of images that have had none."""
    return images.digests or [digest(images.read(row, as_image)) for row in range(len(images))]


def scan(data: Data, progress: Progress) -> Scan:
    """Decode everything. Small images are kept decoded while they fit in memory."""
    total = sum(len(images) for images in data.splits.values())
    splits, unreadable = {}, []
    with (
        progress.task("Checking images", total) as advance,
        ThreadPoolExecutor(min(torch.get_num_threads(), 8)) as pool,
    ):
        for split, images in data.splits.items():
            inspect = functools.partial(_inspect, images, MEMORY_BYTES // total)
            # Threads pay only for files. A user's Dataset need not be safe in them.
            each = pool.map if isinstance(images.items[0], str) else map
            found: list[Any] = []
            for start in range(0, len(images), _CHUNK):
                found += each(inspect, range(start, min(start + _CHUNK, len(images))))
                advance(len(found) - start)
            unreadable += [result for result in found if isinstance(result, str)]
            if rows := [index for index, result in enumerate(found) if not isinstance(result, str)]:
                items, digests, sizes = zip(*(found[index] for index in rows), strict=True)
                splits[split] = dataclasses.replace(images.subset(rows), items=items, digests=digests, sizes=sizes)
    if not splits:
        raise ValueError(f"none of the {total} images in {data.name} can be read. The first: {unreadable[0]}")
    return Scan(dataclasses.replace(data, splits=splits), unreadable)
