"""Accuracy, robustness and calibration of any classifier."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from mixwell import checks
from mixwell.checks import PerChannel
from mixwell.config import LayoutSettings
from mixwell.data.dataset import ImageDataset, ImageSet
from mixwell.data.decode import DecodeOptions, as_image
from mixwell.data.loader import EvalLoader
from mixwell.data.preprocessing import Preprocessing
from mixwell.data.seen import SeenImages
from mixwell.distributed import Runtime, World
from mixwell.evaluation import selection
from mixwell.evaluation.baselines import ALEXNET, Baseline, against
from mixwell.evaluation.conditions import Corruptions, corrupters
from mixwell.evaluation.corruptions import BENCHMARK, HELD_OUT, SEVERITIES
from mixwell.evaluation.predictor import Predictor
from mixwell.evaluation.released import check_released_labels, released_suite
from mixwell.evaluation.scoring import ShiftedImages, Subject, TestSet, score, tune_temperature
from mixwell.evaluation.selection import Classes, Opener
from mixwell.evaluation.suites import Samples, check_samples, generated
from mixwell.files import PathLike
from mixwell.models.classifier import Classifier
from mixwell.pixels import check_statistics
from mixwell.progress import Progress
from mixwell.runs import store
from mixwell.runs.records import Setup
from mixwell.runs.scores import Protocol, Scores
from mixwell.runs.settings import Settings

Prepare = Callable[[Any], Tensor]


class _Known(NamedTuple):
    """What is known of a model."""

    classes: Classes | None
    preprocessing: Preprocessing | None = None
    seen: SeenImages = SeenImages()
    temperature: float | None = None
    protocol: Protocol = Protocol()
    setup: Setup | None = None


def evaluate(
    model: nn.Module,
    dataset: Any,
    *,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    preprocess: Callable[[Any], Any] | None = None,
    validation: Any = None,
    corruptions: Corruptions | None = None,
    severities: Sequence[int] = SEVERITIES,
    released: PathLike | None = None,
    shifted: Any = None,
    samples: Samples = None,
    seed: int = 0,
    baseline: str | Scores | None = None,
    restrict_classes: bool = False,
    skip_unreadable: bool = False,
    batch_size: int | None = None,
    workers: int | None = None,
    distributed: bool = False,
    progress: bool = False,
    **layout: Any,
) -> Scores:
    """Score `model`, on its own device, on every image: clean, and under some of the corruptions each.

    Args:
        model: maps `(N, C, H, W)` floats to logits. If it and the data both have `classes`, they are matched
            by name.
        dataset: a torch Dataset of (image, label), not normalised; or anything that `train` takes, whose test
            split is used. Pictures that a loaded run was trained on are left out.
        mean, std: the model is fed normalised floats; without them, floats in [0, 1].
        preprocess: from one uint8 `(C, H, W)` image to the model's size, before corruption and normalisation.
        validation: images to fit a temperature on. By default a loaded run's own is used.
        corruptions: names, and callables on one image, or a dict that names them. By default the 15, or with
            `released` all that are there. Pass `[]` for none.
        released: a CIFAR-10-C or ImageNet-C folder to read, in place of generating the corruptions.
        shifted: folders of real pictures from elsewhere, or a dict of any data by name. Each is scored apart.
        samples: the budget of corrupted images, as so many images under every condition; it is spread over all
            images. By default 1,000 up to 64 px and 96 above. "all" is every image under every condition.
        seed: of the corruptions, and of which image gets which.
        baseline: "alexnet" (for ImageNet), or another model's scores. Only then is there an mCE.
        restrict_classes: only the classes that the data holds may be predicted, as for ImageNet-R.
        batch_size: the most images in one pass. It does not change which images are made.
        distributed: share the work among the ranks of the default process group, which must all call this.
        layout: `images`, `label_column` and the other settings that say how `dataset` is laid out.
    """
    mean, std = check_statistics(mean, std)
    known = _known(model, mean)
    for key in layout:
        checks.choice("argument", key, LayoutSettings().to_dict())
    named = corrupters(corruptions if corruptions is not None else [*BENCHMARK, *HELD_OUT] if released else BENCHMARK)
    if not isinstance(severities, Sequence) or isinstance(severities, str):
        raise TypeError(f"severities must be a list, got {severities!r}")
    levels = list(dict.fromkeys(checks.integer("severities", level, 1, 5) for level in severities))
    check_samples(samples)
    checks.integer("seed", seed, 0)
    if not isinstance(baseline, Scores | None):
        checks.choice("baseline", baseline, ["alexnet"])
    device = next(iter([*model.parameters(), *model.buffers()]), torch.empty(0)).device
    runtime = Runtime(device, World.current() if distributed else World(), workers, Progress(progress))
    predictor = Predictor(model, mean, std, device, batch_size and checks.integer("batch_size", batch_size, 1))

    opener = Opener(
        runtime, skip_unreadable, known.preprocessing.decode_options if known.preprocessing else None, known.seen
    )
    if known.setup:
        opener = opener._replace(
            usual=LayoutSettings.from_values(known.setup.settings.to_dict()), home=known.setup.data.name
        )
    data = opener.open(dataset, asked := LayoutSettings.from_values(Settings.parse(layout).to_dict()))
    opener = opener._replace(reading=data.decode_options, usual=opener.usual.replace(**asked.given()))
    prepare, uncropped = _preparers(known.preprocessing, preprocess, data.decode_options)
    test, split = selection.unseen(data, known.seen)
    classes, notes = known.classes or (test.classes and Classes.of(test.classes)) or None, list(data.notes)
    if known.classes is None and test.classes and test.digests:
        classes, guessed = selection.guess_classes(predictor, EvalLoader(test, prepare), runtime)
        notes += guessed
    relabel = classes.relabel if classes else lambda images: images
    clean = EvalLoader(relabel(test), prepare)
    outputs, present = predictor(clean[0][0][:1]).shape[1], np.unique(clean.images.labels)
    if checks.flag("restrict_classes", restrict_classes):
        checks.within(f"labels for {outputs} logits", present, 0, outputs - 1)
        predictor.competing = present.tolist()
        notes.append(f"Only the data's {len(present):,} classes compete, of the model's {outputs:,}.")
    elif len(present) < outputs:
        notes.append(
            f"All {outputs:,} of the model's classes compete, although the data holds {len(present):,}. "
            "To let only those compete, as for ImageNet-R, pass --restrict-classes."
        )
    runtime.progress.log(
        "\n  ".join([f"Data: {data.name}, {len(test):,} images ({split}), labelled by {data.schema.labels}.", *notes])
    )

    temperature = known.temperature
    if tuning := _tuning(data, test, validation, temperature, opener):
        tuned = EvalLoader(relabel(tuning), prepare)
        temperature = tune_temperature(predictor, tuned, known.protocol.get("priors"), runtime)
    suite = None
    if named and levels and released:
        wanted = [(name, level) for name in named for level in levels]
        suite = released_suite(Path(released), clean, uncropped, relabel, test.classes, wanted, samples, seed)
    elif named and levels:
        # Beside the benchmark's own 15, the held-out ones stay out of the mean.
        averaged = [name for name in named if name not in HELD_OUT]
        is_benchmark = set(averaged) == set(BENCHMARK)
        suite = generated(clean, named, levels, samples, seed, averaged if is_benchmark else None)
    if isinstance(baseline, Scores) and baseline.protocol.get("corruptions") != (suite and suite.protocol):
        raise ValueError("the baseline was scored on other corrupted images: use the same samples, seed and source")
    elsewhere = {}
    for name, source in selection.named_sources(shifted).items():
        images, left_out = opener.shifted(source, classes)
        elsewhere[name] = ShiftedImages(EvalLoader(images, prepare), left_out)

    protocol = Protocol(data=data.name, split=split, notes=notes, corruptions=None, baseline=None)
    protocol["competing_classes"] = len(predictor.competing or range(outputs))
    subject = Subject(predictor, outputs, temperature, Protocol(overlapping_operations=None) | known.protocol)
    scores = score([subject], TestSet(clean, protocol, suite, elsewhere), runtime, "Scoring corrupted images")[0].scores
    check_released_labels(scores)
    if baseline is None:
        return scores
    return (
        against(scores, Baseline.of(baseline), "another model")
        if isinstance(baseline, Scores)
        else against(scores, ALEXNET, baseline)
    )


def _known(model: nn.Module, mean: PerChannel | None) -> _Known:
    """A loaded run says everything. Any other model may name its `classes`, and give more names in `class_index`."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    if isinstance(run := getattr(model, "_orig_mod", model), Classifier):  # It may be compiled.
        if mean is not None:
            raise ValueError("a loaded run normalises its own input: leave out mean and std")
        trained = run.record.protocol if run.record else Protocol()
        protocol: Any = {
            key: value for key, value in trained.items() if key in ("overlapping_operations", "resembles", "priors")
        }
        temperature = run.record.temperature if run.record else None
        setup = store.read(run.run / store.SETTINGS, Setup) if run.run else None
        return _Known(
            Classes.of(run.classes, run.class_index), run.preprocessing, run.seen, temperature, protocol, setup
        )
    names = getattr(model, "classes", None)
    return _Known(Classes.of(names, getattr(model, "class_index", None)) if names else None)


def _preparers(own: Preprocessing | None, preprocess: Any, reading: DecodeOptions) -> tuple[Prepare, Prepare]:
    """For images as they come, and for pictures that were cropped already."""
    if own and not preprocess:
        return own, msgspec.structs.replace(own, crop=1.0)
    return (through := functools.partial(_through, preprocess, reading)), through


def _through(preprocess: Any, reading: DecodeOptions, image: Any) -> Tensor:
    pixels = as_image(image, reading)
    return as_image(preprocess(pixels)) if preprocess else pixels


def _tuning(
    data: ImageDataset, test: ImageSet, validation: Any, temperature: float | None, opener: Opener
) -> ImageSet | None:
    """The images to fit a temperature on: those given, or for a model without one the data's validation split."""
    if validation is None:
        if temperature is not None or not {"val", "test"} <= data.splits.keys():
            return None
        own = selection.apart_from(data.splits["val"], test)
        return own if len(own.labels) else None
    splits = opener.open(validation, LayoutSettings()).splits
    given = splits.get("val") or splits.get("train")
    if given is None or len(selection.apart_from(given, test).labels) < len(given):
        raise ValueError("validation must hold images of its own, with none of those that are scored")
    return given
