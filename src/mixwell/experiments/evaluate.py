"""Measure the accuracy, robustness and calibration of any classifier."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from mixwell import checks
from mixwell.checks import Array, PerChannel
from mixwell.config import LAYOUT_SETTINGS, SETTINGS, LayoutSettings, Request
from mixwell.data.batches import EvalLoader
from mixwell.data.dataset import ImageDataset, ImageSet
from mixwell.data.decode import DecodeOptions, as_image
from mixwell.data.preprocessing import Preprocessing
from mixwell.data.seen import SeenImages
from mixwell.distributed import Runtime, World
from mixwell.evaluation.classes import ClassMap, infer_class_map
from mixwell.evaluation.conditions import Corrupter, Corruptions, parse_corruptions
from mixwell.evaluation.corruptions import BENCHMARK, HELD_OUT, SEVERITIES
from mixwell.evaluation.datasets import EvalDataOpener, parse_shifted, without_copies_of
from mixwell.evaluation.evaluator import EvalModel, ShiftedImages, score_clean, score_robustness
from mixwell.evaluation.mce import ALEXNET, ErrorRates, with_mce
from mixwell.evaluation.predictor import Predictor
from mixwell.evaluation.released import check_released_labels, released_suite
from mixwell.evaluation.suites import Samples, generated_suite
from mixwell.experiments.calibrate import recalibrate
from mixwell.experiments.keywords import takes_settings
from mixwell.files import PathLike
from mixwell.models.classifier import Classifier
from mixwell.models.lookup import load
from mixwell.nn.modules import device_of, unwrap_compiled
from mixwell.pixels import check_mean_std
from mixwell.progress import Progress
from mixwell.report.scores import Evaluation
from mixwell.runs.records import ClassPriors, Results, fields_of
from mixwell.runs.scores import EQUAL_PRIORS, Protocol, Scores
from mixwell.task import Task
from mixwell.task.operating_points import check_reachable, parse_requirements

Prepare = Callable[[Any], Tensor]


class _ModelInfo(NamedTuple):
    """What is known of a model. A loaded run says all of it, and any other model at most names its classes."""

    class_map: ClassMap | None
    preprocessing: Preprocessing | None = None
    seen: SeenImages = SeenImages()
    temperature: float | None = None
    results: Results | None = None
    batch_size: int | None = None
    task: Task | None = None
    class_priors: ClassPriors | None = None
    training_shares: Array | None = None  # They give the majority class.
    protocol: Protocol = Protocol(overlapping_operations=None)
    notes: Sequence[str] = ()


@takes_settings(LAYOUT_SETTINGS.values())
def evaluate(
    model: nn.Module | PathLike,
    dataset: Any,
    *,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    preprocess: Callable[[Any], Any] | None = None,
    validation: Any = None,
    operating_point: str | Sequence[str] | None = None,
    corruptions: Corruptions | None = None,
    severities: Sequence[int] = SEVERITIES,
    released: PathLike | None = None,
    shifted: Any = None,
    samples: Samples = None,
    seed: int = 0,
    baseline: str | Scores | None = None,
    restrict_classes: bool = False,
    new_groups: bool = False,
    skip_unreadable: bool = False,
    batch_size: int | None = None,
    workers: int | None = None,
    distributed: bool = False,
    progress: bool = False,
    **layout: Any,
) -> Evaluation:
    """Score a model, on its own device, on every clean image and on some corrupted versions of each.

    Args:
        model: Maps `(N, C, H, W)` floats to logits. If it and the data both have `classes`, they are matched by name.
            It may also be a run's folder or an exported file, which is loaded on the CPU.
        dataset: A torch Dataset of (image, label) that is not normalised, or anything that `train` takes, whose test
            split is then used. Multi-hot labels make it multi-label, and NaN marks an unknown one.
            Images and groups that a loaded run was trained on are left out.
        mean: Each channel's mean. With it and `std` the model is given normalised floats, and otherwise floats in
            [0, 1].
        std: Each channel's standard deviation.
        preprocess: Resizes one uint8 `(C, H, W)` image to the model's size, before corruption and normalisation.
        validation: Images to fit a temperature on, and the thresholds of your own multi-label model. By default a
            loaded run's own are used.
        operating_point: Decide at a threshold that gives a class a recall, specificity or precision on the validation
            images, such as "defect:recall=0.95". By default a loaded run's own rule applies.
        corruptions: Names of corruptions and callables on one image, or a dict that names them. By default the 15
            common corruptions, or with `released` all that are there. Pass `[]` for none.
        severities: The severities to score, from 1 to 5.
        released: A CIFAR-10-C or ImageNet-C folder to read, in place of generating the corruptions.
        shifted: Folders of real images from elsewhere, or a dict that names data of any kind. Each is scored apart.
        samples: How many corrupted images to score: as many as this number of images under every corruption and
            severity would give, spread over all images. "all" scores every image under each. By default 1,000 up
            to 64 px, and 96 above.
        seed: The seed of the corruptions, and of which image gets which.
        baseline: "alexnet" (for ImageNet), or another model's scores. Only then is there an mCE.
        restrict_classes: Let the model predict only the classes that the data holds, as for ImageNet-R.
        new_groups: The data's groups are not those that a loaded run was trained on, even where their ids are equal.
        skip_unreadable: Leave out the images that cannot be read.
        batch_size: The most images in one forward pass, by default a loaded run's own batch size. It is halved if
            memory runs out, and does not change which images are scored.
        workers: The number of threads that load images.
        distributed: Share the work among the ranks of the default process group, which must all call this.
        progress: Print progress to standard error.
        **layout: The [settings](settings.md#data) that say how `dataset` is laid out, such as `label_column`.

    Returns:
        The scores, with the protocol under which they were measured. They print briefly, show as tables in a notebook,
        and have `to_dict()`, and `to_pandas()` for a row for each class.
    """
    mean, std = check_mean_std(mean, std)
    if isinstance(model, str | os.PathLike):
        model = load(model)
    if isinstance(model, Classifier) and model.run is not None and validation is None:
        model, operating_point = model.at_operating_point(operating_point), None
    info = _model_info(model, is_normalised_by_caller=mean is not None)
    layout_settings = _parse_layout(layout)
    if corruptions is None:
        corruptions = [*BENCHMARK, *HELD_OUT] if released else BENCHMARK
    corrupters, severities = parse_corruptions(corruptions), _parse_severities(severities)
    samples = SETTINGS["samples"].parse(samples)
    checks.integer("seed", seed, 0)
    if not isinstance(baseline, Scores | None):
        checks.choice("baseline", baseline, ["alexnet"])
    if batch_size is not None:
        checks.integer("batch_size", batch_size, 1)
    device = device_of(model)
    runtime = Runtime(device, World.current() if distributed else World(), workers, Progress(progress))

    # Open the data, and match its classes to the model's outputs.
    opener = _opener(info, runtime, skip_unreadable, checks.flag("new_groups", new_groups))
    data = opener.open(dataset, layout_settings)
    opener = dataclasses.replace(opener, task=data.task)
    same_layout = opener.train_layout.replace(**layout_settings.given())
    opener = dataclasses.replace(opener, decode_options=data.decode_options, train_layout=same_layout)
    prepare, prepare_cropped = _preparers(info.preprocessing, preprocess, data.decode_options)
    test, split, group_notes = opener.select_test_images(data)
    predictor = Predictor(model, mean, std, device, data.task, batch_size or info.batch_size)
    class_map, class_notes = _match_classes(info, predictor, test, prepare, runtime)
    relabel = class_map.relabel if class_map else lambda images: images
    clean = EvalLoader(relabel(test), prepare)
    num_outputs = predictor.count_outputs(clean)
    notes = [
        *data.notes,
        *group_notes,
        *info.notes,
        *class_notes,
        *_restrict(predictor, clean.images, num_outputs, restrict_classes),
    ]
    heading = f"Data: {data.name}, {len(test):,} images ({split}), labelled by {data.schema.labels}."
    runtime.progress.log("\n  ".join([heading, *notes]))

    # Calibrate.
    priors = info.class_priors or ClassPriors(shares=[])
    eval_model = EvalModel(
        predictor,
        num_outputs,
        info.temperature,
        info.protocol,
        decision_offsets=priors.decision_offsets(info.temperature),
        operating_points=priors.operating_points,
    )
    known_names = class_map.names if class_map else []
    names = [*known_names, *map(str, range(len(known_names), num_outputs))][:num_outputs]
    requirements = [] if operating_point is None else parse_requirements(operating_point, names, data.task)
    validation_images = _validation_images(
        data, test, validation, info.temperature is None or bool(requirements), opener
    )
    if validation_images:
        loader = EvalLoader(relabel(validation_images), prepare)
        eval_model = recalibrate(eval_model, loader, requirements, runtime, has_own_rule=info.task is not None)
    else:
        check_reachable(requirements, None, data.task)

    # Choose the corrupted and the shifted images.
    suite = None
    if corrupters and severities and released:
        wanted = [(name, severity) for name in corrupters for severity in severities]
        suite = released_suite(
            Path(released),
            clean,
            prepare_cropped=prepare_cropped,
            relabel=relabel,
            classes=test.classes,
            wanted=wanted,
            samples=samples,
            seed=seed,
        )
    elif corrupters and severities:
        suite = generated_suite(clean, corrupters, severities, samples, seed, _averaged(corrupters))
    if isinstance(baseline, Scores) and baseline.protocol.get("corruptions") != (suite and suite.protocol):
        raise ValueError("the baseline was scored on other corrupted images: use the same samples, seed and source")
    shifted_images = {}
    for name, source in parse_shifted(shifted).items():
        images, shifted_notes = opener.open_shifted(source, class_map)
        shifted_images[name] = ShiftedImages(EvalLoader(images, prepare), shifted_notes)

    # Score.
    protocol = Protocol(data=data.name, split=split, notes=notes, corruptions=None, baseline=None)
    protocol["competing_classes"] = len(predictor.allowed_classes or range(num_outputs))
    clean_scores, _ = score_clean(eval_model, clean, runtime, protocol, info.training_shares)
    [robustness] = score_robustness([eval_model], suite, shifted_images, runtime, "Scoring corrupted images")
    scores = Evaluation(**fields_of(clean_scores.with_robustness(robustness)), classes=names)
    check_released_labels(scores)
    if isinstance(baseline, Scores):
        return with_mce(scores, ErrorRates.of(baseline), "another model")
    return scores if baseline is None else with_mce(scores, ALEXNET, baseline)


def _model_info(model: nn.Module, is_normalised_by_caller: bool) -> _ModelInfo:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, a run's folder or an export, got {type(model).__name__}")
    classifier = unwrap_compiled(model)
    if isinstance(classifier, nn.DataParallel | DistributedDataParallel):
        classifier = unwrap_compiled(classifier.module)
    if not isinstance(classifier, Classifier):
        return _custom_model_info(classifier)
    if is_normalised_by_caller:
        raise ValueError("a loaded run normalises its own input: leave out mean and std")
    class_map = ClassMap.of(classifier.classes, classifier.class_index)
    priors = None if classifier.priors == EQUAL_PRIORS else classifier.class_priors
    return _ModelInfo(
        class_map=class_map,
        preprocessing=classifier.preprocessing,
        seen=classifier.seen,
        temperature=classifier.fitted_temperature,
        results=classifier.results,
        batch_size=classifier.batch_size,
        task=classifier.task,
        class_priors=classifier.class_priors,
        training_shares=np.array(priors.shares) if priors and priors.shares else None,
        protocol=classifier.protocol,
        notes=classifier.scoring_notes,
    )


def _custom_model_info(model: nn.Module) -> _ModelInfo:
    """A model may hold loaded runs, as an ensemble does. It has seen whatever they have."""
    runs = [module for module in model.modules() if isinstance(module, Classifier)]
    if any(len(set(run.decision_weights)) > 1 for run in runs):
        warnings.warn(
            "the model holds a run whose decision rule favours rare classes. That rule is not applied through your "
            "own module, which is scored by its most probable classes",
            stacklevel=4,
        )
    names = getattr(model, "classes", None)
    class_map = ClassMap.of(names, getattr(model, "class_index", None)) if names else None
    return _ModelInfo(class_map, seen=functools.reduce(SeenImages.union, (run.seen for run in runs), SeenImages()))


def _parse_layout(layout: Mapping[str, Any]) -> LayoutSettings:
    for name in layout:
        checks.choice("argument", name, LAYOUT_SETTINGS)
    return LayoutSettings.from_values(Request.parse(layout))


def _parse_severities(severities: Sequence[int]) -> list[int]:
    if not isinstance(severities, Sequence) or isinstance(severities, str):
        raise TypeError(f"severities must be a list, got {severities!r}")
    return list(dict.fromkeys(checks.integer("severities", severity, 1, 5) for severity in severities))


def _opener(info: _ModelInfo, runtime: Runtime, skip_unreadable: bool, new_groups: bool) -> EvalDataOpener:
    results = info.results
    return EvalDataOpener(
        runtime=runtime,
        skip_unreadable=skip_unreadable,
        decode_options=info.preprocessing.decode_options if info.preprocessing else None,
        seen=info.seen,
        new_groups=new_groups,
        train_layout=LayoutSettings.from_values(results.settings.to_dict() if results else {}),
        train_summary=results.data if results else None,
        task=info.task,
    )


def _preparers(
    preprocessing: Preprocessing | None, preprocess: Any, decode_options: DecodeOptions
) -> tuple[Prepare, Prepare]:
    """Return how to prepare images as they come, and how to prepare those that have been cropped already."""
    if preprocessing and not preprocess:
        return preprocessing, msgspec.structs.replace(preprocessing, crop=1.0)
    prepare = functools.partial(_decode_and_preprocess, preprocess, decode_options)
    return prepare, prepare


def _decode_and_preprocess(preprocess: Any, decode_options: DecodeOptions, image: Any) -> Tensor:
    pixels = as_image(image, decode_options)
    return as_image(preprocess(pixels)) if preprocess else pixels


def _match_classes(
    info: _ModelInfo, predictor: Predictor, test: ImageSet, prepare: Prepare, runtime: Runtime
) -> tuple[ClassMap | None, list[str]]:
    if info.class_map is not None or not test.classes:
        return info.class_map, []
    if not test.digests:  # A Dataset's own order of classes is the one that its user trained with.
        return ClassMap.of(test.classes), []
    return infer_class_map(predictor, EvalLoader(test, prepare), runtime)


def _restrict(predictor: Predictor, images: ImageSet, num_outputs: int, restrict_classes: bool) -> list[str]:
    """Restrict the predictor to the data's classes if that was asked for, and return a note on the choice."""
    images.task.check_labels(images.labels, num_outputs)
    present = np.flatnonzero(images.class_counts()).tolist()
    if checks.flag("restrict_classes", restrict_classes):
        predictor.allowed_classes = present
        return [f"The model may predict only the data's {len(present):,} classes, of its {num_outputs:,}."]
    if len(present) == num_outputs:
        return []
    return [
        f"The model may predict all {num_outputs:,} of its classes, although the data holds {len(present):,}. "
        "To allow only those, as for ImageNet-R, pass --restrict-classes."
    ]


def _validation_images(
    data: ImageDataset, test: ImageSet, validation: Any, is_needed: bool, opener: EvalDataOpener
) -> ImageSet | None:
    """Return the images to fit a temperature on: those given, or else if it is needed the validation split."""
    if validation is None:
        if not is_needed or not {"val", "test"} <= data.splits.keys():
            return None
        return without_copies_of(data.splits["val"], test)
    splits = opener.open(validation, LayoutSettings()).splits
    images = splits.get("val") or splits.get("train")
    if images is None or len(without_copies_of(images, test)) < len(images):
        raise ValueError("validation must hold images of its own, with none of those that are scored")
    return images


def _averaged(corrupters: Mapping[str, Corrupter]) -> list[str]:
    """Beside all of the benchmark's 15 corruptions, the held-out ones stay out of the means."""
    not_held_out = [name for name in corrupters if name not in HELD_OUT]
    return not_held_out if set(not_held_out) == set(BENCHMARK) else list(corrupters)
