"""The extended instructions, which PRIME, PixMix and Fourier noise use.

Like all instructions they hold only integers, but their arguments do not fit in seven. An extended instruction is
(code, offset, source, p, q, 0, 0). Its arguments c₀, c₁, ... are `program.arguments[offset:]`, and `source` is an
offset into one of the program's banks. Below, v is the value of a pixel.

DISPLACE      Pixel (x, y) reads (x - dx, y - dy), bilinearly and clamped to the image. In 1/256 of a pixel,
              dx = c₀·F₀ + c₁·F₁ >> p and dy = c₂·F₂ + c₃·F₃ >> p. The four int16 fields of H·W start at `source`.
REMAP         In channel j, v becomes v + (c₂ⱼ·F₂ⱼ[v] + c₂ⱼ₊₁·F₂ⱼ₊₁[v]) / 2¹⁸, with j taken modulo 4. The eight
              int16 curves of 256 values start at `source`.
FILTER        The image is cross-correlated with nine taps in 1/4096, with zero padding.
WAVE          Each channel has four arguments: the phase at the origin and its change with x and with y, in 1/2³² of a
              turn, and the amplitude in 1/32 of a level. The phase has 16 bits, and is exact at every 32nd column.
MIXING_IMAGE  The result is the crop of the uint8 bank that starts at `source`, with row stride p and plane stride q.
ADD           v becomes 127½ + p·(v - 127½) + q·(w - 127½), with p and q in 1/2048. w is the result of the earlier
              chain whose index is `source`.
MULTIPLY      v becomes 127½·(v / 127½)ᵖ·(w / 127½)^q, computed with cubics for log₂ and 2ˣ in 1/4096. 0 stays 0.
"""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

from mixwell.checks import Array


class ExtendedOp(IntEnum):
    """The codes of the extended instructions, which continue from those of `Op`."""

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
    """The flat arrays that extended instructions read. They are large and rarely change, so each device caches them.

    Attributes:
        shorts: PRIME's displacement fields and colour curves, as int16.
        bytes: PixMix's mixing images, as uint8.
    """

    shorts: Array = field(default_factory=lambda: np.zeros(BANK_PADDING, np.int16))
    bytes: Array = field(default_factory=lambda: np.zeros(BANK_PADDING, np.uint8))
    _copies: dict[torch.device, tuple[Tensor, Tensor]] = field(default_factory=dict)

    def on(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Return `shorts` and `bytes` as tensors on `device`, copying them on first use."""
        if device not in self._copies:
            self._copies[device] = torch.from_numpy(self.shorts).to(device), torch.from_numpy(self.bytes).to(device)
        return self._copies[device]


NO_BANKS = Banks()
