"""Cache each file's `ImageInfo`, so that a file which has not changed is not decoded again."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from mixwell.data.cache import Cache
from mixwell.data.decode import DecodeOptions
from mixwell.data.image_info import ImageInfo
from mixwell.data.stamps import Stamp, location_of

_SECONDS_BETWEEN_SAVES = 60


class MetadataCache:
    """The `ImageInfo` of one data set's files, stored as one entry of the cache. It is saved as it grows."""

    def __init__(self, items: Sequence[Any], options: DecodeOptions, cache: Cache) -> None:
        locations = list(filter(None, map(location_of, items)))
        common_prefix = os.path.commonprefix(locations)  # noqa: RUF071 (it is cut back to a whole folder)
        root = common_prefix[: common_prefix.rfind(os.sep) + 1]
        self._cache = cache
        self._key = ("inspections", str(Path(root).absolute()), options)
        self._root_length = len(root)
        stored = cache.get(self._key) if locations else None
        self._entries = msgspec.msgpack.decode(stored, type=dict[bytes, ImageInfo]) if stored else {}
        self._saved_at = time.monotonic()
        self._is_dirty = False

    def get(self, item: Any, stamp: Stamp | None) -> ImageInfo | None:
        """Return the stored information, or None if there is none or the file has another stamp now."""
        info = self._entries.get(self._entry_name(item)) if stamp else None
        return info if info and info.stamp == stamp else None

    def add(self, item: Any, info: ImageInfo) -> None:
        """Store the information about an image on disk."""
        self._entries[self._entry_name(item)] = info
        self._is_dirty = True
        if time.monotonic() > self._saved_at + _SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        """Write the entries to the cache if any have been added."""
        if self._is_dirty and self._cache.limit:
            self._cache.put(self._key, msgspec.msgpack.encode(self._entries))
        self._saved_at = time.monotonic()
        self._is_dirty = False

    def _entry_name(self, item: Any) -> bytes:
        return os.fsencode((location_of(item) or "")[self._root_length :])
