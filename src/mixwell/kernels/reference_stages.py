"""The definition of each stage of a pipeline, in torch. It runs on any device, and is differentiable for floats.

Each function takes `(n, C, H, W)` images, its stage, and the images' `rows` in the batch, and returns a new tensor.
Bytes are computed in float32, one multiplication or addition at a time, which every device rounds alike.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mixwell.checks import Array
from mixwell.kernels import reference, windows
from mixwell.kernels.stages import (
    BLUE_LUMA,
    RED_LUMA,
    Blur,
    Cast,
    CheckRange,
    Color,
    ColorOp,
    Erase,
    EraseWithNoise,
    Normalise,
    Resample,
    Take,
    ToBytes,
    Warp,
)
from mixwell.pixels import check_unit_range, move, to_device, to_uint8


def _as_floats(images: Tensor) -> Tensor:
    return images.to(torch.promote_types(images.dtype, torch.float32))


def _fill_of(images: Tensor, fill: Array) -> Tensor:
    return move(torch.tensor(fill, dtype=images.dtype, device="cpu"), images.device).view(-1, 1, 1)


def _gather(images: Tensor, axis: int, indices: Tensor) -> Tensor:
    """Return each image's own `(n, count)` rows if `axis` is 2, or its columns if it is 3."""
    shape = list(images.shape)
    shape[axis] = indices.shape[1]
    return images.gather(axis, indices.long()[:, None].unsqueeze(5 - axis).expand(shape))


def _take(images: Tensor, stage: Take, rows: Array) -> Tensor:
    indices = stage.indices(rows)
    ys, xs = to_device(indices, images.device).split(list(stage.size), dim=1)
    taken = _gather(_gather(images, 2, ys.clamp(min=0)), 3, xs.clamp(min=0))
    if (indices >= 0).all():
        return taken
    return torch.where((ys < 0)[:, None, :, None] | (xs < 0)[:, None, None, :], _fill_of(images, stage.fill), taken)


def _filter(images: Tensor, stage: Resample | Blur, rows: Array) -> Tensor:
    """Filter down the columns and then along the rows. Bytes are rounded after each of the two."""
    indices, weights, counts = stage.taps(rows)
    device_indices = to_device(indices, images.device)
    device_weights = to_device(weights * np.float32(2**-windows.WEIGHT_BITS), images.device)
    height, values = stage.size[0], images
    for axis, entries in (2, slice(height)), (3, slice(height, None)):
        total: Any = 0
        for k in range(counts[:, axis - 2].max(initial=1)):
            weight = device_weights[:, None, entries, k].unsqueeze(5 - axis)
            total = total + _gather(values, axis, device_indices[:, entries, k]) * weight
        values = (total + 0.5).clamp(0, 255).to(torch.uint8) if images.dtype == torch.uint8 else total
    return values.to(images.dtype)


def _luma(x: Tensor) -> Tensor:
    """Return the grey value of each pixel. In this form it is exact for a pixel that is grey."""
    if x.shape[1] < 3:
        return x[:, :1]
    red, green, blue = x[:, 0:1], x[:, 1:2], x[:, 2:3]
    return green + (red - green) * RED_LUMA + (blue - green) * BLUE_LUMA


def _mean_luma(x: Tensor, is_bytes: bool) -> Tensor:
    if not is_bytes:
        return _luma(x).mean((2, 3), keepdim=True)
    area = x.shape[2] * x.shape[3]
    return ((_luma(x).long().sum((2, 3), keepdim=True) + area // 2) // area).float()


def _rotate_hue(x: Tensor, turns: Tensor) -> Tensor:
    """Rotate the hue of HSV, which keeps each pixel's largest and smallest value.

    The hue is measured in units of the chroma, of which a turn has six, so nothing is divided. A channel has the
    largest value within one unit of its own hue, and falls to the smallest over the next unit.
    """
    red, green, blue = x[:, 0:1], x[:, 1:2], x[:, 2:3]
    largest = x[:, :3].amax(1, keepdim=True)
    chroma = largest - x[:, :3].amin(1, keepdim=True)
    green_or_blue = torch.where(largest == green, chroma * 2 + (blue - red), chroma * 4 + (red - green))
    hue = torch.where(largest == red, green - blue, green_or_blue) + chroma * (turns * 6)
    channels = []
    for own_hue in 0, 2, 4:
        distance = (hue - chroma * own_hue).abs()
        distance = torch.minimum(distance, (distance - chroma * 6).abs())
        channels.append(largest - torch.minimum((distance - chroma).clamp(min=0), chroma))
    return torch.cat(channels, dim=1)


def _adjust(images: Tensor, op: int, factor: Tensor) -> Tensor:
    """Apply one colour operation. Bytes are rounded down as in torchvision and Pillow, except after a change of hue."""
    is_bytes, x = images.dtype == torch.uint8, _as_floats(images)
    white = 255 if is_bytes else 1
    if op == ColorOp.GRAYSCALE:
        return _luma(x).to(images.dtype).expand_as(images)
    if op == ColorOp.BRIGHTNESS:
        x = x * factor
    elif op == ColorOp.CONTRAST:
        grey = _mean_luma(x, is_bytes)
        x = grey + (x - grey) * factor
    elif op == ColorOp.SOLARIZE:
        x = torch.where(x >= factor, white - x, x)
    elif x.shape[1] != 3:
        return images
    elif op == ColorOp.SATURATION:
        grey = _luma(x)
        x = grey + (x - grey) * factor
    else:
        x = _rotate_hue(x, factor) + (0.5 if is_bytes else 0)
    return x.clamp(0, white).to(images.dtype)


def _color(images: Tensor, stage: Color, rows: Array) -> Tensor:
    out = images.clone()
    for ops, factors in zip(stage.ops[rows].T, stage.factors[rows].T, strict=True):
        for op in np.unique(ops[ops != ColorOp.IDENTITY]):
            chosen = to_device(np.flatnonzero(ops == op), images.device)
            out[chosen] = _adjust(out[chosen], op, to_device(factors[ops == op], images.device).view(-1, 1, 1, 1))
    return out


def _warp(images: Tensor, stage: Warp, rows: Array) -> Tensor:
    matrices = to_device(stage.program.instructions[rows, 0, 0, 1:], images.device)
    neighbour, weight_x, weight_y, inside = reference.sample_through(images, matrices, stage.program)
    warped = neighbour(0, 0)
    if stage.program.fraction_mask:
        right, below = weight_x / 256, weight_y / 256
        top = warped * (1 - right) + neighbour(0, 1) * right
        bottom = neighbour(1, 0) * (1 - right) + neighbour(1, 1) * right
        warped = (top * (1 - below) + bottom * below).to(images.dtype)
    return torch.where(inside, warped, _fill_of(images, stage.fill))


def _erase(images: Tensor, stage: Erase, rows: Array) -> Tensor:
    return torch.where(reference.box_mask(images, stage.boxes[rows]), _fill_of(images, stage.fill), images)


def _erase_with_noise(images: Tensor, stage: EraseWithNoise, rows: Array) -> Tensor:
    out = images.clone()
    for position, row in enumerate(rows.tolist()):
        top, left, bottom, right = stage.boxes[row].tolist()
        if bottom > top:
            noise = stage.noise(row, images.shape[1], images.dtype == torch.uint8)
            out[position, :, top:bottom, left:right] = to_device(noise, images.device)
    return out


def _check_range(images: Tensor, stage: CheckRange, rows: Array) -> Tensor:
    check_unit_range(images, stage.tolerance)
    return images.clone()


def _to_bytes(images: Tensor, stage: ToBytes, rows: Array) -> Tensor:
    return to_uint8(images, stage.tolerance)


def _normalise(images: Tensor, stage: Normalise, rows: Array) -> Tensor:
    if images.dtype == torch.uint8:
        return stage.scale.apply(images)
    return stage.scale.apply(_as_floats(images) * 255).to(images.dtype)


def _cast(images: Tensor, stage: Cast, rows: Array) -> Tensor:
    return images.to(stage.dtype, copy=True)


def paste_resized(images: Tensor, partners: Array, boxes: Array, *, nearest: bool = False) -> Tensor:
    """Resize each partner into its box. See `kernels.paste_resized` for the arguments and the result."""
    out = images.clone()
    distinct_boxes, box_of_sample = np.unique(boxes, axis=0, return_inverse=True)
    for box_index, (top, left, bottom, right) in enumerate(distinct_boxes.tolist()):
        if bottom == top or right == left:
            continue
        samples, size = np.flatnonzero(box_of_sample == box_index), (bottom - top, right - left)
        window = windows.resizing(np.array([images.shape[2:]]), np.array([size]))
        sources, rows = images[to_device(partners[samples], images.device)], np.zeros(len(samples), np.int64)
        if nearest:
            patches = _take(sources, Take(window, size, windows.Filter.NEAREST_EXACT.value, 0, np.zeros(1)), rows)
        else:
            patches = _filter(
                sources, Resample(window, size, windows.Filter.BILINEAR.value, np.ones(1, np.int64)), rows
            )
        out[to_device(samples, images.device), :, top:bottom, left:right] = patches
    return out


DEFINITIONS: dict[type, Callable[[Tensor, Any, Array], Tensor]] = {
    Take: _take,
    Resample: _filter,
    Blur: _filter,
    Color: _color,
    Warp: _warp,
    Erase: _erase,
    EraseWithNoise: _erase_with_noise,
    CheckRange: _check_range,
    ToBytes: _to_bytes,
    Normalise: _normalise,
    Cast: _cast,
}
"""The stages other than `Chains`, which `reference.augment` defines, and `Subset`, which only holds other stages."""
