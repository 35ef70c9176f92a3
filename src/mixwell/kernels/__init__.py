"""One interface to the three back ends.

`reference` (torch) defines every function. `cpu` (Numba) and `gpu` (Triton) give the same bytes for the functions and
dtypes that they support, and everything else falls back to torch. Partners and boxes are validated here, because the
kernels use them as indices. The kernels themselves clamp the addresses that a program computes.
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


def _backend_for(function: str, images: Tensor) -> ModuleType:
    """Return the back end that should run `function` on these images."""
    name = _selected_backend.get() or _default_backend(images.device.type)
    if name == "torch":
        return reference
    backend = _import_backend(name)
    needs_gradient = images.requires_grad and torch.is_grad_enabled()
    is_supported = images.dtype in backend.SUPPORTED_DTYPES.get(function, ()) and images.numel() and not needs_gradient
    if not is_supported:
        return reference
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


def numba_backend_for(images: Tensor) -> ModuleType | None:
    """Return the Numba back end if it is the one in use and `images` is a uint8 CPU tensor, or else None."""
    uses_numba = (
        images.is_cpu
        and images.dtype is torch.uint8
        and (_selected_backend.get() or _default_backend("cpu")) == "numba"
    )
    return _import_backend("numba") if uses_numba else None


def _augment(images: Tensor, program: Program, weights: Array | None, scale: Scale | None) -> Tensor:
    if images.is_mps and not _selected_backend.get():  # MPS shares memory with the CPU, so use the CPU kernels.
        return _augment(images.cpu(), program, weights, scale).to(images.device)
    return _backend_for("augment", images).augment(images, program, weights, scale)


def chains(images: Tensor, program: Program, scale: Scale | None = None) -> Tensor:
    """Run every chain of a program.

    Args:
        images: uint8 images of shape `(N, C, H, W)`.
        program: K chains for each image.
        scale: The normalisation of the output, or None to keep uint8.

    Returns:
        The results, of shape `(N·K, C, H, W)`. They are uint8, or float32 if `scale` is given.
    """
    return _augment(images, program, None, scale)


def mix_chains(images: Tensor, program: Program, weights: Array, scale: Scale | None = None) -> Tensor:
    """Run every chain of a program, and return the weighted mean of each image and its chains' results.

    Args:
        images: uint8 images of shape `(N, C, H, W)`.
        program: K chains for each image.
        weights: Floats of shape `(N, 1 + K)`, with the image's weight first. Each row sums to 1.
        scale: The normalisation of the output, or None to keep uint8.

    Returns:
        Images of shape `(N, C, H, W)`. They are uint8, or float32 if `scale` is given.
    """
    return _augment(images, program, fixed_weights(weights), scale)


def blend(stack: Tensor, weights: Tensor, scale: Scale) -> Tensor:
    """Compute normalised weighted sums of images, which are differentiable with respect to the weights.

    Args:
        stack: uint8 images of shape `(N, K, C, H, W)`.
        weights: float32 weights of shape `(N, K)`.
        scale: The normalisation of the output.

    Returns:
        float32 images of shape `(N, C, H, W)`.
    """
    return _backend_for("blend", stack).blend(stack, weights, scale)


def mixup(images: Tensor, partners: Array, lam: Array) -> Tensor:
    """Blend each sample with its partner.

    Args:
        images: A uint8 or float batch of shape `(N, ...)`.
        partners: The batch index of each sample's partner, int64 of shape `(N,)`.
        lam: The weight λ of the sample itself, of shape `(N,)` in [0, 1].

    Returns:
        λ·image + (1 - λ)·partner, with the shape and dtype of the input.
    """
    check_partners(partners, len(images))
    checks.shaped("the plan's lam", lam, partners.shape)
    checks.within("the plan's lam", lam, 0, 1)
    return _backend_for("mixup", images).mixup(images, partners, lam)


def paste(images: Tensor, partners: Array, boxes: Array) -> Tensor:
    """Copy a box from each sample's partner into the sample.

    Args:
        images: A batch of shape `(N, ..., H, W)` and any dtype.
        partners: The batch index of each sample's partner, int64 of shape `(N,)`.
        boxes: int64 of shape `(N, 4)`. Each box is (top, left, bottom, right) in pixels, with bottom and right
            exclusive.

    Returns:
        A new batch with the shape and dtype of the input.
    """
    check_partners(partners, len(images))
    check_boxes(boxes, (len(images), 4), *images.shape[-2:])
    return _backend_for("paste", images).paste(images, partners, boxes)


def select(images: Tensor, partners: Array, masks: Array) -> Tensor:
    """Keep each pixel where its mask is true, and take the partner's pixel elsewhere.

    Args:
        images: A batch of shape `(N, ..., H, W)` and any dtype.
        partners: The batch index of each sample's partner, int64 of shape `(N,)`.
        masks: bool of shape `(N, H, W)`, or `(1, H, W)` for one shared mask.

    Returns:
        A new batch with the shape and dtype of the input.
    """
    check_partners(partners, len(images))
    return _backend_for("select", images).select(images, partners, masks)


def erase(images: Tensor, boxes: Array, fill: Tensor) -> Tensor:
    """Fill boxes with a constant value.

    Args:
        images: A batch of shape `(N, ..., H, W)` and any dtype.
        boxes: int64 of shape `(N, holes, 4)`. Each box is (top, left, bottom, right) in pixels, with bottom and right
            exclusive.
        fill: A CPU tensor with the dtype of the images, of shape `(1, 1)` or `(C, 1, 1)`.

    Returns:
        A new batch with the shape and dtype of the input.
    """
    check_boxes(boxes, (len(images), boxes.shape[1] if boxes.ndim == 3 else 1, 4), *images.shape[-2:])
    return _backend_for("erase", images).erase(images, boxes, fill)


def check_partners(partners: Array, count: int) -> None:
    """Raise a ValueError unless `partners` holds one valid batch index for each of `count` samples."""
    checks.shaped("the plan's partners", partners, (count,))
    checks.within("the plan's partners", partners, 0, count - 1)


def check_boxes(boxes: Array, shape: tuple[int, ...], height: int, width: int) -> None:
    """Raise a ValueError unless the boxes have the expected shape and lie inside the image.

    Args:
        boxes: An integer array. Each box is (top, left, bottom, right) in pixels, with bottom and right exclusive.
        shape: The shape that `boxes` must have.
        height: The height of the images.
        width: The width of the images.
    """
    checks.shaped("the plan's boxes", boxes, shape)
    start, stop = boxes[..., :2], boxes[..., 2:]
    is_valid = (start >= 0) & (start <= stop) & (stop <= (height, width))
    if not is_valid.all():
        raise ValueError(
            f"the plan's boxes must be (top, left, bottom, right) inside a {height}×{width} image, "
            f"got {boxes[~is_valid.all(-1)][0].tolist()}"
        )
