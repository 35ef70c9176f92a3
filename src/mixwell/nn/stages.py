"""Where in a network features can be mixed, found without editing it."""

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

_found: weakref.WeakKeyDictionary[nn.Module, dict[Any, list[str]]] = weakref.WeakKeyDictionary()


def repeated_blocks(module: nn.Module) -> Iterator[nn.Module]:
    """A network's repeated units, in order: a ResNet's residual blocks, or a transformer's layers."""
    for child in module.children():
        if any(_is_list(own) and any(map(_is_composite, own.children())) for own in child.modules()):
            yield from repeated_blocks(child)
        elif _is_list(module) and any(parameter.ndim > 1 for parameter in child.parameters()):
            yield child


def _is_list(module: nn.Module) -> bool:
    """Or it has only numbered blocks of one type, as a RegNet's stage does."""
    children = dict(module.named_children())
    is_uniform = len(set(map(type, children.values()))) == 1 and all(
        re.fullmatch(r"b(lock)?\d+", own) for own in children
    )
    return is_uniform or isinstance(module, nn.Sequential | nn.ModuleList)


def _parts(module: nn.Module) -> Iterator[nn.Module]:
    """A network's own children with weights, where it has no repeated blocks to go by."""
    for child in module.children():
        yield from filter(_is_composite, child.children() if _is_list(child) else [child])


@contextmanager
def _without_zeros(model: nn.Module) -> Iterator[None]:
    """A layer that starts at zero would hide the paths through it."""
    zeros = {own: own.data for own in model.parameters() if not own.any()}
    try:
        for own, data in zeros.items():
            own.data = (0.1 * torch.randn(data.shape, generator=torch.Generator().manual_seed(0))).to(data)
        yield
    finally:
        for own, data in zeros.items():
            own.data = data


def _is_composite(module: nn.Module) -> bool:
    return any(parameter.ndim > 1 for child in module.children() for parameter in child.parameters())


def find_mixing_layers(model: nn.Module, like: Tensor, named: Sequence[str] | None, count: int) -> list[nn.Module]:
    """The modules that are `named`, or the ends of the first `count` stages, for inputs such as `like`.

    Everything must pass through a place, or the labels would be mixed and some of the features not. So each is tried.
    """
    known, key = _found.setdefault(model, {}), (named and tuple(named), count)
    if key not in known:
        with torch.no_grad(), eval_mode(model), _without_zeros(model), torch.autocast(like.device.type, enabled=False):
            images = torch.randn(2, *like.shape[1:], generator=torch.Generator().manual_seed(0)).to(like)
            images[1] = images[1] * 2 + 1
            dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), like.dtype)
            known[key] = (
                _search(model, images.to(dtype), count) if named is None else _checked(model, images.to(dtype), named)
            )
    return [model.get_submodule(name) for name in known[key]]


def _checked(model: nn.Module, images: Tensor, named: Sequence[str]) -> list[str]:
    modules = dict(model.named_modules())
    for name in named:
        if name not in modules:
            raise ValueError(f"places names {name!r}, which is no module of the model.{checks.hint(name, modules)}")
        if not _carries_everything(model, modules[name], images):
            raise ValueError(
                f"features cannot be mixed after {name!r}: it must run once, and all of the logits depend on its "
                "one tensor"
            )
    return list(named)


def _search(model: nn.Module, images: Tensor, count: int) -> list[str]:
    ends = _ends(model, images, repeated_blocks(model))
    ends = ends if len(ends) > 1 else max(ends, _ends(model, images, _parts(model)), key=len)
    if not ends:
        raise ValueError(
            "found no place to mix this model's features: name some of its modules, as in "
            "manifold-mixup(places=[layer1, layer2])"
        )
    ends = ends if len(ends) <= 3 else [ends[round(len(ends) * third / 3) - 1] for third in (1, 2, 3)]
    names = {module: name for name, module in model.named_modules()}
    return [names[block] for block in ends[:count]]


def _ends(model: nn.Module, images: Tensor, blocks: Iterator[nn.Module]) -> list[nn.Module]:
    """A stage ends where the features' shape changes. Where it never does, as in a transformer, each quarter is one."""
    shapes: dict[nn.Module, Any] = {}
    with ExitStack() as hooks:
        for block in blocks:
            hooks.enter_context(
                block.register_forward_hook(lambda own, _, out: shapes.update({own: getattr(out, "shape", ())}))
            )
        model(images)
    order = [block for block, shape in shapes.items() if len(shape) > 2]
    order = [block for block in order if _is_composite(block)] or order  # A lone convolution among blocks is the stem.
    ends = [block for block, following in itertools.pairwise(order) if shapes[block] != shapes[following]]
    ends = ends or [order[k] for k in sorted({len(order) * quarter // 4 - 1 for quarter in (1, 2, 3)} - {-1})] or order
    return [block for block in ends if _carries_everything(model, block, images)]


def _carries_everything(model: nn.Module, place: nn.Module, images: Tensor) -> bool:
    """Whether swapping two images' features there swaps their logits."""
    calls = []

    def swap(_: nn.Module, __: Any, output: Any) -> Any:
        calls.append(isinstance(output, Tensor) and len(output) == 2)
        return output.flip(0) if calls[-1] else output

    plain = read_logits(model(images))
    with place.register_forward_hook(swap):
        swapped = read_logits(model(images))
    return calls == [True] and bool(
        (swapped.flip(0) - plain).norm() <= 0.01 * (plain[0] - plain[1]).norm() + 1e-6 * plain.norm()
    )
