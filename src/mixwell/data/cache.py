"""What is slow to compute from images, kept on disk. Nothing depends on it: any entry may be missing or damaged.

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

_VERSION = 1  # Raise it whenever anything that is cached would come out otherwise.
_SETTING, _DEFAULT_GB = "MIXWELL_CACHE_GB", "20"
_RECOUNT = 16  # The folder is measured again after each such part of the limit, since other processes write too.
_BLOCK = 4096


def _checksum(content: bytes | bytearray | memoryview) -> bytes:
    """Enough for a file that a power cut left short or zeroed, at the speed of reading it."""
    words = np.frombuffer(content, np.uint64, len(content) // 8)
    return struct.pack("QQ", len(content), (int(words.sum()) + sum(content[8 * len(words) :]) + 1) % 2**64)


class Cache:
    """At most `limit` bytes in `folder`, and at most half of the disk's free space.

    The entries that were used longest ago make room, but none that was used since this object was made. So a data
    set that does not fit keeps the part that does, and is not written again at each epoch.
    """

    def __init__(self, folder: Path, limit: float) -> None:
        self.folder, self.limit = folder, limit
        self._since, self._room, self._is_full, self._lock = time.time() - 1, 0.0, False, threading.Lock()

    def _path(self, key: object) -> str:
        return f"{self.folder}{os.sep}{hashlib.sha256(ascii((_VERSION, key)).encode()).hexdigest()[:32]}"

    def get(self, key: object) -> memoryview | None:
        """The bytes that were put under `key`, in memory of their own."""
        if not self.limit:
            return None
        try:
            with io.FileIO(path := self._path(key)) as file:
                content = np.empty(os.fstat(file.fileno()).st_size, np.uint8).data
                io.BufferedReader(file).readinto(content)
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)
        return content[:-16] if content[-16:] == _checksum(content[:-16]) else None

    def put(self, key: object, content: bytes) -> None:
        """Store it if there is room and the disk allows."""
        partial = Path(f"{self._path(key)}.{os.urandom(4).hex()}")
        with suppress(OSError):
            if self._reserve(len(content) + _BLOCK):
                try:
                    partial.write_bytes(content + _checksum(content))
                    partial.replace(partial.with_suffix(""))
                finally:
                    partial.unlink(missing_ok=True)

    def array(self, key: object, compute: Callable[[], Array]) -> Array:
        """What `compute` gives for `key`: whole numbers, in up to three dimensions."""
        if (content := self.get(key)) is not None:
            kind, ndim, *shape = struct.unpack_from("4sI3Q", content)
            return np.frombuffer(content[32:], kind.rstrip(b"\0").decode()).reshape(shape[:ndim])
        array = compute()
        if self.limit and not self._is_full:
            header = struct.pack("4sI3Q", array.dtype.str.encode(), array.ndim, *(*array.shape, 0, 0)[:3])
            self.put(key, header + array.tobytes())
        return array

    def _reserve(self, size: int) -> bool:
        with self._lock:
            if self._room < size <= self.limit and not self._is_full:
                self._is_full = True  # It stays so if the folder cannot be written.
                self._room = self._make_room(max(size, self.limit / _RECOUNT))
                self._is_full = self._room < _BLOCK or self._room < size < self.limit / _RECOUNT
            if fits := size <= self._room:
                self._room -= size
            return fits

    def _make_room(self, wanted: float) -> float:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        entries = []
        for entry in os.scandir(self.folder):
            with suppress(FileNotFoundError):
                entries.append((entry.stat().st_mtime, entry.stat().st_size + _BLOCK, entry.path))
        used = sum(size for _, size, _ in entries)
        room = min(self.limit, (used + shutil.disk_usage(self.folder).free) / 2) - used
        for when, size, path in sorted(entries):
            if room >= wanted or when >= self._since:
                break
            Path(path).unlink(missing_ok=True)
            room += size
        return min(room, wanted)


def open_cache() -> Cache:
    """The user's, as the environment describes it."""
    try:
        gigabytes = float(text := os.environ.get(_SETTING) or _DEFAULT_GB)
    except ValueError:
        gigabytes = -1
    if not gigabytes >= 0:
        raise ValueError(f"{_SETTING} must be a number of gigabytes, or 0 for no cache, got {text!r}")
    return Cache(cache_folder() / "images", gigabytes * 1e9)


NO_CACHE = Cache(Path(), 0)
