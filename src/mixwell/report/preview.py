"""Labelled sheets of the methods or the corruptions."""

import string
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from mixwell import checks
from mixwell.data.preprocessing import Preprocessing
from mixwell.evaluation.corruptions import HELD_OUT, NAMES, SEVERITIES, corrupt
from mixwell.methods.entries import Entry
from mixwell.methods.parsing import split
from mixwell.methods.registry import expand_groups
from mixwell.models.networks import NETWORKS
from mixwell.report.examples import Example, augmented, to_pil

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
        points = min(17, 17 * _TILE / ImageFont.load_default(17).getlength(title))
        draw.text((centre, _GAP + _LINE // 2), title, "#111", ImageFont.load_default(points), anchor="mm")
    for r, row in enumerate(rows):
        for column, (image, caption) in enumerate(row):
            x, y = _GAP + column * (_TILE + _GAP), top + r * (_TILE + _LINE + 4)
            resample = Image.Resampling.NEAREST if image.width < _TILE else Image.Resampling.LANCZOS
            sheet.paste(image.resize((_TILE, _TILE), resample), (x, y))
            draw.text((x + _TILE // 2, y + _TILE + _LINE // 2), caption, "#333", font, anchor="mm")
    return sheet


def method_sheet(paths: Sequence[Path], methods: str, *, size: int, seed: int) -> Image.Image:
    """A column for each method, six to a band, and a row for each image, with the mixed labels underneath.

    A method named several times is drawn afresh each time. One that needs a network gets an untrained one.
    """
    images, names = _load(paths, size)
    generator, labels = torch.Generator().manual_seed(seed), torch.arange(len(images))
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        network = NETWORKS["small"](len(names))
    among = [Entry.of(text) for text in expand_groups(split(methods, ",")) if text] or [Entry.of(None)]
    built = [entry.build({}) for entry in among]
    statistics: dict[str, Any] = {"mean": [0.5] * 3, "std": [0.25] * 3}
    columns = [augmented(method, network, images, labels, names, **statistics, generator=generator) for method in built]
    titles = ["original" if method.is_baseline else entry.name for entry, method in zip(among, built, strict=True)]
    rows = [list(row) for row in zip(*columns, strict=True)]
    bands = [_sheet([row[k : k + 6] for row in rows], titles[k : k + 6]) for k in range(0, len(titles), 6)]
    sheet = Image.new("RGB", (bands[0].width, len(bands) * bands[0].height), "white")
    for number, band in enumerate(bands):
        sheet.paste(band, (0, number * band.height))
    return sheet


def corruption_sheet(paths: Sequence[Path], *, severity: int, size: int, seed: int) -> Image.Image:
    """Each image, and every corruption of it, six to a row."""
    checks.integer("severity", severity, min(SEVERITIES), max(SEVERITIES))
    generator, tiles = torch.Generator().manual_seed(seed), []
    for image in _load(paths, size)[0][: max(len(paths), 1)]:
        tiles.append(Example(to_pil(image), "original"))
        for name in NAMES:
            damaged = corrupt(image, name, severity=severity, generator=generator)
            tiles.append(Example(to_pil(damaged), f"{name} (held out)" if name in HELD_OUT else name))
        tiles.append(Example(Image.new("RGB", (1, 1), "white"), ""))  # The next image starts a row.
    return _sheet([tiles[start : start + 6] for start in range(0, len(tiles), 6)])
