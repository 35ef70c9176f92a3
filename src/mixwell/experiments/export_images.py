"""Find the images with which a run's int8 file is calibrated and judged. None of them is a test image."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mixwell.checks import Array
from mixwell.config import LayoutSettings
from mixwell.data.batches import EvalLoader
from mixwell.data.dataset import ImageDataset, ImageSet, concatenate
from mixwell.data.open import reopen_dataset
from mixwell.data.preprocessing import Preprocessing
from mixwell.data.scan import scan
from mixwell.data.unlabeled import sample_unlabeled
from mixwell.distributed import Runtime
from mixwell.evaluation.corruptions import BENCHMARK, SEVERITIES, corrupt
from mixwell.models.seen_images import read_seen_images
from mixwell.runs import RunDir
from mixwell.runs.records import Setup

NUM_CALIBRATION_IMAGES = 128
_MAX_VALIDATION_IMAGES = 2000
_WANTED_IMAGES = 1000
_MAX_VERSIONS_OF_AN_IMAGE = 4
_BATCH_SIZE = 16
_ASK_FOR_DATA = "int8 is calibrated on the run's training images: say where they are with --data (data= in Python)"


class ExportImages(NamedTuple):
    """The images of an int8 export.

    Attributes:
        calibration: Some training images.
        held_out: Images that the model was not trained on: the validation images, and then any unlabelled ones.
        labels: The labels of the validation images.
        training: Images that it was trained on, labelled or not, to make up the number. They are shown corrupted,
            because a model is so sure of the clean ones that rounding seldom changes its predictions.
        validation_confidence: How sure the model is of new images on average, if the run has recorded that.
        severity: How much the training images are corrupted.
    """

    calibration: EvalLoader
    held_out: list[EvalLoader]
    labels: Array
    training: EvalLoader | None
    validation_confidence: float | None
    severity: int = 3

    def judged_batches(self) -> Iterator[Tensor]:
        """Yield the uint8 images on which the file is compared with the float model. They are the same every time."""
        for loader in self.held_out:
            for number in range(len(loader)):
                yield loader[number][0]
        yield from self._corrupted_batches()

    def as_hard_as_new_images(self, mean_confidence: Callable[[Iterable[Tensor]], float]) -> "ExportImages":
        """Choose the lowest severity at which the model is no surer of its training images than of new ones."""
        if self.training is None or self.validation_confidence is None:
            return self
        for severity in SEVERITIES:
            images = self._replace(severity=severity)
            one_round = itertools.islice(images._corrupted_batches(), len(BENCHMARK))
            if mean_confidence(one_round) <= self.validation_confidence:
                break
        return images

    def _corrupted_batches(self) -> Iterator[Tensor]:
        if self.training is None:
            return
        for number in range(len(self.training)):
            images, _ = self.training[number]
            generator = torch.Generator().manual_seed(number)
            yield corrupt(images, BENCHMARK[number % len(BENCHMARK)], severity=self.severity, generator=generator)


def find_export_images(run_dir: RunDir, data: Any, unlabeled: str | None, runtime: Runtime) -> ExportImages:
    """Open the run's data, or `data` if that is given, and pick images of its splits by their pixels."""
    setup, splits = run_dir.read_setup(), run_dir.read_splits()
    preprocessing = Preprocessing.of(setup.input)
    dataset = _open(setup, data, preprocessing, runtime)
    pool, _ = dataset.pooled()
    test_digests = frozenset(splits["test"].digests if "test" in splits else ())

    def loader(images: ImageSet) -> EvalLoader:
        return EvalLoader(images, preprocessing).with_batch_size(_BATCH_SIZE)

    train = pool.with_digests(frozenset(splits["train"].digests) - test_digests)
    if not len(train):
        raise ValueError(f"{dataset.name} holds none of the images that {run_dir} was trained on, and {_ASK_FOR_DATA}")
    held_out, labels = [], pool.labels[:0]
    if "val" in splits and not setup.settings.cross_validate:
        validation = pool.with_digests(frozenset(splits["val"].digests) - test_digests)
        if len(validation):
            index_of = {name: index for index, name in enumerate(setup.data.classes)}
            validation = validation.remap_classes(index_of, setup.data.classes, "The run")
            validation = validation.sample(_MAX_VALIDATION_IMAGES, seed=0)
            held_out, labels = [loader(validation)], validation.labels

    if unlabeled is None and setup.settings.unlabeled:
        if Path(setup.settings.unlabeled).expanduser().is_dir():
            unlabeled = setup.settings.unlabeled
        else:
            runtime.progress.log(
                f"The run's unlabelled images are not in {setup.settings.unlabeled}, so the file is judged without "
                "them. Say where they are with --unlabeled."
            )
    trained_on = train
    if unlabeled is not None and len(labels) < _WANTED_IMAGES:
        sample = sample_unlabeled(unlabeled, _WANTED_IMAGES - len(labels), dataset, runtime)
        digests, seen = frozenset(sample.digests) - test_digests, read_seen_images(run_dir).digests
        if digests - seen:
            held_out.append(loader(sample.with_digests(digests - seen)))
        trained_on = concatenate([train, sample.with_digests((digests & seen).difference(pool.digests))])

    confidences = run_dir.read_validation_outcomes().confidence if run_dir.has_validation_outcomes else np.empty(0)
    rng = np.random.default_rng(0)
    num_missing = max(_WANTED_IMAGES - sum(len(loader.images) for loader in held_out), 0)
    repeated = np.tile(rng.permutation(len(trained_on)), _MAX_VERSIONS_OF_AN_IMAGE)[:num_missing]
    return ExportImages(
        calibration=loader(train.subset(rng.permutation(len(train))[:NUM_CALIBRATION_IMAGES])),
        held_out=held_out,
        labels=labels,
        training=loader(trained_on.subset(repeated)) if len(repeated) else None,
        validation_confidence=float(confidences.mean()) if len(confidences) else None,
    )


def _open(setup: Setup, data: Any, preprocessing: Preprocessing, runtime: Runtime) -> ImageDataset:
    if data is None and setup.data.in_python:
        raise ValueError(f"This run's data was a Python object, and {_ASK_FOR_DATA}")
    layout = LayoutSettings.from_values(setup.settings.to_dict())
    try:
        dataset = reopen_dataset(setup.data.name if data is None else data, layout, setup.data)
    except (ValueError, FileNotFoundError) as error:
        raise ValueError(f"The run's data cannot be opened, and {_ASK_FOR_DATA}. The cause: {error}") from error
    without_test = {split: images for split, images in dataset.splits.items() if split != "test"}
    dataset = dataclasses.replace(dataset, splits=without_test or dataset.splits)
    return scan(dataset, runtime, preprocessing.decode_options).readable(skip_unreadable=True)
