"""A disk cache for what is slow to compute from images. Any entry may be missing or damaged without harm.

Each entry is one file that is renamed into place, so kills, other processes and network file systems need no lock.
"""

import hashlib
import io
import os
import shutil
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from mixwell.checks import Array
from mixwell.files import cache_folder

_VERSION = 3  # Raise this whenever the content of any entry would change.
_LIMIT_VARIABLE = "MIXWELL_CACHE_GB"
_DEFAULT_LIMIT_GB = "20"
_RESERVATIONS_PER_LIMIT = 16  # The folder is measured again after each reservation, since other processes write too.
_BLOCK_BYTES = 4096  # A file takes up to this much more space than its size.
_SECONDS_BETWEEN_MARKS = (
    60  # An entry's time of use is updated this seldom, since threads queue up at each system call.
)
_CHECKSUM = struct.Struct("QQ")
_ARRAY_HEADER = struct.Struct("4sI3Q")  # It holds the dtype, the number of dimensions, and three lengths.


class Cache:
    """A cache of at most `limit` bytes in `folder`, which also takes at most half of the disk's free space.

    The least recently used entries are evicted, but none that has been used since this object was made. A data set
    that does not fit therefore keeps the part that does, and is not written again in each epoch.
    """

    def __init__(self, folder: Path, limit: float) -> None:
        self.folder = folder
        self.limit = limit
        self._created_at = time.time() - 1
        self._reserved_bytes = 0.0
        self._is_full = False
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type["Cache"], tuple[Path, float]]:
        """Another process starts with no lock held and no space reserved."""
        return Cache, (self.folder, self.limit)

    def get(self, key: object) -> memoryview | None:
        """Return a writable copy of the bytes under `key`, or None if they are missing or damaged."""
        if not self.limit:
            return None
        path = self._path(key)
        try:
            with io.FileIO(path) as file:
                status = os.fstat(file.fileno())
                stored = np.empty(status.st_size, np.uint8).data
                file.readinto(stored)
        except OSError:
            return None
        if status.st_mtime < max(self._created_at, time.time() - _SECONDS_BETWEEN_MARKS):
            with suppress(OSError):
                os.utime(path)
        content, checksum = stored[: -_CHECKSUM.size], stored[-_CHECKSUM.size :]
        return content if checksum == _checksum(content) else None

    def put(self, key: object, content: bytes) -> None:
        """Store bytes under `key`, if there is room and the disk can be written."""
        temporary = Path(f"{self._path(key)}.{os.urandom(4).hex()}")
        with suppress(OSError):
            if self._reserve(len(content) + _BLOCK_BYTES):
                try:
                    temporary.write_bytes(content + _checksum(content))
                    temporary.replace(temporary.with_suffix(""))
                finally:
                    temporary.unlink(missing_ok=True)

    def get_array(self, key: object) -> Array | None:
        """Return the array under `key`, or None if it is missing or damaged."""
        content = self.get(key)
        if content is None:
            return None
        dtype, ndim, *shape = _ARRAY_HEADER.unpack_from(content)
        return np.frombuffer(content[_ARRAY_HEADER.size :], dtype.rstrip(b"\0").decode()).reshape(shape[:ndim])

    def put_array(self, key: object, array: Array) -> None:
        """Store an array of numbers, in up to three dimensions."""
        if self.limit and not self._is_full:
            padded_shape = (*array.shape, 0, 0, 0)[:3]
            self.put(key, _ARRAY_HEADER.pack(array.dtype.str.encode(), array.ndim, *padded_shape) + array.tobytes())

    def array(
        self, key: object, compute: Callable[[], Array], is_worth_caching: Callable[[Array], bool] | None = None
    ) -> Array:
        """Return the array under `key`, or compute it, and store it unless `is_worth_caching` says not to."""
        array = self.get_array(key)
        if array is None:
            array = compute()
            if is_worth_caching is None or is_worth_caching(array):
                self.put_array(key, array)
        return array

    def _path(self, key: object) -> str:
        return f"{self.folder}{os.sep}{hashlib.sha256(ascii((_VERSION, key)).encode()).hexdigest()[:32]}"

    def _reserve(self, size: int) -> bool:
        """Take `size` bytes from the reserved space, and return whether there was enough."""
        with self._lock:
            if self._reserved_bytes < size <= self.limit and not self._is_full:
                usual_reservation = self.limit / _RESERVATIONS_PER_LIMIT
                self._is_full = True  # It stays so if the folder cannot be written.
                self._reserved_bytes = self._make_room(max(size, usual_reservation))
                self._is_full = self._reserved_bytes < _BLOCK_BYTES or self._reserved_bytes < size < usual_reservation
            if size > self._reserved_bytes:
                return False
            self._reserved_bytes -= size
            return True

    def _make_room(self, wanted: float) -> float:
        """Evict entries until `wanted` bytes are free, and return how many of those bytes are."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        entries = []
        for entry in os.scandir(self.folder):
            with suppress(FileNotFoundError):
                entries.append((entry.stat().st_mtime, entry.stat().st_size + _BLOCK_BYTES, entry.path))
        used = sum(size for _, size, _ in entries)
        free = min(self.limit, (used + shutil.disk_usage(self.folder).free) / 2) - used
        for last_used, size, path in sorted(entries):
            if free >= wanted or last_used >= self._created_at:
                break
            Path(path).unlink(missing_ok=True)
            free += size
        return min(free, wanted)


NO_CACHE = Cache(Path(), 0)


def open_cache() -> Cache:
    """Return the user's cache, with the size limit that the environment sets."""
    text = os.environ.get(_LIMIT_VARIABLE) or _DEFAULT_LIMIT_GB
    try:
        gigabytes = float(text)
    except ValueError:
        gigabytes = -1
    if not gigabytes >= 0:  # This also refuses NaN.
        raise ValueError(f"{_LIMIT_VARIABLE} must be a number of gigabytes, or 0 for no cache, got {text!r}.")
    return Cache(cache_folder() / "images", gigabytes * 1e9)


def _checksum(content: bytes | bytearray | memoryview) -> bytes:
    """Return a checksum that detects a file which a power cut truncated or zeroed. It is as fast as reading."""
    words = np.frombuffer(content, np.uint64, len(content) // 8)
    return _CHECKSUM.pack(len(content), (int(words.sum()) + sum(content[8 * len(words) :]) + 1) % 2**64)
