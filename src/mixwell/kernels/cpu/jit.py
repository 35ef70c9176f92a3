"""The decorators that compile and cache the CPU kernels."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba

from mixwell.compiled import njit_cached

F = TypeVar("F", bound=Callable[..., Any])

# Kernels never allocate, so they go without reference counts (_nrt), which would cost more than the
# arithmetic on a small image. fastmath stays off: floats must match torch's bit for bit.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

# Numba checks a cached kernel against its own file only, so the helpers' source goes into its name.
_SOURCES = [
    *sorted(Path(__file__).parent.glob("*.py")),
    *(Path(__file__).parents[1] / name for name in ("program.py", "extended.py", "stages.py", "windows.py")),
]
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:8]


def kernel(function: F) -> F:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk if a folder is writable."""
    function.__qualname__ += f"_{_DIGEST}"
    return njit_cached(function, **_OPTIONS)


def helper(function: F) -> F:
    """Compile a function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def summing(function: F) -> F:
    """Compile a helper that may add floats in any order, which lets its sums vectorise."""
    return numba.njit(no_cpython_wrapper=True, fastmath={"reassoc"}, **_OPTIONS)(function)


def inline(function: F) -> F:
    """Compile a helper that is inlined into its caller, so that constant arguments remove its branches."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)
