"""The instructions of PRIME, PixMix and Fourier noise, whose arguments do not fit in one. Like all, they are integers.

Such an instruction is (code, at, source, p, q, 0, 0). Its numbers are `program.arguments[at:]`, and `source` is an
offset in one of the program's banks.

DISPLACE  Pixel (x, y) reads (x - dx, y - dy), bilinearly and clamped to the image. In 1/256 of a pixel,
          dx = c₀·F₀ + c₁·F₁ >> p and dy = c₂·F₂ + c₃·F₃ >> p. The four fields of H·W shorts follow `source`.
REMAP     In channel j, v becomes v + (c₂ⱼ·F₂ⱼ[v] + c₂ⱼ₊₁·F₂ⱼ₊₁[v]) / 2¹⁸, with j taken modulo 4. The eight curves of
          256 shorts follow `source`.
FILTER    Cross-correlation with nine taps in 1/4096, and zeros beyond the borders.
WAVE      Channel j has four numbers: the phase at the origin and its change with x and with y, in 1/2³² of a turn; and
          the amplitude in 1/32 of a level. The phase has 16 bits, and is exact at every 32nd column.
MIXING_IMAGE   The window of the bank's bytes that starts at `source`, with p bytes in a row and q in a plane.
ADD       127½ + p·(v - 127½) + q·(w - 127½), with p and q in 1/2048. w is the earlier chain `source`'s result.
MULTIPLY  127½·(v / 127½)ᵖ·(w / 127½)^q, through cubics for log₂ and 2ˣ in 1/4096. It is 0 where v is.
"""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

from mixwell.checks import Array


class ExtendedOp(IntEnum):
    """They follow on from those of `Op`."""

    DISPLACE = 14
    REMAP = 15
    FILTER = 16
    WAVE = 17
    MIXING_IMAGE = 18
    ADD = 19
    MULTIPLY = 20


BANK_PADDING = 64
"""Kernels may read this many values past the end of a bank."""
LOG_MIDDLE = 28649  # log₂ 127½ in 1/4096.
LOG_CUBIC = (5830, -2409, 675)  # log₂(1 + f) ≈ f·(a + f·(b + f·c))
EXP_CUBIC = (2849, 927, 320)  # 2ᶠ - 1, likewise.
SINE = (25394, 29491)  # With y a parabola, sin ≈ y·(0.775 + 0.225·|y|).


@dataclass(frozen=True, eq=False)
class Banks:
    """Flat arrays that instructions read. They are large and seldom change, so each device keeps a copy."""

    shorts: Array = field(default_factory=lambda: np.zeros(BANK_PADDING, np.int16))
    bytes: Array = field(default_factory=lambda: np.zeros(BANK_PADDING, np.uint8))
    _copies: dict[torch.device, tuple[Tensor, Tensor]] = field(default_factory=dict)

    def on(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Both, as tensors."""
        if device not in self._copies:
            self._copies[device] = torch.from_numpy(self.shorts).to(device), torch.from_numpy(self.bytes).to(device)
        return self._copies[device]


NO_BANKS = Banks()
