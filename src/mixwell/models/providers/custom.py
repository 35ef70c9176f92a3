"""A user's own network: a module, or a function from the number of classes to one."""

import copy
import hashlib
import importlib
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from mixwell.data.scan import SMALL
from mixwell.models.providers.base import ADAMW, Defaults, Provider, fine_tuning, signature
from mixwell.models.providers.timm import input_of
from mixwell.results.records import Architecture, Input
from mixwell.results.settings import Settings, shape_of
from mixwell.rng import seeded_globals
from mixwell.transforms.augmax import without_ddp
from mixwell.transforms.branches import evaluating
from mixwell.transforms.callables import name_of
from mixwell.transforms.outputs import read_logits

IMPORTABLE = re.compile(r"[\w.]+:[\w.]+")


class Custom(Provider):
    """The user's object is only ever copied. A last linear layer with another number of outputs is replaced."""

    channels_last = False

    def __init__(self, given: nn.Module | Callable[[int], nn.Module], name: str | None = None) -> None:
        if not callable(given):
            raise TypeError(
                f"model must be a name, a module, or a function from the number of classes to one, got {given!r}"
            )
        self.given = (
            getattr(without_ddp(given), "_orig_mod", without_ddp(given)) if isinstance(given, nn.Module) else given
        )
        self.name = name or name_of(self.given)
        self._made: tuple[Any, nn.Module] | None = None
        self._replaced: int | None = None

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
            return copy.deepcopy(self.given).cpu()
        if self._made is None or self._made[0] != (classes, seed):
            with seeded_globals(seed % 2**32, torch.device("cpu")):
                network = self.given(classes)
            if not isinstance(network, nn.Module):
                raise TypeError(f"{self.name} must return a torch.nn.Module, got {type(network).__name__}")
            self._made = (classes, seed), network
        return copy.deepcopy(self._made[1]).cpu()

    def defaults(self, settings: Settings, classes: Sequence[str], side: int, images: int) -> Defaults:
        """Nothing shows whether a module's weights are trained, so it is taken to be from scratch unless the user says."""
        network = self._make(len(classes), settings.seed)
        pretrained = bool(settings.pretrained or settings.freeze not in (None, False))
        recipe = fine_tuning(network) if pretrained else ADAMW | {"epochs": 10}
        recipe |= {"pretrained": pretrained, "batch_size": 32}
        if config := getattr(network, "pretrained_cfg", None):  # A timm model says what it reads.
            return Defaults(recipe | {"mean": list(config["mean"]), "std": list(config["std"])}, input_of(config), 32)
        return Defaults(recipe, Input(max(side, 8) if side <= SMALL else 224))

    def build(self, settings: Settings, classes: Sequence[str], *, weights: bool) -> nn.Module:
        network = self._make(len(classes), settings.seed).float()
        with torch.no_grad(), evaluating(network):  # This also gives lazy layers their shapes.
            outputs = read_logits(network(torch.zeros(2, 3, *shape_of(settings.image_size or 0)))).shape[1]
        if outputs in (len(classes), 1 if len(classes) == 2 else len(classes)):
            return network
        last = self.head(network, outputs)
        if not isinstance(last, nn.Linear) or last.out_features != outputs or last is network:
            raise ValueError(f"{self.name} has {outputs} outputs, but the data has {len(classes)} classes")
        name, self._replaced = next(name for name, layer in network.named_modules() if layer is last), outputs
        network.set_submodule(name, nn.Linear(last.in_features, len(classes), last.bias is not None))
        return network

    def architecture(self, settings: Settings, classes: Sequence[str]) -> Architecture:
        with seeded_globals(0, torch.device("cpu")):
            network = self.build(settings.replace(seed=0), classes, weights=True)
        layers = hashlib.sha256(re.sub(r"0x[0-9a-f]+", "", repr(network)).encode()).hexdigest()[:16]
        return Architecture("custom", {"layers": layers}, signature(network.state_dict()))

    def notes(self, settings: Settings, classes: Sequence[str]) -> list[str]:
        return [f"Its last layer, of {self._replaced:,} outputs, is replaced by a new one."] if self._replaced else []
