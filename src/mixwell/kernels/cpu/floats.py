"""Kernels for float32 images: conversion from and to bytes, normalisation, the check of their range, and warping."""

import functools
from typing import Any

import numpy as np
import torch

from mixwell.checks import Array
from mixwell.kernels.cpu import memory
from mixwell.kernels.cpu.jit import inline, kernel
from mixwell.kernels.cpu.lanes import saturate
from mixwell.kernels.program import HALF, ONE
from mixwell.kernels.stages import CheckRange, Normalise, ToBytes, Warp
from mixwell.pixels import check_unit_range

_F = np.float32
_PATTERN_PIXELS = 256


@kernel
def _count_outside(values: Array, tolerance: float) -> int:
    low, high, count = _F(-tolerance), _F(1 + tolerance), np.int32(0)
    for i in range(len(values)):
        count = np.int32(count + (not ((values[i] >= low) & (values[i] <= high))))
    return count


@kernel
def _to_bytes(values: Array, tolerance: float, out: Array) -> int:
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


@kernel
def _warp(images: Array, instructions: Array, rows: Array, rounding: int, mask: int, fill: Array, out: Array) -> None:
    """Resample `(n, C, H, W)` floats at the coordinates that `kernels.program` defines."""
    _, channels, height, width = images.shape
    for n in range(len(images)):
        matrix = instructions[rows[n], 0, 0, 1:]
        for y in range(height):
            u0, v0 = (matrix[1] * y + matrix[2]) >> 16, (matrix[4] * y + matrix[5]) >> 16
            for x in range(width):
                u, v = (matrix[0] * x >> 16) + u0, (matrix[3] * x >> 16) + v0
                if not (-HALF <= u < width * ONE - HALF and -HALF <= v < height * ONE - HALF):
                    for c in range(channels):
                        out[n, c, y, x] = fill[c]
                    continue
                u, v = u + rounding, v + rounding
                left, top = np.uint64(max(u >> 16, 0)), np.uint64(max(v >> 16, 0))
                if not mask:
                    for c in range(channels):
                        out[n, c, y, x] = images[n, c, top, left]
                    continue
                right, bottom = np.uint64(min((u >> 16) + 1, width - 1)), np.uint64(min((v >> 16) + 1, height - 1))
                weight_x, weight_y = _F(u >> 8 & mask) / _F(256), _F(v >> 8 & mask) / _F(256)
                for c in range(channels):
                    plane = images[n, c]
                    above = plane[top, left] * (_F(1) - weight_x) + plane[top, right] * weight_x
                    below = plane[bottom, left] * (_F(1) - weight_x) + plane[bottom, right] * weight_x
                    out[n, c, y, x] = above * (_F(1) - weight_y) + below * weight_y


def warp(stage: Warp, images: Array, out: Array, rows: Array) -> None:
    """Resample planes of floats through each image's matrix."""
    program, shape = stage.program, images.shape[:4]
    source = memory.read_only(images).reshape(shape)
    _warp(source, program.instructions, rows, program.rounding, program.fraction_mask, stage.fill, out.reshape(shape))
