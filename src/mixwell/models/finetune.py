"""Find a network's head, and freeze everything but the head and the last blocks."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase
from torch.nn.parameter import is_lazy

from mixwell.nn.logits import read_logits
from mixwell.nn.modules import eval_mode
from mixwell.nn.stages import repeated_blocks


def find_output_layers(network: nn.Module, images: Tensor) -> list[str]:
    """Return the names of the layers that compute the logits, the last to run first.

    They are the linear or convolutional layers with as many outputs as there are logits, and with no other such layer
    between them and the logits. Most networks have one. A distilled transformer has two, whose outputs it averages.
    """
    names = {layer: name for name, layer in network.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)}
    calls: list[tuple[Any, Tensor]] = []

    def detach_output(layer: nn.Module, inputs: Any, output: Any) -> Any:
        if not isinstance(output, Tensor):
            return output
        calls.append((layer, output.detach().requires_grad_()))
        return calls[-1][1].clone()  # The network may go on to change it in place.

    with ExitStack() as hooks, torch.enable_grad(), eval_mode(network):
        for layer in names:
            hooks.enter_context(layer.register_forward_hook(detach_output))
        logits = read_logits(network(images))
    reached = _leaves_of(logits)
    last_layers = [layer for layer, output in reversed(calls) if id(output) in reached]
    return list(dict.fromkeys(names[layer] for layer in last_layers if len(layer.weight) == logits.shape[1]))


def _leaves_of(tensor: Tensor) -> set[int]:
    """Return the ids of the leaf tensors that autograd's graph says this one was computed from."""
    nodes: set[Any] = set()
    pending: list[Any] = [tensor.grad_fn]
    while pending:
        node = pending.pop()
        if node is not None and node not in nodes:
            nodes.add(node)
            pending += [parent for parent, _ in node.next_functions]
    return {id(node.variable) for node in nodes if hasattr(node, "variable")}


def has_untrained_norms(network: nn.Module) -> bool:
    """Return whether the network has BatchNorm layers, and none of them has ever seen a batch."""
    means = [layer.running_mean for layer in network.modules() if isinstance(layer, _BatchNorm)]
    tracked = [mean for mean in means if mean is not None and not is_lazy(mean)]
    return bool(tracked) and not any(mean.any() for mean in tracked)


def backbone_blocks(network: nn.Module, head: nn.Module) -> list[nn.Module]:
    """Return a backbone's units in order: its residual blocks or transformer layers, or else its single layers."""
    in_head = set(head.modules())
    blocks = [block for block in repeated_blocks(network) if in_head.isdisjoint(block.modules())]
    outside_head = [layer for layer in network.modules() if layer not in in_head]
    return blocks or [layer for layer in outside_head if isinstance(layer, nn.Linear | nn.Conv2d)]


def train_unfrozen_layers(network: nn.Module) -> None:
    """Put a network in training mode, except for the layers that its owner froze by putting them in eval mode.

    Eval mode alone does not show that, since libraries return whole pretrained networks in it. A module stays in eval
    mode if none of its parameters is trainable, or if it is a norm or has no parameters and its parent is training.
    """
    frozen = [module for module in network.modules() if not module.training and _has_only_frozen_parameters(module)]
    for parent in network.modules():
        if parent.training:
            frozen += [
                layer for layer in parent.children() if not layer.training and _is_norm_or_has_no_parameters(layer)
            ]
    in_eval_mode = [layer for module in frozen for layer in module.modules() if not layer.training]
    network.train()
    for layer in in_eval_mode:
        layer.training = False


def _has_only_frozen_parameters(module: nn.Module) -> bool:
    requires_grad = [parameter.requires_grad for parameter in module.parameters()]
    return bool(requires_grad) and not any(requires_grad)


def _is_norm_or_has_no_parameters(module: nn.Module) -> bool:
    return isinstance(module, _NormBase) or not list(module.parameters())


def freeze(network: nn.Module, head: nn.Module, trainable_blocks: int) -> None:
    """Freeze all but the head and what follows the first of the last `trainable_blocks`.

    Frozen layers go into eval mode, so that their norms keep their statistics.
    """
    blocks, parameters = backbone_blocks(network, head), list(network.parameters())
    if trainable_blocks > len(blocks):
        raise ValueError(
            f"freeze must be at most {len(blocks)}, the number of blocks in this network, got {trainable_blocks}"
        )
    trainable = set(head.parameters())
    if trainable_blocks:
        first_block = set(blocks[-trainable_blocks].parameters())
        start = next(index for index, parameter in enumerate(parameters) if parameter in first_block)
        trainable.update(parameters[start:])
    if not trainable:
        raise ValueError("cannot find the head of this network, so freezing would leave nothing to train: pass --head")
    for parameter in parameters:
        parameter.requires_grad_(parameter in trainable)
    for module in network.eval().modules():
        requires_grad = [parameter.requires_grad for parameter in module.parameters()]
        if requires_grad and all(requires_grad):
            module.train()
