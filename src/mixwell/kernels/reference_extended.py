"""The definition in torch of the instructions in `extended`. Each takes and gives `(n, C, H, W)` integers."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from mixwell.kernels.extended import EXP_CUBIC, LOG_CUBIC, LOG_MIDDLE, SINE, ExtendedOp


class Operands(NamedTuple):
    """The fields of n instructions, each `(n, 1, 1, 1)`, and what they may read. `partner` is only for the blends."""

    at: Tensor
    source: Tensor
    p: Tensor
    q: Tensor
    arguments: Tensor
    shorts: Tensor
    bytes: Tensor
    partner: Tensor | None

    def number(self, index: int | Tensor) -> Tensor:
        """One of each instruction's numbers."""
        return self.arguments[self.at + index]


def _grid(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Channels, rows and columns, shaped to broadcast."""
    channels, rows, columns = (torch.arange(size, device=x.device) for size in x.shape[1:])
    return channels[:, None, None], rows[:, None], columns


def _displace(x: Tensor, o: Operands) -> Tensor:
    (_, rows, columns), (height, width) = _grid(x), x.shape[2:]
    terms = [o.number(k) * o.shorts[o.source + (k * height + rows) * width + columns] for k in range(4)]
    u = (256 * columns - (terms[0] + terms[1] >> o.p)).clamp(0, 256 * (width - 1))
    v = (256 * rows - (terms[2] + terms[3] >> o.p)).clamp(0, 256 * (height - 1))

    def along(dy: int) -> Tensor:
        row = ((v >> 8) + dy).clamp(max=height - 1) * width
        left, right = (
            x.flatten(2)
            .gather(2, (row + ((u >> 8) + dx).clamp(max=width - 1)).flatten(2).expand(-1, x.shape[1], -1))
            .view(x.shape)
            for dx in (0, 1)
        )
        return left * (256 - (u & 255)) + right * (u & 255)

    return along(0) * (256 - (v & 255)) + along(1) * (v & 255) + 2**15 >> 16


def _remap(x: Tensor, o: Operands) -> Tensor:
    first = 2 * (_grid(x)[0] % 4)
    change = sum(o.number(first + k) * o.shorts[o.source + 256 * (first + k) + x] for k in (0, 1))
    return x + (change + 2**17 >> 18)


def _filter(x: Tensor, o: Operands) -> Tensor:
    padded, (height, width) = pad(x, (1, 1, 1, 1)), x.shape[2:]
    taps = (
        o.number(3 * dy + dx) * padded[..., dy : dy + height, dx : dx + width] for dy in range(3) for dx in range(3)
    )
    return sum(taps, torch.full_like(x, 2048)) >> 12


def _wave(x: Tensor, o: Operands) -> Tensor:
    channels, rows, columns = _grid(x)
    start, across, down, gain = (o.number(4 * channels + k) for k in range(4))
    phase = (start + down * rows + across * (columns & -32) >> 16) + (across * (columns & 31) >> 16)
    t = ((phase + 2**15) & 0xFFFF) - 2**15
    parabola = 4 * (t * (32767 - torch.where(t < 0, -1 - t, t)) >> 16)
    sine = parabola * (SINE[0] + (parabola.abs() * SINE[1] >> 16)) >> 16
    return x + ((sine * gain >> 16) + 2 >> 2)


def _picture(x: Tensor, o: Operands) -> Tensor:
    channels, rows, columns = _grid(x)
    return o.bytes[o.source + channels * o.q + rows * o.p + columns].int()


def _add(x: Tensor, o: Operands) -> Tensor:
    assert o.partner is not None
    return o.p * (2 * x - 255) + o.q * (2 * o.partner - 255) + 256 * 2048 >> 12


def _cubic(f: Tensor, terms: tuple[int, int, int]) -> Tensor:
    return f * (terms[0] + (f * (terms[1] + (f * terms[2] >> 12)) >> 12)) >> 12


def _log(x: Tensor) -> Tensor:
    """log₂(x / 127½). A float's bits are its exponent and then f, so 0 gives -127 for the logarithm."""
    bits = x.float().view(torch.int32) >> 11
    return (bits & -4096) + _cubic(bits & 4095, LOG_CUBIC) - (127 * 4096 + LOG_MIDDLE)


def _multiply(x: Tensor, o: Operands) -> Tensor:
    assert o.partner is not None
    log = ((o.p * _log(x.clamp(min=1)) + o.q * _log(o.partner) >> 11) + LOG_MIDDLE).clamp(-8 * 4096, 8 * 4096)
    value = (4096 + _cubic(log & 4095, EXP_CUBIC) >> (11 - (log >> 12))) + 1 >> 1
    return torch.where(x > 0, value, 0)


EXECUTE: dict[int, Callable[[Tensor, Operands], Tensor]] = {
    ExtendedOp.DISPLACE: _displace,
    ExtendedOp.REMAP: _remap,
    ExtendedOp.FILTER: _filter,
    ExtendedOp.WAVE: _wave,
    ExtendedOp.MIXING_IMAGE: _picture,
    ExtendedOp.ADD: _add,
    ExtendedOp.MULTIPLY: _multiply,
}
"""Results are then clamped to bytes."""
