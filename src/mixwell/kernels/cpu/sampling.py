"""Build AugMix's program directly from its random numbers.

This does the work of `draw_operations`, `encode` and `fixed_weights` in one pass. Their sixty NumPy calls take forty
times as long as augmenting one small image.
"""

from typing import Any

import numpy as np
from numpy.random.bit_generator import ISeedSequence

from mixwell.checks import Array
from mixwell.kernels.cpu.jit import inline, kernel
from mixwell.kernels.program import ONE, Op

_UINT32_MASK = 0xFFFFFFFF


@inline
def _hash_mix(value: Any, key: int, multiplier: int) -> tuple[int, int]:
    next_key = key * multiplier & _UINT32_MASK
    value = (value ^ key) * next_key & _UINT32_MASK
    return value ^ value >> 16, next_key


@kernel
def _expand_seed(seed: int, words: Array) -> None:
    """Fill `words` with eight uint32s from O'Neill's seed sequence. It first holds the sequence's pool of four."""
    key = 0x43B0D7E5
    for i in range(4):
        words[i], key = _hash_mix(seed >> 32 * i & _UINT32_MASK if i < 2 else 0, key, 0x931E8875)
    for source in range(4):
        for target in range(4):
            if source != target:
                value, key = _hash_mix(np.int64(words[source]), key, 0x931E8875)
                mixed = 0xCA01F9DD * np.int64(words[target]) - 0x4973F715 * value & _UINT32_MASK
                words[target] = mixed ^ mixed >> 16
    pool, key = (words[0], words[1], words[2], words[3]), 0x8B51F9DD
    for i in range(8):
        words[i], key = _hash_mix(np.int64(pool[i % 4]), key, 0x58F38DED)


class _FastSeedSequence(ISeedSequence):
    def __init__(self, seed: int) -> None:
        self.seed = seed

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Array:
        words = np.empty(8, np.uint32)
        _expand_seed(self.seed, words)
        return words.view(dtype)


def make_rng(seed: int) -> np.random.Generator:
    """Return the same generator as `np.random.default_rng(seed)`, but faster.

    NumPy's seed sequence alone takes a third of the time of a call on one small image.
    """
    return np.random.Generator(np.random.PCG64(_FastSeedSequence(seed)))  # type: ignore[arg-type]


@kernel
def sample(
    uniform: Array,
    gammas: Array,
    m: Array,
    min_depth: int,
    level_range: float,
    op_table: Array,
    base_instructions: Array,
    instructions: Array,
    weights: Array,
) -> None:
    """Fill `instructions` and `weights` from AugMix's random numbers.

    Args:
        uniform: Numbers in [0, 1), first for every operation, then for every level, and then for every chain's depth.
        gammas: Gamma draws of shape `(N, K)`, which are normalised to give the chains' Dirichlet weights.
        m: The weight of the original image, of shape `(N,)`.
        min_depth: The minimum number of operations in a chain.
        level_range: The width of the range of levels, which starts at 0.01.
        op_table: One row for each signed operation, with the base and slope of its magnitude, whether the magnitude is
            an integer, and the seven slopes of its instruction.
        base_instructions: Each signed operation's instruction at magnitude 0, followed by the instructions of the
            rotations by whole degrees.
        instructions: The output program, int64 of shape `(N, K, D, 7)`.
        weights: The output weights, int32 of shape `(N, 1 + K)`. Each row sums to `ONE`.
    """
    count, chains, max_depth, _ = instructions.shape
    num_slots, zero_rotation_row = count * chains * max_depth, (len(op_table) + len(base_instructions)) // 2
    for n in range(count):
        total = 0.0
        for k in range(chains):
            total += gammas[n, k]
            last = min_depth - 1 + uniform[2 * num_slots + n * chains + k] * (max_depth - min_depth + 1)
            for d in range(max_depth):
                slot = (n * chains + k) * max_depth + d
                op = int(uniform[slot] * (len(op_table) - 1)) if d <= last else len(op_table) - 1
                change = op_table[op, 1] * (0.01 + uniform[num_slots + slot] * level_range)
                magnitude = op_table[op, 0] + (np.trunc(change) if op_table[op, 2] else change)
                row = zero_rotation_row + int(magnitude) if base_instructions[op, 0] == Op.ROTATE else op
                for i in range(7):
                    instructions[n, k, d, i] = base_instructions[row, i] + int(magnitude * op_table[op, 3 + i])
        cumulative, assigned, inverse = m[n], 0, 1 / total
        for k in range(chains):
            weights[n, k] = int(np.rint(cumulative * ONE)) - assigned
            assigned += weights[n, k]
            cumulative += (1 - m[n]) * (gammas[n, k] * inverse)
        weights[n, chains] = ONE - assigned
