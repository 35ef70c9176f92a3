"""Real photographs to time on. Histograms and JPEG run at other speeds on noise."""

from importlib.resources import files
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from mixwell.data.decode import is_image_file
from mixwell.data.preprocessing import Preprocessing
from mixwell.data.sources.tree import walk


def load(folder: Path | None, count: int, size: int) -> torch.Tensor:
    """Crops of the pictures in `folder`, or of the two that ship with mixwell."""
    paths = list(filter(is_image_file, walk(folder or Path(str(files("mixwell.report"))) / "pictures")))
    rng, how = np.random.default_rng(0), Preprocessing(size)
    pictures = (how.reduced(paths[i], 2 * size) for i in rng.integers(len(paths), size=count))
    crops = np.stack([how.random(picture, 0.5, rng.random(4), False) for picture in pictures])
    return torch.from_numpy(crops).permute(0, 3, 1, 2).contiguous()


def as_arrays(images: torch.Tensor) -> list[np.ndarray]:
    return list(images.permute(0, 2, 3, 1).contiguous().numpy())


def as_pil(images: torch.Tensor) -> list[Image.Image]:
    return [Image.fromarray(array) for array in as_arrays(images)]
