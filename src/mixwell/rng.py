"""Where randomness comes from. No mixwell object holds random state."""

import numpy as np
import torch


def draw_rng(generator: torch.Generator | None) -> np.random.Generator:
    """A NumPy generator seeded by one draw from `generator`, or from torch's global generator."""
    if generator is not None and not isinstance(generator, torch.Generator):
        raise TypeError(f"generator must be a torch.Generator, got {type(generator).__name__}")
    device = "cpu" if generator is None else generator.device
    seed = torch.randint(2**63 - 1, (), generator=generator, device=device)
    return np.random.Generator(np.random.PCG64(int(seed)))


def derive_seed(*keys: int) -> int:
    """A seed that depends on `keys` alone, such as (seed, step, rank)."""
    return int(np.random.SeedSequence([len(keys), *keys]).generate_state(1, np.uint64)[0] >> 1)
