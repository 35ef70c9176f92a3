"""A provider's network, ready to train or to be scored."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from mixwell.models.freezing import freeze, keep_frozen_layers_still
from mixwell.models.providers import Provider
from mixwell.models.providers.started import with_layers_for
from mixwell.nn.dual_norm import DualNorm, auxiliary, dual_norm
from mixwell.nn.logits import read_logits
from mixwell.runs import store
from mixwell.runs.settings import Settings, shape_of


def build_network(
    provider: Provider, settings: Settings, classes: Sequence[str], *, weights: bool, dual: bool
) -> nn.Module:
    """In training mode, frozen as the settings say, and with dual norms if `dual`."""
    network = provider.build(settings, classes, weights=weights).train()
    if settings.trainable_blocks is not None:
        freeze(network, provider.head(network, len(classes)), settings.trainable_blocks)
        keep_frozen_layers_still(network)
    if dual:
        network = dual_norm(network, instance=provider.instance_norms)
    return _laid_out(network, provider)


def why_no_dual_norms(provider: Provider, settings: Settings, classes: Sequence[str]) -> str | None:
    """None if the network can train with them, which only a trial shows."""
    with torch.random.fork_rng([]):
        try:
            network = build_network(provider, settings, classes, weights=False, dual=True)
            if not any(isinstance(layer, DualNorm) and layer.training for layer in network.modules()):
                return "it has no BatchNorm that learns"
            with auxiliary(network), torch.enable_grad():
                logits = read_logits(network(torch.rand(2, 3, *shape_of(settings.image_size or 0))))
            logits.sum().backward()
        except Exception as error:  # A network's own code may reach into its norms in any way.
            return f"it fails with them ({str(error).splitlines()[0][:200] if str(error) else type(error).__name__})"
    return None


def restore_network(provider: Provider, settings: Settings, classes: Sequence[str], folder: Path) -> nn.Module:
    """A run's bare network."""
    weights = store.read_tensors(folder / store.WEIGHTS)
    with torch.random.fork_rng([]):
        network = _laid_out(with_layers_for(weights, provider.bare, settings, classes), provider)
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError(
            f"the weights in {folder} are not those of this network: {' '.join(str(error).split())[:400]}"
        ) from error
    return network


def _laid_out(network: nn.Module, provider: Provider) -> nn.Module:
    return network.to(memory_format=torch.channels_last) if provider.channels_last else network
