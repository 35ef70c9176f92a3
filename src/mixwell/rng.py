"""Where randomness comes from. No mixwell object holds random state."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def draw_rng(generator: torch.Generator | None) -> np.random.Generator:
    """A NumPy generator seeded by one draw from `generator`, or from torch's global generator."""
    if generator is not None and not isinstance(generator, torch.Generator):
        raise TypeError(f"generator must be a torch.Generator, got {type(generator).__name__}")
    device = "cpu" if generator is None else generator.device
    seed = torch.randint(2**63 - 1, (), generator=generator, device=device)
    return np.random.Generator(np.random.PCG64(int(seed)))


def seed_torch(seed: int, device: torch.device) -> None:
    """Seed the host's generator and the device's, and no other device's."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


@contextmanager
def forked_torch(device: torch.device) -> Iterator[None]:
    """After this block, the generators that `seed_torch` seeds are as they were."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        yield


@contextmanager
def seeded_globals(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators of torch, NumPy and Python for one block, since users' code may draw from any."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with forked_torch(device):
            seed_torch(seed, device)
            random.seed(seed)
            np.random.seed(seed)  # noqa: NPY002
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002


def derive_seed(*keys: int) -> int:
    """A seed that depends on `keys` alone, such as (seed, step, rank)."""
    return int(np.random.SeedSequence([len(keys), *keys]).generate_state(1, np.uint64)[0] >> 1)
