"""Choose the back end: Numba for CPU tensors, Triton for CUDA tensors, and torch for whatever they do not support."""

import functools
import importlib
import importlib.util
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType

import torch
from torch import Tensor

from mixwell import checks
from mixwell.kernels import reference

_MODULES = {"torch": "reference", "numba": "cpu", "triton": "gpu"}
_selected_backend: ContextVar[str | None] = ContextVar("mixwell_backend", default=None)


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Select the back end for the calls that this thread makes inside a `with` block.

    By default CPU tensors use Numba, CUDA tensors use Triton if it is installed, and all others use torch. The
    environment variable MIXWELL_BACKEND replaces that default.

    Args:
        name: "torch", "numba" or "triton".
    """
    _import_backend(checks.choice("back end", name, _MODULES))
    token = _selected_backend.set(name)
    try:
        yield
    finally:
        _selected_backend.reset(token)


@functools.cache
def _import_backend(name: str) -> ModuleType:
    return importlib.import_module(f"mixwell.kernels.{_MODULES[name]}")


@functools.cache
def _default_backend(device_type: str) -> str:
    name = os.environ.get("MIXWELL_BACKEND")
    if name:
        return checks.choice("MIXWELL_BACKEND", name, _MODULES)
    if device_type == "cuda" and torch.version.cuda and importlib.util.find_spec("triton"):
        return "triton"
    return "numba" if device_type == "cpu" else "torch"


def backend_for(function: str, images: Tensor) -> ModuleType:
    """Return the back end that should run `function` on these images."""
    name = _selected_backend.get() or _default_backend("cpu" if images.is_cpu else images.device.type)
    if name == "torch":
        return reference
    backend = _import_backend(name)
    needs_gradient = images.requires_grad and torch.is_grad_enabled()
    is_supported = images.dtype in backend.SUPPORTED_DTYPES.get(function, ()) and images.numel() and not needs_gradient
    if not is_supported:
        return reference
    if images.is_cpu and name == "numba":
        return backend
    if _selected_backend.get() or os.environ.get("MIXWELL_BACKEND"):
        backend.check_device(images.device)
        return backend
    return backend if _is_usable(backend, images.device) else reference


@functools.cache
def _is_usable(backend: ModuleType, device: torch.device) -> bool:
    """Return whether a back end works on a device, and warn if not. Triton needs a C compiler, which may be missing."""
    try:
        backend.check_device(device)
    except RuntimeError as error:
        warnings.warn(
            f"{error}. Falling back to the torch back end, which gives the same results more slowly.", stacklevel=2
        )
        return False
    return True


def numba_backend() -> ModuleType | None:
    """Return the Numba back end if it is the one for CPU tensors, and else None."""
    return _import_backend("numba") if (_selected_backend.get() or _default_backend("cpu")) == "numba" else None


def is_backend_selected() -> bool:
    """Return whether the caller is inside `use_backend`."""
    return _selected_backend.get() is not None
