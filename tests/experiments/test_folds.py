"""Cross-validated runs and comparisons. tests/data holds the tests of the folds themselves."""

import json

import numpy as np
import pytest
from helpers import TINY, noise, record_training, same_tensors, small_net, tinted, to_pil
from safetensors.numpy import load_file as load_arrays
from safetensors.torch import load_file

import mixwell as mw
from mixwell.cli.output import print_comparison, print_run
from mixwell.runs import ComparisonDir, RunDir
from mixwell.training.trainer import Trainer

FINE_TUNED = TINY | {"model": small_net, "flip": False}
ON_VIEWS = TINY | {"model": "small", "views": 1, "lr": 0.05}


def write_table(root, labels, images, folds):
    (root / "images").mkdir(parents=True)
    lines = ["file,label,fold"]
    for index, (label, image, fold) in enumerate(zip(labels, images, folds, strict=True)):
        to_pil(image).save(root / f"images/{index}.png")
        lines.append(f"images/{index}.png,{'abc'[label]},{fold}")
    (root / "labels.csv").write_text("\n".join(lines))
    return root


@pytest.fixture
def table(tmp_path):
    rows = np.arange(36)
    return write_table(tmp_path / "data", rows % 3, [tinted(row % 3, row) for row in rows.tolist()], rows // 12)


def test_each_image_is_scored_by_the_model_that_left_it_out(folder, tmp_path):
    results = mw.train(folder, folds=3, out=tmp_path, **FINE_TUNED)
    assert [run["fold"] for run in results["runs"]] == [None, 0, 1, 2]
    splits = json.loads((tmp_path / "splits.json").read_text())
    folds, correct = np.array(splits["train"]["folds"]), load_arrays(tmp_path / "validation.safetensors")["correct"]
    for fold, run in enumerate(results["runs"][1:]):
        rows = np.flatnonzero(folds == fold)
        own = json.loads((tmp_path / f"fold-{fold}/splits.json").read_text())
        assert set(own["train"]["digests"]) == {
            splits["train"]["digests"][row] for row in np.flatnonzero(folds != fold)
        }
        model = mw.load(tmp_path / f"fold-{fold}", model=small_net)
        predictions = mw.predict(model, [splits["train"]["names"][row] for row in rows])
        expected = [model.classes[splits["train"]["labels"][row]] for row in rows]
        assert [guess.label == label for guess, label in zip(predictions, expected, strict=True)] == list(correct[rows])
        assert run["accuracy"] == pytest.approx(correct[rows].mean())
    assert results["runs"][0]["steps"] == 2 * (33 // 8)
    assert results["runs"][0]["protocol"]["images"] == 9


@pytest.mark.parametrize("settings", [FINE_TUNED, ON_VIEWS], ids=["fine-tuned", "cached views"])
def test_a_folds_own_labels_do_not_reach_its_model(settings, tmp_path):
    rows = np.arange(36)
    images, folds = [tinted(row % 3, row) for row in rows.tolist()], rows // 12
    weights = []
    for name, labels in ("true", rows % 3), ("changed", (rows + (folds == 1)) % 3):
        data, out = write_table(tmp_path / name, labels, images, folds), tmp_path / f"{name}-run"
        runs = mw.train(data, folds=3, method="cutmix", out=out, **settings)["runs"]
        assert "temperature" not in runs[2]
        weights.append([load_file(out / f"fold-{fold}/model.safetensors") for fold in range(3)])
    assert [same_tensors(*pair) for pair in zip(*weights, strict=True)] == [False, True, False]


def test_random_labels_score_at_chance_although_they_are_memorised(tmp_path):
    rng = np.random.default_rng(0)
    blocks = [noise(3, 2, 2, seed=row).repeat_interleave(8, 1).repeat_interleave(8, 2) for row in range(90)]
    data = write_table(tmp_path / "data", rng.permutation(90) % 3, blocks, np.arange(90) % 3)
    settings = ON_VIEWS | {"epochs": 60, "batch_size": 60, "lr": 3.0, "weight_decay": 0, "keep_leaks": True}
    run = mw.train(data, folds=3, method="mixup", out=tmp_path / "run", **settings)["runs"][0]
    assert run["history"][-1]["train_accuracy"] > 0.6
    assert run["accuracy"] < 0.48


def test_without_a_test_split_the_scores_are_out_of_fold_and_say_so(table, tmp_path, capsys):
    out = tmp_path / "comparison"
    results = mw.compare(table, folds=3, methods="none,mixup", corruptions=["fog"], samples=8, out=out, **ON_VIEWS)
    assert [(run["method"], run["fold"]) for run in results["runs"]] == [
        *[("none", None), ("mixup", None)],
        *((method, fold) for method in ("none", "mixup") for fold in range(3)),
    ]
    baseline, folds = results["runs"][0], results["runs"][2:5]
    for score in "accuracy", "nll", "corrupted_accuracy":
        assert baseline[score] == pytest.approx(np.mean([fold[score] for fold in folds]), abs=1e-5)
    assert "scaled_ece" not in baseline
    assert "selected on those same images" in results["verdict"]["cautions"][0]
    assert "test images" not in results["verdict"]["detail"]
    assert mw.rebuild_report(out) == results
    assert "36 out-of-fold images" in (out / "report.html").read_text("utf-8")
    print_comparison(ComparisonDir(out).read_results())
    print_run(RunDir(out / "none/seed-0").read_results(), with_scores=True)
    assert "Balanced accuracy on each fold" in capsys.readouterr().out
    assert len(mw.predict(out / "mixup/seed-0/fold-1", table / "images")) == 36  # It stores only its head.
    with pytest.raises(ValueError, match="trained or tuned on"):
        mw.evaluate(mw.load(out), table)


def test_finished_folds_are_not_trained_again(table, tmp_path, monkeypatch):
    mw.train(table, folds=3, out=tmp_path / "whole", **FINE_TUNED | {"model": "small"})
    fit = Trainer.fit
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "fit", lambda self, *more: 1 / (self.run.fold != 2) and fit(self, *more))
        with pytest.raises(ZeroDivisionError):
            mw.train(table, folds=3, out=tmp_path / "resumed", **FINE_TUNED | {"model": "small"})
    trained = record_training(monkeypatch)
    mw.train(table, out=tmp_path / "resumed", progress=False, device="cpu")
    assert trained == ["none, seed 0, fold 2", "none, seed 0"]
    assert same_tensors(*(load_file(tmp_path / name / "model.safetensors") for name in ("whole", "resumed")))


def test_a_model_without_cross_validation_is_compared_on_the_validation_images(folder, tmp_path):
    shared = {"methods": "none", "corruptions": ["fog"], "samples": 2, "out": tmp_path}
    mw.compare(folder, **ON_VIEWS | shared)
    results = mw.compare(folder, models={"small": "small", "tiny": small_net}, **TINY | shared)
    assert [model["settings"]["cross_validate"] for model in results["compared_models"].values()] == [True, False]
    assert f"{results['data']['counts']['val']} validation images" in results["verdict"]["selection"]


def test_a_class_within_one_fold_does_not_spoil_the_temperature(tmp_path):
    labels = np.repeat([0, 1, 2], 12)
    folds = np.where(labels == 2, 0, np.arange(36) % 3)
    data = write_table(
        tmp_path / "data", labels, [tinted(label, row) for row, label in enumerate(labels.tolist())], folds
    )
    results = mw.train(data, folds=3, method="none", out=tmp_path / "run", **ON_VIEWS | {"epochs": 40, "lr": 0.5})
    assert results["runs"][0]["recall"] == [1, 1, 0]
    assert results["runs"][0]["temperature"] == 1  # Every other out-of-fold prediction is correct.
    assert sum("Only one group or fold" in note for note in results["data"]["notes"]) == 1


def test_a_folds_folder_is_a_run_like_any_other(folder, tmp_path):
    mw.train(folder, method="none", out=tmp_path / "run", **ON_VIEWS)
    assert mw.rebuild_report(tmp_path / "run/fold-0")["runs"][0]["fold"] == 0
    mw.train(folder, model=tmp_path / "run/fold-0", method="none", out=tmp_path / "next", **TINY)
    first, second = (load_file(tmp_path / name / "model.safetensors") for name in ("run", "next"))
    assert sum(not same_tensors({key: first[key]}, {key: second[key]}) for key in first) <= 2  # Only the head differs.


def test_pixmix_must_not_blend_one_fold_into_another(table, tmp_path):
    with pytest.raises(ValueError, match="with no cross-validation"):
        mw.train(table, folds=3, method=mw.PixMix(pictures=table / "images"), out=tmp_path / "run", **FINE_TUNED)


@pytest.mark.parametrize("conflict", [{"views": 3, "freeze": False}, {"folds": 2, "cross_validate": False}])
def test_contradictory_settings_are_refused(conflict):
    with pytest.raises(ValueError, match=r"not both|leave out cross_validate"):
        mw.train(**conflict)
