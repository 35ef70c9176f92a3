"""A trained network with all that it needs to be used."""

import functools
import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mixwell import checks
from mixwell.data.index import class_name
from mixwell.data.preprocessing import Preprocessing
from mixwell.files import read_json
from mixwell.methods.norms import single_norm
from mixwell.results.store import RESULTS, SETTINGS, SPLITS, WEIGHTS, read_tensors
from mixwell.training import defaults as models
from mixwell.training.settings import Settings


class Classifier(nn.Module):
    """`(N, 3, H, W)` floats in [0, 1], or uint8, to logits. Normalisation is inside.

    Attributes:
        network: the bare network, which takes normalised input.
        classes: the name of each logit.
        temperature: `(logits / temperature).softmax(1)` are calibrated probabilities.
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
    ) -> None:
        super().__init__()
        self.network, self.classes, self.preprocessing, self.run = network, list(classes), preprocessing, run
        self.class_index = {name: index for index, name in enumerate(classes)}
        self.result: dict[str, Any] = {} if run is None else read_json(run / RESULTS)["runs"][0]
        self.temperature: float = self.result.get("temperature") or 1.0
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        images = images / 255 if images.dtype == torch.uint8 else images
        return self.network((images - self.mean) / self.std)

    def preprocess(self, image: Any) -> Tensor:
        """A path, PIL image, HWC array or CHW tensor of any size, as the model's `(3, S, S)` floats in [0, 1]."""
        return self.preprocessing(image) / 255

    @functools.cached_property
    def seen(self) -> set[str]:
        """The digests of the pictures that this model was trained or tuned on."""
        splits = {} if self.run is None else read_json(self.run / SPLITS)
        return {digest for name in ("train", "val") if name in splits for digest in splits[name]["digests"]}


def load(run: str | os.PathLike[str]) -> Classifier:
    """The model of a finished run, on the CPU and in eval mode. For a comparison, its recommended model."""
    folder = Path(run)
    if not (folder / SETTINGS).is_file():
        raise ValueError(f"{folder} is not a run folder: it has no {SETTINGS}")
    record = read_json(folder / SETTINGS)
    if not (folder / RESULTS).exists():
        raise ValueError(f"{folder} has not finished: run the same command again to carry on")
    if record["kind"] == "comparison":
        if (best := read_json(folder / RESULTS)["verdict"]["run"]) is None:
            raise ValueError(f"{folder} recommends no method: name one of its runs, <method>/seed-<n>")
        return load(folder / best)
    settings, classes = Settings(**record["settings"]), record["data"]["classes"]
    with torch.random.fork_rng([]):
        network = single_norm(models.build(settings, len(classes), weights=False))
    network.load_state_dict(read_tensors(folder / WEIGHTS)[0])
    return Classifier(network, classes, Preprocessing(**record["input"]), settings.mean, settings.std, folder).eval()


def open_model(name: str, class_map: Path | None = None) -> Classifier:
    """A run's folder or a pretrained timm name, and a JSON file that maps the data's classes to its own."""
    model = load(name) if Path(name).exists() or Path(name).name != name else _load_pretrained(name)
    if class_map is not None:
        _map_classes(model, class_map)
    return model


def _load_pretrained(name: str) -> Classifier:
    """A timm model with its own head. ImageNet's classes answer to their WordNet ids and full descriptions."""
    from timm.data import ImageNetInfo, infer_imagenet_subset

    config = models.timm_config(name)
    if not config.has_weights or not config.num_classes:
        raise ValueError(f"timm has no pretrained classifier called {name!r}")
    network: Any = models.create_timm(name, pretrained=True)
    info = ImageNetInfo(subset) if (subset := infer_imagenet_subset(network)) else None
    classes = info.label_names() if info else [f"output {index}" for index in range(config.num_classes)]
    preprocessing = Preprocessing(config.input_size[1], min(config.crop_pct, 1.0), config.interpolation)
    model = Classifier(network, classes, preprocessing, config.mean, config.std).eval()
    if info:
        descriptions = [info.index_to_description(index, detailed=True) for index in range(len(classes))]
        counts = Counter(descriptions)
        model.class_index |= {text: index for index, text in enumerate(descriptions) if counts[text] == 1}
    return model


def _map_classes(model: Classifier, file: Path) -> None:
    """Teach `model` the data's names, from a JSON object of name to the model's class name or index."""
    try:
        mapping = json.loads(file.read_bytes())
    except ValueError as error:
        raise ValueError(f"{file} is not valid JSON: {error}") from error
    if not isinstance(mapping, Mapping):
        raise ValueError(f'{file} must hold an object such as {{"daisy": "n11939491", "fish": 0}}')
    known = dict(model.class_index)
    for name, target in mapping.items():
        if isinstance(target, str) and target not in known:
            raise ValueError(f"{file}: the model has no class {target!r}.{checks.hint(target, known)}")
        index = known[target] if isinstance(target, str) else target
        model.class_index[class_name(name)] = checks.integer(
            f"{file}: the index for {name!r}", index, 0, len(model.classes) - 1
        )
