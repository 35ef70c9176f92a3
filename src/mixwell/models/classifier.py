"""A trained network with all that it needs to be used."""

import functools
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor, nn

from mixwell.data.preprocessing import Preprocessing
from mixwell.data.seen import SeenImages
from mixwell.files import PathLike
from mixwell.models.building import restore_network
from mixwell.models.providers import stored_provider
from mixwell.models.stored import finished, read_seen
from mixwell.nn.logits import expand_binary_logits, read_logits
from mixwell.runs.records import RunResult


class Classifier(nn.Module):
    """`(N, 3, H, W)` floats in [0, 1], or uint8, to logits. Normalisation is inside.

    Attributes:
        network: the bare network, which takes normalised input.
        classes: the name of each logit.
        temperature: `(logits / temperature).softmax(1)` are calibrated probabilities.
        priors: how common those take the classes to be: "equal", or as in the "training data".
        preprocess: from a file or one image of any size to the input, as `(3, H, W)` floats.
        run: the folder that it was loaded from.
        result: its entry in that folder's `results.json`.
    """

    mean: Tensor
    std: Tensor
    is_custom = False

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
        logits = read_logits(self.network(((images - self.mean) / self.std).contiguous()))
        return expand_binary_logits(logits) if len(self.classes) == 2 else logits

    @property
    def result(self) -> dict[str, Any]:
        """The run's entry in its `results.json`."""
        return {} if self.record is None else msgspec.to_builtins(self.record)

    def preprocess(self, image: Any) -> Tensor:
        """A path, PIL image, HWC array or CHW tensor of any size, as the model's `(3, H, W)` floats in [0, 1]."""
        return self.preprocessing(image) / 255

    @functools.cached_property
    def seen(self) -> SeenImages:
        """The pictures that this model was trained or tuned on."""
        return SeenImages() if self.run is None else read_seen(self.run)


def load(run: PathLike, *, model: Any = None) -> Classifier:
    """The model of a finished run, on the CPU and in eval mode. For a comparison, its recommended model.

    Nothing that a folder names is imported or run. So a network of your own needs its `model` again.
    """
    folder, results = finished(Path(run))
    settings, classes = results.settings, results.data.classes
    network = restore_network(provider := stored_provider(results, model), settings, classes, folder)
    given = None if model is None else provider.architecture(settings, classes)
    if (
        given and results.network and given.config != results.network.config
    ):  # torch's versions print layers differently.
        warnings.warn(f"the layers of {provider.name} are not those that {folder} was trained with", stacklevel=2)
    classifier = Classifier(
        network, classes, Preprocessing.of(results.input), settings.mean, settings.std, folder, results.runs[0]
    )
    classifier.is_custom = model is not None
    return classifier.eval()
