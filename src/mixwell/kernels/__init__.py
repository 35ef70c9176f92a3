"""The three back ends behind one interface.

`reference` (torch) defines every function. `cpu` (Numba) and `gpu` (Triton) give the same bytes for the part
that they cover, and torch takes over for the rest. Partners and boxes are checked here, since kernels index with
them; a program's addresses are clamped by the kernels themselves.
"""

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
from mixwell.checks import Array
from mixwell.kernels import reference
from mixwell.kernels.program import Program, fixed_weights
from mixwell.pixels import Scale

_MODULES = {"torch": "reference", "numba": "cpu", "triton": "gpu"}
_chosen: ContextVar[str | None] = ContextVar("mixwell_backend", default=None)


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Run the calls inside, in this thread, on "torch", "numba" or "triton".

    By default CPU tensors use Numba, CUDA tensors use Triton if it is installed, and all others use torch.
    The environment variable MIXWELL_BACKEND replaces that default.
    """
    _load(checks.choice("back end", name, _MODULES))
    token = _chosen.set(name)
    try:
        yield
    finally:
        _chosen.reset(token)


@functools.cache
def _load(name: str) -> ModuleType:
    return importlib.import_module(f"mixwell.kernels.{_MODULES[name]}")


@functools.cache
def _default(device_type: str) -> str:
    if name := os.environ.get("MIXWELL_BACKEND"):
        return checks.choice("MIXWELL_BACKEND", name, _MODULES)
    if device_type == "cuda" and torch.version.cuda and importlib.util.find_spec("triton"):
        return "triton"
    return "numba" if device_type == "cpu" else "torch"


def _backend(function: str, images: Tensor) -> ModuleType:
    name = _chosen.get() or _default(images.device.type)
    if name == "torch":
        return reference
    backend = _load(name)
    needs_gradient = images.requires_grad and torch.is_grad_enabled()
    covered = images.dtype in backend.SUPPORTED_DTYPES.get(function, ()) and images.numel() and not needs_gradient
    if not covered:
        return reference
    if _chosen.get() or os.environ.get("MIXWELL_BACKEND"):
        backend.check_device(images.device)
        return backend
    return backend if _works(backend, images.device) else reference


@functools.cache
def _works(backend: ModuleType, device: torch.device) -> bool:
    """Triton needs a C compiler, which many machines with a GPU lack."""
    try:
        backend.check_device(device)
    except RuntimeError as error:
        warnings.warn(f"{error}. mixwell uses its torch back end, which gives the same bytes more slowly", stacklevel=2)
        return False
    return True


def numba_backend_for(images: Tensor) -> ModuleType | None:
    """The Numba back end, if these are bytes that it would take."""
    is_chosen = images.is_cpu and images.dtype is torch.uint8 and (_chosen.get() or _default("cpu")) == "numba"
    return _load("numba") if is_chosen else None


def _augment(images: Tensor, program: Program, weights: Array | None, scale: Scale | None) -> Tensor:
    if images.is_mps and not _chosen.get():  # It shares the host's memory, where our own kernels are.
        return _augment(images.cpu(), program, weights, scale).to(images.device)
    return _backend("augment", images).augment(images, program, weights, scale)


def chains(images: Tensor, program: Program, scale: Scale | None = None) -> Tensor:
    """Every chain's result: `(N, C, H, W)` bytes to `(N·K, C, H, W)` bytes, or float32 through `scale`."""
    return _augment(images, program, None, scale)


def mix_chains(images: Tensor, program: Program, weights: Array, scale: Scale | None = None) -> Tensor:
    """The weighted mean of each image and its chains. Rows of `(N, 1 + K)` weights sum to 1."""
    return _augment(images, program, fixed_weights(weights), scale)


def blend(stack: Tensor, weights: Tensor, scale: Scale) -> Tensor:
    """Weighted sums of `(N, K, C, H, W)` bytes as float32, differentiable in the `(N, K)` float32 weights."""
    return _backend("blend", stack).blend(stack, weights, scale)


def mixup(images: Tensor, partners: Array, lam: Array) -> Tensor:
    """λ·image + (1 - λ)·partner for a batch of any shape."""
    check_partners(partners, len(images))
    checks.shaped("the plan's lam", lam, partners.shape)
    checks.within("the plan's lam", lam, 0, 1)
    return _backend("mixup", images).mixup(images, partners, lam)


def paste(images: Tensor, partners: Array, boxes: Array) -> Tensor:
    """Copy each `(N, 4)` box from the partner, in a `(N, ..., H, W)` batch of any dtype."""
    check_partners(partners, len(images))
    check_boxes(boxes, (len(images), 4), *images.shape[-2:])
    return _backend("paste", images).paste(images, partners, boxes)


def select(images: Tensor, partners: Array, masks: Array) -> Tensor:
    """Keep each pixel where its `(N or 1, H, W)` mask is true, and take the partner's elsewhere. Any dtype."""
    check_partners(partners, len(images))
    return _backend("select", images).select(images, partners, masks)


def erase(images: Tensor, boxes: Array, fill: Tensor) -> Tensor:
    """Set `(N, holes, 4)` boxes to `fill`: a host tensor of the images' dtype, `(1, 1)` or `(C, 1, 1)`."""
    check_boxes(boxes, (len(images), boxes.shape[1] if boxes.ndim == 3 else 1, 4), *images.shape[-2:])
    return _backend("erase", images).erase(images, boxes, fill)


def check_partners(partners: Array, count: int) -> None:
    """Each of `count` samples names another in the batch, or itself."""
    checks.shaped("the plan's partners", partners, (count,))
    checks.within("the plan's partners", partners, 0, count - 1)


def check_boxes(boxes: Array, shape: tuple[int, ...], height: int, width: int) -> None:
    """Boxes are (top, left, bottom, right), with the ends excluded, and lie inside the image."""
    checks.shaped("the plan's boxes", boxes, shape)
    start, stop = boxes[..., :2], boxes[..., 2:]
    good = (start >= 0) & (start <= stop) & (stop <= (height, width))
    if not good.all():
        raise ValueError(
            f"the plan's boxes must be (top, left, bottom, right) inside a {height}×{width} image, "
            f"got {boxes[~good.all(-1)][0].tolist()}"
        )
