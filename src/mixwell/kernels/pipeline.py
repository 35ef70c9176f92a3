"""Run the stages of a pipeline: fused on the CPU, and otherwise one at a time by their definitions in torch."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mixwell.checks import Array
from mixwell.kernels.backends import backend_for, is_backend_selected, numba_backend
from mixwell.kernels.program import Program
from mixwell.kernels.reference_stages import DEFINITIONS
from mixwell.kernels.stages import Cast, Chains, Images, Interleaved, Normalise, Resample, Stage, Subset, Take
from mixwell.pixels import is_channels_last, to_device


@functools.lru_cache(maxsize=64)
def all_rows(count: int) -> Array:
    """Return the positions of all images in a batch. The array is shared, and must not be changed."""
    return np.arange(count)


def _suits_numba(images: Images) -> bool:
    if isinstance(images, Interleaved):
        return images.array.dtype.char in "Bf" and images.array.dtype.isnative and images.array.size > 0
    is_supported = images.is_cpu and (images.dtype is torch.uint8 or images.dtype is torch.float32)
    return is_supported and images.numel() > 0 and not (images.requires_grad and torch.is_grad_enabled())


def _count_fusable(stages: Sequence[Stage]) -> int:
    """Return how many of the first stages keep to bytes and float32."""
    for position, stage in enumerate(stages):
        if type(stage) is Cast:
            return position
    return len(stages)


def run(images: Images, stages: Sequence[Stage], rows: Array, *, planar: bool = False) -> Any:
    """Apply stages to a batch.

    Args:
        images: A `(N, C, H, W)` tensor, one `(C, H, W)` image, or interleaved images.
        stages: The stages, in order.
        rows: Each image's row in the numbers of the stages, int64 of shape `(N,)`.
        planar: Whether to return a contiguous tensor, whatever the input is.

    Returns:
        New images. Unless `planar` is set, they have the type and the memory format of the input.
    """
    numba = numba_backend()
    if numba is not None and _suits_numba(images) and _count_fusable(stages) == len(stages):
        return numba.run_batch(images, stages, rows, planar)
    if isinstance(images, Tensor) and images.ndim == 3:
        return run(images[None], stages, rows, planar=planar)[0]
    tensor = images.tensor() if isinstance(images, Interleaved) else images
    out = _run_in_steps(tensor, stages, rows) if stages else tensor.clone()
    if isinstance(images, Interleaved) and not planar:
        return Interleaved(np.ascontiguousarray(out.permute(0, 2, 3, 1).numpy()), images.channels)
    keeps_channels_last = not planar and is_channels_last(tensor)
    return out.contiguous(memory_format=torch.channels_last if keeps_channels_last else torch.contiguous_format)


def run_list(images: Sequence[Any], as_batch: Callable[[Any], Images], stages: Sequence[Stage]) -> Tensor:
    """Apply stages to separate images of one dtype. If their sizes differ, the first stage must make them equal.

    Args:
        images: The images, in any form.
        as_batch: Turns one of them into a batch of one. It is called when that image is due.
        stages: The stages, in order.

    Returns:
        A contiguous `(N, C, H, W)` tensor.
    """
    numba, rows, first_image = numba_backend(), all_rows(len(images)), as_batch(images[0])
    # Only a list can hold tensors. Another sequence may read each image when it is asked for.
    tensors = [image for image in images if isinstance(image, Tensor)] if isinstance(images, list | tuple) else []
    if numba is not None and all(map(_suits_numba, [first_image, *tensors])):
        num_done = _count_fusable(stages)
        batch = numba.run_list(lambda n: as_batch(images[n]) if n else first_image, stages[:num_done], rows)
    else:
        num_done = 1 if stages and isinstance(stages[0], Take | Resample) else 0
        parts = [
            run(as_batch(image), stages[:num_done], rows[n : n + 1], planar=True) for n, image in enumerate(images)
        ]
        batch = torch.cat(parts)
    return _run_in_steps(batch, stages[num_done:], rows).contiguous()


def concatenate(batches: Sequence[Tensor]) -> Tensor:
    """Do as `torch.cat`, but on the CPU into memory that is quicker to get."""
    numba, first = numba_backend(), batches[0]
    if numba is None or not all(_suits_numba(batch) and batch.dtype is first.dtype for batch in batches):
        return torch.cat(list(batches))
    out = numba.output((sum(map(len, batches)), *first.shape[1:]), first.numpy().dtype)
    return torch.from_numpy(np.concatenate([batch.numpy() for batch in batches], out=out))


def _run_in_steps(images: Tensor, stages: Sequence[Stage], rows: Array) -> Tensor:
    numba = numba_backend()
    while stages:
        stage, num_done = stages[0], 1
        if numba is not None and _suits_numba(images) and _count_fusable(stages):
            num_done = _count_fusable(stages)
            images = numba.run_batch(images, stages[:num_done], rows, False)
        elif isinstance(stage, Chains):
            normalise = stages[1] if len(stages) > 1 and isinstance(stages[1], Normalise) else None
            images, num_done = _run_chains(images, stage, normalise, rows), 1 if normalise is None else 2
        elif isinstance(stage, Subset):
            positions = stage.positions[rows]
            chosen = to_device(np.flatnonzero(positions >= 0), images.device)
            images = images.clone()
            images[chosen] = _run_in_steps(images[chosen], stage.stages, positions[positions >= 0])
        else:
            images = DEFINITIONS[type(stage)](images, stage, rows)
        stages = stages[num_done:]
    return images


def _run_chains(images: Tensor, stage: Chains, normalise: Normalise | None, rows: Array) -> Tensor:
    """Run chains, and normalise their result in the same launch."""
    if images.is_mps and not is_backend_selected():  # MPS shares memory with the CPU, so use the CPU kernels.
        return _run_in_steps(images.cpu(), [stage, normalise] if normalise else [stage], rows).to(images.device)
    program, weights, _ = stage
    if rows is not all_rows(len(program.instructions)):
        program = program._replace(instructions=program.instructions[rows])
        weights = None if weights is None else weights[rows]
    return backend_for("augment", images).augment(images, program, weights, normalise.scale if normalise else None)


def chains(images: Tensor, program: Program) -> Tensor:
    """Run every chain of a program.

    Args:
        images: uint8 images of shape `(N, C, H, W)`.
        program: K chains for each image.

    Returns:
        The uint8 results, of shape `(N·K, C, H, W)`.
    """
    if images.is_mps and not is_backend_selected():
        return chains(images.cpu(), program).to(images.device)
    backend = backend_for("augment", images)
    if backend is numba_backend():
        return backend.each_chain(images, program)
    return backend.augment(images, program, None, None)
