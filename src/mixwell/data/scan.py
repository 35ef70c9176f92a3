"""Read every image once: what is damaged, how large the rest are, and what each looks like."""

import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from mixwell.checks import Array
from mixwell.data.images import FULL_RANGE, USUAL, Reading, as_image, read_pixels, to_rgb
from mixwell.data.index import Data, ImageSet, stamp_of
from mixwell.progress import Progress

SMALL = 64
"""Images up to this side are small: they get a small network, and stay in memory."""
THUMBNAIL = 32
MEMORY_BYTES = 2 << 30
_CHUNK = 256


@dataclass(frozen=True)
class Scan:
    """`data` holds the readable images. `unreadable` says what is wrong with the rest."""

    data: Data
    unreadable: list[str]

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


class _Found(NamedTuple):
    item: Any
    digest: str
    size: tuple[int, int]
    thumbnail: Array
    stamp: tuple[int, ...] | None
    peak: int | None


def digest(pixels: torch.Tensor) -> str:
    """The first 16 hex digits of the SHA-256 of an image's (H, W, C) shape and bytes. Grey counts as RGB."""
    array = np.ascontiguousarray((pixels.expand(3, -1, -1) if len(pixels) == 1 else pixels).permute(1, 2, 0).numpy())
    hashed = hashlib.sha256(repr(array.shape).encode())
    hashed.update(array.data)
    return hashed.hexdigest()[:16]


def digests_of(images: ImageSet) -> Sequence[str]:
    """Those of a scan, or of images that have had none."""
    return images.digests or [digest(images.read(row, as_image)) for row in range(len(images))]


def _has_digest(reading: Reading, item: Any, wanted: str) -> bool:
    return digest(_read_rgb(reading, item)[0]) == wanted


def _read_rgb(reading: Reading, image: Any) -> tuple[torch.Tensor, int | None]:
    pixels, peak = read_pixels(image, reading)
    return to_rgb(pixels), peak


def _inspect(images: ImageSet, reading: Reading, keep_bytes: int, index: int) -> _Found | str:
    stamp = stamp_of(images.items[index])  # First, so that a change during the reading shows later.
    try:
        pixels, peak = images.read(index, functools.partial(_read_rgb, reading))
    except ValueError as error:
        return str(error)
    grey = Image.fromarray(pixels.permute(1, 2, 0).numpy()).convert("L")
    thumbnail = np.asarray(
        grey.resize(
            (THUMBNAIL, THUMBNAIL), Image.Resampling.BOX if min(grey.size) >= THUMBNAIL else Image.Resampling.BILINEAR
        )
    )
    keep = max(pixels.shape[1:]) <= SMALL and pixels.numel() <= keep_bytes
    return _Found(
        pixels if keep else images.items[index], digest(pixels), (grey.height, grey.width), thumbnail, stamp, peak
    )


def _inspect_all(data: Data, reading: Reading, progress: Progress) -> dict[str, list[_Found | str]]:
    total, found = sum(len(images) for images in data.splits.values()), {}
    with (
        progress.task("Checking images", total) as advance,
        ThreadPoolExecutor(min(torch.get_num_threads(), 8)) as pool,
    ):
        for split, images in data.splits.items():
            inspect = functools.partial(_inspect, images, reading, MEMORY_BYTES // total)
            # Threads pay only for files. A user's Dataset need not be safe in them.
            each = pool.map if isinstance(images.items[0], str) else map
            own: list[_Found | str] = []
            for start in range(0, len(images), _CHUNK):
                own += each(inspect, range(start, min(start + _CHUNK, len(images))))
                advance(len(own) - start)
            found[split] = own
    return found


def scan(data: Data, progress: Progress, reading: Reading | None = None) -> Scan:
    """Decode everything. Small images are kept decoded while they fit in memory.

    Without a `reading`, 16-bit images are scaled by the bits that the data as a whole uses.
    """
    found, notes = _inspect_all(data, reading or USUAL, progress), data.notes
    peaks = [
        own.peak for results in found.values() for own in results if isinstance(own, _Found) and own.peak is not None
    ]
    if reading is None and peaks and (white := max(2 ** max(peaks).bit_length() - 1, 255)) < FULL_RANGE:
        found = _inspect_all(data, reading := Reading(white), progress)
        notes = [*notes, f"The 16-bit images use {white.bit_length()} bits, so {white} is read as white."]
    splits, unreadable = {}, [own for results in found.values() for own in results if isinstance(own, str)]
    for split, results in found.items():
        if kept := {row: own for row, own in enumerate(results) if isinstance(own, _Found)}:
            items, digests, sizes, thumbnails, stamps, _ = zip(*kept.values(), strict=True)
            splits[split] = dataclasses.replace(
                data.splits[split].subset(list(kept)),
                items=items,
                digests=digests,
                sizes=sizes,
                thumbnails=np.stack(thumbnails),
                stamps=stamps,
                verify=functools.partial(_has_digest, reading or USUAL),
            )
    if not splits:
        raise ValueError(f"none of the {len(unreadable)} images in {data.name} can be read. The first: {unreadable[0]}")
    return Scan(dataclasses.replace(data, splits=splits, notes=notes, reading=reading or USUAL), unreadable)
