"""The default for photographs: a linear head on a frozen DINOv2 ViT-S and a frozen ConvNeXt-T, both Apache-2.0.

One was trained without labels and one with, and they fail on different images.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from mixwell.models.providers.base import Defaults, Provider, cannot_fetch
from mixwell.models.providers.timm import Timm
from mixwell.runs.data_records import Input
from mixwell.runs.settings import Settings, shape_of

NAME = "dinov2-convnext"
_WEIGHTS = ("vit_small_patch14_dinov2.lvd142m", "convnext_tiny.in12k_ft_in1k")
_PATCH = 14
_SHRINK = 154 / 224  # It halves the transformer's cost, and averages noise away.
_LAST_BLOCKS = 4


class _Network(nn.Module):
    """The head reads the class tokens of the transformer's last blocks, its mean patch, and the ConvNeXt's features."""

    def __init__(self, transformer: Any, convnext: Any, shape: tuple[int, int], classes: int) -> None:
        super().__init__()
        self.convnext, self.transformer, self.shape = convnext, transformer, shape
        self.head = nn.Linear((_LAST_BLOCKS + 1) * transformer.num_features + convnext.num_features, classes)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, images: Tensor) -> Tensor:
        small = interpolate(images, self.shape, mode="bilinear", antialias=True)
        blocks = self.transformer.forward_intermediates(
            small, _LAST_BLOCKS, return_prefix_tokens=True, norm=True, output_fmt="NLC", intermediates_only=True
        )
        pooled = self.convnext(images.contiguous(memory_format=torch.channels_last))
        return self.head(torch.cat([*(token[:, 0] for _, token in blocks), blocks[-1][0].mean(1), pooled], dim=1))


class Pair(Provider):
    """timm's weights. Both take ImageNet's mean and standard deviation."""

    name = NAME
    channels_last = False

    def __init__(self) -> None:
        self.parts = [Timm.named(name) for name in _WEIGHTS]

    def defaults(self, settings: Settings, classes: Sequence[str], side: int, images: int) -> Defaults:
        own = self.parts[1].defaults(settings, classes, side, images).settings
        return Defaults({**own, "freeze": settings.pretrained is not False, "batch_size": 16}, Input(224), 4, 4e-4)

    def build(self, settings: Settings, classes: Sequence[str], *, weights: bool) -> nn.Module:
        height, width = (max(round(side * _SHRINK / _PATCH), 1) * _PATCH for side in shape_of(settings.image_size or 0))
        pretrained = bool(settings.pretrained) and weights
        try:
            transformer = self.parts[0].create(pretrained=pretrained, num_classes=0, img_size=(height, width))
            convnext = self.parts[1].create(pretrained=pretrained, num_classes=0)
        except ValueError as error:
            raise cannot_fetch(NAME, [part.config.hf_hub_id for part in self.parts], error.__cause__) from error
        return _Network(transformer, convnext, (height, width), len(classes))
