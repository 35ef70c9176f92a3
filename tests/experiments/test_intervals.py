"""A group is one draw in every interval and promise. Coverage is checked by simulation."""

import contextlib
import re

import numpy as np
import pytest
from helpers import TINY, tinted, to_pil

import mixwell as mw
from mixwell.evaluation.statistics import Estimate
from mixwell.models.threshold import fit_threshold
from mixwell.report.advice import run_headline
from mixwell.runs import RunDir
from mixwell.task import MULTICLASS


def patients(rng, sizes, accuracy):
    """Return each image's patient, and whether it is correct. A patient's images are mostly all right or all wrong."""
    clusters = np.repeat(np.arange(len(sizes)), sizes)
    by_patient = rng.beta(0.3 * accuracy, 0.3 * (1 - accuracy), len(sizes))
    return clusters, rng.random(len(clusters)) < by_patient[clusters]


@pytest.mark.parametrize("accuracy", [0.6, 0.9])
@pytest.mark.parametrize("class_sizes", [(12, 12), (60, 60), (100, 2)])
def test_intervals_cover_the_truth(class_sizes, accuracy):
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        clusters, correct = patients(rng, [12] * sum(class_sizes), accuracy)
        weights = MULTICLASS.balanced_weights(np.repeat([0, 1], class_sizes)[clusters])
        low, high = Estimate.of(correct[None].astype(float), weights, clusters).interval()
        covered.append(low <= accuracy <= high)
    assert np.mean(covered) >= 0.9


@pytest.mark.parametrize("sizes", [[12] * 10, [12] * 120, [1, 2, 3, 40] * 100], ids=["few", "many", "uneven"])
def test_min_accuracy_is_seldom_promised_in_vain(sizes):
    rng, promises = np.random.default_rng(0), 0
    for _ in range(200):
        clusters, correct = patients(rng, sizes, 0.89)
        with contextlib.suppress(ValueError):
            promises += bool(fit_threshold(rng.random(len(sizes))[clusters], correct, 0.9, clusters))
    assert promises <= 10


def test_min_accuracy_is_promised_where_the_groups_support_it():
    clusters, correct = patients(np.random.default_rng(0), [12] * 120, 0.99)
    assert fit_threshold(np.ones(len(correct)), correct, 0.9, clusters).coverage == 1


def write_patients(root, first, count):
    """Each patient has six images. Those of every third patient look like the other class."""
    rows = ["file,label,patient"]
    root.mkdir()
    for patient in range(first, first + count):
        label = patient % 2
        for index in range(6):
            name = f"{6 * patient + index}.png"
            to_pil(tinted(label ^ (patient % 3 == 0), 6 * patient + index)).save(root / name)
            rows.append(f"{name},{'ab'[label]},p{patient}")
    (root / "labels.csv").write_text("\n".join(rows))
    return root


def test_every_command_counts_a_patient_once(tmp_path):
    data, shifted = write_patients(tmp_path / "data", 0, 50), write_patients(tmp_path / "night", 100, 12)
    settings = TINY | {"model": "small", "lr": 0.01, "test_fraction": 0.3, "val_fraction": 0.2, "batch_size": 32}
    scoring = {"shifted": [shifted], "corruptions": ["brightness"], "samples": 1}
    [row] = mw.compare(data, methods="none", out=tmp_path / "out", **settings, **scoring)["methods"]
    run_dir = RunDir(tmp_path / "out/none/seed-0")
    evaluated = mw.evaluate(mw.load(run_dir.path), data, shifted=[shifted], corruptions=[])
    headline = re.search(r"interval ([\d.]+) to ([\d.]+)", run_headline(run_dir.read_results()).detail)

    # If images were the draws, none of these would be wider than 0.26.
    assert float(headline[2]) - float(headline[1]) > 40
    assert np.ptp(row["balanced_accuracy_interval"]) > 0.4
    assert np.ptp(row["shifted"]["night"]["balanced_accuracy_interval"]) > 0.4
    assert np.ptp(evaluated.shifted["night"].balanced_accuracy_interval) > 0.4
    with pytest.raises(ValueError, match="because they come in groups"):
        mw.predict(run_dir.path, shifted, min_accuracy=0.8)
