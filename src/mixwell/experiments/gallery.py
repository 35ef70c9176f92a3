"""Collect the images that a report shows, while the data is at hand."""

from collections.abc import Mapping
from pathlib import PurePath

import torch
from torch import nn

from mixwell.report.examples import augmented_examples, to_pil, to_thumbnail
from mixwell.report.mistakes import most_confident_mistakes, suspected_label_errors
from mixwell.rng import seeded_global_rngs
from mixwell.runs import RunDir
from mixwell.runs.records import Gallery, Thumbnail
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
            name = "/".join(PurePath(test.names[row]).parts[-2:])
            test_images[model.name][row] = to_thumbnail(to_pil(test.read(row, model.preprocessing)), name)
    return Gallery(examples=(earlier.examples if earlier else {}) | examples, test_images=test_images)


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
