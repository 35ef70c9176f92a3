"""The pictures that PixMix mixes in: generated from a seed and cached, or a user's own."""

import functools
import io
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from mixwell.checks import Array
from mixwell.files import cache_folder, write_bytes
from mixwell.kernels.extended import SLACK, Banks

GENERATED = 500
_SIDE = 256
_KEPT_BYTES = 256 << 20
_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif")

Source = str | int
"""A folder, or the seed of generated pictures."""


@functools.lru_cache(maxsize=2)
def pictures(source: Source) -> Sequence[bytes | Path]:
    """Each as a file, or as the bytes of one."""
    if isinstance(source, int):
        return _generated(source)
    visible = (
        path
        for path in Path(source).rglob("*")
        if not any(part.startswith((".", "__")) for part in path.relative_to(source).parts)
    )
    if not (found := sorted(path for path in visible if path.suffix.lower() in _SUFFIXES)):
        raise ValueError(f"pictures must be a folder that holds some, got {source!r}")
    return found


def _generated(seed: int) -> list[bytes]:
    """As JPEG, whether they come from the cache or not. Without a cache they are made again."""
    from mixwell.transforms.fractals import fractal

    file = cache_folder() / f"fractals-1-{GENERATED}-{seed}.npz"
    with suppress(Exception), np.load(file) as stored:  # Whatever is wrong with it, it is only a cache.
        return [own.tobytes() for own in np.split(stored["bytes"], stored["ends"][:-1])]
    made = []
    for number in range(GENERATED):
        fractal(_SIDE, np.random.default_rng([seed, number])).save(
            out := io.BytesIO(), "JPEG", quality=92, subsampling=0
        )
        made.append(out.getvalue())
    np.savez(out := io.BytesIO(), bytes=np.frombuffer(b"".join(made), np.uint8), ends=np.cumsum(list(map(len, made))))
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        write_bytes(file, out.getvalue())
    return made


def bank_of(source: Source, used: Array, shape: tuple[int, int, int]) -> tuple[Banks, Array]:
    """The pictures at `(C, H, W)`, and the position there of each that is `used`. If all would not fit, only those."""
    if len(pictures(source)) * np.prod(shape) <= _KEPT_BYTES:
        return _whole_bank(source, shape), used
    rows, positions = np.unique(used, return_inverse=True)
    return _bank(source, rows.tolist(), shape), positions.reshape(used.shape)


@functools.lru_cache(maxsize=4)
def _whole_bank(source: Source, shape: tuple[int, int, int]) -> Banks:
    return _bank(source, range(len(pictures(source))), shape)


def _bank(source: Source, rows: Sequence[int], shape: tuple[int, int, int]) -> Banks:
    channels, height, width = shape
    flat = np.zeros(len(rows) * channels * height * width + SLACK, np.uint8)
    for out, row in zip(flat[:-SLACK].reshape(-1, *shape), rows, strict=True):
        own = pictures(source)[row]
        try:
            with Image.open(io.BytesIO(own) if isinstance(own, bytes) else own) as image:
                image.draft(None, (2 * width, 2 * height))
                fitted = ImageOps.fit(
                    image.convert("L" if channels == 1 else "RGB"), (width, height), Image.Resampling.BILINEAR
                )
        except OSError as error:
            raise ValueError(f"cannot read the mixing picture {own!s}: {error}") from error
        out[:] = np.atleast_3d(np.asarray(fitted)).transpose(2, 0, 1)[np.arange(channels) % 3]
    return Banks(bytes=flat)
