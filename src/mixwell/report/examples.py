"""Show what a method does to some images, exactly as training would."""

import io
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from PIL import Image
from torch import Tensor, nn

from mixwell.methods.base import Method
from mixwell.methods.objective import Objective
from mixwell.pixels import SMALL_IMAGE_MAX_SIDE, round_to_uint8
from mixwell.runs.records import Thumbnail

_THUMBNAIL_SIDE = 160


class Example(NamedTuple):
    """An image, and the words under it."""

    image: Image.Image
    caption: str


def to_pil(pixels: Tensor) -> Image.Image:
    """Convert a uint8 `(3, H, W)` tensor."""
    return Image.fromarray(pixels.permute(1, 2, 0).numpy())


def to_thumbnail(image: Image.Image, caption: str) -> Thumbnail:
    """Shrink and encode an image. A small one keeps its exact pixels."""
    image, content = image.copy(), io.BytesIO()
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image_format: Literal["png", "jpeg"] = "png" if max(image.size) <= SMALL_IMAGE_MAX_SIDE else "jpeg"
    image.save(content, image_format, quality=85)
    return Thumbnail(image_format, content.getvalue(), caption)


def augmented_examples(
    method: Method,
    network: nn.Module,
    images: Tensor,
    labels: Tensor,
    classes: Sequence[str],
    *,
    mean: Sequence[float],
    std: Sequence[float],
    generator: torch.Generator,
    multi_label: bool = False,
) -> list[Example]:
    """Return the most strongly augmented view of each uint8 image, with its target as the caption."""
    objective = Objective(
        network, method.for_preview(), num_classes=len(classes), mean=mean, std=std, multi_label=multi_label
    )
    views, targets = objective.views(images, labels, generator=generator, augment=True)
    floats = views[-1].detach() * torch.tensor(std).view(-1, 1, 1) + torch.tensor(mean).view(-1, 1, 1)
    pixels = round_to_uint8(floats)
    return [Example(to_pil(image), _caption(target, classes)) for image, target in zip(pixels, targets, strict=True)]


def _caption(target: Tensor, classes: Sequence[str]) -> str:
    """Name the three largest shares of a target, as in "70% cat + 30% dog"."""
    parts, target = [], target.nan_to_num()
    for index in target.argsort(descending=True)[:3].tolist():
        share, name = target[index].item(), classes[index]
        if name[:1].isdigit():  # It would run into the share.
            name = f"“{name}”"
        if share > 0.995:
            parts.append(name)
        elif share >= 0.005:
            parts.append(f"{share:.0%} {name}")
    return " + ".join(parts) or "no label"
