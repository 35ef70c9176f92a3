"""The torch back end: the readable definition of every kernel, for any device."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mixwell.checks import Array
from mixwell.kernels.extended import ExtendedOp
from mixwell.kernels.program import HALF, LUMA, MIXUP_BITS, ONE, Op, Program
from mixwell.kernels.reference_extended import EXECUTE, Operands
from mixwell.pixels import Scale, is_channels_last, move, to_device

# Operations take (n, C, H, W) int32 images and their first argument, shaped (n, 1, 1, 1).


def _autocontrast(x: Tensor, _: Tensor) -> Tensor:
    low, high = x.amin((2, 3), keepdim=True), x.amax((2, 3), keepdim=True)
    return torch.where(high > low, (x - low) * 255 // (high - low).clamp(min=1), x)


def _equalize(x: Tensor, _: Tensor) -> Tensor:
    values = x.flatten(2).long()
    counts = values.new_zeros(*values.shape[:2], 256).scatter_add_(2, values, torch.ones_like(values))
    quota = (values.shape[2] - counts.gather(2, values.amax(2, keepdim=True))) // 255
    table = ((counts.cumsum(2) - counts + quota // 2) // quota.clamp(min=1)).clamp(max=255)
    return torch.where(quota > 0, table.gather(2, values), values).view(x.shape)


def _enhance(x: Tensor, degenerate: Tensor | int, factor: Tensor) -> Tensor:
    return (degenerate + (factor * (x - degenerate) >> 16)).clamp(0, 255)


def _luma(x: Tensor) -> Tensor:
    if x.shape[1] < 3:
        return x[:, :1]
    return (x[:, 0:1] * LUMA[0] + x[:, 1:2] * LUMA[1] + x[:, 2:3] * LUMA[2] + HALF) >> 16


def _color(x: Tensor, factor: Tensor) -> Tensor:
    if x.shape[1] < 3:
        return x
    return torch.cat([_enhance(x[:, :3], _luma(x), factor), x[:, 3:]], dim=1)


def _contrast(x: Tensor, factor: Tensor) -> Tensor:
    area = x.shape[2] * x.shape[3]
    return _enhance(x, (_luma(x).sum((2, 3), keepdim=True) + area // 2) // area, factor)


def _sharpness(x: Tensor, factor: Tensor) -> Tensor:
    smooth = x.clone()
    rows = x[:, :, :-2] + x[:, :, 1:-1] + x[:, :, 2:]
    total = rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:] + 4 * x[:, :, 1:-1, 1:-1]
    smooth[:, :, 1:-1, 1:-1] = (total + 6) // 13
    return _enhance(x, smooth, factor)


_TONES: dict[int, Callable[[Tensor, Tensor], Tensor]] = {
    Op.AUTOCONTRAST: _autocontrast,
    Op.EQUALIZE: _equalize,
    Op.POSTERIZE: lambda x, bits: x >> (8 - bits) << (8 - bits),
    Op.SOLARIZE: lambda x, threshold: torch.where(x >= threshold, 255 - x, x),
    Op.COLOR: _color,
    Op.CONTRAST: _contrast,
    Op.BRIGHTNESS: lambda x, factor: _enhance(x, 0, factor),
    Op.SHARPNESS: _sharpness,
}


def _warp(x: Tensor, matrices: Tensor, program: Program) -> Tensor:
    """Resample through `(n, 6)` fixed-point matrices, as `program`'s module describes."""
    height, width = x.shape[2:]
    a, b, c, d, e, f = matrices.T[:, :, None, None, None]
    columns, rows = torch.arange(width, device=x.device), torch.arange(height, device=x.device)[:, None]
    u, v = (a * columns >> 16) + ((b * rows + c) >> 16), (d * columns >> 16) + ((e * rows + f) >> 16)
    inside = (u >= -HALF) & (u < width * ONE - HALF) & (v >= -HALF) & (v < height * ONE - HALF)
    u, v = u + program.rounding, v + program.rounding
    across, down = ((u >> 8) & program.fraction_mask).int(), ((v >> 8) & program.fraction_mask).int()

    def neighbour(dy: int, dx: int) -> Tensor:
        index = ((v >> 16) + dy).clamp(0, height - 1) * width + ((u >> 16) + dx).clamp(0, width - 1)
        return x.flatten(2).gather(2, index.flatten(2).expand(-1, x.shape[1], -1)).view(x.shape)

    top = neighbour(0, 0) * (256 - across) + neighbour(0, 1) * across
    bottom = neighbour(1, 0) * (256 - across) + neighbour(1, 1) * across
    fill = to_device(program.fill, x.device)[:, None, None]
    return torch.where(inside, (top * (256 - down) + bottom * down) >> 16, fill)


def _chain(images: Tensor, program: Program, earlier: list[Tensor]) -> Tensor:
    """The next chain after those whose results are `earlier`."""
    x = images.to(torch.int32, memory_format=torch.contiguous_format)
    for instructions in program.instructions[:, len(earlier)].swapaxes(0, 1):
        codes = instructions[:, 0]
        kinds = np.where(codes < len(Op), np.minimum(codes, Op.ROTATE), codes)  # All geometry is one warp.
        for kind in np.unique(kinds[kinds != Op.IDENTITY]):
            rows = to_device(np.flatnonzero(kinds == kind), x.device)
            arguments = to_device(instructions[kinds == kind, 1:], x.device)
            if kind == Op.ROTATE:
                x[rows] = _warp(x[rows], arguments, program)
            elif kind in EXECUTE:
                at, source, p, q = arguments.T[:4, :, None, None, None]
                partner = (
                    torch.stack([own[rows] for own in earlier])[source.flatten(), torch.arange(len(rows))].int()
                    if kind >= ExtendedOp.ADD
                    else None
                )
                operands = Operands(
                    at, source, p, q, to_device(program.arguments, x.device), *program.banks.on(x.device), partner
                )
                x[rows] = EXECUTE[kind](x[rows], operands).clamp(0, 255).int()
            else:
                x[rows] = _TONES[kind](x[rows], arguments[:, 0, None, None, None].int()).int()
    return x.to(torch.uint8)


def augment(images: Tensor, program: Program, weights: Array | None, scale: Scale | None) -> Tensor:
    """Run the chains. With int32 `weights`, mix: w₀·image + Σ wₖ·chainₖ, rounded to a byte."""
    results: list[Tensor] = []
    for _ in range(program.instructions.shape[1]):
        results.append(_chain(images, program, results))
    if weights is None:
        out = torch.stack(results, dim=1).flatten(0, 1)
    else:
        w = to_device(weights.T, images.device)[:, :, None, None, None]
        total = images * w[0] + HALF
        for result, own in zip(results, w[1:], strict=True):
            total += result * own
        out = (total >> 16).to(torch.uint8)
    out = out.contiguous(memory_format=torch.channels_last) if is_channels_last(images) else out.contiguous()
    return out if scale is None else scale.apply(out)


def blend(stack: Tensor, weights: Tensor, scale: Scale) -> Tensor:
    """Σ wₖ·stackₖ in float32, summed in order, then scaled."""
    w = weights.T[:, :, None, None, None]
    total = stack[:, 0] * w[0]
    for k in range(1, len(w)):
        total = total + stack[:, k] * w[k]
    return scale.apply(total)


def mixup(images: Tensor, partners: Array, lam: Array) -> Tensor:
    """λ·image + (1 - λ)·partner. Bytes are rounded; half precision is mixed in float32."""
    other = images[to_device(partners, images.device)]
    lam = lam.reshape(-1, *[1] * (images.ndim - 1))
    if images.dtype == torch.uint8:
        w = to_device(np.rint(lam * 2**MIXUP_BITS).astype(np.int32), images.device)
        return ((((images.int() - other) * w + 2 ** (MIXUP_BITS - 1)) >> MIXUP_BITS) + other).to(torch.uint8)
    own = to_device(lam.astype(np.float64 if images.dtype == torch.float64 else np.float32), images.device)
    mixed = (images * own + other * (1 - own)).to(images.dtype)
    # A sample that is not mixed must not catch a NaN from 0·inf, as in log spectrograms.
    return torch.where(own == 1, images, mixed) if (lam.astype(np.float32) == 1).any() else mixed


def _covered(images: Tensor, boxes: Array) -> Tensor:
    """Which pixels lie in any of `(N, boxes, 4)`, shaped to broadcast over `images`."""
    height, width = images.shape[-2:]
    top, left, bottom, right = to_device(boxes, images.device).permute(2, 0, 1)[..., None, None]
    y, x = torch.arange(height, device=images.device)[:, None], torch.arange(width, device=images.device)
    mask = (((y >= top) & (y < bottom)) & ((x >= left) & (x < right))).any(1)
    return mask.view(len(images), *[1] * (images.ndim - 3), height, width)


def paste(images: Tensor, partners: Array, boxes: Array) -> Tensor:
    """The partner inside the box, the image outside."""
    return torch.where(_covered(images, boxes[:, None]), images[to_device(partners, images.device)], images)


def select(images: Tensor, partners: Array, masks: Array) -> Tensor:
    """The image where its `(N or 1, H, W)` mask is true, and the partner elsewhere."""
    own = to_device(masks, images.device).view(len(masks), *[1] * (images.ndim - 3), *masks.shape[1:])
    chosen = torch.where(own, images, images[to_device(partners, images.device)])
    return chosen.contiguous(memory_format=torch.channels_last) if is_channels_last(images) else chosen


def erase(images: Tensor, boxes: Array, fill: Tensor) -> Tensor:
    """`fill` inside the boxes, the image outside."""
    return torch.where(_covered(images, boxes), move(fill, images.device), images)
