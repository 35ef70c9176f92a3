"""SnapMix (Huang et al. 2021): CutMix whose label weights follow class activation maps, and not areas."""

import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample, interpolate

from mixwell.checks import Array
from mixwell.methods.base import Batch, Method, Stage
from mixwell.nn.modules import eval_mode, unwrap_compiled
from mixwell.pixels import to_device
from mixwell.transforms.cutmix import CutMix

_last_map_names: weakref.WeakKeyDictionary[nn.Module, dict[torch.Size, str]] = weakref.WeakKeyDictionary()


class SnapMix(Method):
    """Resize a box of another image into a box of each image, and weight the labels by the evidence in those boxes.

    With S as an image's class activation map, scaled to sum to 1, the image's own label gets the S outside its box, and
    the partner's label gets the partner's S inside the other box. The two need not sum to 1. It needs a convolutional
    network, which it runs once more in eval mode.

    Args:
        alpha: each box covers 1 - λ of its image before clipping, with its own λ ~ Beta(alpha, alpha).
        p: the probability that an image is mixed.
    """

    stage = Stage.NORMALISED
    cost = 1.35
    regulariser = True
    mixes = True

    def __init__(self, *, alpha: float = 5.0, p: float = 1.0) -> None:
        self.cutmix = CutMix(alpha=alpha, p=p, per_sample=True)

    def views(self, batch: Batch) -> Batch:
        """Return the batch with mixed views and targets, or unchanged if mixing is turned off."""
        if not batch.mixing:
            return batch
        shape, device = batch.views[0].shape, batch.views[0].device
        plan = self.cutmix.draw(shape, generator=batch.generator)
        sources = CutMix(alpha=self.cutmix.alpha, per_sample=True).draw(shape, generator=batch.generator)
        is_mixed = ((plan.lam < 1) & (sources.lam < 1))[:, None]
        boxes, source_boxes = plan.boxes * is_mixed, sources.boxes * is_mixed
        partners = to_device(plan.partners, device)

        evidence = class_activation_maps(batch)
        own_weight = 1 - (evidence * _masks(boxes, evidence)).sum((1, 2))
        partner_weight = (evidence[partners] * _masks(source_boxes, evidence)).sum((1, 2))
        views = [_paste(view, boxes, view[partners], source_boxes) for view in batch.views]
        return batch.replace(views=views, targets=_weigh_labels(batch, partners, own_weight, partner_weight))

    def cached_views(self) -> None:
        """Return None, since the maps come from the network as it trains."""

    def __repr__(self) -> str:
        return f"SnapMix(alpha={self.cutmix.alpha!r}, p={self.cutmix.p!r})"


def _weigh_labels(batch: Batch, partners: Tensor, own_weight: Tensor, partner_weight: Tensor) -> Tensor:
    own_weight, partner_weight = own_weight.clamp(min=0)[:, None], partner_weight[:, None]
    partner_targets = torch.where(partner_weight > 0, batch.targets[partners], 0)  # Its unknown labels are NaN.
    targets = own_weight * batch.targets + partner_weight * partner_targets
    if batch.multi_label or targets.shape[1] == 1:  # The target of a sigmoid is a probability, and not a weight.
        return targets / (own_weight + partner_weight).clamp(min=1e-6)
    return targets


def _masks(boxes: Array, like: Tensor) -> Tensor:
    """Return whether each pixel lies in its image's box, as `(N, H, W)` of the size and device of `like`."""
    top, left, bottom, right = to_device(boxes, like.device).T[:, :, None]
    rows, columns = (torch.arange(side, device=like.device) for side in like.shape[-2:])
    return ((rows >= top) & (rows < bottom))[:, :, None] & ((columns >= left) & (columns < right))[:, None, :]


def _paste(images: Tensor, boxes: Array, sources: Tensor, source_boxes: Array) -> Tensor:
    """Resize each source's box bilinearly into the image's box, with their corner pixels aligned."""
    coordinates = []
    for axis, side in enumerate(images.shape[-2:]):
        start, stop = boxes[:, axis, None], boxes[:, 2 + axis, None]
        source_start, source_stop = source_boxes[:, axis, None], source_boxes[:, 2 + axis, None]
        scale = (source_stop - source_start - 1) / np.maximum(stop - start - 1, 1)
        pixels = source_start + (np.arange(side) - start) * scale
        coordinates.append(to_device((2 * pixels / max(side - 1, 1) - 1).astype(np.float32), images.device))
    rows, columns = coordinates
    grid = torch.stack(torch.broadcast_tensors(columns[:, None, :], rows[:, :, None]), dim=3)
    resized = grid_sample(sources.float(), grid.clamp(-1, 1), align_corners=True).to(images.dtype)
    return torch.where(_masks(boxes, images)[:, None], resized, images)


def class_activation_maps(batch: Batch) -> Tensor:
    """Return the `(N, H, W)` evidence for the labels in the first view. Each map sums to 1, and a flat one is uniform.

    A channel's weight is the gradient of the label's logit, summed over the last feature map. After global pooling
    and a linear layer that is the layer's own weight, and other heads need no special case.
    """
    model, images = unwrap_compiled(batch.model), batch.views[0]
    feature_maps: list[Tensor] = []

    def start_gradients(_: nn.Module, __: Any, features: Tensor) -> Tensor:
        feature_maps.append(features.detach().requires_grad_())
        torch.set_grad_enabled(True)
        return feature_maps[-1].clone()  # The next layer may work in place.

    with torch.compiler.set_stance("force_eager"), eval_mode(model), torch.inference_mode(False), torch.no_grad():
        with _last_map_layer(model, images).register_forward_hook(start_gradients):
            logits = batch.replace(model=model).predict(images)
        [gradient] = torch.autograd.grad(logits, feature_maps[-1], _true_labels(batch))
    torch.clear_autocast_cache()  # Training would reuse its casts of the weights, which have no gradients.

    maps = (feature_maps[-1].detach().float().relu() * gradient.float().sum((2, 3), keepdim=True)).sum(1, keepdim=True)
    maps = interpolate(maps, images.shape[-2:], mode="bilinear")[:, 0]
    peaks = maps.abs().amax((1, 2), keepdim=True)
    maps = maps - maps.amin((1, 2), keepdim=True)
    maps = torch.where(maps.amax((1, 2), keepdim=True) > 1e-5 * peaks, maps, 1)
    return maps / maps.sum((1, 2), keepdim=True)


def _true_labels(batch: Batch) -> Tensor:
    """Return 1 for each label that an image has, and 0 for the others, even if the targets are smoothed."""
    targets = batch.targets
    if targets.shape[1] == 1:  # A single logit stands for two classes, and the evidence for class 0 is that against it.
        return (targets - 0.5).nan_to_num().sign()
    if batch.multi_label:
        return (targets > 0.5).float()
    return ((targets == targets.amax(1, keepdim=True)) & (targets > 0)).float()


def _last_map_layer(model: nn.Module, images: Tensor) -> nn.Module:
    """Return the module that gives the last feature map before pooling. It is found once for each image size."""
    names = _last_map_names.setdefault(model, {})
    if images.shape[1:] not in names:
        names[images.shape[1:]] = _find_last_map(model, images[:1])
    return model.get_submodule(names[images.shape[1:]])


def _find_last_map(model: nn.Module, image: Tensor) -> str:
    shapes: list[tuple[str, torch.Size]] = []

    def recorder(name: str) -> Callable[..., None]:
        def record(_: nn.Module, __: Any, output: Any) -> None:
            if isinstance(output, Tensor) and output.ndim > 2 and output.shape[2:].numel() > 1:
                shapes.append((name, output.shape))

        return record

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            hooks.enter_context(module.register_forward_hook(recorder(name)))
        model(image)
    height, width = image.shape[2:]
    if shapes and len(shapes[-1][1]) == 4:
        name, (_, _, rows, columns) = shapes[-1]
        if abs(rows * width - columns * height) <= 2 * max(height, width):  # It has the image's proportions.
            return name
    raise ValueError(
        "SnapMix needs a convolutional network that pools its last feature map, and this model has no such map. "
        "For a transformer, use CutMix"
    )
