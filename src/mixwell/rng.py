"""Where randomness comes from. No mixwell object holds random state."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

_CPU = torch.device("cpu")


def draw_seed(generator: torch.Generator | None) -> int:
    """One draw from `generator`, or from torch's global generator."""
    if generator is None:
        return int(torch.randint(2**63 - 1, (), device=_CPU))
    if not isinstance(generator, torch.Generator):
        raise TypeError(f"generator must be a torch.Generator, got {type(generator).__name__}")
    return int(torch.randint(2**63 - 1, (), generator=generator, device=generator.device))


def draw_rng(generator: torch.Generator | None) -> np.random.Generator:
    """A NumPy generator seeded by one such draw."""
    return np.random.Generator(np.random.PCG64(draw_seed(generator)))


def seed_global_rngs(seed: int, device: torch.device) -> None:
    """Seed the global generators of torch, NumPy and Python, since users' code may draw from any. Of the devices'
    generators, only this one's.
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
    """After this block, the generators that `seed_global_rngs` seeds are as they were."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002


@contextmanager
def seeded_global_rngs(seed: int, device: torch.device) -> Iterator[None]:
    """Seed them for one block."""
    with fork_global_rngs(device):
        seed_global_rngs(seed, device)
        yield


def derive_seed(*keys: int) -> int:
    """A seed that depends on `keys` alone, such as (seed, step, rank)."""
    return int(np.random.SeedSequence([len(keys), *keys]).generate_state(1, np.uint64)[0] >> 1)
