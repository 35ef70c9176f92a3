"""The torch back end, which is the readable definition of every kernel and runs on any device."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mixwell.checks import Array
from mixwell.kernels.extended import ExtendedOp
from mixwell.kernels.program import HALF, LUMA, MIXUP_BITS, ONE, Op, Program
from mixwell.kernels.reference_extended import EXTENDED_OPS, Operands
from mixwell.pixels import Scale, is_channels_last, to_device

# Operations take (n, C, H, W) int32 images and their first argument, shaped (n, 1, 1, 1).


def _autocontrast(x: Tensor, _: Tensor) -> Tensor:
    low, high = x.amin((2, 3), keepdim=True), x.amax((2, 3), keepdim=True)
    return torch.where(high > low, (x - low) * 255 // (high - low).clamp(min=1), x)


def _equalize(x: Tensor, _: Tensor) -> Tensor:
    values = x.flatten(2).long()
    counts = values.new_zeros(*values.shape[:2], 256).scatter_add_(2, values, torch.ones_like(values))
    step = (values.shape[2] - counts.gather(2, values.amax(2, keepdim=True))) // 255
    table = ((counts.cumsum(2) - counts + step // 2) // step.clamp(min=1)).clamp(max=255)
    return torch.where(step > 0, table.gather(2, values), values).view(x.shape)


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


_PIXEL_OPS: dict[int, Callable[[Tensor, Tensor], Tensor]] = {
    Op.AUTOCONTRAST: _autocontrast,
    Op.EQUALIZE: _equalize,
    Op.POSTERIZE: lambda x, bits: x >> (8 - bits) << (8 - bits),
    Op.SOLARIZE: lambda x, threshold: torch.where(x >= threshold, 255 - x, x),
    Op.COLOR: _color,
    Op.CONTRAST: _contrast,
    Op.BRIGHTNESS: lambda x, factor: _enhance(x, 0, factor),
    Op.SHARPNESS: _sharpness,
}


def sample_through(
    x: Tensor, matrices: Tensor, program: Program
) -> tuple[Callable[[int, int], Tensor], Tensor, Tensor, Tensor]:
    """Find each output pixel's source through `(n, 6)` fixed-point affine matrices, as `kernels.program` defines it.

    Returns:
        A function that gives the source's neighbour at (dy, dx), the weights out of 256 of the next column and of the
            next row, and whether the source is inside the image.
    """
    height, width = x.shape[2:]
    a, b, c, d, e, f = matrices.T[:, :, None, None, None]
    columns, rows = torch.arange(width, device=x.device), torch.arange(height, device=x.device)[:, None]
    u, v = (a * columns >> 16) + ((b * rows + c) >> 16), (d * columns >> 16) + ((e * rows + f) >> 16)
    inside = (u >= -HALF) & (u < width * ONE - HALF) & (v >= -HALF) & (v < height * ONE - HALF)
    u, v = u + program.rounding, v + program.rounding
    weight_x, weight_y = ((u >> 8) & program.fraction_mask).int(), ((v >> 8) & program.fraction_mask).int()

    def neighbour(dy: int, dx: int) -> Tensor:
        index = ((v >> 16) + dy).clamp(0, height - 1) * width + ((u >> 16) + dx).clamp(0, width - 1)
        return x.flatten(2).gather(2, index.flatten(2).expand(-1, x.shape[1], -1)).view(x.shape)

    return neighbour, weight_x, weight_y, inside


def _warp(x: Tensor, matrices: Tensor, program: Program) -> Tensor:
    neighbour, weight_x, weight_y, inside = sample_through(x, matrices, program)
    top = neighbour(0, 0) * (256 - weight_x) + neighbour(0, 1) * weight_x
    bottom = neighbour(1, 0) * (256 - weight_x) + neighbour(1, 1) * weight_x
    fill = to_device(program.fill, x.device)[:, None, None]
    return torch.where(inside, (top * (256 - weight_y) + bottom * weight_y) >> 16, fill)


def _run_next_chain(images: Tensor, program: Program, earlier: list[Tensor]) -> Tensor:
    """Run the next chain of the program. `earlier` holds the results of the chains before it."""
    x = images.to(torch.int32, memory_format=torch.contiguous_format)
    for instructions in program.instructions[:, len(earlier)].swapaxes(0, 1):
        codes = instructions[:, 0]
        kinds = np.where(codes < len(Op), np.minimum(codes, Op.ROTATE), codes)  # All geometry is one warp.
        for kind in np.unique(kinds[kinds != Op.IDENTITY]):
            rows = to_device(np.flatnonzero(kinds == kind), x.device)
            arguments = to_device(instructions[kinds == kind, 1:], x.device)
            if kind == Op.ROTATE:
                x[rows] = _warp(x[rows], arguments, program)
            elif kind in EXTENDED_OPS:
                offset, source, p, q = arguments.T[:4, :, None, None, None]
                partner = None
                if kind >= ExtendedOp.ADD:  # A blend reads the result of the chain whose index is `source`.
                    candidates = torch.stack([result[rows] for result in earlier])
                    partner = candidates[source.flatten(), torch.arange(len(rows), device=x.device)].int()
                operands = Operands(
                    offset, source, p, q, to_device(program.arguments, x.device), *program.banks.on(x.device), partner
                )
                x[rows] = EXTENDED_OPS[kind](x[rows], operands).clamp(0, 255).int()
            else:
                x[rows] = _PIXEL_OPS[kind](x[rows], arguments[:, 0, None, None, None].int()).int()
    return x.to(torch.uint8)


def augment(images: Tensor, program: Program, weights: Array | None, scale: Scale | None) -> Tensor:
    """Run the chains of a program and, if there are weights, mix their results.

    Args:
        images: uint8 images of shape `(N, C, H, W)`.
        program: K chains for each image.
        weights: int32 of shape `(N, 1 + K)`, whose rows sum to `ONE`, or None for no mixing.
        scale: The normalisation of the output, or None to keep uint8.

    Returns:
        w₀·image + Σ wₖ·chainₖ rounded to uint8, of shape `(N, C, H, W)`, or without weights every chain's result, of
            shape `(N·K, C, H, W)`. With `scale`, the result is then normalised to float32.
    """
    results: list[Tensor] = []
    for _ in range(program.instructions.shape[1]):
        results.append(_run_next_chain(images, program, results))
    if weights is None:
        out = torch.stack(results, dim=1).flatten(0, 1)
    else:
        w = to_device(weights.T, images.device)[:, :, None, None, None]
        total = images * w[0] + HALF
        for result, weight in zip(results, w[1:], strict=True):
            total += result * weight
        out = (total >> 16).to(torch.uint8)
    out = out.contiguous(memory_format=torch.channels_last) if is_channels_last(images) else out.contiguous()
    return out if scale is None else scale.apply(out)


def blend(stack: Tensor, weights: Tensor, scale: Scale) -> Tensor:
    """Return Σ wₖ·stackₖ, summed in order in float32 and then normalised. See `kernels.blend` for the arguments."""
    w = weights.T[:, :, None, None, None]
    total = stack[:, 0] * w[0]
    for k in range(1, len(w)):
        total = total + stack[:, k] * w[k]
    return scale.apply(total)


def mixup(images: Tensor, partners: Array, lam: Array) -> Tensor:
    """Return λ·image + (1 - λ)·partner. See `kernels.mixup` for the arguments.

    uint8 results are rounded, and half precision is mixed in float32.
    """
    partner_images = images[to_device(partners, images.device)]
    lam = lam.reshape(-1, *[1] * (images.ndim - 1))
    if images.dtype == torch.uint8:
        fixed_weight = to_device(np.rint(lam * 2**MIXUP_BITS).astype(np.int32), images.device)
        return (
            (((images.int() - partner_images) * fixed_weight + 2 ** (MIXUP_BITS - 1)) >> MIXUP_BITS) + partner_images
        ).to(torch.uint8)
    weight = to_device(lam.astype(np.float64 if images.dtype == torch.float64 else np.float32), images.device)
    mixed = (images * weight + partner_images * (1 - weight)).to(images.dtype)
    # A sample that is not mixed must not get a NaN from 0·inf. Log spectrograms contain -inf.
    return torch.where(weight == 1, images, mixed) if (lam.astype(np.float32) == 1).any() else mixed


def box_mask(images: Tensor, boxes: Array) -> Tensor:
    """Return a mask of the pixels inside any of `(N, boxes, 4)` boxes, shaped to broadcast over `images`."""
    height, width = images.shape[-2:]
    top, left, bottom, right = to_device(boxes, images.device).permute(2, 0, 1)[..., None, None]
    y, x = torch.arange(height, device=images.device)[:, None], torch.arange(width, device=images.device)
    mask = (((y >= top) & (y < bottom)) & ((x >= left) & (x < right))).any(1)
    return mask.view(len(images), *[1] * (images.ndim - 3), height, width)


def paste(images: Tensor, partners: Array, boxes: Array) -> Tensor:
    """Return the partner inside each box and the image outside it. See `kernels.paste` for the arguments."""
    return torch.where(box_mask(images, boxes[:, None]), images[to_device(partners, images.device)], images)


def select(images: Tensor, partners: Array, masks: Array) -> Tensor:
    """Return the image where its mask is true and the partner elsewhere. See `kernels.select` for the arguments."""
    keep = to_device(masks, images.device).view(len(masks), *[1] * (images.ndim - 3), *masks.shape[1:])
    mixed = torch.where(keep, images, images[to_device(partners, images.device)])
    return mixed.contiguous(memory_format=torch.channels_last) if is_channels_last(images) else mixed
