"""The model that `mixwell evaluate` names: a run's folder, or a pretrained timm classifier."""

import dataclasses
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mixwell import checks
from mixwell.data.preprocessing import Preprocessing
from mixwell.data.words import composed
from mixwell.files import read_json
from mixwell.models.classifier import Classifier, load
from mixwell.models.providers.timm import SOURCES, Timm, input_of


def open_model(name: str, class_map: Path | None = None, network: str | None = None) -> Classifier:
    """A run's folder or a pretrained timm name, and a JSON file that maps the data's classes to its own."""
    model = (
        load(name, model=network)
        if Path(name).exists() or (Path(name).name != name and not name.startswith(SOURCES))
        else _load_pretrained(name)
    )
    if class_map is not None:
        _map_classes(model, class_map)
    return model


def _load_pretrained(name: str) -> Classifier:
    """A timm model with its own head. ImageNet's classes answer to their WordNet ids and full descriptions."""
    from timm.data import ImageNetInfo, infer_imagenet_subset

    provider = Timm.named(name)
    config = provider.config
    if not config.has_weights or not config.num_classes:
        raise ValueError(f"timm has no pretrained classifier called {name!r}")
    network: Any = provider.create(pretrained=True)
    info = ImageNetInfo(subset) if (subset := infer_imagenet_subset(network)) else None
    classes = (
        info.label_names() if info else config.label_names or [f"output {index}" for index in range(config.num_classes)]
    )
    preprocessing = Preprocessing.of(input_of(dataclasses.asdict(config)))
    model = Classifier(network, classes, preprocessing, config.mean, config.std).eval()
    if info:
        descriptions = [info.index_to_description(index, detailed=True) for index in range(len(classes))]
        counts = Counter(descriptions)
        model.class_index |= {text: index for index, text in enumerate(descriptions) if counts[text] == 1}
    return model


def _map_classes(model: Classifier, file: Path) -> None:
    """Teach `model` the data's names, from a JSON object of name to the model's class name or index."""
    mapping = read_json(file)
    if not isinstance(mapping, Mapping):
        raise ValueError(f'{file} must hold an object such as {{"daisy": "n11939491", "fish": 0}}')
    known = dict(model.class_index)
    for name, target in mapping.items():
        if isinstance(target, str) and target not in known:
            raise ValueError(f"{file}: the model has no class {target!r}.{checks.hint(target, known)}")
        index = known[target] if isinstance(target, str) else target
        model.class_index[composed(name)] = checks.integer(
            f"{file}: the index for {name!r}", index, 0, len(model.classes) - 1
        )
