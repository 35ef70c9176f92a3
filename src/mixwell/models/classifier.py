"""A trained network with all that it needs to be used."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from mixwell.data.preprocessing import Preprocessing
from mixwell.data.seen import Seen
from mixwell.files import PathLike
from mixwell.methods.norms import single_norm
from mixwell.models.building import build_network
from mixwell.models.providers import Provider, provider_for
from mixwell.results import store
from mixwell.results.records import Members, Results, RunResult, Setup
from mixwell.results.settings import Settings
from mixwell.results.store import RESULTS, SEEN, SETTINGS, SPLITS, WEIGHTS


class Classifier(nn.Module):
    """`(N, 3, H, W)` floats in [0, 1], or uint8, to logits. Normalisation is inside.

    Attributes:
        network: the bare network, which takes normalised input.
        classes: the name of each logit.
        temperature: `(logits / temperature).softmax(1)` are calibrated probabilities.
        priors: how common those take the classes to be: "equal", or as in the "training data".
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        network: nn.Module,
        classes: Sequence[str],
        preprocessing: Preprocessing,
        mean: Any,
        std: Any,
        run: Path | None = None,
        record: RunResult | None = None,
    ) -> None:
        super().__init__()
        self.network, self.classes, self.preprocessing, self.run = network, list(classes), preprocessing, run
        self.class_index = {name: index for index, name in enumerate(classes)}
        self.record = record
        self.temperature: float = (record and record.temperature) or 1.0
        self.priors = record and record.protocol.get("priors")
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        images = images / 255 if images.dtype == torch.uint8 else images
        return self.network((images - self.mean) / self.std)

    @property
    def result(self) -> dict[str, Any]:
        """The run's entry in its `results.json`."""
        return {} if self.record is None else msgspec.to_builtins(self.record)

    def preprocess(self, image: Any) -> Tensor:
        """A path, PIL image, HWC array or CHW tensor of any size, as the model's `(3, H, W)` floats in [0, 1]."""
        return self.preprocessing(image) / 255

    @functools.cached_property
    def seen(self) -> Seen:
        """The pictures that this model was trained or tuned on."""
        return Seen() if self.run is None else read_seen(self.run)


def write_seen(folder: Path, seen: Seen) -> None:
    """Digests are stored as rows of eight bytes."""
    digests = np.frombuffer(bytes.fromhex("".join(sorted(seen.digests))), np.uint8).reshape(-1, 8)
    store.write_tensors(folder / SEEN, {"digests": torch.tensor(digests), "sketches": torch.tensor(seen.sketches)})


def read_seen(folder: Path) -> Seen:
    """Without the sketches, a run knows its pictures only pixel for pixel."""
    splits = store.read(folder / SPLITS, dict[str, Members])
    digests = frozenset(digest for name, own in splits.items() if name != "test" for digest in own.digests)
    seen = Seen(digests, cleared=frozenset(splits["test"].digests))
    if not (folder / SEEN).exists():
        return seen
    stored = {name: tensor.numpy() for name, tensor in store.read_tensors(folder / SEEN).items()}
    return seen._replace(
        digests=digests | {row.tobytes().hex() for row in stored["digests"]}, sketches=stored["sketches"]
    )


def load(run: PathLike) -> Classifier:
    """The model of a finished run, on the CPU and in eval mode. For a comparison, its recommended model."""
    folder = Path(run)
    if not (folder / SETTINGS).is_file():
        raise ValueError(f"{folder} is not a run folder: it has no {SETTINGS}")
    store.read(folder / SETTINGS, Setup)  # A later format is named as that, finished or not.
    if not (folder / RESULTS).exists():
        raise ValueError(f"{folder} has not finished: run the same command again to resume it")
    results = store.read(folder / RESULTS, Results)
    if results.verdict is not None:
        if results.verdict.run is None:
            raise ValueError(f"{folder} recommends no method: name one of its runs, <method>/seed-<n>")
        return load(folder / results.verdict.run)
    settings, classes = results.settings, results.data.classes
    network = restore_network(provider_for(str(settings.model)), settings, len(classes), folder)
    preprocessing = Preprocessing.of(results.input)
    return Classifier(network, classes, preprocessing, settings.mean, settings.std, folder, results.runs[0]).eval()


def restore_network(provider: Provider, settings: Settings, classes: int, folder: Path) -> nn.Module:
    """A run's bare network. The weights say whether dual norms left instance norms in it."""
    if not (folder / WEIGHTS).exists():
        raise ValueError(f"{folder} finished, but its {WEIGHTS} is gone")
    weights = store.read_tensors(folder / WEIGHTS)
    dual = bool(provider.instance_norms) and any(".instance." in name for name in weights)
    with torch.random.fork_rng([]):
        network = single_norm(build_network(provider, settings, classes, weights=False, dual=dual))
    network.load_state_dict(weights)
    return network
