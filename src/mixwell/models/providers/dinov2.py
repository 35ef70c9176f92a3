"""The default for photographs: a frozen DINOv2 ViT-S (Oquab et al. 2023, Apache-2.0) with a linear head."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from mixwell.models.providers.base import Defaults, Provider
from mixwell.models.providers.timm import Timm
from mixwell.results.records import Input
from mixwell.results.settings import Settings, shape_of

NAME = "dinov2-small"
_WEIGHTS = "vit_small_patch14_dinov2.lvd142m"
_PATCH = 14
_SHRINK = 154 / 224


class _Network(nn.Module):
    """It shrinks its input, which halves the cost and averages noise away, and reads the class token and the mean
    patch.
    """

    def __init__(self, backbone: Any, shape: tuple[int, int], classes: int) -> None:
        super().__init__()
        self.backbone, self.shape, self.head = backbone, shape, nn.Linear(2 * backbone.num_features, classes)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.backbone.forward_features(interpolate(images, self.shape, mode="bilinear", antialias=True))
        return self.head(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], dim=1))


class Dinov2(Provider):
    """timm's weights, at 224 px in place of their own 518."""

    name = NAME
    channels_last = False

    def __init__(self) -> None:
        self.timm = Timm.named(_WEIGHTS)

    def defaults(self, settings: Settings, classes: Sequence[str], side: int, images: int) -> Defaults:
        own = self.timm.defaults(settings, classes, side, images).settings
        return Defaults({**own, "freeze": settings.pretrained is not False}, Input(224), 4)

    def build(self, settings: Settings, classes: Sequence[str], *, weights: bool) -> nn.Module:
        height, width = (max(round(side * _SHRINK / _PATCH), 1) * _PATCH for side in shape_of(settings.image_size or 0))
        backbone = self.timm.create(
            pretrained=bool(settings.pretrained) and weights, img_size=(height, width), num_classes=0
        )
        return _Network(backbone, (height, width), len(classes))
