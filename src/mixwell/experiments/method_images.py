"""The images that a method reads besides the training images, as PixMix does. A model must not be scored on them."""

import gc
from collections.abc import Mapping
from types import FunctionType, ModuleType

import numpy as np
from torch import Tensor

from mixwell.data.dataset import ImageDataset, ImageSet
from mixwell.data.scan import scan
from mixwell.data.seen import SeenImages
from mixwell.distributed import Runtime
from mixwell.runs.data_records import Schema
from mixwell.text import count_of
from mixwell.training.spec import RunSpec


def scan_method_images(run: RunSpec, runtime: Runtime) -> ImageSet | None:
    """Return the files that the method's transforms list as `input_files`, or None if there are none."""
    files = sorted(_find_input_files(run.method))
    if not files:
        return None
    images = ImageSet(items=files, names=files, labels=np.zeros(len(files), np.int64), classes=None)
    dataset = ImageDataset(f"the files of {run.method_spec.name}", {"train": images}, Schema(labels="nowhere"))
    return scan(dataset, runtime, run.model.preprocessing.decode_options).readable(False).splits["train"]


def _find_input_files(method: object) -> set[str]:
    """Search everything that a method refers to, since a transform may lie inside a pipeline or a function."""
    files: set[str] = set()
    pending, visited = [method], {}  # The objects are kept, so that no id is used again.
    while pending:
        value = pending.pop()
        if id(value) in visited or isinstance(value, type | ModuleType | Tensor):
            continue
        visited[id(value)] = value
        if hasattr(type(value), "input_files"):
            files.update(map(str, value.input_files))  # type: ignore[attr-defined]
        elif isinstance(value, FunctionType):
            pending += [value.__closure__, value.__defaults__, value.__kwdefaults__]
            pending += [value.__globals__.get(name) for name in value.__code__.co_names]
        else:
            pending += filter(gc.is_tracked, gc.get_referents(value))
    return files


def check_not_scored(run: RunSpec, scored: Mapping[str, ImageSet]) -> None:
    """Raise if the run's method reads any image, or a copy of one, from these sets, which are keyed by their names."""
    if run.method_images is None:
        return
    for name, images in scored.items():
        rows = np.flatnonzero(SeenImages().including([images]).contains(run.method_images))
        if len(rows):
            condition = ", with no cross-validation" if run.settings.cross_validate else ""
            raise ValueError(
                f"{run.method_spec.name} would blend {count_of(len(rows), f'{name} image')} into training, such as "
                f"{run.method_images.names[rows[0]]}, and that would inflate its scores. Give it a folder of other "
                f"images, or only those of your own training split{condition}"
            )
