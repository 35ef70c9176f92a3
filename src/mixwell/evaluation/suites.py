"""Sets of corrupted images: generated from clean ones, or read from the released benchmarks."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mixwell.checks import Array
from mixwell.data.batches import Batches
from mixwell.data.images import as_image
from mixwell.data.index import ImageSet, sample_rows
from mixwell.data.preprocessing import Preprocessing
from mixwell.data.scan import SMALL
from mixwell.data.sources.folders import read_classes
from mixwell.evaluation.corruptions import BENCHMARK, NAMES, SEVERITIES, corrupt, table_for
from mixwell.rng import derive_seed

Samples = int | str | None
"""How many images to corrupt: a number, "all", or None for the default."""
Prepare = Callable[[Any], Tensor]


class CorruptedSet(NamedTuple):
    """One corruption at one severity: `damage(number, images)` of each of `batches`."""

    name: str
    severity: int
    batches: Batches
    damage: Callable[[int, Tensor], Tensor] = lambda _, images: images


@dataclass(frozen=True)
class Suite:
    """Sets that are made one at a time, and the record of how."""

    sets: Callable[[], Iterator[CorruptedSet]]
    keys: list[tuple[str, int]]
    details: dict[str, Any]

    @property
    def protocol(self) -> dict[str, Any]:
        """`partial` says that some of the benchmark's 15 × 5 sets are missing."""
        missing = [name for name in BENCHMARK if not all((name, s) in self.keys for s in SEVERITIES)]
        return {
            **self.details,
            "names": list(dict.fromkeys(name for name, _ in self.keys)),
            "severities": sorted({severity for _, severity in self.keys}),
            "partial": bool(missing),
            "missing": missing,
        }


def sample_size(samples: Samples, side: int) -> int | None:
    """By default 1,000 small images or 200 larger ones. None stands for all."""
    return None if samples == "all" else int(samples or (1000 if side <= SMALL else 200))


def generated(clean: Batches, names: Sequence[str], severities: Sequence[int], samples: Samples, seed: int) -> Suite:
    """Corrupt a sample of the images at the network's input size. A batch's draws depend on what it is."""
    sample = clean.images.sample(sample_size(samples, min(clean.shape[1:])), seed)
    keys = [(name, severity) for name in names for severity in severities]

    def damage(name: str, severity: int, number: int, images: Tensor) -> Tensor:
        generator = torch.Generator().manual_seed(derive_seed(seed, NAMES.index(name), severity, number))
        return corrupt(images, name, severity=severity, generator=generator)

    def sets() -> Iterator[CorruptedSet]:
        held = Batches(sample, clean.prepare).hold()
        return (CorruptedSet(*key, held, functools.partial(damage, *key)) for key in keys)

    details = {"source": "generated", "table": table_for(*clean.shape[1:]), "images": len(sample), "seed": seed}
    return Suite(sets, keys, details)


def released(
    root: Path,
    clean: Batches,
    relabel: Callable[[ImageSet], ImageSet],
    classes: Sequence[str] | None,
    wanted: list[tuple[str, int]],
    samples: Samples,
    seed: int,
) -> Suite:
    """A CIFAR-10-C folder of `.npy` files, whose labels index `classes`, or an ImageNet-C tree."""
    if not root.is_dir():
        raise ValueError(f"there is no folder {root}")
    count, prepare = sample_size(samples, min(clean.shape[1:])), clean.prepare
    read: Callable[[str, int], ImageSet]
    if (root / "labels.npy").exists():
        keys = [key for key in wanted if (root / f"{key[0]}.npy").exists()]
        numbered = classes and all(name.isdecimal() for name in classes)  # As folders, "10" sorts before "2".
        read = functools.partial(
            _read_array, root, sorted(classes or (), key=int) if numbered else classes, count, seed
        )
    else:
        folders = {path.name: path for path in (*root.glob("*/*"), *root.glob("*")) if path.name in NAMES}
        keys = [(name, s) for name, s in wanted if name in folders and (folders[name] / str(s)).is_dir()]
        # The files were cropped before they were corrupted. A second resize and crop would be another test.
        prepare = dataclasses.replace(prepare, crop=1.0) if isinstance(prepare, Preprocessing) else as_image

        def read(name: str, severity: int) -> ImageSet:
            return read_classes(folders[name] / str(severity), []).sample(count, seed)

    if not keys:
        raise ValueError(f"{root} holds neither <corruption>.npy with labels.npy, nor <corruption>/<severity>/<class>/")
    size, tree_classes = len(first := read(*keys[0])), first.classes

    def sets() -> Iterator[CorruptedSet]:
        for name, severity in keys:
            images = read(name, severity)
            if len(images) != size or images.classes != tree_classes:
                raise ValueError(
                    f"{name} at severity {severity} in {root} has other classes or counts than {keys[0][0]}"
                )
            yield CorruptedSet(name, severity, Batches(relabel(images), prepare))

    return Suite(sets, keys, {"source": "released", "folder": str(root), "images": size, "seed": seed})


def _read_array(
    root: Path, classes: Sequence[str] | None, count: int | None, seed: int, name: str, severity: int
) -> ImageSet:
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
    rows = sample_rows(len(pixels) // 5, count, seed) + (severity - 1) * (len(pixels) // 5)
    return ImageSet([pixels[row] for row in rows], [f"{file} row {row}" for row in rows], labels[rows], classes)
