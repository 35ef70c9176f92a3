"""Running a command into a folder that holds earlier work."""

import functools
import json
import shutil
import time

import pytest
from helpers import TINY, record_training, same_tensors, small_net, tinted, write_classes
from torch import nn
from torch.nn import functional
from torchvision.transforms import v2

import mixwell as mw
from mixwell.evaluation.predictor import Predictor
from mixwell.runs import RunDir
from mixwell.training.learner import Learner

QUIET = {"progress": False, "device": "cpu"}
CHEAP = {"corruptions": ["contrast"], "samples": 2}

MODEL_SOURCE = """
import torch

from torch.nn import functional as F

class Net(torch.nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.fc = torch.nn.Linear(3, classes)

    def forward(self, images):
        return self.fc(F.dropout(images.mean((2, 3)), {p}, self.training))

def augment(image):
    return image.flip(-1) if torch.rand(()) < {p} else image
"""


def define(p):
    namespace = {"__name__": "__main__"}
    exec(MODEL_SOURCE.format(p=p), namespace)
    return namespace


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize(("argument", "name"), [("model", "Net"), ("method", "augment")])
@pytest.mark.parametrize(
    "command", [mw.train, functools.partial(mw.compare, **CHEAP, methods=None)], ids=["train", "compare"]
)
def test_edited_code_never_gets_the_old_results(command, argument, name, folder, tmp_path, monkeypatch):
    monkeypatch.setattr("mixwell.experiments.members.DEFAULT_METHODS", ["none"])
    first = command(folder, out=tmp_path, **TINY, **{argument: define(0.0)[name]})
    before, trained = snapshot(tmp_path), record_training(monkeypatch)
    with pytest.raises(ValueError, match=rf"(your own network|the method) '{name}'.*--same-code"):
        command(folder, out=tmp_path, **TINY, **{argument: define(0.8)[name]})
    assert snapshot(tmp_path) == before
    again = command(folder, out=tmp_path, same_code=True, **TINY, **{argument: define(0.0)[name]})
    assert again["runs"] == first["runs"]
    assert trained == []


def with_dropout(rate):
    class Net(nn.Module):
        def __init__(self, classes):
            super().__init__()
            self.fc = nn.Linear(3, classes)

        def forward(self, images):
            return self.fc(functional.dropout(images.mean((2, 3)), rate, self.training))

    return Net


def test_a_rate_from_an_enclosing_function_is_not_missed(folder, tmp_path):
    mw.train(folder, model=with_dropout(0), out=tmp_path, **TINY)
    with pytest.raises(ValueError, match="--same-code"):
        mw.train(folder, model=with_dropout(0.5), out=tmp_path, **TINY)


DROPOUT = 0.0


def with_a_global_rate(classes):
    return small_net(classes).insert(3, nn.Dropout(DROPOUT))


def with_a_hook(classes):
    network = small_net(classes)
    network[2].register_forward_hook(lambda layer, inputs, output: functional.dropout(output, DROPOUT, layer.training))
    return network


@pytest.mark.parametrize("model", [with_a_global_rate, with_a_hook])
def test_nor_is_a_global_constant(model, folder, tmp_path, monkeypatch):
    mw.train(folder, model=model, out=tmp_path, **TINY)
    monkeypatch.setitem(globals(), "DROPOUT", 0.5)
    with pytest.raises(ValueError, match=r"not those of that run|--same-code"):
        mw.train(folder, model=model, out=tmp_path, **TINY)


def test_library_objects_need_no_confirmation_until_they_change(folder, tmp_path):
    def train(p=0.5, **more):
        return mw.train(
            folder, model=small_net, method=v2.RandomApply([v2.RandomInvert(1)], p), out=tmp_path, **TINY | more
        )

    assert train() == train()
    with pytest.raises(ValueError, match="the method 'RandomApply'"):
        train(p=0.9)


def test_same_code_does_not_excuse_a_difference_that_shows(folder, tmp_path):
    mw.train(folder, model=lambda classes: small_net(classes), out=tmp_path, **TINY)
    with pytest.raises(ValueError, match="not those of that run"):
        mw.train(
            folder, model=lambda classes: small_net(classes).append(nn.Tanh()), out=tmp_path, same_code=True, **TINY
        )


def test_the_users_own_corruptions_are_scored_again(folder, tmp_path):
    """This one spares the first batch, which is all that a look at its behaviour would see."""

    def compare(is_harmful):
        def damage(image):
            damage.calls += 1
            return image * 0 if is_harmful and damage.calls > 5 * 9 else image

        damage.calls = 0
        results = mw.compare(folder, methods="none", corruptions=[damage], out=tmp_path, **TINY | {"epochs": 6})
        return results["runs"][0]["corrupted_accuracy"]

    assert compare(is_harmful=False) > compare(is_harmful=True) == pytest.approx(1 / 3)


def test_a_folder_remembers_every_setting(folder, tmp_path, monkeypatch):
    settings = {"label_smoothing": 0.1, "ema": 0.9, "clip_grad": 2.0, "nesterov": False, "split_seed": 3, "seed": 5}
    settings |= {"mix_off_epochs": 1, "precision": "fp32", "schedule": "step", "milestones": [0.5], "gamma": 0.5}
    settings |= {"crop": True, "flip": True, "priors": "equal", "balance": True}
    first = mw.compare(folder, methods="none", seeds=2, out=tmp_path, **TINY, **CHEAP, **settings)
    trained = record_training(monkeypatch)
    assert mw.compare(folder, out=tmp_path, **QUIET)["runs"] == first["runs"]
    results = mw.compare(folder, methods="none,mixup", out=tmp_path, **QUIET)
    assert trained == ["mixup, seed 5", "mixup, seed 6"]
    assert results["settings"] == first["settings"]
    assert RunDir(tmp_path / "mixup/seed-5").read_setup().settings.to_dict().items() >= settings.items()

    results = mw.compare(folder, models="fast,small", seeds=1, methods="none", out=tmp_path, **QUIET)
    added = RunDir(tmp_path / "none@small/seed-5").read_setup().settings
    assert (added.label_smoothing, added.ema, added.optimizer) == (0.1, 0.9, "sgd")


def test_a_run_remembers_its_method_and_its_seed(run, folder, tmp_path):
    results = mw.train(folder, out=shutil.copytree(run, tmp_path / "run"), **QUIET)
    assert results["runs"] == json.loads((run / "results.json").read_text())["runs"]


def test_finalists_get_more_seeds_and_the_others_stay(folder, tmp_path, monkeypatch):
    methods = {"none": "none", "weak": "mixup(alpha=0.1)", "mine": lambda image: image // 2, "robust": "robust"}
    first = mw.compare(folder, methods=methods, out=tmp_path, **TINY, **CHEAP)
    examples, trained = json.loads((tmp_path / "gallery.json").read_text())["examples"], record_training(monkeypatch)
    results = mw.compare(folder, methods="none,robust", seeds=3, out=tmp_path, **QUIET)
    assert trained == ["none, seed 1", "robust, seed 1", "none, seed 2", "robust, seed 2"]
    assert {row["name"]: row["seeds"] for row in results["methods"]} == {"none": 3, "weak": 1, "mine": 1, "robust": 3}
    assert results["runs"][:4] == first["runs"]
    assert len(results["verdict"]["gaps"]) == 3
    assert any("3 for “none”, 1 for “weak”" in caution for caution in results["verdict"]["cautions"])
    assert json.loads((tmp_path / "gallery.json").read_text())["examples"] == examples
    assert "1 to 3 seeds" in (tmp_path / "results.md").read_text("utf-8")

    results = mw.compare(folder, corruptions=["fog"], out=tmp_path, **QUIET)
    assert len(trained) == 4
    assert [list(run["errors"]) for run in results["runs"]] == [["fog"]] * 8

    mw.compare(folder, methods="weak", seeds=2, out=tmp_path, **QUIET)  # The folder knows that name.
    assert trained[4:] == ["weak, seed 1"]
    with pytest.raises(ValueError, match=r"'mine'.* was defined in Python"):
        mw.compare(folder, seeds=2, out=tmp_path, **QUIET)


def test_the_models_that_a_command_leaves_out_stay(folder, tmp_path, monkeypatch):
    mw.compare(folder, models="fast,small", methods="none", out=tmp_path, **TINY, **CHEAP)
    trained = record_training(monkeypatch)
    for models in ({"models": "small"}, {"model": "small"}, {"models": "small,fast", "seeds": 1}):
        results = mw.compare(folder, out=tmp_path, **QUIET, **{"seeds": 2} | models)
        assert [(run["model"], run["seed"]) for run in results["runs"]] == [("fast", 0), ("small", 0), ("small", 1)]
    assert trained == ["none@small, seed 1"]
    with pytest.raises(ValueError, match="model is 'fast' there and 'fast-wide' here"):
        mw.compare(folder, model="fast-wide", out=tmp_path, **QUIET)


class Interrupt(mw.Callback):
    def on_epoch(self, run, epoch):
        raise KeyboardInterrupt


def trained_settings(comparison):
    return {
        path.parent.parent.name: RunDir(path.parent).read_setup().settings
        for path in comparison.glob("*/*/settings.json")
    }


def test_runs_that_had_not_started_keep_their_settings(folder, tmp_path):
    given = (
        TINY
        | CHEAP
        | {"models": "small,fast", "methods": "none,mixup", "lr": 0.02, "options": {"mixup": {"alpha": 0.05}}}
    )
    mw.compare(folder, out=tmp_path / "whole", **given)
    with pytest.raises(KeyboardInterrupt):
        mw.compare(folder, out=tmp_path / "broken", callbacks=[Interrupt()], **given)
    mw.compare(folder, out=tmp_path / "broken", **QUIET)
    assert trained_settings(tmp_path / "broken") == trained_settings(tmp_path / "whole")
    assert trained_settings(tmp_path / "broken")["mixup@fast"].options == {"mixup": {"alpha": 0.05}}


def test_an_addition_resumes_and_more_seeds_go_to_every_method(folder, tmp_path, monkeypatch):
    mw.compare(folder, models={"a": "small", "b": "fast"}, methods="none", out=tmp_path, **TINY, **CHEAP)
    with pytest.raises(KeyboardInterrupt):
        mw.compare(folder, model="b", methods="cutout", out=tmp_path, callbacks=[Interrupt()], **QUIET)
    trained = record_training(monkeypatch)
    mw.compare(folder, out=tmp_path, **QUIET)
    assert trained == ["cutout@b, seed 0"]
    results = mw.compare(folder, seeds=2, out=tmp_path, **QUIET)
    assert {row["name"]: row["seeds"] for row in results["methods"]} == dict.fromkeys(
        ["none", "cutout", "none@b", "cutout@b"], 2
    )


def test_a_model_is_added_with_its_own_settings_and_stored_settings_repeat_each(folder, tmp_path):
    mw.compare(folder, model="small", methods="none", out=tmp_path / "a", **TINY, **CHEAP)
    mw.compare(folder, models="fast", epochs=1, lr=0.1, out=tmp_path / "a", **QUIET)
    settings = trained_settings(tmp_path / "a")
    assert [(settings[name].optimizer, settings[name].epochs) for name in ("none", "none@fast")] == [
        ("sgd", 2),
        ("muon", 1),
    ]
    for out in "ab":
        mw.compare(folder, config=tmp_path / "a/settings.json", out=tmp_path / out, **QUIET)
        assert trained_settings(tmp_path / out) == settings


def test_a_name_means_one_method_on_every_model(folder, tmp_path):
    mw.compare(folder, model="small", methods={"mine": "cutout"}, out=tmp_path, **TINY, **CHEAP)
    with pytest.raises(ValueError, match="'mine' is cutout there and mixup here"):
        mw.compare(folder, models="fast", methods={"mine": "mixup"}, out=tmp_path, **QUIET)


def test_a_run_trained_apart_does_not_change_what_the_folder_remembers(folder, tmp_path):
    first = mw.compare(folder, methods="none", out=tmp_path, **TINY, **CHEAP)
    mw.train(folder, method="cutout", epochs=1, out=tmp_path / "cutout/seed-0", **QUIET)
    assert mw.compare(folder, out=tmp_path, **QUIET)["runs"] == first["runs"]


def test_the_table_of_predictions_is_the_users_to_edit(folder, tmp_path):
    first = mw.compare(folder, methods="none,mixup", out=tmp_path, **TINY, **CHEAP)
    (tmp_path / "none/seed-0/predictions.csv").write_text("sorted, and saved by a spreadsheet")
    assert mw.compare(folder, out=tmp_path, **QUIET)["methods"] == first["methods"]
    assert (tmp_path / "none/seed-0/predictions.csv").read_text().startswith("sorted")


def test_each_image_is_scored_once(folder, tmp_path, monkeypatch):
    """The validation images are also predicted after each epoch, and for the temperature."""
    counts, call = [], Predictor.__call__
    monkeypatch.setattr("mixwell.experiments.compare.measure_model", lambda model: None)
    monkeypatch.setattr("mixwell.experiments.compare.seconds_left", lambda *_: 0)
    monkeypatch.setattr("mixwell.experiments.compare._finish", lambda _: {})
    monkeypatch.setattr(Predictor, "__call__", lambda self, images: counts.append(len(images)) or call(self, images))
    mw.compare(folder, methods="none", corruptions=["contrast"], samples="all", out=tmp_path, **TINY)
    assert sum(counts) == (9 + 3) * (1 + 5) + 3 * (2 + 1)


class SlowBackbone(nn.Module):
    """It takes one second of the test's clock for each image."""

    now = 0.0

    def forward(self, images):
        SlowBackbone.now += len(images)
        return images.mean((2, 3))


@pytest.mark.parametrize(
    ("share_for_features", "flip"), [(0.05, False), (0.5, False), (0.85, False), (1.5, False), (0.7, True)]
)
def test_a_timed_baseline_on_a_frozen_backbone_keeps_to_its_time(share_for_features, flip, tmp_path, monkeypatch):
    data = {"train": [(tinted(i % 2, i), i % 2) for i in range(320)], "test": [(tinted(0, 999), 0)]}
    seconds, step = 320 / share_for_features, Learner.step

    def slow_step(self, *arguments):
        SlowBackbone.now += seconds / 400
        return step(self, *arguments)

    monkeypatch.setattr(Learner, "step", slow_step)
    monkeypatch.setattr(time, "perf_counter", lambda: SlowBackbone.now)
    model = nn.Sequential(SlowBackbone(), nn.Linear(3, 2))
    settings = {"model": model, "freeze": True, "flip": flip, "val_fraction": 0, "batch_size": 8, **QUIET}
    results = mw.train(data, minutes=seconds / 60, out=tmp_path / "timed", **settings)
    assert results["runs"][0]["train_seconds"] == pytest.approx(seconds, rel=0.1)
    assert max(results["settings"]["steps"]) - min(results["settings"]["steps"]) <= 2
    mw.train(data, steps=results["settings"]["steps"], out=tmp_path / "again", **settings)
    assert same_tensors(RunDir(tmp_path / "timed").read_weights(), RunDir(tmp_path / "again").read_weights())


def test_remembered_test_conditions_can_be_dropped(folder, tmp_path):
    night, out = write_classes(tmp_path / "night", ("=sum(1)", "<b>bold", "猫"), seed=5), tmp_path / "out"
    mw.compare(folder, methods="none", shifted=[night], out=out, **CHEAP, **TINY)
    shutil.rmtree(night)
    with pytest.raises(ValueError, match=r"'night' cannot be used.*--shifted none"):
        mw.compare(folder, out=out, **QUIET)
    [run] = mw.compare(folder, shifted=["none"], corruptions=["default"], out=out, **QUIET)["runs"]
    assert not run.get("shifted")
    assert len(run["errors"]) == 15


def test_a_run_resumes_under_a_torch_that_prints_its_layers_differently(folder, tmp_path, monkeypatch):
    first = mw.train(folder, model=small_net, out=tmp_path, **TINY)
    monkeypatch.setattr(nn.BatchNorm2d, "extra_repr", lambda self: "another text")
    with pytest.raises(ValueError, match="are not those of that run"):
        mw.train(folder, model=small_net, out=tmp_path, same_code=True, **TINY)
    monkeypatch.setattr("torch.__version__", "2.99.0")
    assert mw.train(folder, model=small_net, out=tmp_path, same_code=True, **TINY)["runs"] == first["runs"]
