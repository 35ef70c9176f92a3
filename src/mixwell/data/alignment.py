"""Measure how far two thumbnails are from being one image, allowing for a crop, a shift, brightness and contrast.

The second is aligned to the first by Gauss-Newton steps on a shift and a scale along each axis (Lucas and Kanade
1981), from coarse to fine. The final comparison is of edges, since smooth shading matches in unrelated images too.

A `motion` holds the horizontal shift, the horizontal change of scale, and the same two vertically.
"""

import numpy as np

from mixwell.checks import Array
from mixwell.data.image_info import THUMBNAIL_SIDE as SIDE
from mixwell.kernels.cpu import pool
from mixwell.kernels.cpu.jit import helper, kernel

_MAX_MOTION = 0.3  # This bounds the shift, in half sides, and the change of scale.
_PYRAMID = ((8, 4, 0.85), (16, 3, 0.85), (32, 2, 0.0))
"""For each level: its side, its number of steps, and the correlation that a pair needs to reach the next level."""


@helper
def _downsample(thumbnail: Array, side: int, mirrored: bool, out: Array, buffer: Array) -> None:
    """Sum boxes of pixels down to `side`, and then blur with the kernel 1-2-1 along each axis."""
    shift = SIDE // side // 2  # For the factors 4, 2 and 1, this equals the logarithm to base 2.
    out[:side, :side] = 0
    for y in range(SIDE):
        for x in range(SIDE):
            out[y >> shift, x >> shift] += thumbnail[y, SIDE - 1 - x if mirrored else x]
    for y in range(side):
        for x in range(side):
            buffer[y, x] = out[y, max(x - 1, 0)] + 2 * out[y, x] + out[y, min(x + 1, side - 1)]
    for y in range(side):
        for x in range(side):
            out[y, x] = buffer[max(y - 1, 0), x] + 2 * buffer[y, x] + buffer[min(y + 1, side - 1), x]


@helper
def _warp(image: Array, side: int, motion: Array, out: Array) -> tuple[int, int, int, int]:
    """Sample bilinearly, and return the top, bottom, left and right of the part that lies inside `image`."""
    half = (side - 1) / 2
    top, bottom, left, right = side, 0, side, 0
    for y in range(side):
        v = (y - half) * (1 + motion[3]) + half * (1 + motion[2])
        if -0.25 <= v <= side - 0.75:
            top, bottom, row = min(top, y), y + 1, min(int(v), side - 2)
            for x in range(side):
                u = (x - half) * (1 + motion[1]) + half * (1 + motion[0])
                if -0.25 <= u <= side - 0.75:
                    left, right, column = min(left, x), max(right, x + 1), min(int(u), side - 2)
                    upper = image[row, column] + (u - column) * (image[row, column + 1] - image[row, column])
                    lower = image[row + 1, column] + (u - column) * (
                        image[row + 1, column + 1] - image[row + 1, column]
                    )
                    out[y, x] = upper + (v - row) * (lower - upper)
    return top, bottom, left, right


@helper
def _gauss_newton_step(
    a: Array, b: Array, side: int, box: tuple[int, int, int, int], motion: Array, system: Array
) -> float:
    """Update `motion` by one step towards a = gain·b + offset, and return the correlation before the step."""
    top, bottom, left, right = box
    count, half = (bottom - top) * (right - left), (side - 1) / 2
    sum_a = sum_b = aa = bb = ab = 0.0
    for y in range(top, bottom):
        for x in range(left, right):
            sum_a, sum_b = sum_a + a[y, x], sum_b + b[y, x]
            aa, bb, ab = aa + a[y, x] ** 2, bb + b[y, x] ** 2, ab + a[y, x] * b[y, x]
    aa, bb, ab = aa - sum_a**2 / count, bb - sum_b**2 / count, ab - sum_a * sum_b / count
    if min(aa, bb) < 1:
        return 0.0
    gain = (aa / bb) ** 0.5
    system[:4] = 0
    for y in range(top + 1, bottom - 1):
        for x in range(left + 1, right - 1):
            dx = (a[y, x + 1] - a[y, x - 1] + gain * (b[y, x + 1] - b[y, x - 1])) / 4
            dy = (a[y + 1, x] - a[y - 1, x] + gain * (b[y + 1, x] - b[y - 1, x])) / 4
            error = a[y, x] - sum_a / count - gain * (b[y, x] - sum_b / count)
            row = (dx * half, dx * (x - half), dy * half, dy * (y - half), error)
            for i in range(4):
                for j in range(5):
                    system[i, j] += row[i] * row[j]
    for i in range(4):  # The damping keeps an image with edges in only one direction from drifting.
        system[i, i] += 0.01 * aa
    for i in range(4):  # Solve by Gauss-Jordan elimination.
        for other in range(4):
            if other != i:
                factor = system[other, i] / system[i, i]
                for j in range(5):
                    system[other, j] -= factor * system[i, j]
    for i in range(4):
        motion[i] = min(max(motion[i] + system[i, 4] / system[i, i], -_MAX_MOTION), _MAX_MOTION)
    return ab / (aa * bb) ** 0.5


@helper
def _edge_distance(a: Array, b: Array, box: tuple[int, int, int, int]) -> float:
    """Return 1 minus the correlation of the two images' Laplacians."""
    top, bottom, left, right = box
    aa = bb = ab = 1e-6
    for y in range(top + 1, bottom - 1):
        for x in range(left + 1, right - 1):
            p = 4 * a[y, x] - a[y - 1, x] - a[y + 1, x] - a[y, x - 1] - a[y, x + 1]
            q = 4 * b[y, x] - b[y - 1, x] - b[y + 1, x] - b[y, x - 1] - b[y, x + 1]
            aa, bb, ab = aa + p * p, bb + q * q, ab + p * q
    return 1 - ab / (aa * bb) ** 0.5


@kernel
def _distances(thumbnails: Array, pairs: Array, mirrored: Array, out: Array, scratch: Array, system: Array) -> None:
    a, b, warped, motion = scratch[0], scratch[1], scratch[2], system[4]
    for n in range(len(pairs)):
        motion[:], out[n] = 0, 1
        for side, steps, min_correlation in _PYRAMID:
            _downsample(thumbnails[pairs[n, 0]], side, False, a, warped)
            _downsample(thumbnails[pairs[n, 1]], side, mirrored[n], b, warped)
            correlation = 0.0
            for _ in range(steps):
                correlation = _gauss_newton_step(a, warped, side, _warp(b, side, motion, warped), motion, system)
            if correlation <= min_correlation:
                break
            if side == SIDE:
                out[n] = _edge_distance(a, warped, _warp(b, side, motion, warped))


def aligned_distances(thumbnails: Array, pairs: Array, mirrored: Array) -> Array:
    """Return the distance of each of `(N, 2)` pairs of positions: 0 for one image, and about 1 for unrelated images.

    `mirrored` says for each pair whether to mirror its second thumbnail.
    """
    out = np.empty(len(pairs))

    def work(start: int, stop: int) -> None:
        rows = slice(start, stop)
        _distances(thumbnails, pairs[rows], mirrored[rows], out[rows], np.empty((3, SIDE, SIDE)), np.empty((5, 5)))

    pool.share(work, len(pairs), worth=len(pairs) // 1000)
    return out
