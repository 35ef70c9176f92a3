"""Compile plain Python loops with Numba.

Samplers and the encoders of plans work on a few numbers for each image. Written with NumPy they take dozens of calls,
which cost far more than augmenting a small image. They are therefore loops, compiled when they are first called.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def njit_cached(function: Callable[..., Any], **options: Any) -> Any:
    """Return `numba.njit(**options)(function)`, whose machine code is cached on disk if a folder is writable."""
    import numba

    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Numba found nowhere to write.
        return numba.njit(**options)(function)


class _Compiled:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @functools.cached_property
    def _dispatcher(self) -> Any:
        return njit_cached(self._function, error_model="numpy", no_cfunc_wrapper=True, forceinline=True)

    @property
    def _numba_type_(self) -> Any:
        """Numba reads this when one compiled function calls another."""
        return self._dispatcher._numba_type_

    def __call__(self, *arguments: Any) -> Any:
        return self._dispatcher(*arguments)


def compiled(function: F) -> F:
    """Compile a function on its first call, so that importing its module does not import Numba.

    It takes positional arguments only, and does not check its indices. It may call the compiled functions of its own
    file only, because Numba's cache does not notice an edit to another.
    """
    return cast(F, _Compiled(function))
