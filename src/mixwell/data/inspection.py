"""What one full decoding shows of an image, and the record of that for files which have not changed."""

import hashlib
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from PIL import Image
from torch import Tensor

from mixwell.data.cache import Cache
from mixwell.data.decode import DecodeOptions, read_rgb
from mixwell.data.stamps import Stamp, place_of
from mixwell.pixels import SMALL

THUMBNAIL = 32
_SAMPLED = 16 * THUMBNAIL  # A large image's thumbnail averages this many of its rows and columns.
_STRIP_BYTES = 1 << 18
_SECONDS_BETWEEN_SAVES = 60


class Found(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """`size` is height and width, `peak` is as in `Pixels`, and `pixels` are a small image's HWC bytes."""

    stamp: Stamp | None
    digest: str
    size: tuple[int, int]
    thumbnail: bytes
    peak: int | None
    pixels: bytes | None


def digest_of(image: Image.Image) -> str:
    """The first 16 hex digits of the SHA-256 of an RGB image's (H, W, C) shape and bytes."""
    (width, height), rows = image.size, max(_STRIP_BYTES // (3 * image.width), 1)
    hashed = hashlib.sha256(repr((height, width, 3)).encode())
    for top in range(0, height, rows):  # A strip stays in the processor's cache, and a whole photograph would not.
        hashed.update((image.crop((0, top, width, min(top + rows, height))) if height > rows else image).tobytes())
    return hashed.hexdigest()[:16]


def digest(pixels: Tensor) -> str:
    """The same for uint8 `(C, H, W)`. Grey counts as RGB."""
    array = np.ascontiguousarray((pixels.expand(3, -1, -1) if len(pixels) == 1 else pixels).permute(1, 2, 0).numpy())
    return hashlib.sha256(repr(array.shape).encode() + array.tobytes()).hexdigest()[:16]


def inspect(source: Any, reading: DecodeOptions, stamp: Stamp | None, keep_bytes: int) -> Found:
    """Anything that `read_pixels` takes. A small image of at most `keep_bytes` is kept."""
    image, peak = read_rgb(source, reading)
    sampled = image.resize((_SAMPLED, _SAMPLED), Image.Resampling.NEAREST) if min(image.size) > 2 * _SAMPLED else image
    resampling = Image.Resampling.BOX if min(image.size) >= THUMBNAIL else Image.Resampling.BILINEAR
    thumbnail = sampled.convert("L").resize((THUMBNAIL, THUMBNAIL), resampling).tobytes()
    kept = image.tobytes() if max(image.size) <= SMALL and 3 * image.width * image.height <= keep_bytes else None
    return Found(stamp, digest_of(image), (image.height, image.width), thumbnail, peak, kept)


class Remembered:
    """The inspections of one data set's files, as one entry of the cache. It is saved as it grows."""

    def __init__(self, items: Sequence[Any], reading: DecodeOptions, cache: Cache) -> None:
        places = [place for item in items if (place := place_of(item))]
        shared = os.path.commonprefix(places)  # noqa: RUF071 (it is cut back to a whole folder)
        root = shared[: shared.rfind(os.sep) + 1]
        self._key, self._cache, self._skipped = ("inspections", str(Path(root).absolute()), reading), cache, len(root)
        stored = cache.get(self._key) if places else None
        self._found = msgspec.msgpack.decode(stored, type=dict[bytes, Found]) if stored else {}
        self._saved, self._has_grown = time.monotonic(), False

    def _name(self, item: Any) -> bytes:
        return os.fsencode((place_of(item) or "")[self._skipped :])

    def get(self, item: Any, stamp: Stamp | None) -> Found | None:
        """What was found in this very file."""
        found = self._found.get(self._name(item)) if stamp else None
        return found if found and found.stamp == stamp else None

    def add(self, item: Any, found: Found) -> None:
        """For an item that is on disk."""
        self._found[self._name(item)], self._has_grown = found, True
        if time.monotonic() > self._saved + _SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        """Write it if it has grown."""
        if self._has_grown and self._cache.limit:
            self._cache.put(self._key, msgspec.msgpack.encode(self._found))
        self._saved, self._has_grown = time.monotonic(), False
