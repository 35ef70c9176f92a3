"""Read every image once: what is damaged, how large the rest are, and what each looks like."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from mixwell.data.cache import Cache, open_cache
from mixwell.data.dataset import ImageDataset, ImageSet
from mixwell.data.decode import DEFAULT_OPTIONS, FULL_RANGE, DecodeOptions, as_image, read_rgb
from mixwell.data.inspection import THUMBNAIL, Found, Remembered, digest, digest_of, inspect
from mixwell.data.stamps import is_settled, stamp_of
from mixwell.distributed import Runtime
from mixwell.threads import prefetch_map, thread_count

MEMORY_BYTES = 2 << 30
_CHUNK = 1024  # Images between the ranks' meetings, so that none waits long enough to time out.
_AT_A_TIME = 8  # Images in one task for a thread.


@dataclass(frozen=True)
class ScanResult:
    """`data` holds the readable images. `unreadable` says what is wrong with the rest."""

    data: ImageDataset
    unreadable: list[str]

    def readable(self, skip_unreadable: bool) -> ImageDataset:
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


def digests_of(images: ImageSet) -> Sequence[str]:
    """Those of a scan, or of images that have had none."""
    return images.digests or [digest(images.read(row, as_image)) for row in range(len(images))]


def _has_digest(reading: DecodeOptions, item: Any, wanted: str) -> bool:
    return digest_of(read_rgb(item, reading)[0]) == wanted


def _inspect_all(
    data: ImageDataset, reading: DecodeOptions, runtime: Runtime, cache: Cache
) -> dict[str, list[Found | str]]:
    counts = [len(images) for images in data.splits.values()]
    if any(other != counts for other in runtime.world.gather(counts)):
        raise ValueError("the ranks see different images: give every node the same data")
    remembered = Remembered([item for images in data.splits.values() for item in images.items], reading, cache)
    inspect_one = functools.partial(inspect, reading=reading, keep_bytes=MEMORY_BYTES // sum(counts))
    found: dict[str, list[Found | str]] = {split: [] for split in data.splits}
    try:
        with runtime.progress.bar("Checking images", sum(counts)) as advance:
            for split, images in data.splits.items():
                for start in range(0, len(images), _CHUNK):
                    rows = range(start, min(start + _CHUNK, len(images)))
                    found[split] += _inspect_some(images, rows, inspect_one, remembered, runtime)
                    advance(len(rows))
    finally:
        remembered.save()
    return found


def _inspect_some(
    images: ImageSet, rows: range, inspect_one: Callable[..., Found], remembered: Remembered, runtime: Runtime
) -> list[Found | str]:
    """Or why each cannot be read. Ranks that have the very same files to read share them."""
    stamps = {row: stamp_of(images.items[row]) for row in rows}  # First, so that a change while reading shows later.
    known = {row: remembered.get(images.items[row], stamps[row]) for row in rows}
    missing, world = [row for row in rows if known[row] is None], runtime.world
    settled = {row for row in missing if is_settled(stamps[row] or ())}
    peers = [world.rank]
    if world.size > 1:
        work = hashlib.sha256(ascii([(images.names[row], stamps[row] or world.rank) for row in missing]).encode())
        peers = [rank for rank, other in enumerate(world.gather(work.digest())) if other == work.digest()]

    def one(row: int) -> Found | str:
        try:
            return images.read(row, functools.partial(inspect_one, stamp=stamps[row]))
        except ValueError as error:
            return str(error)

    mine = missing[peers.index(world.rank) :: len(peers)]
    tasks = (mine[start : start + _AT_A_TIME] for start in range(0, len(mine), _AT_A_TIME))
    threads = thread_count(runtime.workers) if mine and images.is_thread_safe and stamps[mine[0]] else 0
    parts = prefetch_map(lambda task: [one(row) for row in task], tasks, threads)
    fresh = dict(zip(mine, (own for part in parts for own in part), strict=True))
    for rank, theirs in enumerate(world.gather(dict(fresh) if len(peers) > 1 else {})):
        fresh |= theirs if rank in peers else {}
    for row in settled:
        if isinstance(own := fresh[row], Found):
            remembered.add(images.items[row], own)
    return [known[row] or fresh[row] for row in rows]


def _item(found: Found, item: Any) -> Any:
    if found.pixels is None:
        return item
    return torch.from_numpy(np.ndarray((*found.size, 3), np.uint8, bytearray(found.pixels)).transpose(2, 0, 1))


def scan(data: ImageDataset, runtime: Runtime, reading: DecodeOptions | None = None) -> ScanResult:
    """Decode everything that is new or has changed. Small images are kept decoded while they fit in memory.

    Without a `reading`, 16-bit images are scaled by the bits that the data as a whole uses.
    """
    cache = open_cache()
    found, notes = _inspect_all(data, reading or DEFAULT_OPTIONS, runtime, cache), data.notes
    peaks = [
        own.peak for results in found.values() for own in results if isinstance(own, Found) and own.peak is not None
    ]
    if reading is None and peaks and (white := max(2 ** max(peaks).bit_length() - 1, 255)) < FULL_RANGE:
        found = _inspect_all(data, reading := DecodeOptions(white), runtime, cache)
        notes = [*notes, f"The 16-bit images use {white.bit_length()} bits, so {white} is read as white."]
    splits, unreadable = {}, [own for results in found.values() for own in results if isinstance(own, str)]
    for split, results in found.items():
        if kept := {row: own for row, own in enumerate(results) if isinstance(own, Found)}:
            images, thumbnails = data.splits[split], bytearray().join(own.thumbnail for own in kept.values())
            splits[split] = dataclasses.replace(
                images.subset(list(kept)),
                items=[_item(own, images.items[row]) for row, own in kept.items()],
                digests=[own.digest for own in kept.values()],
                sizes=[own.size for own in kept.values()],
                thumbnails=np.frombuffer(thumbnails, np.uint8).reshape(-1, THUMBNAIL, THUMBNAIL),
                stamps=[own.stamp for own in kept.values()],
                cache=cache,
                verify=functools.partial(_has_digest, reading or DEFAULT_OPTIONS),
            )
    if not splits:
        raise ValueError(f"none of the {len(unreadable)} images in {data.name} can be read. The first: {unreadable[0]}")
    return ScanResult(
        dataclasses.replace(data, splits=splits, notes=notes, decode_options=reading or DEFAULT_OPTIONS), unreadable
    )
