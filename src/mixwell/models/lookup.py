"""From what the user gives as a model to a provider to train with, or to a classifier to score."""

import dataclasses
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mixwell import checks
from mixwell.data.preprocessing import Preprocessing
from mixwell.data.words import to_nfc
from mixwell.files import PathLike, read_json
from mixwell.models.classifier import Classifier, load_run
from mixwell.models.onnx_classifier import OnnxClassifier
from mixwell.models.providers import Provider, provider_for
from mixwell.models.providers.checkpoint import FromCheckpoint
from mixwell.models.providers.custom import Custom
from mixwell.models.providers.timm import Timm, input_of, is_timm_location


def load(run: PathLike, *, model: Any = None) -> Classifier:
    """Load the model of a finished run, or an exported file.

    Args:
        run: A run's folder, a comparison's for its recommended model, or a file that `export` wrote, which then runs
            in ONNX Runtime.
        model: Your own network, if the run trained one: the module, the function or "package.module:function".
            Nothing that a folder names is imported or run, so it must be given again.

    Returns:
        The model, on the CPU and in eval mode.
    """
    path = Path(run)
    if path.suffix == ".onnx" and not path.exists():
        raise ValueError(f"there is no file {path}")
    if not path.is_file():
        return load_run(run, model)
    if model is not None:
        raise ValueError("an exported file holds its whole network: leave out model")
    return OnnxClassifier(path).eval()


def find_provider(model: Any, weights: str | None) -> Provider:
    """Return the provider for anything that `train` takes as a model. A loaded run counts as that earlier run."""
    if isinstance(model, OnnxClassifier):
        raise ValueError("an exported file cannot be trained: give the run that it was exported from")
    if not isinstance(model, Classifier) or model.results is None:
        return provider_for(model, weights)
    if weights:
        raise ValueError("give a loaded run or weights, not both")
    folder = Path(model.results.folder)
    state_dict = {key: tensor.cpu() for key, tensor in model.network.state_dict().items()}  # The user may change it.
    if model.results.has_custom_network:
        return FromCheckpoint(Custom(model.network), folder, None, state_dict)
    return FromCheckpoint(provider_for(folder).base, folder, str(folder), state_dict)


def open_classifier(name: str, class_map: Path | None = None, network: str | None = None) -> Classifier:
    """Open a run, an export or a pretrained timm model, with a JSON file that maps the data's classes to its own."""
    is_path = Path(name).exists() or name.endswith(".onnx") or (Path(name).name != name and not is_timm_location(name))
    classifier = load(name, model=network) if is_path else _load_pretrained(name)
    if class_map is not None:
        _add_class_names(classifier, class_map)
    return classifier


def _load_pretrained(name: str) -> Classifier:
    """Load a timm model with its own head. ImageNet's classes are known by WordNet id and by full description."""
    from timm.data import ImageNetInfo, infer_imagenet_subset

    provider = Timm.named(name)
    config = provider.config
    if not config.has_weights or not config.num_classes:
        raise ValueError(f"timm has no pretrained classifier called {name!r}")
    network: Any = provider.create(pretrained=True)
    preprocessing = Preprocessing.of(input_of(dataclasses.asdict(config)))
    imagenet_subset = infer_imagenet_subset(network)
    if imagenet_subset is None:
        classes = config.label_names or [f"output {index}" for index in range(config.num_classes)]
        return Classifier(network, classes, preprocessing, config.mean, config.std).eval()
    info = ImageNetInfo(imagenet_subset)
    classifier = Classifier(network, info.label_names(), preprocessing, config.mean, config.std).eval()
    descriptions = [info.index_to_description(index, detailed=True) for index in range(len(classifier.classes))]
    counts = Counter(descriptions)
    classifier.class_index |= {text: index for index, text in enumerate(descriptions) if counts[text] == 1}
    return classifier


def _add_class_names(classifier: Classifier, file: Path) -> None:
    """Read a JSON object that maps each of the data's class names to one of the model's names or indices."""
    mapping = read_json(file)
    if not isinstance(mapping, Mapping):
        raise ValueError(f'{file} must hold an object such as {{"daisy": "n11939491", "fish": 0}}')
    known = dict(classifier.class_index)
    for name, target in mapping.items():
        if isinstance(target, str) and target not in known:
            raise ValueError(f"{file}: the model has no class {target!r}.{checks.did_you_mean(target, known)}")
        index = known[target] if isinstance(target, str) else target
        index = checks.integer(f"{file}: the index for {name!r}", index, 0, len(classifier.classes) - 1)
        classifier.class_index[to_nfc(name)] = index
