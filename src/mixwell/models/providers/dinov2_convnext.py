"""The default for photographs: a linear head on a frozen DINOv2 ViT-S and a frozen ConvNeXt-T.

One was trained without labels and one with, and they fail on different images.
"""

from typing import Any

import torch
from torch import Tensor, nn

from mixwell.config import Request, shape_of
from mixwell.devices import resize_antialiased
from mixwell.models.providers.base import ModelDefaults, NetworkConfig, Provider, TrainingData, download_error
from mixwell.models.providers.licenses import WeightsLicense
from mixwell.models.providers.timm import Timm
from mixwell.runs.data_records import Input

_PATCH_SIZE = 14
_TRANSFORMER_SCALE = 154 / 224  # A smaller input halves the transformer's cost, and averages noise away.
_NUM_LAST_BLOCKS = 4


class _Network(nn.Module):
    """The head reads the class tokens of the transformer's last blocks, its mean patch, and the ConvNeXt's features."""

    def __init__(self, transformer: Any, convnext: Any, transformer_shape: tuple[int, int], num_classes: int) -> None:
        super().__init__()
        self.convnext, self.transformer, self.transformer_shape = convnext, transformer, transformer_shape
        self.head = nn.Linear((_NUM_LAST_BLOCKS + 1) * transformer.num_features + convnext.num_features, num_classes)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, images: Tensor) -> Tensor:
        small = resize_antialiased(images, self.transformer_shape)
        blocks = self.transformer.forward_intermediates(
            small, _NUM_LAST_BLOCKS, return_prefix_tokens=True, norm=True, output_fmt="NLC", intermediates_only=True
        )
        class_tokens = [prefix_tokens[:, 0] for _, prefix_tokens in blocks]
        last_patches, _ = blocks[-1]
        pooled = self.convnext(images.contiguous(memory_format=torch.channels_last))
        return self.head(torch.cat([*class_tokens, last_patches.mean(1), pooled], dim=1))


class Dinov2ConvNext(Provider):
    """It uses timm's weights. Both backbones take ImageNet's mean and standard deviation."""

    name = "dinov2-convnext"
    channels_last = False

    def __init__(self) -> None:
        self.transformer = Timm.named("vit_small_patch14_dinov2.lvd142m")
        self.convnext = Timm.named("convnext_tiny.in12k_ft_in1k")

    def defaults(self, request: Request, data: TrainingData) -> ModelDefaults:
        settings = {**self.convnext.defaults(request, data).settings, "batch_size": 16}
        settings["freeze"] = request.get("pretrained") is not False
        return ModelDefaults(settings, Input(224), size_multiple=4, head_lr=4e-4)

    def weights_license(self, config: NetworkConfig) -> str | None:
        if not config.pretrained:
            return None
        backbones = self.transformer.config, self.convnext.config
        tags = dict.fromkeys(backbone.license or "unknown" for backbone in backbones)
        return WeightsLicense(" and ".join(tags), tuple(backbone.tag for backbone in backbones)).describe(self.name)

    def build(self, config: NetworkConfig, *, load_weights: bool) -> nn.Module:
        num_patches = [max(round(side * _TRANSFORMER_SCALE / _PATCH_SIZE), 1) for side in shape_of(config.image_size)]
        shape = num_patches[0] * _PATCH_SIZE, num_patches[1] * _PATCH_SIZE
        pretrained = config.pretrained and load_weights
        try:
            transformer = self.transformer.create(pretrained=pretrained, num_classes=0, img_size=shape)
            convnext = self.convnext.create(pretrained=pretrained, num_classes=0)
        except ValueError as error:
            repositories = [self.transformer.config.hf_hub_id, self.convnext.config.hf_hub_id]
            raise download_error(self.name, repositories, error.__cause__) from error
        return _Network(transformer, convnext, shape, len(config.classes))
