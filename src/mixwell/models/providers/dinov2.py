"""The defaults for photographs: a head on a frozen DINOv2 ViT-S, alone or beside a frozen ConvNeXt-T.

One was trained without labels and one with, and they fail on different images.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mixwell.config import Request, shape_of
from mixwell.devices import resize_antialiased
from mixwell.models.providers.base import ModelDefaults, NetworkConfig, Provider, TrainingData, download_error
from mixwell.models.providers.licenses import WeightsLicense
from mixwell.models.providers.timm import Timm
from mixwell.nn.mlp_head import MLPHead
from mixwell.runs.data_records import Input

_INPUT_SIDE = 224
_PATCH_SIZE = 14
_TRANSFORMER_SIDE = 154  # A smaller input halves the transformer's cost, and averages noise away.


class Variant(NamedTuple):
    """What the head reads. The transformer's blocks are counted from the end, so -1 is the last.

    Attributes:
        class_blocks: The blocks whose class tokens it reads.
        patch_block: The block whose mean patch token it reads.
        convnext_side: The size at which the ConvNeXt sees an input of 224 px, or None if there is no ConvNeXt.
    """

    class_blocks: Sequence[int]
    patch_block: int
    convnext_side: int | None


VARIANTS = {
    "dinov2": Variant((-3, -1), -3, None),
    "dinov2-convnext-160": Variant((-3, -1), -3, 160),
    "dinov2-convnext": Variant((-4, -3, -2, -1), -1, 224),
}


class _Network(nn.Module):
    def __init__(self, transformer: Any, convnext: Any, variant: Variant, config: NetworkConfig) -> None:
        super().__init__()
        self.convnext, self.transformer, self.variant = convnext, transformer, variant
        num_features = (len(variant.class_blocks) + 1) * transformer.num_features
        if convnext is not None:
            num_features += convnext.num_features
        self.head: nn.Module
        if config.hidden_units:
            self.head = MLPHead(num_features, config.hidden_units, len(config.classes))
        else:
            self.head = nn.Linear(num_features, len(config.classes))
            for parameter in self.head.parameters():
                nn.init.zeros_(parameter)

    def forward(self, images: Tensor) -> Tensor:
        variant = self.variant
        blocks = self.transformer.forward_intermediates(
            resize_antialiased(images, self.transformer.patch_embed.img_size),
            -min(*variant.class_blocks, variant.patch_block),
            return_prefix_tokens=True,
            norm=True,
            output_fmt="NLC",
            intermediates_only=True,
        )
        patch_tokens, prefix_tokens = zip(*blocks, strict=True)
        features = [prefix_tokens[block][:, 0] for block in variant.class_blocks]
        features.append(patch_tokens[variant.patch_block].mean(1))
        if variant.convnext_side is not None:
            if variant.convnext_side != _INPUT_SIDE:
                images = resize_antialiased(images, _scaled_shape(images.shape[-2:], variant.convnext_side, 32))
            features.append(self.convnext(images.contiguous(memory_format=torch.channels_last)))
        return self.head(torch.cat(features, dim=1))


def _scaled_shape(shape: Sequence[int], side: int, multiple: int) -> tuple[int, int]:
    """Scale an input's shape as from 224 px to `side`, and round it to whole patches."""
    height, width = (max(round(length * side / _INPUT_SIDE / multiple), 1) * multiple for length in shape)
    return height, width


class Dinov2(Provider):
    """It uses timm's weights. Both backbones take ImageNet's mean and standard deviation."""

    channels_last = False

    def __init__(self, name: str) -> None:
        self.name, self.variant = name, VARIANTS[name]
        self.backbones = [Timm.named("vit_small_patch14_dinov2.lvd142m")]
        if self.variant.convnext_side:
            self.backbones.append(Timm.named("convnext_tiny.in12k_ft_in1k"))

    @property
    def cached_views_settings(self) -> Mapping[str, Any]:
        return {"views": 3, "hidden_units": 256, "batch_size": 64, "lr": 2e-3, "weight_decay": 5.0}

    def defaults(self, request: Request, data: TrainingData) -> ModelDefaults:
        settings = {**self.backbones[-1].defaults(request, data).settings, "batch_size": 16}
        settings["freeze"] = request.get("pretrained") is not False
        return ModelDefaults(settings, Input(_INPUT_SIDE), size_multiple=4, head_lr=4e-4)

    def default_head(self, network: Any, config: NetworkConfig) -> nn.Module:
        return network.head

    def weights_license(self, config: NetworkConfig) -> str | None:
        if not config.pretrained:
            return None
        records = [backbone.config for backbone in self.backbones]
        tags = dict.fromkeys(record.license or "unknown" for record in records)
        return WeightsLicense(" and ".join(tags), tuple(record.tag for record in records)).describe(self.name)

    def build(self, config: NetworkConfig, *, load_weights: bool) -> nn.Module:
        shape = _scaled_shape(shape_of(config.image_size), _TRANSFORMER_SIDE, _PATCH_SIZE)
        pretrained, convnext = config.pretrained and load_weights, None
        try:
            transformer = self.backbones[0].create(pretrained=pretrained, num_classes=0, img_size=shape)
            if self.variant.convnext_side:
                convnext = self.backbones[1].create(pretrained=pretrained, num_classes=0)
        except ValueError as error:
            repositories = [backbone.config.hf_hub_id for backbone in self.backbones]
            raise download_error(self.name, repositories, error.__cause__) from error
        return _Network(transformer, convnext, self.variant, config)
