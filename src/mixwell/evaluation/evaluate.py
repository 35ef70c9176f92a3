"""Accuracy, robustness and calibration of any classifier."""

import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mixwell import checks
from mixwell.checks import PerChannel
from mixwell.data.batches import Batches
from mixwell.data.images import as_image
from mixwell.evaluation import suites
from mixwell.evaluation.calibration import Calibration, fit_temperature
from mixwell.evaluation.corruptions import BENCHMARK, NAMES, SEVERITIES
from mixwell.evaluation.passes import Runner
from mixwell.evaluation.robustness import outcomes, tally
from mixwell.evaluation.scores import ALEXNET, Baseline, Scores, versions
from mixwell.evaluation.selection import labels_for, open_checked, unseen
from mixwell.pixels import check_statistics
from mixwell.progress import Progress
from mixwell.world import World


def evaluate(
    model: nn.Module,
    dataset: Any,
    *,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    preprocess: Callable[[Any], Any] | None = None,
    validation: Any = None,
    corruptions: Sequence[str] | None = None,
    severities: Sequence[int] = SEVERITIES,
    released: str | os.PathLike[str] | None = None,
    samples: suites.Samples = None,
    seed: int = 0,
    baseline: str | Scores | None = None,
    skip_unreadable: bool = False,
    batch_size: int | None = None,
    workers: int | None = None,
    distributed: bool = False,
    progress: bool = False,
) -> Scores:
    """Score `model`, on its own device, on all clean images and on a sample of corrupted ones.

    Args:
        model: maps `(N, C, H, W)` floats to logits. If it and the data both have `classes`, they are matched
            by name.
        dataset: a torch Dataset of (image, label), not normalised; or anything that `train` takes, whose test
            split is used. Pictures that a loaded run was trained on are left out.
        mean, std: the model is fed normalised floats; without them, floats in [0, 1].
        preprocess: from one uint8 `(C, H, W)` image to the model's size, before corruption and normalisation.
        validation: images to fit a temperature on. By default a loaded run's own is used.
        corruptions: names; by default the 15, or with `released` all that are there. Pass `[]` for none.
        released: a CIFAR-10-C or ImageNet-C folder to read, in place of generating the corruptions.
        samples: how many images to corrupt, or "all". By default 1,000 up to 64 px and 200 above.
        seed: of the sample and the corruptions.
        baseline: "alexnet" (for ImageNet), or another model's scores. Only then is there an mCE.
        batch_size: the most images in one pass. It does not change which images are made.
        distributed: share the work among the ranks of the default process group, which must all call this.
    """
    mean, std = check_statistics(mean, std)
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    preprocessing = getattr(model, "preprocessing", None)
    if preprocessing is not None and mean is not None:
        raise ValueError("a loaded run normalises its own input: leave out mean and std")
    names = [
        checks.choice("corruption", name, NAMES)
        for name in _unique("corruptions", corruptions, NAMES if released else BENCHMARK)
    ]
    levels = [checks.integer("severities", level, 1, 5) for level in _unique("severities", severities, SEVERITIES)]
    check_samples(samples)
    checks.integer("seed", seed, 0)
    if isinstance(baseline, str):
        checks.choice("baseline", baseline, ["alexnet"])

    say, world = Progress(progress), World.current() if distributed else World()
    device = next(iter([*model.parameters(), *model.buffers()]), torch.empty(0)).device
    runner = Runner(model, mean, std, device, batch_size and checks.integer("batch_size", batch_size, 1))
    prepare = functools.partial(_through, preprocess) if preprocess else preprocessing or as_image
    seen: set[str] = getattr(model, "seen", set())
    data = open_checked(dataset, skip_unreadable, say, hashed=bool(seen))
    test, split = unseen(data, seen)
    relabel = functools.partial(labels_for, model, test.classes)
    clean = Batches(relabel(test), prepare)
    if test.digests and test.classes and not hasattr(model, "classes"):
        _check_class_count(runner(clean[0][0][:1]).shape[-1], test.classes)
    say.note(f"Data: {data.name}, {len(test):,} images ({split}).")
    for note in data.notes:
        say.note(f"  {note}")

    result = getattr(model, "result", {})
    temperature = result.get("temperature")
    tuning = data.splits.get("val") if temperature is None and "test" in data.splits else None
    if validation is not None:
        given = open_checked(validation, skip_unreadable, say).splits
        tuning = given.get("val") or given.get("train")
        if (
            tuning is None
            or (tuning.names == test.names and validation is dataset)
            or set(tuning.digests) & set(test.digests)
        ):
            raise ValueError("validation must hold images of its own, with none of those that are scored")
    if tuning is not None:
        temperature = fit_temperature(*runner.logits(Batches(relabel(tuning), prepare), workers, world))

    suite = None
    if names and levels and released:
        wanted = [(name, level) for name in names for level in levels]
        suite = suites.released(Path(released), clean, relabel, test.classes, wanted, samples, seed)
    elif names and levels:
        suite = suites.generated(clean, names, levels, samples, seed)
    protocol = {
        "data": data.name,
        "split": split,
        "images": len(test),
        "notes": data.notes,
        "overlapping_operations": result.get("protocol", {}).get("overlapping_operations"),
        "corruptions": suite and suite.protocol,
        "baseline": "another model" if isinstance(baseline, Scores) else baseline,
        "versions": versions(),
    }
    if isinstance(baseline, Scores) and baseline.protocol.get("corruptions") != protocol["corruptions"]:
        raise ValueError("the baseline was scored on other corrupted images: use the same sample, seed and source")
    [(plain, scaled)] = outcomes([(runner, temperature)], clean, workers, world)
    scores = Scores.build(Calibration.of(plain), scaled and Calibration.of(scaled), temperature, protocol)
    if suite is not None:
        scores = dataclasses.replace(scores, **tally([(runner, temperature)], suite, workers, world, say)[0].fields())
    _check_released_labels(scores)
    return _against(scores, baseline)


def check_samples(samples: suites.Samples) -> None:
    """A positive number, "all" or None."""
    if samples not in (None, "all"):
        checks.integer('samples (or "all")', samples, 1)


def _unique(name: str, given: Sequence[Any] | None, default: Sequence[Any]) -> list[Any]:
    if isinstance(given, str | int):
        raise TypeError(f"{name} must be a list, got {given!r}")
    return list(dict.fromkeys(default if given is None else given))


def _through(preprocess: Callable[[Any], Any], image: Any) -> Tensor:
    return as_image(preprocess(as_image(image)))


def _check_class_count(logits: int, classes: Sequence[str]) -> None:
    """Files' classes are numbered by their order, which is off as soon as one is missing."""
    if logits != len(classes):
        raise ValueError(
            f"the model has {logits} outputs but the data has {len(classes)} classes. "
            "Set model.classes to the name of each output, so that they can be matched"
        )


def _check_released_labels(scores: Scores) -> None:
    """`labels.npy` holds bare indices. The mildest set barely hurts any model, unless they mean other classes."""
    source, error = scores.protocol["corruptions"] or {}, (scores.errors or {}).get("brightness", {}).get("1", 0)
    if source.get("source") == "released" and source["images"] >= 100 and 1 - error < scores.accuracy - 0.4:
        raise ValueError(
            f"the model scores {scores.accuracy:.0%} on clean images but {1 - error:.0%} on the faintest corruption in "
            f"{source['folder']}, so its labels must mean other classes. Name the data's classes as the benchmark does"
        )


def _against(scores: Scores, baseline: str | Scores | None) -> Scores:
    if baseline is None or scores.errors is None:
        return scores
    other = Baseline.of("", baseline.accuracy, baseline.errors or {}) if isinstance(baseline, Scores) else ALEXNET
    if other is ALEXNET and any(len(row) < 5 for row in scores.errors.values()):
        return scores  # AlexNet's errors are known only as means over all five severities.
    ratios: dict[str, Any] = other.ratios(
        Baseline.of("", scores.accuracy, scores.errors), [n for n in BENCHMARK if n in scores.errors]
    )
    return dataclasses.replace(scores, **ratios)
