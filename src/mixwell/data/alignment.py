"""How far two thumbnails are from being one picture, allowing for a crop, a shift, brightness and contrast.

The second is aligned to the first by Gauss-Newton steps on a shift and a scale along each axis (Lucas and Kanade
1981), from coarse to fine. What is compared in the end is edges: smooth shading matches in unrelated pictures too.
"""

import numpy as np

from mixwell.checks import Array
from mixwell.data.inspection import THUMBNAIL as SIDE
from mixwell.kernels.cpu import pool
from mixwell.kernels.cpu.jit import helper, kernel

_REACH = 0.3  # The largest shift, in half sides, and the largest change of scale.
_LEVELS = ((8, 4, 0.85), (16, 3, 0.85), (32, 2, 0.0))  # Side, steps, and the correlation needed to go on.


@helper
def _shrink(thumbnail: Array, side: int, mirrored: bool, out: Array, spare: Array) -> None:
    """Box averages, then a 1-2-1 blur along each axis."""
    shift = SIDE // side // 2  # Of 4, 2 and 1, the logarithm.
    out[:side, :side] = 0
    for y in range(SIDE):
        for x in range(SIDE):
            out[y >> shift, x >> shift] += thumbnail[y, SIDE - 1 - x if mirrored else x]
    for y in range(side):
        for x in range(side):
            spare[y, x] = out[y, max(x - 1, 0)] + 2 * out[y, x] + out[y, min(x + 1, side - 1)]
    for y in range(side):
        for x in range(side):
            out[y, x] = spare[max(y - 1, 0), x] + 2 * spare[y, x] + spare[min(y + 1, side - 1), x]


@helper
def _warp(image: Array, side: int, motion: Array, out: Array) -> tuple[int, int, int, int]:
    """Sample bilinearly. Returns the top, bottom, left and right of the part that lies inside `image`."""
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
def _improve(a: Array, b: Array, side: int, box: tuple[int, int, int, int], motion: Array, system: Array) -> float:
    """One step towards a = gain·b + offset. Returns their correlation before it."""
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
    for i in range(4):  # Gauss-Jordan, damped so that a picture with edges in one direction only stays put.
        system[i, i] += 0.01 * aa
    for i in range(4):
        for other in range(4):
            if other != i:
                share = system[other, i] / system[i, i]
                for j in range(5):
                    system[other, j] -= share * system[i, j]
    for i in range(4):
        motion[i] = min(max(motion[i] + system[i, 4] / system[i, i], -_REACH), _REACH)
    return ab / (aa * bb) ** 0.5


@helper
def _edge_distance(a: Array, b: Array, box: tuple[int, int, int, int]) -> float:
    """1 less the correlation of the two pictures' Laplacians."""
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
    a, b, moved, motion = scratch[0], scratch[1], scratch[2], system[4]
    for n in range(len(pairs)):
        motion[:], out[n] = 0, 1
        for side, steps, needed in _LEVELS:
            _shrink(thumbnails[pairs[n, 0]], side, False, a, moved)
            _shrink(thumbnails[pairs[n, 1]], side, mirrored[n], b, moved)
            correlation = 0.0
            for _ in range(steps):
                correlation = _improve(a, moved, side, _warp(b, side, motion, moved), motion, system)
            if correlation <= needed:
                break
            if side == SIDE:
                out[n] = _edge_distance(a, moved, _warp(b, side, motion, moved))


def distances(thumbnails: Array, pairs: Array, mirrored: Array) -> Array:
    """For `(N, 2)` positions among thumbnails: 0 for one picture, and about 1 for unrelated ones."""
    out = np.empty(len(pairs))

    def work(start: int, stop: int) -> None:
        own = slice(start, stop)
        _distances(thumbnails, pairs[own], mirrored[own], out[own], np.empty((3, SIDE, SIDE)), np.empty((5, 5)))

    pool.share(work, len(pairs), worth=len(pairs) // 1000)
    return out
