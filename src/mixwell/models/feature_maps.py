"""Find a network's feature maps and patch tokens by watching a forward pass, whatever its layers are called."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from mixwell.models.gradient_rules import call_with_rules

MIN_CELLS = 16
"""A feature map with fewer positions says too little about where anything is, so an earlier one is used."""
_MAX_EARLIER_CELLS = 16 * 16  # Finer maps than this hold edges and textures more than classes.
_MAX_INDEX_ERROR = 0.1


class FeatureMap(NamedTuple):
    """Activations whose positions cover the image: `(N, C, h, w)`, or `(N, h, w, C)` if `channels_last`."""

    activations: Tensor
    channels_last: bool

    @property
    def num_cells(self) -> int:
        """The number of positions."""
        return math.prod(self.as_channels_last(self.activations).shape[1:3])

    def as_channels_last(self, tensor: Tensor) -> Tensor:
        """Return a tensor of the activations' shape as `(N, h, w, C)`."""
        return tensor if self.channels_last else tensor.permute(0, 2, 3, 1)

    def to_grid(self, tensor: Tensor) -> Tensor:
        """Sum a tensor of the activations' shape over the channels, which gives `(N, h, w)`."""
        return self.as_channels_last(tensor).sum(3)


class Tokens(NamedTuple):
    """A transformer's `(N, L, C)` activations, and the `(h, w)` index of the token for each position in the image."""

    activations: Tensor
    indices: Tensor

    def to_grid(self, tensor: Tensor) -> Tensor:
        """Sum a tensor of the activations' shape over the channels, and give each patch token a cell in a grid."""
        height, width = self.indices.shape
        patch_side = max(round(math.sqrt(height * width / len(self.indices.unique()))), 1)
        centres = self.indices[patch_side // 2 :: patch_side, patch_side // 2 :: patch_side]
        return tensor.sum(2)[:, centres]


class Backbone(NamedTuple):
    """One path from the image to the output.

    Attributes:
        feature_maps: The last feature map on the path, and then the last of each earlier stage that is coarse enough.
        tokens: The input of each layer norm after those, in order. A convolutional network has none.
    """

    feature_maps: list[FeatureMap]
    tokens: list[Tokens]


class FeatureRecorder(TorchFunctionMode):
    """Inside its `with` block, applies the gradient rules and keeps every feature map and sequence of tokens.

    It sees torch's functions and not modules, so it adds no hook. A convolution's output is a feature map, as is a
    channels-last input of a layer norm, and so is any later tensor of the same shape. The images are the first one.
    """

    def __init__(self, images: Tensor) -> None:
        super().__init__()
        self.images = images
        self.feature_maps = [FeatureMap(images, channels_last=False)]
        self.sequences: list[Tensor] = []
        self._is_channels_last: dict[torch.Size, bool] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        output = call_with_rules(func, args, kwargs or {})
        if not isinstance(output, Tensor) or not output.requires_grad or output.shape[:1] != self.images.shape[:1]:
            return output
        is_convolved = func is torch.conv2d and output.ndim == 4 and self._covers_image(*output.shape[2:])
        is_joined = func is torch.cat and len(args) > 0 and self._joins_channels(args[0], output)
        if is_convolved or is_joined:
            self._is_channels_last[output.shape] = False
        elif func is functional.layer_norm and len(args[1]) == 1:
            if output.ndim == 3:
                self.sequences.append(args[0])
            elif output.ndim == 4 and self._covers_image(*output.shape[1:3]):
                self._is_channels_last[output.shape] = True
        if output.shape in self._is_channels_last:
            self.feature_maps.append(FeatureMap(output, self._is_channels_last[output.shape]))
        return output

    def _covers_image(self, height: int, width: int) -> bool:
        """Return whether a grid is fine enough, and has the image's proportions up to rounding."""
        image_height, image_width = self.images.shape[2:]
        mismatch = abs(height * image_width - width * image_height)
        return height * width >= MIN_CELLS and mismatch <= 2 * max(image_height, image_width)

    def _joins_channels(self, parts: Sequence[Tensor], joined: Tensor) -> bool:
        """Return whether channels-first feature maps were concatenated along their channels, as in DenseNet."""
        maps = [part for part in parts if self._is_channels_last.get(part.shape) is False]
        return bool(maps) and maps[0].shape[2:] == joined.shape[2:]

    def backbones(self, output: Tensor) -> list[Backbone]:
        """Return a backbone for each path by which `output` depends on the images."""
        from_images = _descendants(self.images.grad_fn, output.grad_fn)
        maps_by_node = {
            feature_map.activations.grad_fn: feature_map
            for feature_map in self.feature_maps
            if feature_map.activations.grad_fn in from_images
        }
        sequences = [sequence for sequence in self.sequences if sequence.grad_fn in from_images]
        sources = [_nearest_ancestors(sequence.grad_fn, maps_by_node) for sequence in sequences]
        backbones = []
        for node in _nearest_ancestors(output.grad_fn, maps_by_node):
            following = [sequence for sequence, nodes in zip(sequences, sources, strict=True) if node in nodes]
            tokens = _locate_tokens(maps_by_node[node], following)
            backbones.append(Backbone(self._stage_outputs(node, maps_by_node), tokens))
        return backbones

    def _stage_outputs(self, node: Any, maps_by_node: Mapping[Any, FeatureMap]) -> list[FeatureMap]:
        """Return the feature map at a node, and the one before each drop in resolution that leads to it."""
        outputs = [maps_by_node[node]]
        while True:
            finer = {
                candidate: feature_map
                for candidate, feature_map in maps_by_node.items()
                if outputs[-1].num_cells < feature_map.num_cells <= _MAX_EARLIER_CELLS
                and feature_map.activations is not self.images
            }
            nearest = _nearest_ancestors(outputs[-1].activations.grad_fn, finer)
            if not nearest:
                return outputs
            # A residual block can have two. The one computed first is its input, which feeds the shortcut as well.
            outputs.append(next(feature_map for candidate, feature_map in finer.items() if candidate in nearest))


def _parents(node: Any) -> list[Any]:
    return [parent for parent, _ in node.next_functions if parent is not None]


def _descendants(first: Any, last: Any) -> set[Any]:
    """Return the nodes of autograd's graph that lie on a path from `first` to `last`."""
    children: dict[Any, list[Any]] = {last: []}
    pending = [] if last is None else [last]
    while pending:
        node = pending.pop()
        for parent in _parents(node):
            if parent not in children:
                pending.append(parent)
            children.setdefault(parent, []).append(node)
    found = set()
    pending = [first] if first in children else []
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            pending += children[node]
    return found


def _nearest_ancestors(start: Any, wanted: Mapping[Any, Any]) -> list[Any]:
    """Walk autograd's graph backwards from a node, and return the first wanted node on each path."""
    found, visited, pending = [], set(), [start]
    while pending:
        node = pending.pop()
        if node is None or node in visited:
            continue
        visited.add(node)
        if node in wanted:
            found.append(node)
        else:
            pending += _parents(node)
    return found


def _locate_tokens(feature_map: FeatureMap, sequences: Sequence[Tensor]) -> list[Tokens]:
    """Follow each position of a feature map through the sequences, for as long as it stays in a single token.

    The order of the tokens is measured whenever their number changes. So class and register tokens are left out
    wherever they stand, and merged patches keep their place.
    """
    located: list[Tokens] = []
    for sequence in sequences:
        if not located:
            indices = _token_indices(feature_map.activations, sequence, feature_map.as_channels_last)
        elif sequence.shape[1] == located[-1].activations.shape[1]:
            indices = located[-1].indices
        else:
            moved_to = _token_indices(located[-1].activations, sequence, lambda gradient: gradient)
            indices = None if moved_to is None else moved_to[located[-1].indices]
        if indices is None or len(indices.unique()) < MIN_CELLS:
            break
        located.append(Tokens(sequence, indices))
    return located


def _token_indices(source: Tensor, sequence: Tensor, as_channels_last: Callable[[Tensor], Tensor]) -> Tensor | None:
    """Return the index of the token that each position of `source` goes into, or None if one goes into several.

    One vector is sent backwards from every token, first as it is, and then multiplied by the token's index. At a
    position that feeds only token i, the second gradient is i times the first.
    """
    _, length, channels = sequence.shape
    vector = torch.randn(channels, generator=torch.Generator().manual_seed(0)).to(sequence).expand_as(sequence)
    gradients = []
    for signal in (vector, vector * torch.arange(length).to(sequence)[:, None]):
        [gradient] = torch.autograd.grad(sequence, source, signal, retain_graph=True, materialize_grads=True)
        gradients.append(as_channels_last(gradient)[0].float())
    plain, multiplied = gradients
    indices = ((plain * multiplied).sum(-1) / plain.square().sum(-1)).round()
    errors = (multiplied - indices[..., None] * plain).norm(dim=-1) / plain.norm(dim=-1)
    return indices.long() if (errors < _MAX_INDEX_ERROR).all() else None
