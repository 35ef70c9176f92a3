"""Compute a frozen backbone's features once for each input."""

import functools
import hashlib
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor, nn

from mixwell.data.cache import NO_CACHE, Cache
from mixwell.fingerprint import tensor_bytes
from mixwell.nn.logits import read_logits

MAX_CACHE_BYTES = 1 << 30


class FeatureCache(dict[Hashable, Tensor]):
    """The features that frozen backbones gave for each input: a gigabyte in memory, and more in the cache on `disk`.

    A model's runs share one. `name` tells apart networks that compute differently with the same weights.
    """

    def __init__(self, disk: Cache = NO_CACHE, name: str = "") -> None:
        super().__init__()
        self.disk, self.name = disk, name

    def find(self, key: Hashable) -> Tensor | None:
        """Return one input's features, or None if they are neither in memory nor on disk."""
        if key in self:
            return self[key]
        stored = self.disk.get_array((self.name, key))
        return None if stored is None else torch.from_numpy(stored)

    def add(self, key: Hashable, features: Tensor) -> None:
        """Store one input's features, and evict the oldest from memory if that is full."""
        while self and len(self) * features.nbytes > MAX_CACHE_BYTES:
            del self[next(iter(self))]
        self[key] = features
        self.disk.put_array((self.name, key), features.float().numpy())

    def has_room_for(self, num_inputs: int) -> bool:
        """Return whether so many inputs with features like the stored ones would fit."""
        return bool(self) and num_inputs * next(iter(self.values())).nbytes <= MAX_CACHE_BYTES


class CachedFeatures(nn.Module):
    """A network with a frozen backbone, which runs only for inputs that are not in the cache."""

    def __init__(self, network: nn.Module, head: nn.Module, cache: FeatureCache) -> None:
        super().__init__()
        self.network, self.cache = network, cache
        self._head = (head,)  # In a tuple, so that it is not registered as a second child.
        self.backbone_hash = _hash_backbone(network, head)
        self._is_separable = True

    def forward(self, images: Tensor) -> Tensor:
        features = self.features(images)
        return self.network(images) if features is None else self._head[0](features)

    def features(self, images: Tensor) -> Tensor | None:
        """Return the head's input, or None if the logits are anything but the head's output for one tensor."""
        if not self._is_separable:
            return None
        keys = self._keys(images)
        found = {key: self.cache.find(key) for key in keys}
        by_key = {key: features for key, features in found.items() if features is not None}
        new_rows = [row for row, key in enumerate(keys) if key not in by_key]
        if new_rows:
            computed = self._run_backbone(images[new_rows])
            if computed is None:
                self._is_separable = False
                return None
            for row, features in zip(new_rows, computed, strict=True):
                self.cache.add(keys[row], by_key.setdefault(keys[row], features.to("cpu", copy=True)))
        return torch.stack([by_key[key] for key in keys]).to(images.device)

    def _keys(self, images: Tensor) -> list[Hashable]:
        """Hash each image on its own device, as two exact sums of its bits under random weights."""
        bits = images.float().contiguous().flatten(1).view(torch.int32)
        weights = _hash_weights(bits.shape[1], images.device)
        hashes = torch.stack([(image_bits * weights).sum(1) for image_bits in bits]).tolist()
        device = images.device.type
        precision = str(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else "full"
        context = self.backbone_hash, device, precision, tuple(images.shape[1:])
        return [(*context, *image_hash) for image_hash in hashes]

    @torch.no_grad()
    def _run_backbone(self, images: Tensor) -> Tensor | None:
        calls: list[tuple[Any, Any]] = []
        with self._head[0].register_forward_hook(lambda _, inputs, output: calls.append((inputs, output))):
            logits = read_logits(self.network(images))
        if len(calls) != 1:
            return None
        [(inputs, output)] = calls
        gives_the_logits = output.shape == logits.shape and torch.equal(output.to(logits), logits)
        return inputs[0] if len(inputs) == 1 and gives_the_logits else None


@functools.lru_cache(maxsize=1)
def _hash_weights(count: int, device: torch.device) -> Tensor:
    """Return two rows of odd 62-bit integers. They are drawn on the CPU, since MPS draws only 32 bits."""
    return (torch.randint(2**62, (2, count), generator=torch.Generator().manual_seed(0)) | 1).to(device)


def _hash_backbone(network: nn.Module, head: nn.Module) -> str:
    head_tensors = {id(tensor) for tensor in head.state_dict(keep_vars=True).values()}
    digest = hashlib.sha256()
    for tensor in network.state_dict(keep_vars=True).values():
        if id(tensor) not in head_tensors:
            digest.update(tensor_bytes(tensor))
    return digest.hexdigest()
