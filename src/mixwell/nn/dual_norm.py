"""Convert a network to AugMax's dual normalisation, and convert it back for inference."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mixwell import checks


class DualNorm(nn.Module):
    """DuBN: a `main` norm layer, and an `aux` copy of it for adversarial images. See `dual_norm`.

    Args:
        norm: the layer that becomes `main`. `aux` starts as a deep copy of it.
    """

    def __init__(self, norm: nn.Module) -> None:
        super().__init__()
        self.main, self.aux = norm, copy.deepcopy(norm)
        self.training, self.use_aux = norm.training, False
        self.has_switched = False

    def forward(self, x: Tensor) -> Tensor:
        """Normalise `(N, C, ...)` float features with `aux` inside `auxiliary`, and with `main` otherwise."""
        self.has_switched |= self.use_aux
        if self.has_switched and not torch.compiler.is_compiling() and _in_backward_pass():
            raise ValueError(
                "a dual norm is running inside a backward pass, where it cannot tell which branch the forward pass "
                "took. Turn gradient checkpointing off, or train without dual_norm"
            )
        return self.aux(x) if self.use_aux else self.main(x)


def _in_backward_pass() -> bool:
    """Return whether autograd is running a backward pass, as it is when checkpointing recomputes a layer."""
    return torch._C._current_graph_task_id() != -1


@contextmanager
def auxiliary(model: nn.Module) -> Iterator[None]:
    """Use the auxiliary branch of every dual norm for the forward passes inside a `with` block.

    Args:
        model: a network converted by `dual_norm`. A network without dual norms is not affected.
    """
    previous_states = [(layer, layer.use_aux) for layer in model.modules() if isinstance(layer, DualNorm)]
    for layer, _ in previous_states:
        layer.use_aux = True
    try:
        yield
    finally:
        for layer, use_aux in previous_states:
            layer.use_aux = use_aux


class InstanceBatchNorm(nn.Module):
    """DuBIN: an affine InstanceNorm on the first half of the channels, and DuBN on the rest.

    Args:
        norm: the 2-D BatchNorm to replace, with at least two channels. The DuBN half starts from its values.
        name: the layer's name in the model, for error messages.
    """

    def __init__(self, norm: _BatchNorm, name: str) -> None:
        super().__init__()
        self.name, self.half_size = name, norm.num_features // 2
        if self.half_size == 0 or isinstance(norm, nn.BatchNorm1d | nn.BatchNorm3d):
            raise ValueError(f"DuBIN needs a 2-D BatchNorm with at least two channels, but layer {name!r} is {norm}")
        batch_norm = copy.deepcopy(norm)
        batch_norm.num_features -= self.half_size
        for key in ("weight", "bias", "running_mean", "running_var"):
            tensor = getattr(batch_norm, key)
            if tensor is not None:
                tensor.data = tensor.data[self.half_size :].clone()
        # timm's norm layers contain their dropout and activation, which must run after both halves.
        self.after = nn.Sequential(*batch_norm.children())
        for key, _ in list(batch_norm.named_children()):
            setattr(batch_norm, key, nn.Identity())
        self.instance = nn.InstanceNorm2d(self.half_size, norm.eps, affine=True)
        first_tensor = next(iter(norm.state_dict().values()), None)
        if first_tensor is not None:
            self.instance.to(first_tensor)  # Match the original layer's device and dtype.
        self.batch: nn.Module = DualNorm(batch_norm)

    def forward(self, x: Tensor) -> Tensor:
        """Normalise `(N, C, H, W)` float features, which must be larger than 1×1, and return the same shape."""
        if x.shape[-2] * x.shape[-1] == 1:
            raise ValueError(
                f"layer {self.name!r} got a 1×1 feature map, which InstanceNorm would reduce to a constant: "
                "remove the layer from instance, so that it uses DuBN"
            )
        first, second = x[:, : self.half_size], x[:, self.half_size :]
        return self.after(torch.cat([self.instance(first), self.batch(second)], dim=1))


def dual_norm(model: nn.Module, *, instance: Iterable[str] = ()) -> nn.Module:
    """Give every BatchNorm layer an auxiliary copy (DuBN), in place.

    Call this before creating the optimiser or an EMA copy, since neither would know the new layers. DuBN does not
    change the model's outputs, and a model with no BatchNorm stays as it is.

    Args:
        model: the network to convert. Layers that are already converted are skipped.
        instance: the BatchNorm layers that become DuBIN instead, as names or as patterns such as "layer1.*.bn1".
            DuBIN does change the outputs, so it is for training from scratch.

    Returns:
        `model`, or its replacement if `model` is itself a BatchNorm layer.
    """
    patterns = [instance] if isinstance(instance, str) else list(instance)
    dual_norms = [layer for layer in model.modules() if isinstance(layer, DualNorm)]
    converted_ids = {id(branch) for layer in dual_norms for branch in layer.children()}
    names = [
        name
        for name, layer in model.named_modules()
        if isinstance(layer, _BatchNorm) and id(layer) not in converted_ids
    ]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise ValueError(
                f"instance contains {pattern!r}, which matches no unconverted BatchNorm layer of the model."
                f"{checks.did_you_mean(pattern, names)}"
            )

    def convert(name: str, layer: nn.Module) -> nn.Module | None:
        if not isinstance(layer, _BatchNorm):
            return layer if isinstance(layer, DualNorm) else None
        if any(fnmatchcase(name, pattern) for pattern in patterns):
            return InstanceBatchNorm(layer, name)
        return DualNorm(layer)

    return _replace_layers(model, "", convert, {})


def single_norm(model: nn.Module) -> nn.Module:
    """Remove every auxiliary branch for inference, in place.

    A model with only DuBN gets its original layers back, so its weights load into the plain network. DuBIN layers keep
    their InstanceNorm.

    Args:
        model: a network converted by `dual_norm`.

    Returns:
        `model`, or its main branch if `model` is itself a dual norm.
    """

    def convert(_: str, layer: nn.Module) -> nn.Module | None:
        return layer.main if isinstance(layer, DualNorm) else None

    return _replace_layers(model, "", convert, {})


def _replace_layers(
    layer: nn.Module, name: str, convert: Callable[[str, nn.Module], nn.Module | None], memo: dict[nn.Module, nn.Module]
) -> nn.Module:
    """Return `convert(name, layer)`, or where that is None, `layer` with its children replaced recursively.

    `memo` holds the result for each layer visited, so that a shared layer stays shared.
    """
    if layer not in memo:
        replacement = convert(name, layer)
        memo[layer] = layer if replacement is None else replacement
        if replacement is None:
            for key, child in list(layer._modules.items()):
                if child is not None:
                    layer._modules[key] = _replace_layers(child, f"{name}.{key}".lstrip("."), convert, memo)
    return memo[layer]
