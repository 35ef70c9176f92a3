"""Train only the head, or the last blocks, and compute a frozen backbone's features once."""

import hashlib
from typing import Any

import torch
from torch import Tensor, nn

from mixwell.nn.logits import read_logits
from mixwell.nn.stages import repeated_blocks

_CACHE_BYTES = 1 << 30


def blocks(network: nn.Module, head: nn.Module) -> list[nn.Module]:
    """The repeated units of a backbone, in order: a ResNet's residual blocks, a transformer's layers, or else its
    layers.
    """
    of_the_head = set(head.modules())
    found = [block for block in repeated_blocks(network) if not of_the_head & set(block.modules())]
    return found or [
        own for own in network.modules() if isinstance(own, nn.Linear | nn.Conv2d) and own not in of_the_head
    ]


def freeze(network: nn.Module, head: nn.Module, last_blocks: int) -> None:
    """Leave the head trainable, and everything from the first of the `last_blocks` on."""
    every, parameters = blocks(network, head), list(network.parameters())
    if last_blocks > len(every):
        raise ValueError(
            f"freeze must be at most {len(every)}, the number of blocks in this network, got {last_blocks}"
        )
    trainable = set(head.parameters())
    if last_blocks:
        first = set(every[-last_blocks].parameters())
        trainable |= set(parameters[next(k for k, parameter in enumerate(parameters) if parameter in first) :])
    for parameter in parameters:
        parameter.requires_grad_(parameter in trainable)


def keep_frozen_layers_still(network: nn.Module) -> None:
    """Eval mode for all but the parts that learn whole, so that frozen norms keep their statistics."""
    for module in network.eval().modules():
        if (learns := [parameter.requires_grad for parameter in module.parameters()]) and all(learns):
            module.train()


class Features(dict[tuple[Any, ...], Tensor]):
    """What frozen backbones gave for each input, up to a gigabyte. The runs of a comparison share one."""

    def keep(self, key: tuple[Any, ...], features: Tensor) -> None:
        """The oldest make room."""
        while self and len(self) * features.nbytes > _CACHE_BYTES:
            del self[next(iter(self))]
        self[key] = features


class Remembering(nn.Module):
    """A network with a frozen backbone, which runs only for inputs that it has not met before."""

    def __init__(self, network: nn.Module, head: nn.Module, features: Features) -> None:
        super().__init__()
        self.network, self._parts, self._features = network, (head,), features
        ours, digest = {id(tensor) for tensor in head.state_dict(keep_vars=True).values()}, hashlib.sha256()
        for tensor in network.state_dict(keep_vars=True).values():
            digest.update(
                b""
                if id(tensor) in ours
                else tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data
            )
        self._backbone, self._is_split = digest.hexdigest(), True

    def forward(self, images: Tensor) -> Tensor:
        if not self._is_split:
            return self.network(images)
        keys, [head] = self._keys(images), self._parts
        known = {key: self._features[key] for key in keys if key in self._features}
        if new := [row for row, key in enumerate(keys) if key not in known]:
            if (features := self._run_backbone(images[new])) is None:
                self._is_split = False
                return self.network(images)
            for row, own in zip(new, features, strict=True):
                self._features.keep(keys[row], known.setdefault(keys[row], own.to("cpu", copy=True)))
        return head(torch.stack([known[key] for key in keys]).to(images.device))

    def _keys(self, images: Tensor) -> list[tuple[Any, ...]]:
        """Two exact sums of each image's bits under random weights, made on its own device."""
        bits = images.float().contiguous().flatten(1).view(torch.int32)
        generator = torch.Generator(images.device).manual_seed(0)
        weights = torch.randint(2**62, (2, bits.shape[1]), generator=generator, device=images.device) | 1
        sums = torch.stack([(own * weights).sum(1) for own in bits]).tolist()
        return [(self._backbone, torch.is_autocast_enabled(images.device.type), images.shape[1:], *own) for own in sums]

    @torch.no_grad()
    def _run_backbone(self, images: Tensor) -> Tensor | None:
        """What reaches the head. None if the network's logits are anything but what the head makes of that."""
        calls: list[tuple[Any, Any]] = []
        with self._parts[0].register_forward_hook(lambda _, inputs, output: calls.append((inputs, output))):
            logits = read_logits(self.network(images))
        if len(calls) != 1 or len(calls[0][0]) != 1 or calls[0][1].shape != logits.shape:
            return None
        return calls[0][0][0] if torch.equal(calls[0][1].to(logits), logits) else None
