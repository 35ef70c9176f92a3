"""Show what the methods or the corruptions do to some images."""

import io
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from mixwell import checks
from mixwell.files import PathLike, check_new_file, write_bytes
from mixwell.methods.registry import MAIN_METHODS
from mixwell.report import preview as sheets
from mixwell.rng import fork_global_rngs, seed_global_rngs

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_CPU = torch.device("cpu")


def preview(
    images: Any = None,
    *,
    methods: Any = None,
    corruptions: bool = False,
    severity: int = 3,
    size: int = 224,
    seed: int = 0,
    out: PathLike | None = None,
) -> Image.Image:
    """Draw a labelled sheet of what the methods or the corruptions do, as `mixwell preview` does.

    Args:
        images: Up to 8 images: a file, a folder, a PIL image, an HWC array, a CHW tensor, a batch, or a list of those.
            A lone image is mixed with a built-in one. By default, built-in ones.
        methods: The methods to show, as for `compare`: text with commas, a transform or a `Method`, a list of those,
            or a dict that names them. One that is repeated is drawn afresh. By default, those that `compare` runs.
        corruptions: Show the corruptions in place of the methods.
        severity: The severity of the corruptions, from 1 to 5.
        size: The size in pixels at which the images are changed.
        seed: The seed of the random draws.
        out: A new .png or .jpg file to write the sheet to. By default, nothing is written.

    Returns:
        The sheet, with a column for each method and a row for each image. A notebook shows it.
    """
    if corruptions and methods is not None:
        raise ValueError("give methods or corruptions, not both")
    path = None if out is None else Path(out)
    check_new_file(path)
    if path is not None and path.suffix.lower() not in _FORMATS:
        raise ValueError(f"--out must end in .png or .jpg, got {path}")
    images = [] if images is None else images

    with fork_global_rngs(_CPU):
        seed_global_rngs(checks.integer("seed", seed, 0), _CPU)  # The user's own transforms draw from these.
        if corruptions:
            sheet = sheets.corruption_sheet(images, severity=severity, size=size, seed=seed)
        else:
            sheet = sheets.method_sheet(images, MAIN_METHODS if methods is None else methods, size=size, seed=seed)
    if path is not None:
        content = io.BytesIO()
        sheet.save(content, _FORMATS[path.suffix.lower()], quality=90)
        write_bytes(path, content.getvalue())
    return sheet
