"""Seeds and random generators. No mixwell object holds random state."""

import random
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from numpy.random.bit_generator import ISeedSequence
from torch.overrides import TorchFunctionMode

from mixwell.checks import Array
from mixwell.compiled import compiled
from mixwell.threads import is_prefetching

_CPU = torch.device("cpu")
_UINT32_MASK = 0xFFFFFFFF


class _Seed(threading.local):
    """A place for each thread's next seed. Filling it takes half as long as `torch.randint`, and gives the same."""

    def __init__(self) -> None:
        self.array = np.zeros(1, np.int64)
        with torch.inference_mode(False):
            self.tensor = torch.from_numpy(self.array)


_seed = _Seed()


def draw_seed(generator: torch.Generator | None) -> int:
    """Draw one seed from a torch generator.

    Args:
        generator: the generator to advance, on any device, or None for torch's global CPU generator.

    Returns:
        An integer in [0, 2**63 - 1).
    """
    if generator is None:
        _seed.tensor.random_(2**63 - 1)
        return _seed.array.item()
    if not isinstance(generator, torch.Generator):
        raise TypeError(f"generator must be a torch.Generator, got {type(generator).__name__}")
    if generator.device.type in ("cpu", "cuda"):
        return int(torch.randint(2**63 - 1, (), generator=generator, device=generator.device))
    # MPS draws at most 32 random bits for an integer.
    high, middle, low = torch.randint(2**20, (3,), generator=generator, device=generator.device).tolist()
    return high << 40 | middle << 20 | low


@compiled
def _hash_mix(value: Any, key: Any, multiplier: Any) -> tuple[Any, Any]:
    next_key = key * multiplier & _UINT32_MASK
    value = (value ^ key) * next_key & _UINT32_MASK
    return value ^ value >> 16, next_key


@compiled
def _expand_seed(seed: int, words: Array) -> None:
    """Fill `words` with the first four uint64s of O'Neill's seed sequence. They first hold its pool."""
    pool, key = words.view(np.int64), np.int64(0x43B0D7E5)
    for i in range(4):
        pool[i], key = _hash_mix(seed >> 32 * i & _UINT32_MASK if i < 2 else 0, key, np.int64(0x931E8875))
    for source in range(4):
        for target in range(4):
            if source != target:
                value, key = _hash_mix(pool[source], key, np.int64(0x931E8875))
                mixed = 0xCA01F9DD * pool[target] - 0x4973F715 * value & _UINT32_MASK
                pool[target] = mixed ^ mixed >> 16
    mixed_pool, key = (pool[0], pool[1], pool[2], pool[3]), np.int64(0x8B51F9DD)
    for i in range(4):
        low, key = _hash_mix(mixed_pool[2 * i % 4], key, np.int64(0x58F38DED))
        high, key = _hash_mix(mixed_pool[2 * i % 4 + 1], key, np.int64(0x58F38DED))
        words[i] = high << 32 | low


class _FastSeedSequence(ISeedSequence):
    """Gives PCG64 the state that NumPy's `SeedSequence` does, which takes a fifth of a call on one small image."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Array:
        words = np.empty(4, np.uint64)
        _expand_seed(self.seed, words)
        return words


def make_rng(seed: int) -> np.random.Generator:
    """Return the same generator as `np.random.default_rng(seed)`, for a seed in [0, 2**63)."""
    return np.random.Generator(np.random.PCG64(_FastSeedSequence(seed)))  # type: ignore[arg-type]


def draw_rng(generator: torch.Generator | None) -> np.random.Generator:
    """Create a NumPy generator from one draw of a torch generator.

    Args:
        generator: the generator to advance, or None for torch's global CPU generator.

    Returns:
        A PCG64 generator seeded with `draw_seed(generator)`.
    """
    return make_rng(draw_seed(generator))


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


class _DrawFrom(TorchFunctionMode):
    """Makes torch's random functions draw from one generator, in this thread alone."""

    _NAMES = (
        "rand randn randint randperm rand_like randn_like randint_like multinomial bernoulli normal poisson "
        "_sample_dirichlet _standard_gamma uniform_ normal_ random_ bernoulli_ exponential_"
    )
    _FUNCTIONS = frozenset(
        getattr(owner, name) for name in _NAMES.split() for owner in (torch, torch.Tensor) if hasattr(owner, name)
    )

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self._generator = generator

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in self._FUNCTIONS and kwargs.get("generator") is None:
            kwargs = kwargs | {"generator": self._generator}
        return func(*args, **kwargs)


def seeded_user_code(seed: int, device: torch.device | None = None) -> AbstractContextManager[Any]:
    """Make a user's code draw from a seed inside a `with` block.

    The global generators belong to the training loop, so a thread that loads batches for it must leave them alone.
    There, torch's random functions get a generator of their own, which gives the same numbers. Python's and NumPy's
    global generators are then not seeded.

    Args:
        seed: a non-negative integer below 2**64.
        device: the device on which the code works, if that is not the CPU.

    Returns:
        The context manager.
    """
    if is_prefetching():
        return _DrawFrom(torch.Generator().manual_seed(seed))
    trial = _trial.get()
    if trial is not None:
        return _tried(seed, *trial)
    return seeded_global_rngs(seed, device if isinstance(device, torch.device) else _CPU)


_trial: ContextVar[tuple[bool, list[bytes]] | None] = ContextVar("mixwell_seeding_trial", default=None)


@contextmanager
def _tried(seed: int, as_in_threads: bool, final_states: list[bytes]) -> Iterator[None]:
    generator = torch.Generator().manual_seed(seed) if as_in_threads else torch.default_generator
    with seeded_global_rngs(seed, _CPU), _DrawFrom(generator):
        yield
        final_states.append(generator.get_state().numpy().tobytes())


def can_seed_in_threads(function: Callable[[], object]) -> bool:
    """Return whether a user's code draws the same in a loading thread as outside one, by running it both ways.

    It does not if it seeds or rewinds torch's global generator, as code does that transforms an image and its mask
    alike, or if it draws through a function that takes no generator.

    Args:
        function: runs the code under `seeded_user_code`, with the same seeds each time.

    Returns:
        Whether the generator always ended in the same state both ways.
    """
    final_states: dict[bool, list[bytes]] = {False: [], True: []}
    for as_in_threads, states in final_states.items():
        token = _trial.set((as_in_threads, states))
        try:
            function()
        finally:
            _trial.reset(token)
    return final_states[False] == final_states[True]


def derive_seed(*keys: int) -> int:
    """Derive a seed from a sequence of integers, without any random state.

    Args:
        *keys: non-negative integers, such as (seed, step, rank).

    Returns:
        An integer in [0, 2**63) that depends only on `keys`.
    """
    return int(np.random.SeedSequence([len(keys), *keys]).generate_state(1, np.uint64)[0] >> 1)
