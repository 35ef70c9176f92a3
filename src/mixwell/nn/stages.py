"""Find a network's blocks, and the layers whose outputs can be mixed, without modifying the network."""

import itertools
import re
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from mixwell import checks
from mixwell.nn.logits import read_logits
from mixwell.nn.modules import eval_mode

_layer_name_cache: weakref.WeakKeyDictionary[nn.Module, dict[Any, list[str]]] = weakref.WeakKeyDictionary()


def repeated_blocks(module: nn.Module) -> Iterator[nn.Module]:
    """Iterate over a network's repeated blocks, such as a ResNet's residual blocks or a transformer's layers.

    Args:
        module: the network, or a part of it.

    Yields:
        The blocks, in the order in which they were registered.
    """
    for child in module.children():
        if any(_is_block_container(descendant) for descendant in child.modules()):
            yield from repeated_blocks(child)
        elif _is_container(module) and any(parameter.ndim > 1 for parameter in child.parameters()):
            yield child


def _is_container(module: nn.Module) -> bool:
    """Return whether `module` is a Sequential, a ModuleList, or only numbered blocks of one type, as in a RegNet."""
    if isinstance(module, nn.Sequential | nn.ModuleList):
        return True
    children = dict(module.named_children())
    has_one_type = len(set(map(type, children.values()))) == 1
    return has_one_type and all(re.fullmatch(r"b(lock)?\d+", name) for name in children)


def _is_block_container(module: nn.Module) -> bool:
    """Return whether `module` is a container of blocks, and not only of single layers."""
    return _is_container(module) and any(map(_has_weighted_children, module.children()))


def _top_level_blocks(module: nn.Module) -> Iterator[nn.Module]:
    """Yield a network's top-level blocks with weights. This is the fallback where it has no repeated blocks."""
    for child in module.children():
        yield from filter(_has_weighted_children, child.children() if _is_container(child) else [child])


@contextmanager
def _randomise_zero_parameters(model: nn.Module) -> Iterator[None]:
    """Fill all-zero parameters with noise inside a `with` block, since they would hide the paths through them."""
    original_data = {parameter: parameter.data for parameter in model.parameters() if not parameter.any()}
    try:
        for parameter, data in original_data.items():
            parameter.data = (0.1 * torch.randn(data.shape, generator=torch.Generator().manual_seed(0))).to(data)
        yield
    finally:
        for parameter, data in original_data.items():
            parameter.data = data


def _has_weighted_children(module: nn.Module) -> bool:
    """Return whether a submodule of `module` has a weight matrix or kernel, which tells a block from a single layer."""
    return any(parameter.ndim > 1 for child in module.children() for parameter in child.parameters())


def find_mixing_layers(model: nn.Module, like: Tensor, named: Sequence[str] | None, count: int) -> list[nn.Module]:
    """Return the modules whose outputs Manifold Mixup can mix.

    Every path to the logits must pass through such a module, or the labels would be mixed while some features were
    not. Each candidate is therefore tested on two random images. The result is cached for the model and the image size.

    Args:
        model: the network, not compiled.
        like: an `(N, C, H, W)` float batch, which gives the size and device of the test images.
        named: the names of the modules to use, or None to find the ends of the model's stages.
        count: the largest number of stages to return, when `named` is None.

    Returns:
        The named modules, or the last block of each of the first `count` stages.
    """
    cache = _layer_name_cache.setdefault(model, {})
    key = (None if named is None else tuple(named), count, tuple(like.shape[1:]))
    if key not in cache:
        with (
            torch.no_grad(),
            eval_mode(model),
            _randomise_zero_parameters(model),
            torch.autocast(like.device.type, enabled=False),
        ):
            images = torch.randn(2, *like.shape[1:], generator=torch.Generator().manual_seed(0)).to(like)
            images[1] = images[1] * 2 + 1  # Different statistics keep the two images apart after global pooling.
            dtypes = (parameter.dtype for parameter in model.parameters() if parameter.is_floating_point())
            images = images.to(next(dtypes, like.dtype))
            if named is None:
                cache[key] = _find_stage_ends(model, images, count)
            else:
                cache[key] = _check_named_layers(model, images, named)
    return [model.get_submodule(name) for name in cache[key]]


def _check_named_layers(model: nn.Module, images: Tensor, named: Sequence[str]) -> list[str]:
    """Return the names as a list, after checking that each is a module whose output can be mixed."""
    modules = dict(model.named_modules())
    for name in named:
        if name not in modules:
            raise ValueError(
                f"places contains {name!r}, which is not a module of the model.{checks.did_you_mean(name, modules)}"
            )
        if not _is_cut_point(model, modules[name], images):
            raise ValueError(
                f"features cannot be mixed after {name!r}: a module in places must run exactly once and return a "
                "single tensor, and no skip connection may bypass it"
            )
    return list(named)


def _find_stage_ends(model: nn.Module, images: Tensor, count: int) -> list[str]:
    """Return the names of the blocks that end the first `count` stages, out of at most three."""
    ends = _stage_ends_among(model, images, repeated_blocks(model))
    if len(ends) <= 1:
        ends = max(ends, _stage_ends_among(model, images, _top_level_blocks(model)), key=len)
    if not ends:
        raise ValueError(
            "cannot find a layer at which to mix this model's features: name some of its modules in places, as in "
            "manifold-mixup(places=[layer1, layer2])"
        )
    if len(ends) > 3:
        ends = [ends[round(len(ends) * third / 3) - 1] for third in (1, 2, 3)]
    names = {module: name for name, module in model.named_modules()}
    return [names[block] for block in ends[:count]]


def _stage_ends_among(model: nn.Module, images: Tensor, blocks: Iterator[nn.Module]) -> list[nn.Module]:
    """Return those of `blocks` that end a stage and whose outputs can be mixed, in the order in which they run.

    A stage ends where the shape of the features changes. If it never does, as in a transformer, each quarter of the
    blocks counts as a stage.
    """
    shapes: dict[nn.Module, Any] = {}

    def record_shape(block: nn.Module, _: Any, output: Any) -> None:
        shapes[block] = getattr(output, "shape", ())

    with ExitStack() as hooks:
        for block in blocks:
            hooks.enter_context(block.register_forward_hook(record_shape))
        model(images)
    candidates = [block for block, shape in shapes.items() if len(shape) > 2]
    # A single convolution among blocks is the stem, which is not a stage.
    candidates = [block for block in candidates if _has_weighted_children(block)] or candidates
    ends = [block for block, following in itertools.pairwise(candidates) if shapes[block] != shapes[following]]
    if not ends:
        quarter_ends = {len(candidates) * quarter // 4 - 1 for quarter in (1, 2, 3)}
        ends = [candidates[index] for index in sorted(quarter_ends) if index >= 0] or candidates
    return [block for block in ends if _is_cut_point(model, block, images)]


def _is_cut_point(model: nn.Module, layer: nn.Module, images: Tensor) -> bool:
    """Return whether every path to the logits passes through `layer`.

    That holds if the layer runs once, and swapping its outputs for two images swaps their logits.
    """
    swappable_calls = []

    def swap(_: nn.Module, __: Any, output: Any) -> Any:
        is_swappable = isinstance(output, Tensor) and len(output) == 2
        swappable_calls.append(is_swappable)
        return output.flip(0) if is_swappable else output

    logits = read_logits(model(images))
    with layer.register_forward_hook(swap):
        swapped_logits = read_logits(model(images))
    if swappable_calls != [True]:
        return False
    error = (swapped_logits.flip(0) - logits).norm()
    tolerance = 0.01 * (logits[0] - logits[1]).norm() + 1e-6 * logits.norm()
    return bool(error <= tolerance)
