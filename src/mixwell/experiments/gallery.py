"""Collect the images that a report shows, while the data is at hand."""

import warnings
from collections.abc import Mapping
from pathlib import PurePath

import torch
from torch import nn

from mixwell.data.dataset import ImageSet
from mixwell.models.classifier import Classifier
from mixwell.models.heat_maps import NoGradientError, heat_maps
from mixwell.report.examples import augmented_examples, to_pil, to_thumbnail
from mixwell.report.mistakes import most_confident_mistakes, most_confident_successes, suspected_label_errors
from mixwell.report.overlay import overlay
from mixwell.rng import seeded_global_rngs
from mixwell.runs import RunDir, RunKey
from mixwell.runs.records import Gallery, HeatMaps, Thumbnail
from mixwell.runs.scores import Predictions
from mixwell.training.spec import ModelSpec, RunSpec

_NUM_EXAMPLES = 6


def make_gallery(
    models: Mapping[RunDir, ModelSpec], runs: Mapping[RunDir, RunSpec], earlier: Gallery | None = None
) -> Gallery:
    """Collect every run's mistakes, and what each method does to some training images.

    `models` holds every run. A method that none of `runs` has keeps its examples from the `earlier` gallery.
    """
    examples = {}
    for run_dir, run in runs.items():
        if run.method_spec.name not in examples:
            examples[run.method_spec.name] = _examples(run, run_dir)

    predictions = {run_dir: run_dir.read_test_outcomes()._replace(log_odds=None) for run_dir in models}
    task = next(iter(models.values())).dataset.task  # All models share the data.
    suspects = suspected_label_errors(list(predictions.values()), task)
    test_images: dict[str, dict[int, Thumbnail]] = {model.name: {} for model in models.values()}
    for run_dir, model in models.items():
        test = model.scored_splits["test"]
        mistakes = most_confident_mistakes(predictions[run_dir], task.strata(test.labels))
        for row in {*mistakes.tolist(), *suspects.tolist()} - test_images[model.name].keys():
            test_images[model.name][row] = _thumbnail(model, row)
    return Gallery(examples=(earlier.examples if earlier else {}) | examples, test_images=test_images)


def with_heat_maps(gallery: Gallery, model: ModelSpec, run_dir: RunDir, key: RunKey) -> Gallery:
    """Add one run's heat maps, over its most confident mistakes and correct predictions."""
    test, classes, predictions = model.scored_splits["test"], model.dataset.classes, run_dir.read_test_outcomes()
    successes = most_confident_successes(predictions, test.strata, len(classes)).tolist()
    rows = [*most_confident_mistakes(predictions, test.strata).tolist(), *successes]
    if not rows:
        return gallery
    explained = [_class_to_explain(predictions, test, row) for row in rows]
    pixels = torch.stack([test.read(row, model.preprocessing) for row in rows])
    network, settings = model.restore_network(run_dir), model.settings
    classifier = Classifier(network, classes, model.preprocessing, settings.mean, settings.std)
    try:
        maps = heat_maps(classifier, pixels / 255, torch.tensor(explained), exclusive=not test.task.is_multi_label)
    except (NoGradientError, RuntimeError) as error:  # The user's own network may do anything, and has been trained.
        warnings.warn(f"The report has no heat maps: {error}", stacklevel=2)
        return gallery
    overlays = {
        row: to_thumbnail(overlay(to_pil(image), heat_map), classes[index])
        for row, image, heat_map, index in zip(rows, pixels, maps, explained, strict=True)
    }
    thumbnails = gallery.test_images[model.name] | {row: _thumbnail(model, row) for row in successes}
    return Gallery(
        examples=gallery.examples,
        test_images=gallery.test_images | {model.name: thumbnails},
        heat_maps=HeatMaps(run=key, overlays=overlays),
    )


def _class_to_explain(predictions: Predictions, test: ImageSet, row: int) -> int:
    """Return a class that was predicted wrongly; or else one that was missed; or else the image's rarest."""
    predicted, true = test.task.class_indices(predictions.predicted[row]), test.task.class_indices(test.labels[row])
    wrong = [index for index in predicted if test.task.indicators(test.labels[[row]], range(index, index + 1)) == 0]
    missed = [index for index in true if index not in predicted]
    return (wrong or missed or [int(test.strata[row])])[0]


def _thumbnail(model: ModelSpec, row: int) -> Thumbnail:
    test = model.scored_splits["test"]
    return to_thumbnail(to_pil(test.read(row, model.preprocessing)), "/".join(PurePath(test.names[row]).parts[-2:]))


def _examples(run: RunSpec, run_dir: RunDir) -> list[Thumbnail]:
    """Augment one training image from each of a few classes. A method that attacks a network gets the trained one."""
    model = run.model
    sample = model.dataset.splits["train"].sample(500, seed=0)
    first_rows: dict[int, int] = {}
    for row, stratum in enumerate(sample.task.strata(sample.labels).tolist()):
        first_rows.setdefault(stratum, row)
    rows = list(dict.fromkeys([*first_rows.values(), *range(len(sample))]))[:_NUM_EXAMPLES]
    images = torch.stack([sample.read(row, model.preprocessing) for row in rows])
    network: nn.Module
    if run.settings.views:  # Its makers of views take turns.
        methods, network = run.view_makers, nn.Identity()
    else:
        methods, network = [run.method], model.restore_network(run_dir).eval()
    with seeded_global_rngs(0, torch.device("cpu")):
        by_method = [
            augmented_examples(
                method,
                network,
                images,
                torch.from_numpy(sample.labels[rows]),
                model.dataset.classes,
                multi_label=sample.task.is_multi_label,
                mean=run.settings.mean,
                std=run.settings.std,
                generator=torch.Generator().manual_seed(1),
            )
            for method in methods
        ]
    return [to_thumbnail(*by_method[index % len(methods)][index]) for index in range(len(rows))]
