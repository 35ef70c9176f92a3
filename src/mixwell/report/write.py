"""Write the files that people read: the page, and a comparison's tables."""

from collections import defaultdict

import numpy as np

from mixwell.checks import Array
from mixwell.report import exports, page
from mixwell.report.mistakes import (
    ShownImage,
    most_confident_mistakes,
    most_confident_successes,
    suspected_label_errors,
)
from mixwell.runs import ComparisonDir, RunDir
from mixwell.runs.records import Gallery, Results, RunResult
from mixwell.runs.scores import Predictions
from mixwell.task import TASKS, stored_labels


def write_report(folder: RunDir | ComparisonDir, results: Results) -> None:
    """Write the report of a folder with these results. It details the recommended run, or else the first."""
    runs_by_name: dict[str, list[RunResult]] = defaultdict(list)
    if isinstance(folder, RunDir):
        run_dirs = [folder]
        runs_by_name[results.settings.method] = results.runs[:1]
    else:
        folder.write_tables(csv=exports.csv(results), markdown=exports.markdown(results), latex=exports.latex(results))
        run_dirs = [folder.run_dir(key, results.first_model) for key in results.members]
        for key, result in zip(results.members, results.runs, strict=False):  # Any folds come last.
            runs_by_name[key.candidate(results.first_model)].append(result)
    shown = results.shown_index
    gallery = folder.read_gallery() or Gallery(examples={}, test_images={})
    images = _images(results, gallery, run_dirs, shown)
    model_files = run_dirs[shown].read_model_files()
    folder.write_report(page.render(results, runs_by_name, results.runs[shown], images, model_files))


def _images(results: Results, gallery: Gallery, run_dirs: list[RunDir], shown: int) -> page.Images:
    task, classes = TASKS[results.data.task], results.data.classes
    labels = stored_labels(results.data, run_dirs[shown].read_splits_as_used()["test"])
    thumbnails = gallery.test_images.get(results.runs[shown].model, {})
    predictions = [run_dir.read_test_outcomes()._replace(log_odds=None) for run_dir in run_dirs]

    heat_maps, strata = gallery.heat_maps, task.strata(labels)
    overlays = heat_maps.overlays if heat_maps and heat_maps.run == results.runs[shown].key else {}

    def show(rows: Array, predicted: Predictions) -> list[ShownImage]:
        return [
            ShownImage(
                thumbnails[row],
                labels=[classes[index] for index in task.class_indices(labels[row])],
                predicted=[classes[index] for index in task.class_indices(predicted.predicted[row])],
                confidence=float(predicted.confidence[row]),
                heat_map=overlays.get(row),
            )
            for row in rows.tolist()
            if row in thumbnails
        ]

    mean_confidence = np.mean([run.confidence for run in predictions], axis=0)
    methods = dict.fromkeys(run.method for run in results.runs)
    return page.Images(
        examples={method: gallery.examples[method] for method in methods if method in gallery.examples},
        mistakes=show(most_confident_mistakes(predictions[shown], strata), predictions[shown]),
        successes=show(most_confident_successes(predictions[shown], strata, len(classes)), predictions[shown])
        if overlays
        else [],
        suspects=show(
            suspected_label_errors(predictions, task), predictions[shown]._replace(confidence=mean_confidence)
        ),
    )
