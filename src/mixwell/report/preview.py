"""Labelled sheets of the methods or the corruptions."""

import string
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from mixwell import checks
from mixwell.data.preprocessing import Preprocessing
from mixwell.evaluation.corruptions import HELD_OUT, NAMES, SEVERITIES, corrupt
from mixwell.models.networks import small
from mixwell.report.examples import Example, augmented, each_its_own, to_pil

MAX_IMAGES = 8
_TILE, _GAP, _LINE = 168, 8, 24
_BUILT_IN = ("cat", "coffee")


def _load(paths: Sequence[Path], size: int) -> tuple[Tensor, list[str]]:
    """The images and their labels. Files are lettered, since the sheet's font cannot show every name."""
    if len(paths) > MAX_IMAGES:
        raise ValueError(f"a sheet holds at most {MAX_IMAGES} images, got {len(paths)}")
    preprocessing = Preprocessing(checks.integer("size", size, 8, 1024))
    built_in = [(files(__package__) / "pictures" / f"{name}.jpg").read_bytes() for name in _BUILT_IN]
    sources = [*paths, *built_in][: max(len(paths), 2)]  # A lone image is given a partner.
    names = [*string.ascii_uppercase[: len(paths)], *_BUILT_IN][: len(sources)]
    return torch.stack([preprocessing(source) for source in sources]), names


def _sheet(rows: list[list[Example]], titles: list[str] | None = None) -> Image.Image:
    top, font = _GAP + (_LINE + 4 if titles else 0), ImageFont.load_default(13)
    sheet = Image.new(
        "RGB", (_GAP + max(map(len, rows)) * (_TILE + _GAP), top + len(rows) * (_TILE + _LINE + 4)), "white"
    )
    draw = ImageDraw.Draw(sheet)
    for column, title in enumerate(titles or ()):
        centre = _GAP + column * (_TILE + _GAP) + _TILE // 2
        draw.text((centre, _GAP + _LINE // 2), title, "#111", ImageFont.load_default(17), anchor="mm")
    for r, row in enumerate(rows):
        for column, (image, caption) in enumerate(row):
            x, y = _GAP + column * (_TILE + _GAP), top + r * (_TILE + _LINE + 4)
            resample = Image.Resampling.NEAREST if image.width < _TILE else Image.Resampling.LANCZOS
            sheet.paste(image.resize((_TILE, _TILE), resample), (x, y))
            draw.text((x + _TILE // 2, y + _TILE + _LINE // 2), caption, "#333", font, anchor="mm")
    return sheet


def method_sheet(paths: Sequence[Path], methods: Sequence[str], *, size: int, seed: int) -> Image.Image:
    """A column for each method and a row for each image, with the mixed labels underneath.

    A method named several times is drawn afresh each time. AugMax searches against an untrained network.
    """
    images, names = _load(paths, size)
    generator, labels = torch.Generator().manual_seed(seed), torch.arange(len(images))
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        network = small(len(names))
    options = each_its_own({"augmax": {"tau": None}})
    columns = [
        augmented(
            method, network, images, labels, names, mean=[0.5] * 3, std=[0.25] * 3, options=options, generator=generator
        )
        for method in methods
    ]
    return _sheet(
        [list(row) for row in zip(*columns, strict=True)], ["original" if m == "none" else m for m in methods]
    )


def corruption_sheet(paths: Sequence[Path], *, severity: int, size: int, seed: int) -> Image.Image:
    """Each image, and all 19 corruptions of it, five to a row."""
    checks.integer("severity", severity, min(SEVERITIES), max(SEVERITIES))
    generator, tiles = torch.Generator().manual_seed(seed), []
    for image in _load(paths, size)[0][: max(len(paths), 1)]:
        tiles.append(Example(to_pil(image), "original"))
        for name in NAMES:
            damaged = corrupt(image, name, severity=severity, generator=generator)
            tiles.append(Example(to_pil(damaged), f"{name} (held out)" if name in HELD_OUT else name))
    return _sheet([tiles[start : start + 5] for start in range(0, len(tiles), 5)])
