"""Another provider's network, started from a file of weights or from an earlier run."""

import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mixwell.models.providers.base import MUON, Defaults, Provider, fine_tuning, reset, signature
from mixwell.models.stored import finished, read_seen
from mixwell.nn.dual_norm import dual_norm, single_norm
from mixwell.runs import store
from mixwell.runs.records import Architecture, Results
from mixwell.runs.settings import Settings
from mixwell.text import quote_some

_WRAPPERS = ("module.", "_orig_mod.", "model.", "network.")


class Started(Provider):
    """From a run, it also takes the input, the head's rows for classes of the same name, and what that run has seen."""

    def __init__(
        self, base: Provider, path: Path, name: str | None = None, tensors: dict[str, Tensor] | None = None
    ) -> None:
        self.base, self.name, self.channels_last = base, name or base.name, base.channels_last
        self.run: Results | None = None
        if path.is_dir() or (path.name == store.WEIGHTS and path.with_name(store.RESULTS).exists()):
            folder, self.run = finished(path if path.is_dir() else path.parent)
            path, self.seen, self.earlier_input = folder / store.WEIGHTS, read_seen(folder), self.run.input
        self.path, self.tensors = path, tensors or read_weights(path)

    @property
    def bare(self) -> Provider:
        return self.base

    def defaults(self, settings: Settings, classes: Sequence[str], side: int, images: int) -> Defaults:
        if settings.pretrained is False:
            raise ValueError(f"training starts from {self.path}, so leave out pretrained=False (--no-pretrained)")
        if self.run is None:
            own = self.base.defaults(settings.replace(pretrained=None), classes, side, images)
        else:
            kept = {
                key: getattr(self.run.settings, key)
                for key in ("mean", "std", "freeze", "optimizer", "alternate_flip", "max_shift")
            }
            own = Defaults(kept | {"batch_size": 32}, self.run.input, 32)
        with torch.random.fork_rng([]):
            sized = settings.replace(image_size=settings.image_size or own.input.size)
            recipe = fine_tuning(self.base.build(sized, classes, weights=False))
        if own.settings["optimizer"] == "muon":  # It leaves weights too large for AdamW's small steps to move.
            recipe |= MUON | {"lr": 0.05, "head_lr_scale": 2.0}
        return own._replace(settings={**own.settings, **recipe, "pretrained": True})

    def build(self, settings: Settings, classes: Sequence[str], *, weights: bool) -> nn.Module:
        return self._load(settings, classes)[0]

    def head(self, network: nn.Module, classes: int) -> nn.Module:
        return self.base.head(network, classes)

    def architecture(self, settings: Settings, classes: Sequence[str]) -> Architecture:
        own = self.base.architecture(settings, classes) or Architecture("named", {"name": self.base.name})
        return Architecture(own.source, own.config, signature(self.tensors))

    def notes(self, settings: Settings, classes: Sequence[str]) -> list[str]:
        with torch.random.fork_rng([]):
            return [self._load(settings, classes)[1]]

    def _load(self, settings: Settings, classes: Sequence[str]) -> tuple[nn.Module, str]:
        """The network, and an account of what was loaded into it."""
        network = with_layers_for(self.tensors, self.base, settings, classes)
        own, head = network.state_dict(), {id(p) for p in self.head(network, len(classes)).parameters()}
        given = max(
            ({key.removeprefix(prefix): value for key, value in self.tensors.items()} for prefix in ("", *_WRAPPERS)),
            key=lambda tensors: len(tensors.keys() & own.keys()),
        )
        if self.run and (before := self.run.data.classes) != list(classes):
            reset(self.head(network, len(classes)))
            for key in (key for key, p in network.named_parameters() if id(p) in head and key in given):
                rows = [(new, before.index(name)) for new, name in enumerate(classes) if name in before]
                old, given[key] = given[key], own[key].clone()
                if rows and len(old) == len(before) and old.shape[1:] == own[key].shape[1:]:
                    given[key][[new for new, _ in rows]] = old[[row for _, row in rows]]
        fitting = {key: value for key, value in given.items() if key in own and value.shape == own[key].shape}
        kinds = {
            "missing, and left as new": [
                key for key in own if key not in given and not key.endswith("num_batches_tracked")
            ],
            "of another shape, and left as new": [key for key in given if key in own and key not in fitting],
            "unexpected, and not used": [key for key in given if key not in own],
        }
        account = f"Loaded {len(fitting)} of the network's {len(own)} tensors from {self.path.name}"
        account += "".join(f"; {len(keys)} {kind}: {quote_some(keys)}" for kind, keys in kinds.items() if keys)
        if 2 * len(fitting) < len(own):
            raise ValueError(
                f"{self.path} does not hold weights of {self.base.name}. {account.replace('Loaded', 'It fits', 1)}"
            )
        network.load_state_dict(fitting, strict=False)
        return network, f"{account}."


def with_layers_for(
    tensors: Mapping[str, Tensor], provider: Provider, settings: Settings, classes: Sequence[str]
) -> nn.Module:
    """A network that can take these weights. They say whether dual norms left instance norms in it."""
    network = provider.build(settings, classes, weights=False)
    if provider.instance_norms and any(".instance." in name for name in tensors):
        network = single_norm(dual_norm(network, instance=provider.instance_norms))
    return network


def read_weights(path: Path) -> dict[str, Tensor]:
    """A safetensors file, or a state dict that torch saved, alone or in a checkpoint. Only tensors are unpickled."""
    if not path.is_file():
        raise ValueError(f"there is no file of weights {path}")
    if path.suffix == ".safetensors":
        return store.read_tensors(path)
    try:
        content: Any = torch.load(path, "cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError) as error:
        raise ValueError(
            f"{path} is not a file of tensors alone: save model.state_dict(), and not the model"
        ) from error
    for key in "state_dict", "model_state_dict", "model":
        content = content[key] if isinstance(content, Mapping) and isinstance(content.get(key), Mapping) else content
    if not isinstance(content, Mapping) or not (tensors := {k: v for k, v in content.items() if isinstance(v, Tensor)}):
        raise ValueError(f"{path} holds no state dict")
    return tensors
