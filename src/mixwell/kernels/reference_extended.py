"""The torch definition of the instructions in `kernels.extended`. Each takes and returns `(n, C, H, W)` integers."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from mixwell.kernels.extended import EXP_CUBIC, LOG_CUBIC, LOG_MIDDLE, SINE, ExtendedOp


class Operands(NamedTuple):
    """The fields of n instructions, each `(n, 1, 1, 1)`, and the arrays they read. Only blends have a `partner`."""

    offset: Tensor
    source: Tensor
    p: Tensor
    q: Tensor
    arguments: Tensor
    shorts: Tensor
    bytes: Tensor
    partner: Tensor | None

    def argument(self, index: int | Tensor) -> Tensor:
        """Return the argument at position `index` of each instruction."""
        return self.arguments[self.offset + index]


def _grid(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the channel, row and column indices, shaped to broadcast over `x`."""
    channels, rows, columns = (torch.arange(size, device=x.device) for size in x.shape[1:])
    return channels[:, None, None], rows[:, None], columns


def _displace(x: Tensor, operands: Operands) -> Tensor:
    _, rows, columns = _grid(x)
    height, width = x.shape[2:]
    terms = [
        operands.argument(k) * operands.shorts[operands.source + (k * height + rows) * width + columns]
        for k in range(4)
    ]
    u = (256 * columns - (terms[0] + terms[1] >> operands.p)).clamp(0, 256 * (width - 1))
    v = (256 * rows - (terms[2] + terms[3] >> operands.p)).clamp(0, 256 * (height - 1))

    def neighbour(row_start: Tensor, dx: int) -> Tensor:
        index = row_start + ((u >> 8) + dx).clamp(max=width - 1)
        return x.flatten(2).gather(2, index.flatten(2).expand(-1, x.shape[1], -1)).view(x.shape)

    def sample_row(dy: int) -> Tensor:
        row_start = ((v >> 8) + dy).clamp(max=height - 1) * width
        return neighbour(row_start, 0) * (256 - (u & 255)) + neighbour(row_start, 1) * (u & 255)

    return sample_row(0) * (256 - (v & 255)) + sample_row(1) * (v & 255) + 2**15 >> 16


def _remap(x: Tensor, operands: Operands) -> Tensor:
    first = 2 * (_grid(x)[0] % 4)
    change = sum(
        operands.argument(first + k) * operands.shorts[operands.source + 256 * (first + k) + x] for k in (0, 1)
    )
    return x + (change + 2**17 >> 18)


def _filter(x: Tensor, operands: Operands) -> Tensor:
    padded, (height, width) = pad(x, (1, 1, 1, 1)), x.shape[2:]
    taps = (
        operands.argument(3 * dy + dx) * padded[..., dy : dy + height, dx : dx + width]
        for dy in range(3)
        for dx in range(3)
    )
    return sum(taps, torch.full_like(x, 2048)) >> 12


def _wave(x: Tensor, operands: Operands) -> Tensor:
    channels, rows, columns = _grid(x)
    start, step_x, step_y, amplitude = (operands.argument(4 * channels + k) for k in range(4))
    phase = (start + step_y * rows + step_x * (columns & -32) >> 16) + (step_x * (columns & 31) >> 16)
    t = ((phase + 2**15) & 0xFFFF) - 2**15
    parabola = 4 * (t * (32767 - torch.where(t < 0, -1 - t, t)) >> 16)
    sine = parabola * (SINE[0] + (parabola.abs() * SINE[1] >> 16)) >> 16
    return x + ((sine * amplitude >> 16) + 2 >> 2)


def _mixing_image(x: Tensor, operands: Operands) -> Tensor:
    channels, rows, columns = _grid(x)
    return operands.bytes[operands.source + channels * operands.q + rows * operands.p + columns].int()


def _add(x: Tensor, operands: Operands) -> Tensor:
    assert operands.partner is not None
    return operands.p * (2 * x - 255) + operands.q * (2 * operands.partner - 255) + 256 * 2048 >> 12


def _cubic(f: Tensor, terms: tuple[int, int, int]) -> Tensor:
    return f * (terms[0] + (f * (terms[1] + (f * terms[2] >> 12)) >> 12)) >> 12


def _log(x: Tensor) -> Tensor:
    """Return log₂(x / 127½) in 1/4096, from the exponent and mantissa of x as a float. log₂ 0 comes out as -127."""
    bits = x.float().view(torch.int32) >> 11
    return (bits & -4096) + _cubic(bits & 4095, LOG_CUBIC) - (127 * 4096 + LOG_MIDDLE)


def _multiply(x: Tensor, operands: Operands) -> Tensor:
    assert operands.partner is not None
    log = ((operands.p * _log(x.clamp(min=1)) + operands.q * _log(operands.partner) >> 11) + LOG_MIDDLE).clamp(
        -8 * 4096, 8 * 4096
    )
    value = (4096 + _cubic(log & 4095, EXP_CUBIC) >> (11 - (log >> 12))) + 1 >> 1
    return torch.where(x > 0, value, 0)


EXTENDED_OPS: dict[int, Callable[[Tensor, Operands], Tensor]] = {
    ExtendedOp.DISPLACE: _displace,
    ExtendedOp.REMAP: _remap,
    ExtendedOp.FILTER: _filter,
    ExtendedOp.WAVE: _wave,
    ExtendedOp.MIXING_IMAGE: _mixing_image,
    ExtendedOp.ADD: _add,
    ExtendedOp.MULTIPLY: _multiply,
}
"""The function of each extended instruction. The caller clamps its result to [0, 255]."""
