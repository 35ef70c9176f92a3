"""The released benchmarks' own files: CIFAR-10-C, CIFAR-100-C and ImageNet-C."""

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from mixwell.checks import Array
from mixwell.data.dataset import ImageSet
from mixwell.data.loader import EvalLoader
from mixwell.data.open import open_class_folders
from mixwell.evaluation.corruptions import HELD_OUT, NAMES
from mixwell.evaluation.suites import Block, Condition, Piece, Samples, Suite, make_schedule
from mixwell.runs.scores import Corruptions, Scores

Prepare = Callable[[Any], Tensor]


def released_suite(
    root: Path,
    clean: EvalLoader,
    uncropped: Prepare,
    relabel: Callable[[ImageSet], ImageSet],
    classes: Sequence[str] | None,
    wanted: list[Condition],
    samples: Samples,
    seed: int,
) -> Suite:
    """A folder of `.npy` files, whose labels index `classes`, or a tree of pictures.

    The pictures were cropped before they were corrupted, and a second crop would be another test. So they go through
    `uncropped`, and the arrays through what the clean images go through.
    """
    if not root.is_dir():
        raise ValueError(f"there is no folder {root}")
    read: Callable[[str, int], ImageSet]
    if (root / "labels.npy").exists():
        conditions, prepare = [key for key in wanted if (root / f"{key[0]}.npy").exists()], clean.prepare
        numbered = classes and all(name.isdecimal() for name in classes)  # As folders, "10" sorts before "2".
        read = functools.partial(_read_array, root, sorted(classes or (), key=int) if numbered else classes)
    else:
        folders = {path.name: path for path in (*root.glob("*/*"), *root.glob("*")) if path.name in NAMES}
        conditions = [(name, s) for name, s in wanted if name in folders and (folders[name] / str(s)).is_dir()]
        prepare = uncropped

        def read(name: str, severity: int) -> ImageSet:
            return open_class_folders(folders[name] / str(severity))

    if not conditions:
        raise ValueError(f"{root} holds neither <corruption>.npy with labels.npy, nor <corruption>/<severity>/<class>/")
    first = read(*conditions[0])
    schedule = make_schedule(first.labels, conditions, samples, min(clean.shape[1:]), seed)

    def block(position: int) -> Block:
        name, severity = conditions[position]
        images, rows = read(name, severity), np.flatnonzero(schedule[:, position])
        if len(images) != len(first) or images.classes != first.classes:
            raise ValueError(
                f"{name} at severity {severity} in {root} has other classes or counts than {conditions[0][0]}"
            )
        batches = EvalLoader(relabel(images.subset(rows)), prepare)

        def pieces(number: int, pixels: Tensor, labels: Tensor, threads: int) -> Iterator[Piece]:
            yield Piece(np.full(len(pixels), position), rows[batches.rows(number)], pixels, labels)

        return Block(batches, pieces)

    averaged = list(dict.fromkeys(name for name, _ in conditions if name not in HELD_OUT))
    source = Corruptions(source="released", folder=str(root), seed=seed)
    return Suite(lambda: map(block, range(len(conditions))), conditions, schedule, averaged, source)


def _read_array(root: Path, classes: Sequence[str] | None, name: str, severity: int) -> ImageSet:
    """Severity s fills the s-th fifth of the rows."""
    file, labels = root / f"{name}.npy", np.load(root / "labels.npy").astype(np.int64)
    pixels: Array = np.load(file, mmap_mode="r")
    if pixels.dtype != np.uint8 or pixels.ndim != 4 or len(pixels) % 5 or labels.shape != pixels.shape[:1]:
        raise ValueError(
            f"{file} must be uint8 (5·n, H, W, 3) with a label for each row, "
            f"got {pixels.dtype} {pixels.shape} and {len(labels)} labels"
        )
    if classes is not None and labels.max() >= len(classes):
        raise ValueError(f"{root} has labels up to {labels.max()}, but the clean data has {len(classes)} classes")
    rows = np.arange(len(pixels) // 5) + (severity - 1) * (len(pixels) // 5)
    return ImageSet([pixels[row] for row in rows], [f"{file} row {row}" for row in rows], labels[rows], classes)


def check_released_labels(scores: Scores) -> None:
    """`labels.npy` holds bare indices. The mildest set barely hurts any model, unless they mean other classes."""
    source, error = scores.protocol["corruptions"] or {}, (scores.errors or {}).get("brightness", {}).get("1", 0)
    if source.get("source") != "released":
        return
    in_a_set = source["images"] * source["per_image"] / (len(source["names"]) * len(source["severities"]))
    if in_a_set >= 90 and 1 - error < scores.accuracy - 0.4:
        raise ValueError(
            f"the model scores {scores.accuracy:.0%} on clean images but {1 - error:.0%} on the faintest corruption in "
            f"{source['folder']}, so its labels must mean other classes. Name the data's classes as the benchmark does"
        )
