"""A user's own network: a module, or a function from the number of classes to one."""

import copy
import hashlib
import importlib
import inspect
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from mixwell.models.providers.base import ADAMW, Defaults, Provider, fine_tuning, signature
from mixwell.models.providers.timm import input_of
from mixwell.nn.dual_norm import single_norm
from mixwell.nn.logits import read_logits
from mixwell.nn.modules import eval_mode, unwrap_ddp
from mixwell.pixels import SMALL
from mixwell.rng import seeded_global_rngs
from mixwell.runs.data_records import Input
from mixwell.runs.records import Architecture
from mixwell.runs.settings import Settings, shape_of
from mixwell.transforms.callables import callable_name

IMPORTABLE = re.compile(r"[\w.]+:[\w.]+")


def _logits(network: nn.Module, settings: Settings) -> torch.Tensor:
    images = torch.randn(2, 3, *shape_of(settings.image_size or 0), generator=torch.Generator().manual_seed(0))
    with torch.no_grad(), eval_mode(network):
        return read_logits(network(images))


def _last_layers(network: nn.Module, settings: Settings, outputs: int) -> list[str]:
    """The last layer to run that has as many outputs and reaches the logits, and any twin that is averaged with it."""
    names: dict[nn.Module, str] = {
        layer: name
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv2d) and len(layer.weight) == outputs
    }

    def spoilt_by(spoilt: nn.Module | None) -> tuple[bool, dict[nn.Module, bool]]:
        """Whether NaN from one layer reaches the logits, and each layer's input, in the order that they run."""
        reached: dict[nn.Module, bool] = {}

        def hook(layer: nn.Module, inputs: Any, output: torch.Tensor) -> torch.Tensor:
            reached[layer] = bool(inputs[0].isnan().any())
            return output * torch.nan if layer is spoilt else output

        with ExitStack() as hooks:
            for layer in names:
                hooks.enter_context(layer.register_forward_hook(hook))
            return bool(_logits(network, settings).isnan().any()), reached

    found: list[nn.Module] = []
    for layer in list(spoilt_by(None)[1])[:-4:-1]:
        matters, reached = spoilt_by(layer)
        found += [layer] * (matters and not any(reached[own] for own in found))
    return [names[layer] for layer in found]


class Custom(Provider):
    """The user's object is only ever copied. A last linear layer with another number of outputs is replaced."""

    channels_last = False

    def __init__(self, given: nn.Module | Callable[..., nn.Module], name: str | None = None) -> None:
        if not callable(given):
            raise TypeError(
                f"model must be a name, a module, or a function from the number of classes to one, got {given!r}"
            )
        self.given = (
            getattr(unwrap_ddp(given), "_orig_mod", unwrap_ddp(given)) if isinstance(given, nn.Module) else given
        )
        self.name = name or callable_name(self.given)
        self._made: tuple[Any, nn.Module] | None = None
        self._replaced: int | None = None
        self._head: list[str] = []

    @classmethod
    def imported(cls, path: str) -> Self:
        """From "package.module:function", as the user typed it, looking in the current folder too."""
        module, _, attribute = path.partition(":")
        sys.path.insert(0, here := str(Path.cwd()))
        try:
            found: Any = importlib.import_module(module)
            for name in attribute.split("."):
                found = getattr(found, name)
        except (ImportError, AttributeError) as error:
            raise ValueError(f"the model {path!r} cannot be imported: {error}") from error
        finally:
            sys.path.remove(here)
        return cls(found, path)

    def _make(self, classes: int, seed: int) -> nn.Module:
        """A function is called once for each seed, so that all methods start alike whatever it draws from."""
        if isinstance(self.given, nn.Module):
            return single_norm(copy.deepcopy(self.given).cpu())
        if self._made is None or self._made[0] != (classes, seed):
            with seeded_global_rngs(seed % 2**32, torch.device("cpu")):
                kinds = {own.kind for own in inspect.signature(self.given).parameters.values()}
                by_name = kinds and kinds <= {inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.VAR_KEYWORD}
                network = (
                    self.given(num_classes=classes) if by_name else self.given(classes)
                )  # As torchvision's take it.
            if not isinstance(network, nn.Module):
                raise TypeError(f"{self.name} must return a torch.nn.Module, got {type(network).__name__}")
            self._made = (classes, seed), network
        return single_norm(copy.deepcopy(self._made[1]).cpu())

    def defaults(self, settings: Settings, classes: Sequence[str], side: int, images: int) -> Defaults:
        """Nothing shows whether a module's weights are trained, so it counts as from scratch unless the user says."""
        network = self._make(len(classes), settings.seed)
        pretrained = bool(settings.pretrained or settings.freeze not in (None, False))
        recipe = fine_tuning(network) if pretrained else ADAMW | {"epochs": 10}
        recipe |= {"pretrained": pretrained, "batch_size": 32}
        if config := getattr(network, "pretrained_cfg", None):  # A timm model says what it reads.
            return Defaults(recipe | {"mean": list(config["mean"]), "std": list(config["std"])}, input_of(config), 32)
        return Defaults(recipe, Input(max(side, 8) if side <= SMALL else 224))

    def build(self, settings: Settings, classes: Sequence[str], *, weights: bool) -> nn.Module:
        network = self._make(len(classes), settings.seed).float()
        if not all(isinstance(own, torch.Tensor) for own in network.state_dict().values()):
            raise ValueError(f"the state dict of {self.name} holds more than tensors, which a run cannot store")
        outputs = _logits(network, settings).shape[1]  # This also gives lazy layers their shapes.
        self._head = self._head or _last_layers(network, settings, outputs)
        if outputs in (len(classes), 1 if len(classes) == 2 else len(classes)):
            return network
        if not self._head or not all(
            name and isinstance(network.get_submodule(name), nn.Linear) for name in self._head
        ):
            raise ValueError(f"{self.name} has {outputs} outputs, but the data has {len(classes)} classes")
        for name in self._head:
            last: Any = network.get_submodule(name)
            network.set_submodule(name, nn.Linear(last.in_features, len(classes), last.bias is not None))
        self._replaced = outputs
        return network

    def head(self, network: nn.Module, classes: int) -> nn.Module:
        layers = [network.get_submodule(name) for name in self._head]
        return nn.ModuleList(layers) if len(layers) > 1 else layers[0] if layers else super().head(network, classes)

    def architecture(self, settings: Settings, classes: Sequence[str]) -> Architecture:
        """Its first logits stand for the code of its `forward`."""
        with seeded_global_rngs(0, torch.device("cpu")):
            network = self.build(settings.replace(seed=0), classes, weights=True)
            logits = _logits(network, settings)[:, :4].flatten().nan_to_num().tolist()
        layers = hashlib.sha256(re.sub(r"0x[0-9a-f]+", "", repr(network)).encode()).hexdigest()[:16]
        return Architecture("custom", {"layers": layers}, signature(network.state_dict()) + logits)

    def notes(self, settings: Settings, classes: Sequence[str]) -> list[str]:
        return [f"Its last layer, of {self._replaced:,} outputs, is replaced by a new one."] if self._replaced else []
