"""Build a provider's network, ready to be trained or with a run's weights."""

import torch
from torch import nn

from mixwell.models.finetune import freeze, train_unfrozen_layers
from mixwell.models.providers import NetworkConfig, Provider
from mixwell.models.providers.checkpoint import build_for_state_dict
from mixwell.nn.dual_norm import DualNorm, auxiliary, dual_norm
from mixwell.nn.logits import read_logits
from mixwell.runs import RunDir


def build_network(
    provider: Provider, config: NetworkConfig, *, trainable_blocks: int | None, dual_norms: bool, load_weights: bool
) -> nn.Module:
    """Build a network in training mode. Unless `trainable_blocks` is None, the rest of its backbone is frozen."""
    network = provider.build(config, load_weights=load_weights)
    train_unfrozen_layers(network)
    if trainable_blocks is not None:
        freeze(network, provider.head(network, config), trainable_blocks)
    elif not any(parameter.requires_grad for parameter in network.parameters()):
        raise ValueError(
            f"no parameter of {provider.name} requires a gradient, so there is nothing to train. To train its head "
            "alone, pass --freeze (freeze=True)"
        )
    if dual_norms:
        network = dual_norm(network, instance=provider.instance_norms)
    return _in_memory_format(network, provider)


def why_no_dual_norms(provider: Provider, config: NetworkConfig, trainable_blocks: int | None) -> str | None:
    """Try a step with dual norms. Return why the network cannot train with them, or None if it can."""
    with torch.random.fork_rng([]):
        try:
            network = build_network(
                provider, config, trainable_blocks=trainable_blocks, dual_norms=True, load_weights=False
            )
            if not any(isinstance(layer, DualNorm) and layer.training for layer in network.modules()):
                return "it has no trainable BatchNorm"
            with auxiliary(network), torch.enable_grad():
                logits = read_logits(network(torch.rand(2, *config.input_shape)))
            logits.sum().backward()
        except Exception as error:  # A network's own code may use its norms in any way.
            reason = str(error).splitlines()[0][:200] if str(error) else type(error).__name__
            return f"it fails with them ({reason})"
    return None


def restore_network(provider: Provider, config: NetworkConfig, run_dir: RunDir) -> nn.Module:
    """Build a network with a run's final weights."""
    state_dict = run_dir.read_weights()
    with torch.random.fork_rng([]):
        network = _in_memory_format(build_for_state_dict(provider.base, config, state_dict), provider)
    try:
        network.load_state_dict(state_dict)
    except RuntimeError as error:
        reason = " ".join(str(error).split())[:400]
        raise ValueError(f"the weights in {run_dir} are not those of this network: {reason}") from error
    return network


def _in_memory_format(network: nn.Module, provider: Provider) -> nn.Module:
    return network.to(memory_format=torch.channels_last) if provider.channels_last else network
