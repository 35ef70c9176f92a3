"""From AugMix's random numbers straight to its program.

It is `draw_operations`, `encode` and `fixed_weights` in one pass. Their sixty NumPy calls take forty times as long as
the pixels of one small image.
"""

from typing import Any

import numpy as np
from numpy.random.bit_generator import ISeedSequence

from mixwell.checks import Array
from mixwell.kernels.cpu.jit import inline, kernel
from mixwell.kernels.program import ONE, Op

_WORD = 0xFFFFFFFF


@inline
def _hashed(value: Any, key: int, step: int) -> tuple[int, int]:
    following = key * step & _WORD
    value = (value ^ key) * following & _WORD
    return value ^ value >> 16, following


@kernel
def _spread(seed: int, words: Array) -> None:
    """O'Neill's seed sequence, for a pool of four words. The pool is kept in `words` until it is expanded to eight."""
    key = 0x43B0D7E5
    for i in range(4):
        words[i], key = _hashed(seed >> 32 * i & _WORD if i < 2 else 0, key, 0x931E8875)
    for source in range(4):
        for target in range(4):
            if source != target:
                value, key = _hashed(np.int64(words[source]), key, 0x931E8875)
                mixed = 0xCA01F9DD * np.int64(words[target]) - 0x4973F715 * value & _WORD
                words[target] = mixed ^ mixed >> 16
    pool, key = (words[0], words[1], words[2], words[3]), 0x8B51F9DD
    for i in range(8):
        words[i], key = _hashed(np.int64(pool[i % 4]), key, 0x58F38DED)


class _Seed(ISeedSequence):
    def __init__(self, seed: int) -> None:
        self.seed = seed

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Array:
        _spread(self.seed, words := np.empty(8, np.uint32))
        return words.view(dtype)


def make_rng(seed: int) -> np.random.Generator:
    """`np.random.default_rng(seed)`, whose seed sequence alone takes a third of a call on one small image."""
    return np.random.Generator(np.random.PCG64(_Seed(seed)))  # type: ignore[arg-type]


@kernel
def sample(
    uniform: Array,
    gammas: Array,
    m: Array,
    shortest: int,
    spread: float,
    lines: Array,
    rows: Array,
    instructions: Array,
    weights: Array,
) -> None:
    """Fill `instructions` and `weights`.

    `uniform` holds every pick, then every level, then every depth. For each signed operation, `lines` has the base and
    slope of its magnitude, whether that is whole, and the seven slopes of its instruction; `rows` has the instruction
    at magnitude 0. Then come those of the rotations, by whole degrees.
    """
    count, chains, longest, _ = instructions.shape
    slots, upright = count * chains * longest, (len(lines) + len(rows)) // 2
    for n in range(count):
        total = 0.0
        for k in range(chains):
            total += gammas[n, k]
            last = shortest - 1 + uniform[2 * slots + n * chains + k] * (longest - shortest + 1)
            for d in range(longest):
                slot = (n * chains + k) * longest + d
                pick = int(uniform[slot] * (len(lines) - 1)) if d <= last else len(lines) - 1
                change = lines[pick, 1] * (0.01 + uniform[slots + slot] * spread)
                amount = lines[pick, 0] + (np.trunc(change) if lines[pick, 2] else change)
                row = upright + int(amount) if rows[pick, 0] == Op.ROTATE else pick
                for i in range(7):
                    instructions[n, k, d, i] = rows[row, i] + int(amount * lines[pick, 3 + i])
        share, edge, inverse = m[n], 0, 1 / total
        for k in range(chains):
            weights[n, k] = int(np.rint(share * ONE)) - edge
            edge += weights[n, k]
            share += (1 - m[n]) * (gammas[n, k] * inverse)
        weights[n, chains] = ONE - edge
