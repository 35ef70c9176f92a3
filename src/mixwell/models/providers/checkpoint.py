"""Another provider's network, started from a file of weights or from an earlier run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import torch
from torch import Tensor, nn

from mixwell.config import Request
from mixwell.files import shell_command
from mixwell.models.matching import Match, find_matches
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
from mixwell.models.weights_file import NESTING, read_weights_file
from mixwell.nn.dual_norm import dual_norm, single_norm
from mixwell.nn.mlp_head import MLPHead
from mixwell.runs import RunDir, open_model_run
from mixwell.runs.records import Architecture, Setup
from mixwell.text import join_words, quote_some

_INHERITED_SETTINGS = (
    "mean",
    "std",
    "crop",
    "freeze",
    "head",
    "hidden_units",
    "optimizer",
    "alternate_flip",
    "max_shift",
)


class _Loaded(NamedTuple):
    network: nn.Module
    summary: str
    match: Match


class FromCheckpoint(Provider):
    """From a run, it also takes the input, the head's rows for classes of the same name, and the seen images.

    A path such as "file.pt:teacher" names one of several networks in a file.
    """

    def __init__(
        self, base: Provider, path: Path, name: str | None = None, state_dict: dict[str, Tensor] | None = None
    ) -> None:
        self._base, self.name, self.channels_last = base, name or base.name, base.channels_last
        self.run: Setup | None = None
        path, self._part = _split_part(path)
        run_dir = open_model_run(path) if path.is_dir() else RunDir.holding_weights(path)
        if run_dir is not None:
            self.run, self.seen, path = run_dir.read_setup(), read_seen_images(run_dir), run_dir.weights_path
            self.trained_input, state_dict = self.run.input, state_dict or run_dir.read_weights()
        self.path, self.state_dict = path, state_dict or read_weights_file(path)

    @property
    def base(self) -> Provider:
        return self._base

    @property
    def cached_views_settings(self) -> Mapping[str, Any]:
        if self.run is None:
            return self.base.cached_views_settings
        earlier = self.run.settings
        inherited = {"views": earlier.views, "hidden_units": earlier.hidden_units}
        return {**self.base.cached_views_settings, **inherited} if earlier.views else {}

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
        return self._load(config).network

    def default_head(self, network: nn.Module, config: NetworkConfig) -> nn.Module:
        return self.base.default_head(network, config)

    def architecture(self, config: NetworkConfig) -> Architecture:
        base = self.base.architecture(config) or Architecture("named", {"name": self.base.name})
        with torch.random.fork_rng([]):
            keys = list(self._load(config).match.keys.values())
        if self._part is None:  # Stored runs have the checksum of the whole state dict, with its unused tensors.
            state_dicts = {key.rpartition(NESTING)[0] for key in keys}
            keys = [key for key in self.state_dict if key.rpartition(NESTING)[0] in state_dicts]
        return msgspec.structs.replace(base, start=weights_checksum({key: self.state_dict[key] for key in keys}))

    def weights_license(self, config: NetworkConfig) -> str | None:
        run = self.run
        if run is None:
            return None
        if run.weights_license or not run.settings.pretrained or run.settings.weights or run.has_custom_network:
            return run.weights_license
        # Folders before format 5 store none. If this one started from another run, that may have been from scratch.
        line = self.base.weights_license(config._replace(pretrained=True))
        started_from_a_run = run.network is not None and bool(run.network.start)
        return f"if its first run was pretrained: {line}" if line and started_from_a_run else line

    def notes(self, config: NetworkConfig) -> list[str]:
        with torch.random.fork_rng([]):
            return [self._load(config).summary]

    def _load(self, config: NetworkConfig) -> _Loaded:
        network = build_for_state_dict(self.base, config, self.state_dict)
        target = network.state_dict()
        match, others = self._choose_match(target)
        source = {key: self.state_dict[file_key] for key, file_key in match.keys.items()}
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
        if match.prefix:
            summary += f", under {match.name!r}"
        summary += "".join(f"; {len(keys)} {reason}: {quote_some(keys)}" for reason, keys in unmatched.items() if keys)
        if 2 * len(matching) < len(target):
            raise ValueError(f"{self.path} does not hold weights of {self.base.name}. It fits {summary}")
        network.load_state_dict(matching, strict=False)
        summary = f"Loaded {summary}."
        if others:
            summary += f" To start from its averaged weights, give {self._flags_for(others)}."
        return _Loaded(network, summary, match)

    def _choose_match(self, target: Mapping[str, Tensor]) -> tuple[Match, list[Match]]:
        """Return the file's one network, and any moving averages of it that the file holds too."""
        matches = find_matches(self.state_dict, target)
        if self._part is not None:
            named = [match for match in matches if match.name == self._part]
            named = named or [match for match in matches if f".{self._part}." in f".{match.prefix}"]
            if len(named) != 1:
                raise ValueError(
                    f"{self._part!r} does not name one set of weights in {self.path} that fits {self.base.name}. "
                    f"Give {self._flags_for(matches)}"
                )
            return named[0], []
        trained = [match for match in matches if not match.is_averaged] or matches
        if len(trained) > 1:
            raise ValueError(
                f"{self.path} holds {len(matches)} sets of weights that fit {self.base.name}. Which should training "
                f"start from? Give {self._flags_for(matches)}"
            )
        return trained[0], [match for match in matches if match is not trained[0]]

    def _flags_for(self, matches: Sequence[Match]) -> str:
        names = [f"{self.path}:{match.name}" for match in matches]
        return join_words([shell_command(["--weights", name]) for name in names], "or")


def _split_part(path: Path) -> tuple[Path, str | None]:
    """Return the file that a path names, and the part of it that follows a colon, if there is one."""
    file, colon, part = str(path).rpartition(":")
    return (Path(file), part) if colon and not path.exists() and Path(file).is_file() else (path, None)


def _head_for_new_classes(
    network: nn.Module,
    head: nn.Module,
    source: Mapping[str, Tensor],
    old_classes: Sequence[str],
    new_classes: Sequence[str],
) -> dict[str, Tensor]:
    """Return a new head's tensors, in which each class that the earlier run knew keeps its row."""
    if isinstance(head, MLPHead):  # Its hidden layer serves any classes.
        head = head.output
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
