"""Seeds and random generators. No mixwell object holds random state."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

_CPU = torch.device("cpu")


def draw_seed(generator: torch.Generator | None) -> int:
    """Draw one seed from a torch generator.

    Args:
        generator: the generator to advance, on any device, or None for torch's global CPU generator.

    Returns:
        An integer in [0, 2**63 - 1).
    """
    if generator is None:
        return int(torch.randint(2**63 - 1, (), device=_CPU))
    if not isinstance(generator, torch.Generator):
        raise TypeError(f"generator must be a torch.Generator, got {type(generator).__name__}")
    if generator.device.type in ("cpu", "cuda"):
        return int(torch.randint(2**63 - 1, (), generator=generator, device=generator.device))
    # MPS draws at most 32 random bits for an integer.
    high, middle, low = torch.randint(2**20, (3,), generator=generator, device=generator.device).tolist()
    return high << 40 | middle << 20 | low


def draw_rng(generator: torch.Generator | None) -> np.random.Generator:
    """Create a NumPy generator from one draw of a torch generator.

    Args:
        generator: the generator to advance, or None for torch's global CPU generator.

    Returns:
        A PCG64 generator seeded with `draw_seed(generator)`.
    """
    return np.random.Generator(np.random.PCG64(draw_seed(generator)))


def seed_global_rngs(seed: int, device: torch.device) -> None:
    """Seed the global generators of torch, NumPy and Python, since a user's code may draw from any of them.

    Args:
        seed: a non-negative integer below 2**64.
        device: the one device whose generator is seeded along with the CPU's. A CUDA device must have an index.
    """
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


@contextmanager
def fork_global_rngs(device: torch.device) -> Iterator[None]:
    """Restore the generators that `seed_global_rngs` seeds when a `with` block ends.

    Args:
        device: the one device whose generator is restored along with the CPU's.
    """
    python_state = random.getstate()
    numpy_state = np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


@contextmanager
def seeded_global_rngs(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators inside a `with` block, and restore them afterwards.

    Args:
        seed: a non-negative integer below 2**64.
        device: the one device whose generator is seeded along with the CPU's.
    """
    with fork_global_rngs(device):
        seed_global_rngs(seed, device)
        yield


def derive_seed(*keys: int) -> int:
    """Derive a seed from a sequence of integers, without any random state.

    Args:
        *keys: non-negative integers, such as (seed, step, rank).

    Returns:
        An integer in [0, 2**63) that depends only on `keys`.
    """
    return int(np.random.SeedSequence([len(keys), *keys]).generate_state(1, np.uint64)[0] >> 1)
