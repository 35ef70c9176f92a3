"""Give a network AugMax's dual normalisation, and take it away again for inference."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mixwell import checks


class DualNorm(nn.Module):
    """DuBN: the `main` norm, and an `aux` copy of it for AugMax's images. See `dual_norm`."""

    def __init__(self, norm: nn.Module) -> None:
        super().__init__()
        self.main, self.aux = norm, copy.deepcopy(norm)
        self.training, self.use_aux = norm.training, False
        self.has_switched = False

    def forward(self, x: Tensor) -> Tensor:
        self.has_switched |= self.use_aux
        if self.has_switched and not torch.compiler.is_compiling() and torch._C._current_graph_task_id() != -1:
            raise ValueError(
                "a dual norm is running inside a backward pass, where it cannot tell which branch the forward pass "
                "took. Turn gradient checkpointing off, or train without dual_norm"
            )
        return self.aux(x) if self.use_aux else self.main(x)


@contextmanager
def auxiliary(model: nn.Module) -> Iterator[None]:
    """Send the passes inside through the auxiliary branch of every dual norm in `model`."""
    before = [(layer, layer.use_aux) for layer in model.modules() if isinstance(layer, DualNorm)]
    for layer, _ in before:
        layer.use_aux = True
    try:
        yield
    finally:
        for layer, used in before:
            layer.use_aux = used


class InstanceBatchNorm(nn.Module):
    """DuBIN: an affine InstanceNorm on the first half of the channels, and DuBN on the rest."""

    def __init__(self, norm: _BatchNorm, name: str) -> None:
        super().__init__()
        self.name, self.half_size = name, norm.num_features // 2
        if self.half_size == 0 or isinstance(norm, nn.BatchNorm1d | nn.BatchNorm3d):
            raise ValueError(f"DuBIN needs a 2-D norm of two or more channels, but layer {name!r} is {norm}")
        rest = copy.deepcopy(norm)
        rest.num_features -= self.half_size
        for key in ("weight", "bias", "running_mean", "running_var"):
            if (tensor := getattr(rest, key)) is not None:
                tensor.data = tensor.data[self.half_size :].clone()
        # timm's norms carry their dropout and activation inside. Those belong after both halves.
        self.after = nn.Sequential(*rest.children())
        for key, _ in list(rest.named_children()):
            setattr(rest, key, nn.Identity())
        self.instance = nn.InstanceNorm2d(self.half_size, norm.eps, affine=True)
        if (like := next(iter(norm.state_dict().values()), None)) is not None:
            self.instance.to(like)
        self.batch: nn.Module = DualNorm(rest)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-2] * x.shape[-1] == 1:
            raise ValueError(
                f"layer {self.name!r} got a 1×1 feature map, which InstanceNorm would erase: use DuBN there"
            )
        first, second = x[:, : self.half_size], x[:, self.half_size :]
        return self.after(torch.cat([self.instance(first), self.batch(second)], dim=1))


def dual_norm(model: nn.Module, *, instance: Iterable[str] = ()) -> nn.Module:
    """Give every BatchNorm in `model` an auxiliary twin (DuBN). Changes the model in place, and returns it.

    Call it before the optimiser or an EMA copy is made, since neither would know the new layers.
    The model's outputs do not change, and a model with no BatchNorm stays as it is.
    Layers that `instance` names, by name or by a pattern such as "layer1.*.bn1", become
    DuBIN. That does change the outputs, so it is for training from scratch.
    """
    patterns = [instance] if isinstance(instance, str) else list(instance)
    done = {id(layer) for dual in model.modules() if isinstance(dual, DualNorm) for layer in dual.children()}
    names = [name for name, layer in model.named_modules() if isinstance(layer, _BatchNorm) and id(layer) not in done]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise ValueError(
                f"instance names {pattern!r}, which is no plain BatchNorm layer.{checks.hint(pattern, names)}"
            )

    def convert(name: str, layer: nn.Module) -> nn.Module | None:
        if not isinstance(layer, _BatchNorm):
            return layer if isinstance(layer, DualNorm) else None
        return InstanceBatchNorm(layer, name) if any(fnmatchcase(name, p) for p in patterns) else DualNorm(layer)

    return _replace(model, "", convert, {})


def single_norm(model: nn.Module) -> nn.Module:
    """Drop every auxiliary branch, in place, for inference. DuBIN layers keep their InstanceNorm.

    After DuBN alone the model has its first layers again, and its weights load into the plain network.
    """
    return _replace(model, "", lambda _, layer: layer.main if isinstance(layer, DualNorm) else None, {})


def _replace(
    layer: nn.Module, name: str, convert: Callable[[str, nn.Module], nn.Module | None], seen: dict[nn.Module, nn.Module]
) -> nn.Module:
    """Swap in what `convert` returns, and look inside where it returns None. A shared layer stays shared."""
    if layer not in seen:
        new = convert(name, layer)
        seen[layer] = layer if new is None else new
        if new is None:
            for key, child in list(layer._modules.items()):
                if child is not None:
                    layer._modules[key] = _replace(child, f"{name}.{key}".lstrip("."), convert, seen)
    return seen[layer]
