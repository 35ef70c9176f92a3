"""Heat maps for any differentiable classifier, from one forward pass and a backward pass for each backbone.

The evidence at a position is activation × gradient, summed over the channels. A convolutional network's is read as in
HiResCAM (Draelos and Carin 2020), and averaged over its last stages, since the very last is too coarse to find a small
mark. A transformer has moved the evidence into its class token by the end, so its patch tokens are read in the later
half of its layers. Evidence is in units of the logit, which lets the maps of several backbones be added.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, one_hot, pad
from torch.utils.checkpoint import CheckpointError

from mixwell.devices import cuda_settings
from mixwell.models.feature_maps import Backbone, FeatureMap, FeatureRecorder, Tokens
from mixwell.nn.logits import read_logits
from mixwell.nn.modules import device_of, eval_mode, unwrap_compiled

BATCH_SIZE = 4
_MAX_CELLS = 32 * 32  # A finer grid is averaged down, since its single cells are mostly noise.
_SINK_GROWTH = 5  # In pretrained ViTs, the norms of sinks reach 10 to 40 times the median, and others under 3.


class NoGradientError(ValueError):
    """The gradient of the model's output cannot be followed back to the image, so there is no heat map."""


def heat_maps(
    model: nn.Module, inputs: Tensor, class_indices: Tensor, *, exclusive: bool = True, batch_size: int = BATCH_SIZE
) -> Tensor:
    """Show where a model finds evidence for a class in each input. The model is left as it was.

    Args:
        model: A module that maps `(N, 3, H, W)` floats to `(N, K)` logits.
        inputs: `(N, 3, H, W)` floats as the model takes them, on any device.
        class_indices: The `(N,)` class to explain in each input.
        exclusive: Whether the classes share a softmax. Only differences between logits matter then, so the class is
            explained against the mean of the others. Otherwise its logit is explained alone.
        batch_size: The most inputs in one pass.

    Returns:
        `(N, H, W)` float32 maps on the CPU. Each has a peak of 1, or is 0 everywhere if no place stands out.

    Raises:
        NoGradientError: If no gradient leads from the logits to the inputs, or the model recomputes its activations.
    """
    if inputs.ndim != 4 or not inputs.is_floating_point():
        raise ValueError(f"inputs must be (N, 3, H, W) floats, got {inputs.dtype} of shape {tuple(inputs.shape)}")
    if class_indices.shape != (len(inputs),):
        raise ValueError(f"class_indices must have shape ({len(inputs)},), got {tuple(class_indices.shape)}")
    model = unwrap_compiled(model)
    with torch.inference_mode(False), torch.enable_grad(), eval_mode(model), cuda_settings(tf32=False):
        maps = torch.empty(len(inputs), *inputs.shape[2:], dtype=torch.float32, device="cpu")
        for start in range(0, len(inputs), batch_size):
            rows = slice(start, start + batch_size)
            try:
                maps[rows] = scale_to_peak(_evidence(model, inputs[rows], class_indices[rows], exclusive))
            except CheckpointError as error:  # Its second forward pass runs without the gradient rules.
                raise NoGradientError("cannot draw heat maps with gradient checkpointing: turn it off") from error
    return maps


def scale_to_peak(maps: Tensor) -> Tensor:
    """Keep the positive part of `(..., H, W)` maps, and divide each by its largest value unless that is 0."""
    positive = maps.clamp(min=0)
    peaks = positive.amax((-2, -1), keepdim=True)
    return positive / torch.where(peaks > 0, peaks, 1)


def _evidence(model: nn.Module, inputs: Tensor, class_indices: Tensor, exclusive: bool) -> Tensor:
    """Return the signed `(N, H, W)` evidence for one batch, on the CPU."""
    dtype = next((weight.dtype for weight in model.parameters() if weight.is_floating_point()), torch.float32)
    leaf = inputs.detach().to(device_of(model), dtype, copy=True).requires_grad_()
    images = leaf.clone()  # The model may change its input in place.
    with FeatureRecorder(images) as recorder:
        output = model(images)
    score = _class_scores(read_logits(output), class_indices, exclusive).sum()
    backbones = recorder.backbones(score)
    if not backbones:
        raise NoGradientError(
            "cannot draw heat maps, because no gradient leads from this model's output to the image. Its forward must "
            "not call detach(), use inference_mode or leave torch"
        )
    maps = [_backbone_evidence(backbone, score, images) for backbone in backbones]
    return torch.stack(maps).sum(0)


def _class_scores(logits: Tensor, class_indices: Tensor, exclusive: bool) -> Tensor:
    """Return the `(N,)` quantities to explain."""
    num_classes = logits.shape[1]
    if class_indices.min() < 0 or class_indices.max() >= num_classes:
        raise ValueError(f"class_indices must be from 0 to {num_classes - 1}, got {class_indices.tolist()}")
    weights = one_hot(class_indices.long(), num_classes).to(logits)
    if exclusive and num_classes > 1:
        weights = weights - (1 - weights) / (num_classes - 1)
    return (logits * weights).sum(1)


def _backbone_evidence(backbone: Backbone, score: Tensor, images: Tensor) -> Tensor:
    """Return the `(N, H, W)` evidence that reaches the score through one backbone."""
    grids = _token_evidence(backbone.tokens, score) or _feature_map_evidence(backbone.feature_maps, score, images)
    return torch.stack([_spread(grid.cpu(), *images.shape[2:]) for grid in grids]).mean(0)


def _feature_map_evidence(feature_maps: Sequence[FeatureMap], score: Tensor, images: Tensor) -> list[Tensor]:
    """Return the `(N, h, w)` evidence in each feature map."""
    gradients = torch.autograd.grad(score, [layer.activations for layer in feature_maps], retain_graph=True)
    grids = []
    for layer, gradient in zip(feature_maps, gradients, strict=True):
        activations = layer.activations.detach().float()
        if layer.activations is images:  # A black pixel can be evidence too, so pixels count from the mean colour.
            activations = activations - activations.mean((2, 3), keepdim=True)
        grids.append(layer.to_grid(activations * gradient))
    last, *earlier = grids
    return [last, *map(_blur, earlier)]


def _blur(grid: Tensor) -> Tensor:
    """Filter `(N, h, w)` by [1, 2, 1] / 4 both ways, which cancels the checkerboard gradient of a stride of 2."""
    padded = pad(grid[:, None], (1, 1, 1, 1), mode="replicate")
    return avg_pool2d(avg_pool2d(padded, 2, stride=1), 2, stride=1)[:, 0]


def _token_evidence(layers: Sequence[Tokens], score: Tensor) -> list[Tensor]:
    """Return the `(N, h, w)` evidence in the patch tokens of the later half of a transformer's layers."""
    if not layers:
        return []
    gradients = torch.autograd.grad(score, [layer.activations for layer in layers], retain_graph=True)
    sinks = _attention_sinks(layers)
    grids = []
    for layer, gradient in zip(layers, gradients, strict=True):
        # After the last attention, patch tokens have no gradient unless the head pools them.
        if layer.to_grid(gradient.abs()).any():
            grid = layer.to_grid(layer.activations.detach().float() * gradient)
            grids.append(grid.masked_fill(sinks[grid.shape], 0))
    return grids[len(grids) // 2 :]


def _attention_sinks(layers: Sequence[Tokens]) -> dict[torch.Size, Tensor]:
    """Return, for each shape of grid, a mask of the tokens whose norm grows far beyond that of the others.

    Transformers take over a few background patches to store things in (Darcet et al. 2024). These tokens say nothing
    about their place, but would be the peak of most maps. A patch that stands out from the first layer on is not one.
    """
    first_norms: dict[torch.Size, Tensor] = {}
    sinks: dict[torch.Size, Tensor] = {}
    for layer in layers:
        norms = layer.to_grid(layer.activations.detach().float().square()).sqrt()
        relative_norms = norms / norms.flatten(1).median(1).values[:, None, None]
        growth = relative_norms / first_norms.setdefault(norms.shape, relative_norms).clamp(min=1)
        sinks[norms.shape] = (growth > _SINK_GROWTH) | sinks.get(norms.shape, False)
    return sinks


def _spread(grid: Tensor, height: int, width: int) -> Tensor:
    """Resize `(N, h, w)` evidence per cell to `(N, height, width)` evidence per unit of area, less its mean."""
    num_cells = grid[0].numel()
    density = (grid - grid.mean((1, 2), keepdim=True))[:, None] * num_cells
    if num_cells > _MAX_CELLS:
        coarser = [math.ceil(side * math.sqrt(_MAX_CELLS / num_cells)) for side in grid.shape[1:]]
        density = interpolate(density, coarser, mode="area")
    return interpolate(density, (height, width), mode="bilinear")[:, 0]
