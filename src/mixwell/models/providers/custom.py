"""The user's own network: a module, or a function from the number of classes to one."""

import copy
import hashlib
import importlib
import inspect
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from mixwell import checks
from mixwell.config import Request
from mixwell.fingerprint import fingerprint
from mixwell.models.finetune import find_output_layers, has_untrained_norms
from mixwell.models.grey import average_channels, averages_channels, keep_channels
from mixwell.models.providers.base import (
    ADAMW,
    ModelDefaults,
    NetworkConfig,
    Provider,
    TrainingData,
    fine_tuning_recipe,
    named_layers,
    weights_checksum,
)
from mixwell.models.providers.licenses import WeightsLicense
from mixwell.models.providers.timm import input_of
from mixwell.nn.dual_norm import single_norm
from mixwell.nn.logits import read_logits
from mixwell.nn.modules import eval_mode, unwrap_compiled, unwrap_ddp
from mixwell.pixels import SMALL_IMAGE_MAX_SIDE
from mixwell.rng import seeded_global_rngs
from mixwell.runs.data_records import Input
from mixwell.runs.records import Architecture
from mixwell.text import join_words
from mixwell.transforms.callables import callable_name

IMPORT_PATH = re.compile(r"[\w.]+:[\w.]+")
_CPU = torch.device("cpu")


class Custom(Provider):
    """The user's object is only ever copied. A linear head with the wrong number of outputs is replaced."""

    channels_last = False

    def __init__(self, model: nn.Module | Callable[..., nn.Module], name: str | None = None) -> None:
        if not callable(model):
            raise TypeError(
                f"model must be a name, a module, or a function from the number of classes to one, got {model!r}"
            )
        self.model = unwrap_compiled(unwrap_ddp(model)) if isinstance(model, nn.Module) else model
        self.name = name or callable_name(self.model)
        self._last_call: tuple[tuple[int, int], nn.Module] | None = None
        self._head_names: list[str] | None = None
        self._replaced_outputs: int | None = None

    @classmethod
    def imported(cls, path: str) -> Self:
        """Import "package.module:function" as the user typed it, looking in the current folder too."""
        module, _, attribute = path.partition(":")
        current_folder = str(Path.cwd())
        sys.path.insert(0, current_folder)
        try:
            model: Any = importlib.import_module(module)
            for name in attribute.split("."):
                model = getattr(model, name)
        except (ImportError, AttributeError) as error:
            raise ValueError(f"the model {path!r} cannot be imported: {error}") from error
        finally:
            sys.path.remove(current_folder)
        return cls(model, path)

    def defaults(self, request: Request, data: TrainingData) -> ModelDefaults:
        """Nothing shows whether a module's weights are trained, so it counts as untrained unless the user says so."""
        network = self._copy_network(len(data.classes), request.get("seed", 0))
        pretrained = bool(request.get("pretrained"))
        is_fine_tuned = pretrained or bool(request.get("freeze"))
        recipe = fine_tuning_recipe(network) if is_fine_tuned else ADAMW | {"epochs": 10}
        recipe |= {"pretrained": pretrained, "batch_size": 32}
        timm_config = getattr(network, "pretrained_cfg", None)
        if not timm_config:
            return ModelDefaults(recipe, Input(max(data.side, 8) if data.side <= SMALL_IMAGE_MAX_SIDE else 224))
        recipe |= {name: list(checks.per_channel(name, timm_config[name], 3)) for name in ("mean", "std")}
        return ModelDefaults(recipe, input_of(timm_config), size_multiple=32, has_own_crop=is_fine_tuned)

    def build(self, config: NetworkConfig, *, load_weights: bool) -> nn.Module:
        network = self._copy_network(len(config.classes), config.seed).float()
        if not all(isinstance(value, Tensor) for value in network.state_dict().values()):
            raise ValueError(f"the state dict of {self.name} holds more than tensors, which a run cannot store")
        images = torch.randn(2, *config.input_shape, generator=torch.Generator().manual_seed(0))
        try:
            num_outputs = _count_outputs(network, images)  # This also gives lazy layers their shapes.
        except (RuntimeError, AssertionError):
            if not _takes_one_channel(network, images):
                raise
            average_channels(network)
            num_outputs = _count_outputs(network, images)
        self.is_grey = averages_channels(network)
        if config.head:
            named_layers(network, config.head)  # This refuses a name that the network lacks.
        if self._head_names is None:
            self._head_names = list(config.head) or find_output_layers(network, images)
        if not config.fits_outputs(num_outputs):
            self._replace_head(network, self._head_names, num_outputs, len(config.classes))
        return network

    def default_head(self, network: nn.Module, config: NetworkConfig) -> nn.Module:
        return named_layers(network, self._head_names) if self._head_names else super().default_head(network, config)

    def architecture(self, config: NetworkConfig) -> Architecture:
        with seeded_global_rngs(0, _CPU):
            network = self.build(config._replace(seed=0), load_weights=True)
        layers = hashlib.sha256(re.sub(r"0x[0-9a-f]+", "", repr(network)).encode()).hexdigest()[:16]
        weights = network.state_dict(keep_vars=True)
        keep_channels(network)  # The hook's id differs between builds, and the layers imply the hook.
        state_hash = fingerprint(network, weights.values())
        return Architecture("custom", {"layers": layers}, weights_checksum(weights), state_hash, str(torch.__version__))

    def weights_license(self, config: NetworkConfig) -> str | None:
        """A module from timm names its published weights, but only the user knows whether they were loaded."""
        network = self._copy_network(len(config.classes), config.seed)
        timm_config = getattr(network, "pretrained_cfg", None)
        if not timm_config or (not config.pretrained and has_untrained_norms(network)):
            return None
        license = WeightsLicense(timm_config.get("license"), (timm_config.get("tag") or "",))
        line = license.describe(timm_config.get("architecture") or self.name)
        return line if config.pretrained else f"if it holds timm's pretrained weights: {line}"

    def notes(self, config: NetworkConfig) -> list[str]:
        if not self._head_names:
            return []
        names = join_words([repr(name) for name in self._head_names])
        if self._replaced_outputs is None:
            return [f"Its head is the layer {names}."]
        return [f"Its head, the layer {names} with {self._replaced_outputs:,} outputs, is replaced by a new one."]

    def _copy_network(self, num_classes: int, seed: int) -> nn.Module:
        """A function is called once for each seed, so that all methods start alike whatever it draws from."""
        if isinstance(self.model, nn.Module):
            return single_norm(copy.deepcopy(self.model).cpu())
        if self._last_call is None or self._last_call[0] != (num_classes, seed):
            with seeded_global_rngs(seed % 2**32, _CPU):
                network = (
                    self.model(num_classes=num_classes) if _takes_only_keywords(self.model) else self.model(num_classes)
                )
            if not isinstance(network, nn.Module):
                raise TypeError(f"{self.name} must return a torch.nn.Module, got {type(network).__name__}")
            self._last_call = (num_classes, seed), network
        return single_norm(copy.deepcopy(self._last_call[1]).cpu())

    def _replace_head(self, network: nn.Module, names: list[str], num_outputs: int, num_classes: int) -> None:
        layers = [named_layers(network, [name]) for name in names]
        is_replaceable = all(isinstance(layer, nn.Linear) and layer.out_features == num_outputs for layer in layers)
        if not names or "" in names or not is_replaceable:
            raise ValueError(
                f"{self.name} has {num_outputs} outputs, but the data has {num_classes} classes. mixwell can replace "
                "only a linear layer that computes the logits. If there is one, name it with --head"
            )
        for name, layer in zip(names, layers, strict=True):
            assert isinstance(layer, nn.Linear)
            network.set_submodule(name, nn.Linear(layer.in_features, num_classes, layer.bias is not None))
        self._replaced_outputs = num_outputs


def _count_outputs(network: nn.Module, images: Tensor) -> int:
    with torch.no_grad(), eval_mode(network):
        logits = read_logits(network(images))
    if len(logits) != len(images):  # `view(-1, 784)` turns channels into images.
        raise RuntimeError(f"it returns {len(logits)} rows of logits for {len(images)} images")
    return logits.shape[1]


def _takes_one_channel(network: nn.Module, images: Tensor) -> bool:
    """Judge a network that fails on these images. If it fails on one channel of them too, its layers decide."""
    try:
        _count_outputs(network, images[:, :1].contiguous())
    except (RuntimeError, AssertionError):
        channels = {layer.in_channels for layer in network.modules() if isinstance(layer, nn.Conv2d)}
        return 1 in channels and 3 not in channels  # Then the size is at fault, and that is the error to show.
    return True


def _takes_only_keywords(function: Callable[..., Any]) -> bool:
    """torchvision's builders do, and they take the number of classes as `num_classes`."""
    kinds = {parameter.kind for parameter in inspect.signature(function).parameters.values()}
    return bool(kinds) and kinds <= {inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.VAR_KEYWORD}
