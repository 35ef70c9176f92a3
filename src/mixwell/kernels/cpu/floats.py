"""Kernels for float32 images: conversion from and to bytes, normalisation, the check of their range, and warping."""

import functools
from typing import Any

import numpy as np
import torch

from mixwell.checks import Array
from mixwell.kernels.cpu import memory
from mixwell.kernels.cpu.blocks import flat
from mixwell.kernels.cpu.jit import inline, kernel
from mixwell.kernels.cpu.lanes import saturate
from mixwell.kernels.program import HALF
from mixwell.kernels.stages import CheckRange, Normalise, ToBytes, Warp
from mixwell.pixels import check_unit_range

_F, _I, _U = np.float32, np.int32, np.uint64
_PATTERN_PIXELS = 256


@kernel
def _count_outside(values: Array, tolerance: float) -> Any:
    low, high, count = _F(-tolerance), _F(1 + tolerance), np.int32(0)
    for i in range(len(values)):
        count = np.int32(count + (not ((values[i] >= low) & (values[i] <= high))))
    return count


@kernel
def _to_bytes(values: Array, tolerance: float, out: Array) -> Any:
    """Convert floats to bytes, and return how many are out of range."""
    low, high, count = _F(-tolerance), _F(1 + tolerance), np.int32(0)
    for i in range(len(values)):
        value = values[i]
        count = np.int32(count + (not ((value >= low) & (value <= high))))
        out[i] = saturate(np.rint(value * _F(255)), out)
    return count


def check_range(stage: CheckRange, images: Array, rows: Array) -> None:
    """Raise an error if floats are out of range."""
    if _count_outside(images.reshape(-1), stage.tolerance):
        check_unit_range(torch.tensor(images), stage.tolerance)


def to_bytes(stage: ToBytes, images: Array, out: Array, rows: Array) -> None:
    """Convert floats to bytes in the same layout."""
    if _to_bytes(memory.read_only(images).reshape(-1), stage.tolerance, out.reshape(-1)):
        check_unit_range(torch.tensor(images), stage.tolerance)


@inline
def _in_levels(value: Any, array: Array) -> Any:
    return _F(value) if array.itemsize == 1 else _F(value) * _F(255)


@kernel
def _normalise_planes(images: Array, offsets: Array, divisors: Array, out: Array) -> None:
    for n in range(len(images)):
        for c in range(images.shape[1]):
            plane, target, offset, divisor = images[n, c], out[n, c], offsets[c], divisors[c]
            for i in range(len(plane)):
                target[i] = (_in_levels(plane[i], plane) - offset) / divisor


@kernel
def _normalise_pixels(values: Array, offsets: Array, divisors: Array, out: Array) -> None:
    """Normalise interleaved pixels. The offsets and divisors are repeated for many pixels, so that this vectorises."""
    for start in range(0, len(values), len(offsets)):
        part, target = values[start : start + len(offsets)], out[start:]
        for i in range(len(part)):
            target[i] = (_in_levels(part[i], part) - offsets[i]) / divisors[i]


@functools.lru_cache(maxsize=64)
def _pattern(values: bytes) -> Array:
    return np.tile(np.frombuffer(values, np.float32), _PATTERN_PIXELS)


def normalise(stage: Normalise, images: Array, out: Array, rows: Array) -> None:
    """Normalise bytes or floats to floats in the same layout."""
    images, (offsets, divisors) = memory.read_only(images), stage.scale
    if images.shape[4] == 1:
        shape = *images.shape[:2], -1
        _normalise_planes(images.reshape(shape), offsets, divisors, out.reshape(shape))
    else:
        _normalise_pixels(
            images.reshape(-1), _pattern(offsets.tobytes()), _pattern(divisors.tobytes()), out.reshape(-1)
        )


@inline
def _bilinear(plane: Array, u: int, v: int) -> Any:
    height, width = plane.shape
    left, right = _U(max(u >> 16, 0)), _U(min((u >> 16) + 1, width - 1))
    top, bottom = _U(max(v >> 16, 0)), _U(min((v >> 16) + 1, height - 1))
    weight_x, weight_y = _F(u >> 8 & 255) * _F(1 / 256), _F(v >> 8 & 255) * _F(1 / 256)
    above = plane[top, left] * (_F(1) - weight_x) + plane[top, right] * weight_x
    below = plane[bottom, left] * (_F(1) - weight_x) + plane[bottom, right] * weight_x
    return above * (_F(1) - weight_y) + below * weight_y


@inline
def _nearest_row(image: Array, offsets: Array, fill: Array, out: Array, y: int) -> None:
    if len(image) == 3:  # Reading each offset once is twice as fast.
        red, green, blue = flat(image[0]), flat(image[1]), flat(image[2])
        out_red, out_green, out_blue = out[0, y], out[1, y], out[2, y]
        for x in range(len(offsets)):
            if offsets[x] < 0:
                out_red[x], out_green[x], out_blue[x] = fill[0], fill[1], fill[2]
            else:
                offset = _U(offsets[x])
                out_red[x], out_green[x], out_blue[x] = red[offset], green[offset], blue[offset]
        return
    for c in range(len(image)):
        plane, row = flat(image[c]), out[c, y]
        for x in range(len(offsets)):
            row[x] = _F(fill[c]) if offsets[x] < 0 else plane[_U(offsets[x])]


@kernel
def _warp(
    images: Array,
    instructions: Array,
    rows: Array,
    rounding: int,
    is_bilinear: bool,
    fill: Array,
    out: Array,
    spare: Array,
) -> None:
    """Resample `(n, C, H, W)` floats at the coordinates that `kernels.program` defines. `spare` is 3 rows of int32."""
    (_, channels, height, width), us, vs, offsets = images.shape, spare[0], spare[1], spare[2]
    for n in range(len(images)):
        matrix = instructions[rows[n], 0, 0, 1:]
        for x in range(width):
            us[x], vs[x] = matrix[0] * x >> 16, matrix[3] * x >> 16
        for y in range(height):
            u0, v0 = (matrix[1] * y + matrix[2]) >> 16, (matrix[4] * y + matrix[5]) >> 16
            for x in range(width):
                column, row = _I(us[x] + u0 + HALF) >> 16, _I(vs[x] + v0 + HALF) >> 16
                is_inside = (column >= 0) & (column < _I(width)) & (row >= 0) & (row < _I(height))
                offsets[x] = row * _I(width) + column if is_inside else -1
            if not is_bilinear:
                _nearest_row(images[n], offsets, fill, out[n], y)
                continue
            for c in range(channels):
                for x in range(width):
                    u, v = us[x] + u0 + rounding, vs[x] + v0 + rounding
                    out[n, c, y, x] = _F(fill[c]) if offsets[x] < 0 else _bilinear(images[n, c], u, v)


def warp(stage: Warp, images: Array, out: Array, rows: Array) -> None:
    """Resample planes of floats through each image's matrix."""
    program, shape, spare = stage.program, images.shape[:4], np.empty((3, images.shape[3]), np.int32)
    source, is_bilinear = memory.read_only(images).reshape(shape), program.fraction_mask > 0
    _warp(source, program.instructions, rows, program.rounding, is_bilinear, stage.fill, out.reshape(shape), spare)
