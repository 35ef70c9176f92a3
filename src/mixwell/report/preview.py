"""Draw labelled sheets of what the methods or the corruptions do."""

import string
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from mixwell import checks
from mixwell.data.preprocessing import Preprocessing
from mixwell.evaluation.corruptions import HELD_OUT, NAMES, SEVERITIES, corrupt
from mixwell.methods.parsing import split
from mixwell.methods.registry import expand_groups
from mixwell.methods.spec import BASELINE_SPEC, MethodSpec
from mixwell.models.inputs import list_images
from mixwell.models.networks import NETWORKS
from mixwell.report.examples import Example, augmented_examples, to_pil

MAX_IMAGES = 8
_COLUMNS = 6
_TILE, _GAP, _LINE = 168, 8, 24  # In pixels: the side of an image, the space between two, and a line of text.
_SAMPLE_IMAGES = ("cat", "coffee")


def method_sheet(given_images: Any, methods: Any, *, size: int, seed: int) -> Image.Image:
    """Draw a column for each method and a row for each image, with the mixed labels underneath.

    A method that is named several times is drawn afresh each time. One that needs a network gets an untrained one.
    """
    images, names = _load(_list_sources(given_images), size)
    generator, labels = torch.Generator().manual_seed(seed), torch.arange(len(images))
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        network = NETWORKS["small"](len(names))
    titles, columns = [], []
    for spec in _list_methods(methods):
        method = spec.build({})
        titles.append("original" if method.is_baseline else spec.name)
        columns.append(
            augmented_examples(
                method, network, images, labels, names, mean=[0.5] * 3, std=[0.25] * 3, generator=generator
            )
        )
    grids = []
    for start in range(0, len(columns), _COLUMNS):
        rows = list(zip(*columns[start : start + _COLUMNS], strict=True))
        grids.append(_draw_grid(rows, titles[start : start + _COLUMNS]))
    sheet = Image.new("RGB", (grids[0].width, len(grids) * grids[0].height), "white")
    for index, grid in enumerate(grids):
        sheet.paste(grid, (0, index * grid.height))
    return sheet


def corruption_sheet(given_images: Any, *, severity: int, size: int, seed: int) -> Image.Image:
    """Draw each image, followed by every corruption of it."""
    checks.integer("severity", severity, min(SEVERITIES), max(SEVERITIES))
    sources = _list_sources(given_images)
    images, _ = _load(sources, size)
    generator, rows = torch.Generator().manual_seed(seed), []
    for image in images[: max(len(sources), 1)]:
        tiles = [Example(to_pil(image), "original")]
        for name in NAMES:
            corrupted = corrupt(image, name, severity=severity, generator=generator)
            tiles.append(Example(to_pil(corrupted), f"{name} (held out)" if name in HELD_OUT else name))
        rows += [tiles[start : start + _COLUMNS] for start in range(0, len(tiles), _COLUMNS)]
    return _draw_grid(rows)


def _list_methods(methods: Any) -> list[MethodSpec]:
    """Read methods in any form that `compare` takes, but keep those that are repeated."""
    if isinstance(methods, str):
        methods = [text for text in split(methods, ",") if text]
    if isinstance(methods, Mapping):
        specs = [MethodSpec.of(given, name) for name, given in methods.items()]
    else:
        specs = [
            MethodSpec.of(given) for given in expand_groups(methods if isinstance(methods, Sequence) else [methods])
        ]
    return specs or [BASELINE_SPEC]


def _list_sources(given_images: Any) -> list[Any]:
    sources = [given.image for given in list_images(given_images)]
    if len(sources) > MAX_IMAGES:
        raise ValueError(f"a sheet holds at most {MAX_IMAGES} images, got {len(sources)}")
    return sources


def _load(given: Sequence[Any], size: int) -> tuple[Tensor, list[str]]:
    """Return the images and their labels. The user's get letters, because the sheet's font cannot show every name."""
    preprocessing = Preprocessing(checks.integer("size", size, 8, 1024))
    samples = [(files(__package__) / "images" / f"{name}.jpg").read_bytes() for name in _SAMPLE_IMAGES]
    sources = [*given, *samples][: max(len(given), 2)]  # A lone image is given a partner to be mixed with.
    names = [*string.ascii_uppercase[: len(given)], *_SAMPLE_IMAGES][: len(sources)]
    return torch.stack([preprocessing(source) for source in sources]), names


def _draw_grid(rows: Sequence[Sequence[Example]], titles: Sequence[str] = ()) -> Image.Image:
    column_width, row_height = _TILE + _GAP, _TILE + _LINE + 4
    top = _GAP + _LINE + 4 if titles else _GAP
    grid = Image.new("RGB", (_GAP + max(map(len, rows)) * column_width, top + len(rows) * row_height), "white")
    draw, caption_font = ImageDraw.Draw(grid), ImageFont.load_default(13)
    for column, title in enumerate(titles):
        centre = _GAP + column * column_width + _TILE // 2
        font_size = min(17, 17 * _TILE / ImageFont.load_default(17).getlength(title))
        draw.text((centre, _GAP + _LINE // 2), title, "#111", ImageFont.load_default(font_size), anchor="mm")
    for row, examples in enumerate(rows):
        for column, (image, caption) in enumerate(examples):
            x, y = _GAP + column * column_width, top + row * row_height
            resample = Image.Resampling.NEAREST if image.width < _TILE else Image.Resampling.LANCZOS
            grid.paste(image.resize((_TILE, _TILE), resample), (x, y))
            draw.text((x + _TILE // 2, y + _TILE + _LINE // 2), caption, "#333", caption_font, anchor="mm")
    return grid
