"""The mixing images of PixMix, which are generated from a seed and cached, or read from a user's folder."""

import functools
import io
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from mixwell.checks import Array
from mixwell.files import cache_folder, write_bytes
from mixwell.kernels.extended import BANK_PADDING, Banks

NUM_FRACTALS = 500
_SIDE = 256
_MAX_CACHED_BYTES = 256 << 20
_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif")

Source = str | int
"""A folder, or the seed of generated fractals."""


@functools.lru_cache(maxsize=2)
def list_images(source: Source) -> Sequence[bytes | Path]:
    """List the mixing images of a source.

    Args:
        source: A folder, which is searched recursively, or the seed of generated fractals.

    Returns:
        The sorted paths of the folder's images, or the JPEG bytes of each fractal.
    """
    if isinstance(source, int):
        return _generate_fractals(source)
    paths = []
    for path in Path(source).rglob("*"):
        is_hidden = any(part.startswith((".", "__")) for part in path.relative_to(source).parts)
        if not is_hidden and path.suffix.lower() in _SUFFIXES:
            paths.append(path)
    if not paths:
        raise ValueError(f"pictures must be a folder that contains images, but {source!r} has none")
    return sorted(paths)


def _generate_fractals(seed: int) -> list[bytes]:
    """Return the fractals of a seed as JPEG bytes, which are the same whether or not they were cached."""
    from mixwell.transforms.fractals import fractal

    cache_file = cache_folder() / f"fractals-1-{NUM_FRACTALS}-{seed}.npz"
    with suppress(Exception), np.load(cache_file) as stored:  # A missing or damaged cache is simply rebuilt.
        return [jpeg.tobytes() for jpeg in np.split(stored["bytes"], stored["ends"][:-1])]
    jpegs = []
    for index in range(NUM_FRACTALS):
        buffer = io.BytesIO()
        fractal(_SIDE, np.random.default_rng([seed, index])).save(buffer, "JPEG", quality=92, subsampling=0)
        jpegs.append(buffer.getvalue())
    archive = io.BytesIO()
    np.savez(archive, bytes=np.frombuffer(b"".join(jpegs), np.uint8), ends=np.cumsum([len(jpeg) for jpeg in jpegs]))
    with suppress(OSError):
        cache_file.parent.mkdir(parents=True, exist_ok=True)
        write_bytes(cache_file, archive.getvalue())
    return jpegs


def load_bank(source: Source, indices: Array, shape: tuple[int, int, int]) -> tuple[Banks, Array]:
    """Decode mixing images into a bank that the kernels can read.

    If all of the source's images fit in the cache, they are decoded once. Otherwise each call decodes those it needs.

    Args:
        source: A folder, or the seed of generated fractals.
        indices: The integer indices of the images that are needed.
        shape: The `(C, H, W)` to which each image is resized and cropped.

    Returns:
        The bank of uint8 images, and the position in it of each of `indices`.
    """
    if len(list_images(source)) * np.prod(shape) <= _MAX_CACHED_BYTES:
        return _full_bank(source, shape), indices
    unique_indices, positions = np.unique(indices, return_inverse=True)
    return _decode_bank(source, unique_indices.tolist(), shape), positions.reshape(indices.shape)


@functools.lru_cache(maxsize=4)
def _full_bank(source: Source, shape: tuple[int, int, int]) -> Banks:
    return _decode_bank(source, range(len(list_images(source))), shape)


def _decode_bank(source: Source, indices: Sequence[int], shape: tuple[int, int, int]) -> Banks:
    """Decode the images at `indices`, fit each to the `(C, H, W)` shape, and pack them into one flat array."""
    channels, height, width = shape
    flat = np.zeros(len(indices) * channels * height * width + BANK_PADDING, np.uint8)
    for out, index in zip(flat[:-BANK_PADDING].reshape(-1, *shape), indices, strict=True):
        file = list_images(source)[index]
        try:
            with Image.open(io.BytesIO(file) if isinstance(file, bytes) else file) as image:
                image.draft(None, (2 * width, 2 * height))
                fitted = ImageOps.fit(
                    image.convert("L" if channels == 1 else "RGB"), (width, height), Image.Resampling.BILINEAR
                )
        except OSError as error:
            raise ValueError(f"cannot read the mixing image {file!s}: {error}") from error
        out[:] = np.atleast_3d(np.asarray(fitted)).transpose(2, 0, 1)[np.arange(channels) % 3]
    return Banks(bytes=flat)
