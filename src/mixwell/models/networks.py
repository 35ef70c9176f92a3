"""Networks for small images: plain convolutional networks for short runs, and the residual networks of the papers."""

import itertools
import math
from collections import OrderedDict
from collections.abc import Callable
from functools import partial

from torch import Tensor, nn
from torch.nn.functional import max_pool2d, relu

from mixwell.nn.winograd import WinogradConv2d


def _conv(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    """Return a convolution without bias, padded so that only the stride shrinks the feature map."""
    return nn.Conv2d(in_channels, out_channels, kernel_size, stride, (kernel_size - 1) // 2, groups=groups, bias=False)


class _Peaks(nn.Module):
    """Global max pooling. It learns faster than average pooling, once scaled down to suit the head's learning rate."""

    def __init__(self, scale: float) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, x: Tensor) -> Tensor:
        return max_pool2d(x, x.shape[2:]).flatten(1) * self.scale  # torch 2.11 cannot export adaptive pooling to ONNX.


def _plain_network(
    make_conv: Callable[[int, int], nn.Conv2d],
    activation: Callable[[], nn.Module],
    scale: float,
    widths: list[int],
    pool_after: tuple[int, ...],
    num_classes: int,
) -> nn.Sequential:
    """Build a network without shortcuts, with max pooling after the convolutions whose indices are in `pool_after`.

    Large feature maps cost the most on a CPU, so the first convolution has stride 2, and pooling precedes the norm.
    """
    convs = [_conv(3, widths[0], kernel_size=4, stride=2)]
    convs += [make_conv(in_channels, out_channels) for in_channels, out_channels in itertools.pairwise(widths)]
    blocks = []
    for index, conv in enumerate(convs):
        layers: list[nn.Module] = [conv]
        if index in pool_after:
            layers.append(nn.MaxPool2d(2, ceil_mode=True))
        blocks.append(nn.Sequential(*layers, nn.BatchNorm2d(conv.out_channels), activation()))
    return nn.Sequential(
        OrderedDict(features=nn.Sequential(*blocks), pool=_Peaks(scale), head=nn.Linear(widths[-1], num_classes))
    )


def _fast_network(widths: list[int], pool_after: tuple[int, ...], num_classes: int) -> nn.Module:
    """Build a plain network whose 3×3 convolutions are initialised to the identity, as in airbench (Jordan 2024).

    The stem is learnt, because airbench's frozen whitening layer amplifies fine detail, and noise with it.
    """
    network = _plain_network(WinogradConv2d, nn.GELU, 0.5, widths, pool_after, num_classes)
    _stem, *convs = (layer for layer in network.modules() if isinstance(layer, nn.Conv2d))
    for conv in convs:
        nn.init.dirac_(conv.weight[: conv.in_channels])
    return network


class _Residual(nn.Module):
    """A residual block (He et al. 2016): convolutions, each followed by a norm, added to a shortcut."""

    def __init__(self, convs: list[nn.Conv2d], stride: int) -> None:
        super().__init__()
        in_channels, out_channels = convs[0].in_channels, convs[-1].out_channels
        self.convs = nn.ModuleList(convs)
        self.norms = nn.ModuleList(nn.BatchNorm2d(conv.out_channels) for conv in convs)
        projection = _conv(in_channels, out_channels, 1, stride), nn.BatchNorm2d(out_channels)
        self.shortcut = nn.Sequential(*(projection if stride > 1 or in_channels != out_channels else ()))

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for index, (conv, norm) in enumerate(zip(self.convs, self.norms, strict=True)):
            y = norm(conv(relu(y) if index else y))
        return relu(y + self.shortcut(x))


def _basic_block(in_channels: int, out_channels: int, stride: int) -> nn.Module:
    """Return ResNet's basic block of two 3×3 convolutions."""
    return _Residual([_conv(in_channels, out_channels, stride=stride), _conv(out_channels, out_channels)], stride)


def _resnext_block(in_channels: int, out_channels: int, stride: int) -> nn.Module:
    """Return ResNeXt's bottleneck block, with a cardinality of 4."""
    width = out_channels // 2
    convs = [_conv(in_channels, width, 1), _conv(width, width, 3, stride, groups=4), _conv(width, out_channels, 1)]
    return _Residual(convs, stride)


class _PreActivation(nn.Module):
    """A pre-activation residual block: norm, ReLU and convolution, twice, added to a shortcut."""

    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList([nn.BatchNorm2d(in_channels), nn.BatchNorm2d(out_channels)])
        self.convs = nn.ModuleList([_conv(in_channels, out_channels, stride=stride), _conv(out_channels, out_channels)])
        self.shortcut = (
            _conv(in_channels, out_channels, 1, stride) if stride > 1 or in_channels != out_channels else None
        )

    def forward(self, x: Tensor) -> Tensor:
        activated = relu(self.norms[0](x))
        y = self.convs[1](relu(self.norms[1](self.convs[0](activated))))
        return y + (x if self.shortcut is None else self.shortcut(activated))


def _residual_network(
    block: Callable[[int, int, int], nn.Module],
    stem_channels: int,
    widths: list[int],
    blocks_per_stage: int,
    num_classes: int,
) -> nn.Module:
    """Build a residual network with one stage for each width. Every stage but the first halves the resolution."""

    def norm_and_relu(channels: int) -> nn.Module:
        return nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU(inplace=True))

    stages = []
    for index, (in_channels, width) in enumerate(itertools.pairwise([stem_channels, *widths])):
        blocks = [block(in_channels, width, 1 if index == 0 else 2)]
        blocks += [block(width, width, 1) for _ in range(blocks_per_stage - 1)]
        stages.append(nn.Sequential(*blocks))
    is_preactivation = block is _PreActivation
    network = nn.Sequential(
        OrderedDict(
            stem=_conv(3, stem_channels),
            stem_activation=nn.Identity() if is_preactivation else norm_and_relu(stem_channels),
            stages=nn.Sequential(*stages[:-1]),
            last_stage=stages[-1],
            last_activation=norm_and_relu(widths[-1]) if is_preactivation else nn.Identity(),
            pool=nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
            head=nn.Linear(widths[-1], num_classes),
        )
    )
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):  # He initialisation.
            fan_out = layer.out_channels * layer.weight[0, 0].numel()
            nn.init.normal_(layer.weight, std=math.sqrt(2 / fan_out))
    return network


NETWORKS: dict[str, Callable[[int], nn.Module]] = {
    "fast": partial(_fast_network, [24, 40, 80, 144, 144], (1, 2)),
    "fast-wide": partial(_fast_network, [32, 64, 96, 160, 256, 256], (1, 3)),
    "fast-deep": partial(_fast_network, [48, 64, 128, 128, 256, 320, 320], (2, 4)),
    "small": partial(_plain_network, _conv, partial(nn.ReLU, inplace=True), 0.25, [32, 64, 64, 128, 192], (1, 3)),
    "wrn-40-2": partial(_residual_network, _PreActivation, 16, [32, 64, 128], 6),
    "resnet-18": partial(_residual_network, _basic_block, 64, [64, 128, 256, 512], 2),
    "preact-resnet-18": partial(_residual_network, _PreActivation, 64, [64, 128, 256, 512], 2),
    "resnext-29": partial(_residual_network, _resnext_block, 64, [256, 512, 1024], 3),
}
"""For each name, a function that builds the network from the number of classes."""

DUBIN_LAYERS = "stages.*.norms.0"
"""The layers of the residual networks that become DuBIN: the first norm of each block, in all stages but the last."""
