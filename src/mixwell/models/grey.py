"""Networks that take one channel. Images are always decoded to three, so such a network averages them first."""

from typing import Any

import numpy as np
from torch import Tensor, nn

from mixwell.data.dataset import ImageSet
from mixwell.data.preprocessing import Preprocessing

_SAMPLE_SIZE = 100
_MIN_COLOUR_SPREAD = 12  # Between the channels of one pixel, out of 255. JPEG's noise on a grey image stays below it.
_MIN_COLOUR_PIXELS = 0.01
_MAX_COLOUR_IMAGES = 0.1  # Grey data sets have a few tinted or annotated images.


def average_channels(network: nn.Module) -> None:
    """Make a network of one channel take three. A hook, unlike a wrapper, keeps the names of its layers."""
    network.register_forward_pre_hook(_average_channels)


def keep_channels(network: nn.Module) -> None:
    """Undo `average_channels`, if it has been applied."""
    for key, hook in list(network._forward_pre_hooks.items()):
        if hook is _average_channels:
            del network._forward_pre_hooks[key]


def averages_channels(network: nn.Module) -> bool:
    """Return whether `average_channels` has been applied to the network."""
    return _average_channels in network._forward_pre_hooks.values()


def _average_channels(network: nn.Module, inputs: tuple[Any, ...]) -> tuple[Tensor, ...]:
    images, *others = inputs
    return images.mean(1, keepdim=True), *others


def check_grey(images: ImageSet, preprocessing: Preprocessing, model_name: str) -> None:
    """Raise if a network of one channel would lose the colours of these images."""
    sample = images.sample(_SAMPLE_SIZE, seed=0)
    spreads = (np.ptp(sample.read(index, preprocessing.array), axis=2) for index in range(len(sample)))
    in_colour = np.array([np.mean(spread >= _MIN_COLOUR_SPREAD) >= _MIN_COLOUR_PIXELS for spread in spreads])
    if in_colour.mean() > _MAX_COLOUR_IMAGES:
        raise ValueError(
            f"{model_name} takes images of 1 channel, but {in_colour.sum()} of {len(sample)} sampled training images "
            f"are in colour, such as {sample.names[int(in_colour.argmax())]}. Give its first layer 3 input channels, "
            "or convert the images to grey"
        )
