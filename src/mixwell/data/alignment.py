"""Measure how far two thumbnails are from being one image, allowing for a crop, a shift, brightness and contrast.

The second thumbnail is taken to show a window of the first. Gauss-Newton steps (Lucas and Kanade 1981) move the
window's edges, on a coarse grid and then on a fine one. Both thumbnails are averaged onto one grid over the part that
they share, so that neither is sharper than the other. The final comparison is of edges, since smooth shading matches
in unrelated images too.

A window holds its top and bottom and then its left and right, as fractions of the first thumbnail's side.
"""

import numpy as np

from mixwell.checks import Array
from mixwell.data.image_info import THUMBNAIL_SIDE as SIDE
from mixwell.kernels.cpu import pool
from mixwell.kernels.cpu.jit import helper, kernel

_COARSE_SIDE = 14
_MAX_COARSE_STEPS = 5
_FINE_STEPS = 2
_MIN_CORRELATIONS = (0.6, 0.78, 0.84, 0.85, 0.85)
"""The correlation that a pair needs before each coarse step. Most pairs are unrelated, and end here."""
_TEXTURED_FRACTION = 0.3  # The distance is scaled up if a smaller share of the cells holds the edges.
_MAX_PLAIN_SCALE = 3.0
# A pair that matches with hardly any motion is seldom a chance. So plainness does not count against it, and a close
# match at half the resolution makes up for fine edges that sensor noise has drowned. Neither makes it a close copy.
_MAX_STILL_MOTION = 0.035
_MIN_STILL_DISTANCE = 0.08
_COARSE_WEIGHT = 1.2
_MAX_MOTION = 0.15  # An edge of the window moves by at most this much from where it was proposed.


@helper
def _integrate(thumbnail: Array, mirrored: bool, out: Array) -> None:
    """Write the summed-area table."""
    out[0], out[:, 0] = 0, 0
    for y in range(SIDE):
        row_sum = 0.0
        for x in range(SIDE):
            row_sum += thumbnail[y, SIDE - 1 - x if mirrored else x]
            out[y + 1, x + 1] = out[y, x + 1] + row_sum


@helper
def _resample(
    table: Array, box: tuple[float, float, float, float], height: int, width: int, out: Array, buffer: Array
) -> None:
    """Average a box of a thumbnail onto a grid, given its summed-area table, and blur with the kernel 1-2-1."""
    top, bottom, left, right = box
    cell_height, cell_width = SIDE * (bottom - top) / height, SIDE * (right - left) / width
    for y in range(height + 1):
        position = SIDE * top + y * cell_height
        row = min(int(position), SIDE - 1)
        for x in range(SIDE + 1):
            buffer[y, x] = table[row, x] + (position - row) * (table[row + 1, x] - table[row, x])
    for x in range(width + 1):
        position = SIDE * left + x * cell_width
        column = min(int(position), SIDE - 1)
        for y in range(height + 1):
            out[y, x] = buffer[y, column] + (position - column) * (buffer[y, column + 1] - buffer[y, column])
    # The table's differences are the cells' sums. Blurring them, with the edge repeated, is a wider difference.
    scale = 1 / (16 * cell_height * cell_width)
    for y in range(height):
        above, below = max(y - 1, 0), min(y + 1, height - 1)
        for x in range(width + 1):
            neighbours = out[above + 1, x] - out[above, x] + out[below + 1, x] - out[below, x]
            buffer[y, x] = scale * (neighbours + 2 * (out[y + 1, x] - out[y, x]))
    for y in range(height):
        for x in range(1, width - 1):
            out[y, x] = buffer[y, x + 2] + buffer[y, x + 1] - buffer[y, x] - buffer[y, x - 1]
        out[y, 0] = buffer[y, 2] + 2 * buffer[y, 1] - 3 * buffer[y, 0]
        out[y, width - 1] = 3 * buffer[y, width] - 2 * buffer[y, width - 1] - buffer[y, width - 2]


@helper
def _shared_span(start: float, stop: float) -> tuple[float, float, float, float]:
    """Return what a window shares with the first thumbnail along one axis, in the first and then in the second."""
    low, high = max(start, 0.0), min(stop, 1.0)
    return low, high, (low - start) / (stop - start), (high - start) / (stop - start)


@helper
def _resample_overlap(scratch: Array, window: Array, side: int) -> tuple[int, int]:
    """Average the shared part of both thumbnails onto a grid with `side` cells to a whole side. Return its shape."""
    top, bottom, second_top, second_bottom = _shared_span(window[0], window[1])
    left, right, second_left, second_right = _shared_span(window[2], window[3])
    height = max(int(side * min(bottom - top, second_bottom - second_top) + 0.5), 4)
    width = max(int(side * min(right - left, second_right - second_left) + 0.5), 4)
    _resample(scratch[0], (top, bottom, left, right), height, width, scratch[2], scratch[4])
    _resample(scratch[1], (second_top, second_bottom, second_left, second_right), height, width, scratch[3], scratch[4])
    return height, width


@helper
def _gauss_newton_step(a: Array, b: Array, height: int, width: int, system: Array) -> float:
    """Solve for the motion of the four edges that brings a towards gain·b + offset, and return the correlation.

    The motion is left in the last column of `system`, as fractions of the grid's sides.
    """
    count = height * width
    sum_a = sum_b = aa = bb = ab = 0.0
    for y in range(height):
        for x in range(width):
            sum_a, sum_b = sum_a + a[y, x], sum_b + b[y, x]
            aa, bb, ab = aa + a[y, x] ** 2, bb + b[y, x] ** 2, ab + a[y, x] * b[y, x]
    aa, bb, ab = aa - sum_a**2 / count, bb - sum_b**2 / count, ab - sum_a * sum_b / count
    if min(aa, bb) < 0.01:
        return 0.0
    gain = (aa / bb) ** 0.5
    offset = (sum_a - gain * sum_b) / count
    system[:] = 0
    for y in range(1, height - 1):
        for x in range(1, width - 1):
            dy = (a[y + 1, x] - a[y - 1, x] + gain * (b[y + 1, x] - b[y - 1, x])) / 4
            dx = (a[y, x + 1] - a[y, x - 1] + gain * (b[y, x + 1] - b[y, x - 1])) / 4
            error = gain * b[y, x] + offset - a[y, x]
            row = (dy * (height - y - 0.5), dy * (y + 0.5), dx * (width - x - 0.5), dx * (x + 0.5), error)
            for i in range(4):
                for j in range(5):
                    system[i, j] += row[i] * row[j]
    for i in range(4):  # The damping keeps an image with edges in only one direction from drifting.
        system[i, i] += 0.02 * aa
    for i in range(4):  # Solve by Gauss-Jordan elimination.
        for other in range(4):
            if other != i:
                factor = system[other, i] / system[i, i]
                for j in range(5):
                    system[other, j] -= factor * system[i, j]
    for i in range(4):
        system[i, 4] /= system[i, i]
    return ab / (aa * bb) ** 0.5


@helper
def _refine(scratch: Array, window: Array, proposed: Array, side: int, system: Array) -> float:
    """Move the window by one step, and return the correlation before the step."""
    height, width = _resample_overlap(scratch, window, side)
    correlation = _gauss_newton_step(scratch[2], scratch[3], height, width, system)
    if correlation > 0:
        spans = (window[1] - window[0], window[3] - window[2])
        for edge in range(4):
            span = spans[edge // 2]
            limit = _MAX_MOTION * (proposed[edge | 1] - proposed[edge & 2])
            moved = window[edge] + span * system[edge, 4]
            window[edge] = min(max(moved, proposed[edge] - limit), proposed[edge] + limit)
    return correlation


@helper
def _edge_distance(scratch: Array, window: Array, side: int) -> tuple[float, float]:
    """Return 1 minus the correlation of the overlap's two Laplacians, and a factor that is high if few cells hold them.

    Plain shapes on a plain ground, such as two different bottle caps, are easily aligned to match by chance.
    """
    height, width = _resample_overlap(scratch, window, side)
    a, b = scratch[2], scratch[3]
    aa = bb = aabb = 1e-6
    ab = 0.0
    for y in range(1, height - 1):
        for x in range(1, width - 1):
            p = 4 * a[y, x] - a[y - 1, x] - a[y + 1, x] - a[y, x - 1] - a[y, x + 1]
            q = 4 * b[y, x] - b[y - 1, x] - b[y + 1, x] - b[y, x - 1] - b[y, x + 1]
            aa, bb, ab, aabb = aa + p * p, bb + q * q, ab + p * q, aabb + (p * q) ** 2
    edge_fraction = aa * bb / aabb / side**2  # The participation ratio: the share of the cells that hold the edges.
    scale = min(max((_TEXTURED_FRACTION / edge_fraction) ** 0.5, 1.0), _MAX_PLAIN_SCALE)
    return max(1 - ab / (aa * bb) ** 0.5, 0.0), scale


@helper
def _distance(scratch: Array, window: Array, proposed: Array, side: int, system: Array) -> float:
    for edge in range(4):
        window[edge] = proposed[edge]
    for min_correlation in _MIN_CORRELATIONS:
        if _refine(scratch, window, proposed, _COARSE_SIDE, system) < min_correlation:
            return 1.0
    for _ in range(_FINE_STEPS):
        _refine(scratch, window, proposed, side, system)
    fine, scale = _edge_distance(scratch, window, side)
    motion = max(abs(window[0]), abs(1 - window[1]), abs(window[2]), abs(1 - window[3]))
    if scale * fine < _MIN_STILL_DISTANCE or motion > _MAX_STILL_MOTION:
        return scale * fine
    coarse, coarse_scale = _edge_distance(scratch, window, side // 2)
    return min(max(fine, _MIN_STILL_DISTANCE), _MIN_STILL_DISTANCE + _COARSE_WEIGHT * coarse_scale * coarse)


@kernel
def _distances(
    first: Array,
    second: Array,
    pairs: Array,
    windows: Array,
    mirrored: Array,
    side: int,
    out: Array,
    scratch: Array,
    system: Array,
) -> None:
    for n in range(len(pairs)):
        _integrate(first[pairs[n, 0]], False, scratch[0])
        _integrate(second[pairs[n, 1]], mirrored[n], scratch[1])
        out[n] = _distance(scratch, system[4], windows[n], side, system[:4])


def aligned_distances(first: Array, second: Array, pairs: Array, windows: Array, mirrored: Array, side: int) -> Array:
    """Return a distance for each pair: 0 for one image, and about 1 for unrelated images.

    Args:
        first: Thumbnails, of which the first of each pair is one.
        second: Thumbnails, of which the second of each pair is one.
        pairs: The `(N, 2)` positions.
        windows: For each pair, roughly the window of the first thumbnail that the second shows.
        mirrored: For each pair, whether to mirror its second thumbnail.
        side: The number of cells along a whole side at which they are compared.
    """
    out = np.empty(len(pairs))

    def work(start: int, stop: int) -> None:
        rows, scratch, system = slice(start, stop), np.empty((5, SIDE + 1, SIDE + 1)), np.empty((5, 5))
        _distances(first, second, pairs[rows], windows[rows], mirrored[rows], side, out[rows], scratch, system)

    pool.share(work, len(pairs), worth=len(pairs) // 1000)
    return out
