"""Match the classes of the data to the outputs of a model."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mixwell.data.batches import EvalLoader
from mixwell.data.dataset import ImageSet
from mixwell.distributed import Runtime
from mixwell.evaluation.predictor import Predictor, map_batches

_IMAGES_TO_INFER_ORDER = 1000


class ClassMap(NamedTuple):
    """The name of each of a model's outputs, and the output that each name stands for. Some have several names."""

    names: Sequence[str]
    outputs: Mapping[str, int]

    @classmethod
    def of(cls, names: Sequence[Any], outputs: Mapping[str, int] | None = None) -> "ClassMap":
        """Without `outputs`, each name stands for its position."""
        texts = [str(name) for name in names]
        return cls(texts, outputs or {name: index for index, name in enumerate(texts)})

    def relabel(self, images: ImageSet) -> ImageSet:
        """Return the images with labels that index the outputs. Bare indices stay, unless the names are numbers too."""
        if images.classes is None and all(name.isdecimal() for name in self.names):
            num_classes = len(images.class_counts())
            images = dataclasses.replace(images, classes=[str(index) for index in range(num_classes)])
        if images.classes is None:
            return images
        try:
            return images.remap_classes(self.outputs, self.names, "the model")
        except ValueError as error:
            raise ValueError(
                f"{error} Its classes have names such as {self.names[0]!r}. Rename the data's classes, or map them "
                "with --class-map (from Python, in model.class_index)"
            ) from error


def infer_class_map(predictor: Predictor, loader: EvalLoader, runtime: Runtime) -> tuple[ClassMap, list[str]]:
    """Match the data's classes, in the order of their names, to a model that does not name its outputs.

    Folders 0 to 11 have two orders: by number, and as text, which torchvision's ImageFolder uses. Only the model's
    predictions can show which it was trained with. The second result holds a note on that choice, if there was one.
    """
    names, num_outputs = list(loader.images.classes or ()), predictor.count_outputs(loader)
    if num_outputs != len(names):  # The order is off as soon as one class is missing.
        raise ValueError(
            f"the model has {num_outputs} outputs but the data has {len(names)} classes. "
            "Set model.classes to the name of each output, so that they can be matched"
        )
    if not all(name.isdecimal() for name in names) or sorted(names, key=int) == names:
        return ClassMap.of(names), []

    task, sample = predictor.task, EvalLoader(loader.images.sample(_IMAGES_TO_INFER_ORDER, seed=0), loader.prepare)
    predicted = np.concatenate(
        map_batches(sample, lambda _, images, __: task.decide(predictor(images)).numpy(), runtime)
    )
    orders = {"by number": ClassMap.of(sorted(names, key=int)), "as text, with 10 before 2": ClassMap.of(names)}
    best = max(orders, key=lambda order: task.is_correct(predicted, orders[order].relabel(sample.images).labels).sum())
    return orders[best], [f"The model's outputs are taken to be the classes sorted {best}, which fits its predictions."]
