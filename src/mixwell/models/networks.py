"""Networks for small images: plain ones for short runs, and those of the papers."""

import itertools
import math
from collections import OrderedDict
from collections.abc import Callable
from functools import partial

from torch import Tensor, nn
from torch.nn.functional import adaptive_max_pool2d, relu

from mixwell.nn.winograd import WinogradConv2d


def _conv(inputs: int, outputs: int, size: int = 3, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, groups=groups, bias=False)


class _Peaks(nn.Module):
    """Each channel's maximum. It learns faster than the mean, once scaled down to suit the head's learning rate."""

    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, x: Tensor) -> Tensor:
        return adaptive_max_pool2d(x, 1).flatten(1) * self.scale


def _plain_network(
    conv: Callable[[int, int], nn.Conv2d],
    activation: Callable[[], nn.Module],
    scale: float,
    widths: list[int],
    pooled: tuple[int, ...],
    classes: int,
) -> nn.Sequential:
    """The first convolution has stride 2, and pooling precedes the norm: on a CPU, large maps cost most."""
    convs = [_conv(3, widths[0], size=4, stride=2), *(conv(*sides) for sides in itertools.pairwise(widths))]
    layers = [
        nn.Sequential(
            own,
            *[nn.MaxPool2d(2, ceil_mode=True)] * (index in pooled),
            nn.BatchNorm2d(own.out_channels),
            activation(),
        )
        for index, own in enumerate(convs)
    ]
    parts = OrderedDict(features=nn.Sequential(*layers), pool=_Peaks(scale), head=nn.Linear(widths[-1], classes))
    return nn.Sequential(parts)


def _fast(widths: list[int], pooled: tuple[int, ...], classes: int) -> nn.Module:
    """Each convolution starts by passing its input on, as in airbench (Jordan 2024).

    The stem is learnt. airbench's frozen whitening magnifies fine detail, and noise with it.
    """
    network = _plain_network(WinogradConv2d, nn.GELU, 0.5, widths, pooled, classes)
    for conv in [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)][1:]:
        nn.init.dirac_(conv.weight[: conv.in_channels])
    return network


class _Residual(nn.Module):
    """Convolutions, each followed by a norm, added to a shortcut (He et al. 2016)."""

    def __init__(self, convs: list[nn.Conv2d], stride: int) -> None:
        super().__init__()
        inputs, outputs = convs[0].in_channels, convs[-1].out_channels
        self.convs = nn.ModuleList(convs)
        self.norms = nn.ModuleList(nn.BatchNorm2d(conv.out_channels) for conv in convs)
        projection = _conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)
        self.shortcut = nn.Sequential(*(projection if stride > 1 or inputs != outputs else ()))

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for index, (conv, norm) in enumerate(zip(self.convs, self.norms, strict=True)):
            y = norm(conv(relu(y) if index else y))
        return relu(y + self.shortcut(x))


def _basic(inputs: int, outputs: int, stride: int) -> nn.Module:
    return _Residual([_conv(inputs, outputs, stride=stride), _conv(outputs, outputs)], stride)


def _grouped(inputs: int, outputs: int, stride: int) -> nn.Module:
    inner = outputs // 2
    return _Residual(
        [_conv(inputs, inner, 1), _conv(inner, inner, 3, stride, groups=4), _conv(inner, outputs, 1)], stride
    )


class _PreActivation(nn.Module):
    """Norm, ReLU and convolution, twice, added to a shortcut."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList([nn.BatchNorm2d(inputs), nn.BatchNorm2d(outputs)])
        self.convs = nn.ModuleList([_conv(inputs, outputs, stride=stride), _conv(outputs, outputs)])
        self.shortcut = _conv(inputs, outputs, 1, stride) if stride > 1 or inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        active = relu(self.norms[0](x))
        y = self.convs[1](relu(self.norms[1](self.convs[0](active))))
        return y + (x if self.shortcut is None else self.shortcut(active))


def _residual_network(
    block: Callable[[int, int, int], nn.Module], stem: int, widths: list[int], depth: int, classes: int
) -> nn.Module:
    def activation(channels: int) -> nn.Module:
        return nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU(inplace=True))

    stages = [
        nn.Sequential(block(inputs, width, 2 if stage else 1), *(block(width, width, 1) for _ in range(depth - 1)))
        for stage, (inputs, width) in enumerate(zip([stem, *widths], widths, strict=False))
    ]
    before = block is _PreActivation
    network = nn.Sequential(
        OrderedDict(
            stem=_conv(3, stem),
            stem_activation=nn.Identity() if before else activation(stem),
            stages=nn.Sequential(*stages[:-1]),
            last_stage=stages[-1],
            last_activation=activation(widths[-1]) if before else nn.Identity(),
            pool=nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
            head=nn.Linear(widths[-1], classes),
        )
    )
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.normal_(layer.weight, std=math.sqrt(2 / (layer.out_channels * layer.weight[0, 0].numel())))
    return network


NETWORKS: dict[str, Callable[[int], nn.Module]] = {
    "fast": partial(_fast, [24, 40, 80, 144, 144], (1, 2)),
    "fast-wide": partial(_fast, [32, 64, 96, 160, 256, 256], (1, 3)),
    "fast-deep": partial(_fast, [48, 64, 128, 128, 256, 320, 320], (2, 4)),
    "small": partial(_plain_network, _conv, partial(nn.ReLU, inplace=True), 0.25, [32, 64, 64, 128, 192], (1, 3)),
    "wrn-40-2": partial(_residual_network, _PreActivation, 16, [32, 64, 128], 6),
    "resnet-18": partial(_residual_network, _basic, 64, [64, 128, 256, 512], 2),
    "preact-resnet-18": partial(_residual_network, _PreActivation, 64, [64, 128, 256, 512], 2),
    "resnext-29": partial(_residual_network, _grouped, 64, [256, 512, 1024], 3),
}

DUBIN_LAYERS = "stages.*.norms.0"
"""In the residual networks: the first norm of each block, in all stages but the last."""
