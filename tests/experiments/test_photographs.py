"""The defaults for photographs, on small random networks that stand in for the pretrained ones."""

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from helpers import write_classes
from safetensors.torch import load_file

import mixwell as mw

QUIET = {"progress": False, "epochs": 1, "workers": 0, "device": "cpu", "image_size": 72}
SCORING = {"corruptions": ["contrast"], "samples": 2}


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    create = timm.create_model

    def small(name, pretrained, **arguments):
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            if "convnext" in name:
                return create(name, **arguments, depths=(1, 1, 1, 1), dims=(8,) * 4)
            if "dinov2" in name:
                return create(name, **arguments, depth=4, embed_dim=24)
            return create(name, **arguments, layers=(1, 1, 1, 1), channels=(8,) * 4)

    monkeypatch.setattr(timm, "create_model", small)
    monkeypatch.setattr("mixwell.experiments.members.DEFAULT_METHODS", ("none", "cutout"))
    monkeypatch.setattr("mixwell.experiments.members.DEFAULT_ON_CACHED_VIEWS", ("none", "cutout", "augmax"))
    monkeypatch.setattr("mixwell.data.folds.DEFAULT_NUM_FOLDS", 2)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("photos"), count=6, size=(70, 80))


def methods_and_models(results):
    return [(run["method"], run["model"].partition(".")[0]) for run in results["runs"]]


def test_train_augments_and_its_head_goes_with_the_model(photos, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    results = mw.train(photos, **QUIET | {"epochs": 20})
    assert methods_and_models(results) == [("maxup", "dinov2-convnext-160")]
    assert results["runs"][0]["accuracy"] == 1
    assert mw.train(photos, device="cpu")["runs"] == results["runs"]
    assert capsys.readouterr().err.count("Data:") == 1

    model, files = mw.load("runs/maxup"), sorted(photos.glob("*/0.png"))
    images = torch.stack([model.preprocess(file) for file in files])
    [probabilities] = onnxruntime.InferenceSession(mw.export("runs/maxup")).run(
        ["probabilities"], {"images": images.numpy()}
    )
    predictions = mw.predict("runs/maxup", files)
    assert [prediction.label for prediction in predictions] == ["a", "b", "c"]
    expected = [prediction.probabilities[prediction.label] for prediction in predictions]
    assert np.diag(probabilities) == pytest.approx(expected, abs=1e-3)


def test_fine_tuning_starts_from_the_head(photos, tmp_path):
    mw.train(photos, model="dinov2", out=tmp_path / "head", **QUIET)
    more = write_classes(tmp_path / "more", classes=("b", "c", "d", "e"), count=5, size=(70, 80), seed=50)
    results = mw.train(more, model=tmp_path / "head", freeze=False, lr=1e-6, out=tmp_path / "tuned", **QUIET)
    assert [results["settings"][name] for name in ("views", "hidden_units", "cross_validate")] == [0, 256, False]
    before, after = (load_file(tmp_path / name / "model.safetensors") for name in ("head", "tuned"))
    for name in "head.mean", "head.hidden.weight", "transformer.norm.weight":
        torch.testing.assert_close(after[name], before[name], atol=1e-3, rtol=0)
    torch.testing.assert_close(after["head.output.weight"][:2], before["head.output.weight"][1:], atol=1e-3, rtol=0)
    assert not torch.equal(after["transformer.norm.weight"], before["transformer.norm.weight"])


def test_compare_drops_losers_and_fine_tunes_what_needs_the_network(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("mixwell.experiments.screening.clear_losers", lambda scores, *_: list(scores))
    results = mw.compare(photos, flip=True, out=tmp_path, **QUIET | SCORING)
    assert methods_and_models(results) == [("none", "dinov2"), ("cutout", "dinov2"), ("augmax", "dinov2")]
    assert [row["views"] for row in results["methods"]] == [3, 1, 3]
    cautions = " ".join(results["verdict"]["cautions"])
    assert "cutout got one view only" in cautions
    assert "runs no search" in cautions
    again = mw.train(
        photos, config=tmp_path / "cutout/seed-0/settings.json", out=tmp_path.with_name("again"), progress=False
    )
    assert again["runs"][0]["nll"] == pytest.approx(results["runs"][1]["nll"], abs=1e-4)

    monkeypatch.setattr(
        "mixwell.experiments.screening._with_one_view", lambda *_: pytest.fail("the methods were screened again")
    )
    results = mw.compare(photos, methods="cutout,manifold-mixup", seeds=2, out=tmp_path, progress=False)
    assert [(row["name"].partition(".")[0], row["views"], row["seeds"]) for row in results["methods"]] == [
        ("none", 3, 1),
        ("cutout", 1, 2),
        ("augmax", 3, 1),
        ("none@resnet18", None, 2),
        ("manifold-mixup@resnet18", None, 2),
    ]
    assert mw.compare(photos, out=tmp_path, progress=False)["runs"] == results["runs"]


class Stepping(mw.Callback):
    def on_step(self, run, step):
        assert run.network is not None


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"methods": "none,manifold-mixup"}, "manifold-mixup"),
        ({"methods": "none", "callbacks": [Stepping()]}, "the callback Stepping"),
    ],
)
def test_a_new_comparison_is_fine_tuned_if_anything_needs_the_network(settings, cause, photos, tmp_path, capsys):
    results = mw.compare(photos, out=tmp_path, **QUIET | SCORING | settings | {"progress": True})
    assert {model for _, model in methods_and_models(results)} == {"resnet18"}
    assert f"Cached views cannot serve {cause}" in capsys.readouterr().err


def test_without_cached_views_the_frozen_baseline_joins_the_fine_tuned_methods(photos, tmp_path):
    results = mw.compare(photos, views=0, out=tmp_path, **SCORING, epochs=1, progress=False, device="cpu")
    assert methods_and_models(results) == [
        ("none", "resnet18"),
        ("cutout", "resnet18"),
        ("none", "dinov2-convnext-160"),
    ]


def test_half_of_a_shifted_set_selects_and_the_other_half_is_reported(photos, tmp_path):
    night = write_classes(tmp_path / "night", count=4, size=(70, 80), seed=77)
    results = mw.compare(photos, methods="none,cutout", shifted=[night], out=tmp_path / "out", **QUIET | SCORING)
    assert results["runs"][0]["shifted"]["night"]["images"] == 6
    assert "the 6 images of night that were set aside" in results["verdict"]["selection"]
    assert mw.rebuild_report(tmp_path / "out") == results
