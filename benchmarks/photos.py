"""Real photographs to time on. Histograms and JPEG run at other speeds on noise."""

from importlib.resources import files
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from mixwell.data.open import find_image_files
from mixwell.data.preprocessing import Preprocessing


def load(folder: Path | None, count: int, size: int) -> torch.Tensor:
    """Crops of the images in `folder`, or of the two that ship with mixwell."""
    paths = find_image_files(folder or Path(str(files("mixwell.report"))) / "images")
    rng, how = np.random.default_rng(0), Preprocessing(size)
    images = (how.downscale(paths[i], 2 * size) for i in rng.integers(len(paths), size=count))
    crops = np.stack([how.random_crop(image, 0.5, rng.random(4), False) for image in images])
    return torch.from_numpy(crops).permute(0, 3, 1, 2).contiguous()


def as_arrays(images: torch.Tensor) -> list[np.ndarray]:
    return list(images.permute(0, 2, 3, 1).contiguous().numpy())


def as_pil(images: torch.Tensor) -> list[Image.Image]:
    return [Image.fromarray(array) for array in as_arrays(images)]
