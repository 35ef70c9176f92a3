"""Decode every image once, to find the damaged ones and to record the size, digest and thumbnail of the rest."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from mixwell.data.cache import Cache, open_cache
from mixwell.data.dataset import ImageDataset, ImageSet
from mixwell.data.decode import DEFAULT_OPTIONS, FULL_RANGE, DecodeOptions, as_image, read_rgb
from mixwell.data.formats import HEIC_ADVICE
from mixwell.data.image_info import THUMBNAIL_SIDE, ImageInfo, image_digest, inspect_image, tensor_digest
from mixwell.data.metadata_cache import MetadataCache
from mixwell.data.stamps import Stamp, is_settled, stamp_of
from mixwell.distributed import Runtime, World
from mixwell.text import count_of
from mixwell.threads import prefetch_map, thread_count

MEMORY_BYTES = 2 << 30
"""Small images stay decoded in memory up to this total size."""
_IMAGES_PER_SYNC = 1024  # The ranks synchronise this often, so that none waits long enough to time out.
_IMAGES_PER_TASK = 8
_MAX_LISTED_ERRORS = 10

_Result = ImageInfo | str
"""The information about an image, or the reason why it cannot be read."""


@dataclass(frozen=True)
class ScanResult:
    """The outcome of a scan.

    Attributes:
        data: The readable images.
        unreadable: An error message for each of the other images.
    """

    data: ImageDataset
    unreadable: list[str]

    def readable(self, skip_unreadable: bool) -> ImageDataset:
        """Return the readable images. Raise an error if there are others, unless the user chose to skip them."""
        if not self.unreadable:
            return self.data
        count = len(self.unreadable)
        if not skip_unreadable:
            errors = "\n  ".join(self.unreadable[:_MAX_LISTED_ERRORS])
            raise ValueError(
                f"{count:,} of the images cannot be read. Repair or remove them, or leave them out with "
                f"--skip-unreadable (skip_unreadable=True in Python):\n  {errors}"
            )
        note = f"Skipped {count_of(count, 'unreadable image')}."
        if any(HEIC_ADVICE in error for error in self.unreadable):
            note += f" {HEIC_ADVICE}."
        return dataclasses.replace(self.data, notes=[*self.data.notes, note])


def scan(data: ImageDataset, runtime: Runtime, decode_options: DecodeOptions | None = None) -> ScanResult:
    """Decode every image that is new or has changed. Small images stay decoded while they fit in memory.

    Args:
        data: The opened data.
        runtime: The ranks and threads that share the work.
        decode_options: How to decode. By default, 16-bit images are scaled by the bits that the data as a whole uses.
    """
    cache, options, notes = open_cache(), decode_options or DEFAULT_OPTIONS, data.notes
    results = _inspect_dataset(data, options, runtime, cache)
    white = _infer_white(results) if decode_options is None else FULL_RANGE
    if white < FULL_RANGE:
        options = DecodeOptions(white)
        results = _inspect_dataset(data, options, runtime, cache)
        notes = [*notes, f"The 16-bit images use {white.bit_length()} bits, so {white} is read as white."]
    splits, unreadable = {}, []
    for split, split_results in results.items():
        unreadable += [result for result in split_results if isinstance(result, str)]
        infos = {row: result for row, result in enumerate(split_results) if isinstance(result, ImageInfo)}
        if infos:
            splits[split] = _with_infos(data.splits[split], infos, options, cache)
    if not splits:
        raise ValueError(
            f"None of the {len(unreadable):,} images in {data.name} can be read. The first error is: {unreadable[0]}"
        )
    return ScanResult(dataclasses.replace(data, splits=splits, notes=notes, decode_options=options), unreadable)


def digests_of(images: ImageSet) -> Sequence[str]:
    """Return the digests of the images. They are computed now if the images have not been scanned."""
    return images.digests or [tensor_digest(images.read(row, as_image)) for row in range(len(images))]


def _infer_white(results: Mapping[str, Sequence[_Result]]) -> int:
    """Return the largest value with as many bits as the brightest 16-bit image uses, and at least 255."""
    infos = [result for split_results in results.values() for result in split_results if isinstance(result, ImageInfo)]
    peaks = [info.peak for info in infos if info.peak is not None]
    return max(2 ** max(peaks).bit_length() - 1, 255) if peaks else FULL_RANGE


def _with_infos(images: ImageSet, infos: Mapping[int, ImageInfo], options: DecodeOptions, cache: Cache) -> ImageSet:
    """Return the images at the positions that `infos` has, with that information added."""
    thumbnails = bytearray().join(info.thumbnail for info in infos.values())
    return dataclasses.replace(
        images.subset(list(infos)),
        items=[_pixels_or_item(info, images.items[row]) for row, info in infos.items()],
        digests=[info.digest for info in infos.values()],
        sizes=[info.size for info in infos.values()],
        thumbnails=np.frombuffer(thumbnails, np.uint8).reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE),
        stamps=[info.stamp for info in infos.values()],
        cache=cache,
        verify=functools.partial(_has_digest, options),
    )


def _pixels_or_item(info: ImageInfo, item: Any) -> Any:
    if info.pixels is None:
        return item
    return torch.from_numpy(np.ndarray((*info.size, 3), np.uint8, bytearray(info.pixels)).transpose(2, 0, 1))


def _has_digest(options: DecodeOptions, item: Any, digest: str) -> bool:
    image, _ = read_rgb(item, options)
    return image_digest(image) == digest


def _inspect_dataset(
    data: ImageDataset, options: DecodeOptions, runtime: Runtime, cache: Cache
) -> dict[str, list[_Result]]:
    counts = [len(images) for images in data.splits.values()]
    if any(other != counts for other in runtime.world.gather(counts)):
        raise ValueError("The ranks see different images. Give every node the same data.")
    metadata = MetadataCache([item for images in data.splits.values() for item in images.items], options, cache)
    inspect = functools.partial(inspect_image, options=options, max_kept_bytes=MEMORY_BYTES // sum(counts))
    results: dict[str, list[_Result]] = {split: [] for split in data.splits}
    try:
        with runtime.progress.bar("Checking images", sum(counts)) as advance:
            for split, images in data.splits.items():
                for start in range(0, len(images), _IMAGES_PER_SYNC):
                    rows = range(start, min(start + _IMAGES_PER_SYNC, len(images)))
                    results[split] += _inspect_rows(images, rows, inspect, metadata, runtime)
                    advance(len(rows))
    finally:
        metadata.save()
    return results


def _inspect_rows(
    images: ImageSet, rows: range, inspect: Callable[..., ImageInfo], metadata: MetadataCache, runtime: Runtime
) -> list[_Result]:
    """Return the result for each row, from the cache where possible. Ranks with the same files share the decoding."""
    # The stamps are taken first, so that a change during the reading is noticed later.
    stamps = {row: stamp_of(images.items[row]) for row in rows}
    cached = {row: metadata.get(images.items[row], stamps[row]) for row in rows}
    missing = [row for row in rows if cached[row] is None]
    cacheable = [row for row in missing if is_settled(stamps[row])]

    def inspect_row(row: int) -> _Result:
        try:
            return images.read(row, functools.partial(inspect, stamp=stamps[row]))
        except ValueError as error:
            return str(error)

    world = runtime.world
    peers = _find_peers(world, [(images.names[row], stamps[row]) for row in missing])
    share = missing[peers.index(world.rank) :: len(peers)]
    tasks = (share[start : start + _IMAGES_PER_TASK] for start in range(0, len(share), _IMAGES_PER_TASK))
    uses_threads = share and images.is_thread_safe and stamps[share[0]]
    threads = thread_count(runtime.workers) if uses_threads else 0
    decoded: dict[int, _Result] = {}
    for task_results in prefetch_map(lambda task: {row: inspect_row(row) for row in task}, tasks, threads):
        decoded |= task_results
    for rank, rank_results in enumerate(world.gather(dict(decoded) if len(peers) > 1 else {})):
        if rank in peers:
            decoded |= rank_results

    for row in cacheable:
        result = decoded[row]
        if isinstance(result, ImageInfo):
            metadata.add(images.items[row], result)
    return [cached[row] or decoded[row] for row in rows]


def _find_peers(world: World, files: Sequence[tuple[str, Stamp | None]]) -> list[int]:
    """Return the ranks that have exactly these files to decode. An image without a stamp is never shared."""
    if world.size == 1:
        return [world.rank]
    key = hashlib.sha256(ascii([(name, stamp or world.rank) for name, stamp in files]).encode()).digest()
    return [rank for rank, other_key in enumerate(world.gather(key)) if other_key == key]
