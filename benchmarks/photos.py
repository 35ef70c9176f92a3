"""Real photographs to time on. Histograms and JPEG run at other speeds on noise."""

from importlib.resources import files
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import mixwell as mw
from mixwell.data.open import find_image_files


def load(folder: Path | None, count: int, size: int | tuple[int, int]) -> torch.Tensor:
    """Crops of the images in `folder`, or of the two that ship with mixwell."""
    paths = find_image_files(folder or Path(str(files("mixwell.report"))) / "images")
    chosen = np.random.default_rng(0).integers(len(paths), size=count)
    images = [mw.read_image(paths[index], min_side=2 * int(np.max(size))) for index in chosen]
    return mw.RandomResizedCrop(size, (0.5, 1), interpolation="bicubic")(images, generator=torch.Generator())


def as_arrays(images: torch.Tensor) -> list[np.ndarray]:
    return list(images.permute(0, 2, 3, 1).contiguous().numpy())


def as_pil(images: torch.Tensor) -> list[Image.Image]:
    return [Image.fromarray(array) for array in as_arrays(images)]


def each(function, items):
    return lambda: [function(item) for item in items]
