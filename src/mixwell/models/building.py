"""A provider's network, ready to train."""

import torch
from torch import nn

from mixwell.methods.norms import add_dual_norms
from mixwell.models.providers import Provider
from mixwell.results.settings import Settings


def build_network(provider: Provider, settings: Settings, classes: int, *, weights: bool, dual: bool) -> nn.Module:
    """With dual norms if `dual`, and in channels-last order."""
    network = provider.build(settings, classes, weights=weights)
    if dual:
        network = add_dual_norms(network, provider.instance_norms)
    return network.to(memory_format=torch.channels_last)
