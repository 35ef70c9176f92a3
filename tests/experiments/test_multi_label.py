"""Multi-label data from a table to an exported file, and operating points from `train` to that file."""

import csv
import json
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import TAGS, TINY, noise, to_pil, write_classes, write_tagged
from PIL import Image
from sklearn import metrics

import mixwell as mw
from mixwell.cli import main
from mixwell.runs import RunDir


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    return write_tagged(tmp_path_factory.mktemp("tagged"), count=96)


@pytest.fixture(scope="module")
def compared(tagged, tmp_path_factory):
    out, settings = tmp_path_factory.mktemp("runs") / "tags", TINY | {"epochs": 5, "model": "small", "lr": 0.3}
    return out, mw.compare(tagged, out=out, methods="none,cutmix", samples=2, val_fraction=0.25, **settings)


def test_the_scores_are_those_of_what_predict_gives(compared):
    out, results = compared
    run = next(run for run in results["runs"] if run["method"] == results["verdict"]["method"])
    test = RunDir(out / results["verdict"]["run"]).read_splits()["test"]
    predictions = mw.predict(out, test.names)
    for index, tag in enumerate(TAGS):
        known = [
            (index in entry, p) for entry, p in zip(test.labels, predictions, strict=True) if -1 - index not in entry
        ]
        truth, probabilities = [is_positive for is_positive, _ in known], [p.probabilities[tag] for _, p in known]
        assert run["per_class"]["auroc"][index] == pytest.approx(metrics.roc_auc_score(truth, probabilities))
        assert run["per_class"]["f1"][index] == pytest.approx(
            metrics.f1_score(truth, [tag in p.labels for _, p in known])
        )
    assert run["mean_average_precision"] > 0.9
    assert run["corrupted_mean_average_precision"] < run["mean_average_precision"]
    assert [] in [prediction.labels for prediction in predictions]
    assert "mean average precision" in results["verdict"]["detail"]
    assert "alanced accuracy" not in (out / "report.html").read_text("utf-8")


def test_evaluate_and_a_rebuilt_report_give_the_same_scores(compared, tagged):
    out, results = compared
    assert mw.evaluate(out / "none/seed-0", tagged, corruptions=[]).macro_f1 == results["runs"][0]["macro_f1"]
    assert mw.rebuild_report(out)["methods"] == results["methods"]


def test_class_folders_can_be_scored_and_the_reverse_is_refused(compared, tagged, run, tmp_path):
    folders = write_classes(tmp_path, TAGS[:2], count=3, seed=5000)
    assert mw.evaluate(compared[0], folders, corruptions=[]).per_class.images == [3, 3, 0]
    with pytest.raises(ValueError, match="is multi-label data, but the model gives each image one class"):
        mw.evaluate(run, tagged)
    with pytest.raises(ValueError, match="priors are the shares of classes that exclude each other"):
        mw.predict(compared[0], tagged, priors="equal")


def test_the_file_decides_as_predict_does_at_an_operating_point(compared, tagged, tmp_path):
    point, files = "red:recall=0.5", sorted(tagged.glob("*.png"))
    file = mw.export(compared[0], tmp_path / "m.onnx", operating_point=point, progress=False)
    expected = [set(prediction.labels) for prediction in mw.predict(compared[0], files, operating_point=point)]
    assert [set(prediction.labels) for prediction in mw.predict(file, files)] == expected
    session = onnxruntime.InferenceSession(file)
    pixels = np.stack([np.asarray(Image.open(path), np.float32).transpose(2, 0, 1) / 255 for path in files])
    [probabilities] = session.run(["probabilities"], {"images": pixels})
    thresholds = json.loads(session.get_modelmeta().custom_metadata_map["thresholds"])
    assert [set(np.array(TAGS)[row]) for row in probabilities > thresholds] == expected
    assert mw.evaluate(file, tagged, corruptions=[]).operating_points[0].label == "red"


def test_an_int8_file_keeps_the_labels(compared, tagged, tmp_path):
    file = mw.export(compared[0], tmp_path / "m.onnx", int8=True, max_loss=0.05, progress=False)
    pairs = zip(mw.predict(file, tagged), mw.predict(compared[0], tagged), strict=True)
    assert np.mean([set(quantised.labels) == set(exact.labels) for quantised, exact in pairs]) > 0.9


def test_the_loader_gives_multi_hot_rows(tagged):
    [(images, labels)] = mw.Loader(tagged, [mw.Resize(16)], batch_size=96)
    assert labels.dtype == torch.float32
    is_known = ~labels.isnan()
    assert (~is_known).sum() == 9
    assert torch.equal(labels[is_known] == 1, (images.amin((2, 3)) >= 100)[is_known])


def test_the_command_line_gives_a_row_for_each_label_or_for_none(compared, tagged, monkeypatch, capsys):
    files = [str(tagged / "8.png"), str(tagged / "7.png")]
    monkeypatch.setattr(sys, "argv", ["mixwell", "predict", str(compared[0]), *files, "--format", "csv"])
    with pytest.raises(SystemExit):
        main()
    rows = list(csv.reader(capsys.readouterr().out.splitlines()))
    assert sorted(row[:2] for row in rows[1:]) == [*([files[1], tag] for tag in TAGS), [files[0], ""]]


@pytest.mark.parametrize("same_views", [False, True])
def test_a_student_learns_every_label_from_a_teacher(compared, tagged, tmp_path, same_views):
    for index in range(16):
        to_pil(noise(3, 16, 16, seed=900 + index)).save(tmp_path / f"{index}.png")
    settings = TINY | {"epochs": 4, "model": "small", "method": "none", "lr": 0.3, "same_views": same_views}
    student = mw.train(tagged, teacher=compared[0], unlabeled=tmp_path, new_groups=True, out=tmp_path / "s", **settings)
    assert student["runs"][0]["mean_average_precision"] > 0.85
    assert student["runs"][0]["protocol"]["teacher"]["mean_average_precision"] > 0.9


def test_cached_views_with_cross_validation(tagged, tmp_path):
    settings = TINY | {"model": "small", "views": 1, "method": "mixup", "folds": 2, "operating_point": "recall=0.8"}
    whole, *folds = mw.train(tagged, out=tmp_path, **settings)["runs"]
    assert [point["label"] for point in whole["operating_points"]] == TAGS
    assert [fold["auroc"] > 0.5 for fold in folds] == [True, True]


def test_an_operating_point_is_the_same_in_training_and_afterwards(tmp_path):
    data, point = write_classes(tmp_path / "d", "ab", count=30), "b:specificity=0.8"
    settings = TINY | {"epochs": 1, "model": "small", "val_fraction": 0.4}
    [asked] = mw.train(data, out=tmp_path / "asked", operating_point=point, **settings)["runs"]
    mw.train(data, out=tmp_path / "plain", **settings)
    later = mw.evaluate(tmp_path / "plain", data, operating_point=point, corruptions=[])
    assert later.operating_points[0].threshold == pytest.approx(asked["operating_points"][0]["threshold"])
    assert asked["operating_points"][0]["specificity"] == asked["recall"][0]
    assert "Operating point" in (tmp_path / "asked/report.html").read_text("utf-8")
    with pytest.raises(ValueError, match="chosen on validation images, and there are none"):
        mw.train(data, out=tmp_path / "none", operating_point=point, **settings | {"val_fraction": 0})
