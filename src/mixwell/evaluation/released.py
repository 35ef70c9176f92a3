"""The files of the released benchmarks: CIFAR-10-C, CIFAR-100-C and ImageNet-C."""

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from mixwell.checks import Array
from mixwell.data.batches import EvalLoader
from mixwell.data.dataset import ImageSet
from mixwell.data.open import open_class_folders
from mixwell.evaluation.corruptions import HELD_OUT, NAMES, SEVERITIES
from mixwell.evaluation.suites import Condition, CorruptedBatch, CorruptionSuite, Samples, Shard, make_schedule
from mixwell.runs.scores import CorruptionProtocol, Scores

_MIN_IMAGES_TO_CHECK_LABELS = 90
_MAX_DROP_UNDER_MILDEST = 0.4


def released_suite(
    root: Path,
    clean: EvalLoader,
    *,
    prepare_cropped: Callable[[Any], Tensor],
    relabel: Callable[[ImageSet], ImageSet],
    classes: Sequence[str] | None,
    wanted: list[Condition],
    samples: Samples,
    seed: int,
) -> CorruptionSuite:
    """Read a folder of `.npy` files, whose labels index `classes`, or a tree of image files.

    The image files were cropped before they were corrupted, and a second crop would make another test. So they go
    through `prepare_cropped`, while the arrays are prepared as the clean images are.
    """
    if not root.is_dir():
        raise ValueError(f"there is no folder {root}")
    read: Callable[[str, int], ImageSet]
    if (root / "labels.npy").exists():
        conditions = [(name, severity) for name, severity in wanted if (root / f"{name}.npy").exists()]
        if classes and all(name.isdecimal() for name in classes):  # As folder names, "10" sorts before "2".
            classes = sorted(classes, key=int)
        read, prepare = functools.partial(_read_array, root, classes), clean.prepare
    else:
        folders = {path.name: path for path in (*root.glob("*/*"), *root.glob("*")) if path.name in NAMES}
        conditions = [
            (name, level) for name, level in wanted if name in folders and (folders[name] / str(level)).is_dir()
        ]
        read, prepare = functools.partial(_read_folder, folders), prepare_cropped
    if not conditions:
        raise ValueError(f"{root} holds neither <corruption>.npy with labels.npy, nor <corruption>/<severity>/<class>/")
    first = read(*conditions[0])
    if first.task is not clean.images.task:
        raise ValueError(f"the images in {root} have one class each, and the model is multi-label")
    schedule = make_schedule(first.task.strata(first.labels), conditions, samples, min(clean.shape[1:]), seed)

    def shard(condition: int) -> Shard:
        name, severity = conditions[condition]
        images, rows = read(name, severity), np.flatnonzero(schedule[:, condition])
        if len(images) != len(first) or images.classes != first.classes:
            raise ValueError(
                f"{name} at severity {severity} in {root} has other classes or counts than {conditions[0][0]}"
            )
        loader = EvalLoader(relabel(images.subset(rows)), prepare)

        def as_read(batch_index: int, pixels: Tensor, labels: Tensor, threads: int) -> Iterator[CorruptedBatch]:
            yield CorruptedBatch(np.full(len(pixels), condition), rows[loader.rows(batch_index)], pixels, labels)

        return Shard(loader, as_read)

    averaged = list(dict.fromkeys(name for name, _ in conditions if name not in HELD_OUT))
    source = CorruptionProtocol(source="released", folder=str(root), seed=seed)
    return CorruptionSuite(lambda: map(shard, range(len(conditions))), conditions, schedule, averaged, source)


def _read_folder(folders: dict[str, Path], name: str, severity: int) -> ImageSet:
    return open_class_folders(folders[name] / str(severity))


def _read_array(root: Path, classes: Sequence[str] | None, name: str, severity: int) -> ImageSet:
    """Severity s fills the s-th fifth of the rows."""
    file, labels = root / f"{name}.npy", np.load(root / "labels.npy").astype(np.int64)
    pixels: Array = np.load(file, mmap_mode="r")
    num_images, remainder = divmod(len(pixels), len(SEVERITIES))
    if pixels.dtype != np.uint8 or pixels.ndim != 4 or remainder or labels.shape != pixels.shape[:1]:
        raise ValueError(
            f"{file} must be uint8 (5·n, H, W, 3) with a label for each row, "
            f"got {pixels.dtype} {pixels.shape} and {len(labels)} labels"
        )
    if classes is not None and labels.max() >= len(classes):
        raise ValueError(f"{root} has labels up to {labels.max()}, but the clean data has {len(classes)} classes")
    rows = np.arange(num_images) + (severity - 1) * num_images
    return ImageSet([pixels[row] for row in rows], [f"{file} row {row}" for row in rows], labels[rows], classes)


def check_released_labels(scores: Scores) -> None:
    """Raise if the benchmark's labels seem to mean other classes than the model's.

    `labels.npy` holds bare indices, so nothing else can show that. The mildest brightness barely hurts any model.
    """
    protocol = scores.protocol["corruptions"] or {}
    if protocol.get("source") != "released":
        return
    mildest_accuracy = 1 - (scores.errors or {}).get("brightness", {}).get("1", 0)
    num_conditions = len(protocol["names"]) * len(protocol["severities"])
    has_enough_images = protocol["images"] * protocol["per_image"] / num_conditions >= _MIN_IMAGES_TO_CHECK_LABELS
    if has_enough_images and mildest_accuracy < scores.accuracy - _MAX_DROP_UNDER_MILDEST:
        raise ValueError(
            f"the model scores {scores.accuracy:.0%} on clean images but {mildest_accuracy:.0%} on the mildest "
            f"corruption in {protocol['folder']}, so its labels must mean other classes. Name the data's classes as "
            "the benchmark does"
        )
