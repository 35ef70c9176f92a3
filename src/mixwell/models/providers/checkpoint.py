"""Another provider's network, started from a file of weights or from an earlier run."""

import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor, nn

from mixwell.config import Request
from mixwell.models.providers.base import (
    MUON,
    ModelDefaults,
    NetworkConfig,
    Provider,
    TrainingData,
    fine_tuning_recipe,
    reset_head,
    weights_checksum,
)
from mixwell.models.seen_images import read_seen_images
from mixwell.nn.dual_norm import dual_norm, single_norm
from mixwell.runs import RunDir, open_model_run
from mixwell.runs.records import Architecture, Setup
from mixwell.runs.storage import read_tensors
from mixwell.text import quote_some

_KEY_PREFIXES = ("", "module.", "_orig_mod.", "model.", "network.")
_INHERITED_SETTINGS = ("mean", "std", "freeze", "head", "optimizer", "alternate_flip", "max_shift")


class FromCheckpoint(Provider):
    """From a run, it also takes the input, the head's rows for classes of the same name, and the seen images."""

    def __init__(
        self, base: Provider, path: Path, name: str | None = None, state_dict: dict[str, Tensor] | None = None
    ) -> None:
        self._base, self.name, self.channels_last = base, name or base.name, base.channels_last
        self.run: Setup | None = None
        run_dir = open_model_run(path) if path.is_dir() else RunDir.holding_weights(path)
        if run_dir is not None:
            self.run, self.seen, path = run_dir.read_setup(), read_seen_images(run_dir), run_dir.weights_path
            self.trained_input = self.run.input
        self.path, self.state_dict = path, state_dict or read_state_dict(path)

    @property
    def base(self) -> Provider:
        return self._base

    def defaults(self, request: Request, data: TrainingData) -> ModelDefaults:
        if request.get("pretrained") is False:
            raise ValueError(f"training starts from {self.path}, so leave out pretrained=False (--no-pretrained)")
        if self.run is None:
            defaults = self.base.defaults(request.without("pretrained"), data)
        else:
            inherited = {name: self.run.settings.to_dict()[name] for name in _INHERITED_SETTINGS}
            defaults = ModelDefaults(inherited | {"batch_size": 32}, self.run.input, size_multiple=32)
            request = Request({"head": inherited["head"], **request})
        config = NetworkConfig.for_trial(request, data.classes, request.get("image_size", defaults.input.size))
        with torch.random.fork_rng([]):
            recipe = fine_tuning_recipe(self.base.build(config, load_weights=False))
        if defaults.settings["optimizer"] == "muon":  # It leaves weights too large for AdamW's small steps to move.
            recipe |= MUON | {"lr": 0.05, "head_lr_scale": 2.0}
        return defaults._replace(settings={**defaults.settings, **recipe, "pretrained": True})

    def build(self, config: NetworkConfig, *, load_weights: bool) -> nn.Module:
        network, _ = self._load(config)
        return network

    def default_head(self, network: nn.Module, config: NetworkConfig) -> nn.Module:
        return self.base.default_head(network, config)

    def architecture(self, config: NetworkConfig) -> Architecture:
        base = self.base.architecture(config) or Architecture("named", {"name": self.base.name})
        return msgspec.structs.replace(base, start=weights_checksum(self.state_dict))

    def weights_license(self, config: NetworkConfig) -> str | None:
        if self.run is None:
            return None
        stored: str | None = getattr(self.run, "weights_license", None)
        if stored is None and self.run.settings.pretrained and self.run.settings.weights is None:
            # Earlier formats store none. A run that started from another run records the checksum of that one.
            is_first_run = self.run.network is None or self.run.has_custom_network or not self.run.network.start
            line = self.base.weights_license(config._replace(pretrained=True))
            return line if is_first_run or line is None else f"if its first run was pretrained: {line}"
        return stored

    def notes(self, config: NetworkConfig) -> list[str]:
        with torch.random.fork_rng([]):
            _, summary = self._load(config)
        return [summary]

    def _load(self, config: NetworkConfig) -> tuple[nn.Module, str]:
        """Return the network, and a summary of what was loaded into it."""
        network = build_for_state_dict(self.base, config, self.state_dict)
        target = network.state_dict()
        without_prefix = [
            {key.removeprefix(prefix): tensor for key, tensor in self.state_dict.items()} for prefix in _KEY_PREFIXES
        ]
        source = max(without_prefix, key=lambda state_dict: len(state_dict.keys() & target.keys()))
        if self.run is not None and self.run.data.classes != list(config.classes):
            source |= _head_for_new_classes(
                network, self.head(network, config), source, self.run.data.classes, config.classes
            )

        matching = {
            key: tensor for key, tensor in source.items() if key in target and tensor.shape == target[key].shape
        }
        missing = [key for key in target if key not in source and not key.endswith("num_batches_tracked")]
        unmatched = {
            "missing, and left as new": missing,
            "of another shape, and left as new": [key for key in source if key in target and key not in matching],
            "unexpected, and not used": [key for key in source if key not in target],
        }
        summary = f"{len(matching)} of the network's {len(target)} tensors from {self.path.name}"
        summary += "".join(f"; {len(keys)} {reason}: {quote_some(keys)}" for reason, keys in unmatched.items() if keys)
        if 2 * len(matching) < len(target):
            raise ValueError(f"{self.path} does not hold weights of {self.base.name}. It fits {summary}")
        network.load_state_dict(matching, strict=False)
        return network, f"Loaded {summary}."


def _head_for_new_classes(
    network: nn.Module,
    head: nn.Module,
    source: Mapping[str, Tensor],
    old_classes: Sequence[str],
    new_classes: Sequence[str],
) -> dict[str, Tensor]:
    """Return a new head's tensors, in which each class that the earlier run knew keeps its row."""
    reset_head(head)
    head_parameters = set(head.parameters())
    new_rows = [row for row, name in enumerate(new_classes) if name in old_classes]
    old_rows = [old_classes.index(new_classes[row]) for row in new_rows]
    tensors = {}
    for key, parameter in network.named_parameters():
        if parameter not in head_parameters or key not in source:
            continue
        tensors[key], old = parameter.detach().clone(), source[key]
        has_row_per_class = len(old) == len(old_classes) and old.shape[1:] == parameter.shape[1:]
        if new_rows and has_row_per_class:
            tensors[key][new_rows] = old[old_rows]
    return tensors


def build_for_state_dict(provider: Provider, config: NetworkConfig, state_dict: Mapping[str, Tensor]) -> nn.Module:
    """Build a network that can load these weights. Their keys show whether dual norms left instance norms in it."""
    network = provider.build(config, load_weights=False)
    if provider.instance_norms and any(".instance." in key for key in state_dict):
        network = single_norm(dual_norm(network, instance=provider.instance_norms))
    return network


def read_state_dict(path: Path) -> dict[str, Tensor]:
    """Read a safetensors file, or a state dict that torch saved alone or in a checkpoint. No code is unpickled."""
    if not path.is_file():
        raise ValueError(f"there is no file of weights {path}")
    if path.suffix == ".safetensors":
        return read_tensors(path)
    try:
        content: Any = torch.load(path, "cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError) as error:
        raise ValueError(
            f"{path} is not a file of tensors alone: save model.state_dict(), and not the model"
        ) from error
    if not isinstance(content, Mapping):
        raise ValueError(f"{path} holds no state dict")
    for key in ("state_dict", "model_state_dict", "model"):
        if isinstance(content.get(key), Mapping):
            content = content[key]
    tensors = {key: value for key, value in content.items() if isinstance(value, Tensor)}
    if not tensors:
        raise ValueError(f"{path} holds no state dict")
    return tensors
