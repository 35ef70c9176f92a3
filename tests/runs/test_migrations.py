"""What earlier formats stored still opens, resumes and grows.

Never regenerate tests/stored: it stands for users' own folders.
"""

import hashlib
import json
import shutil

import pytest
import torch
from helpers import ROOT, noise, record_training, seeded, small_net

import mixwell as mw
from mixwell.experiments import prepare_data
from mixwell.runs.migrations import upgrade
from mixwell.runs.records import Results
from mixwell.runs.storage import read_record, to_json_dict

STORED = ROOT / "tests/stored/format-1"
QUIET = {"progress": False, "device": "cpu"}
COMMAND = QUIET | {"model": "test_efficientnet", "pretrained": False, "image_size": 32, "epochs": 2, "batch_size": 8}
COMMAND |= {"optimizer": "sgd", "precision": "fp32"}


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy, in a mixwell whose default split has changed since."""
    monkeypatch.setattr(prepare_data, "split_dataset", lambda *_, **__: pytest.fail("the stored split was not kept"))
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    return tmp_path / "stored"


def read(path):
    return json.loads(path.read_text("utf-8"))


def within(old, new):
    if isinstance(old, dict):
        return all(value is None or (key in new and within(value, new[key])) for key, value in old.items())
    return all(map(within, old, new)) and len(old) == len(new) if isinstance(old, list) else old == new


@pytest.mark.parametrize("file", sorted(STORED.parent.rglob("results.json")), ids=lambda file: file.parent.name)
def test_results_open_whole(file):
    stored = read(file) | {"format": None}
    if "network" in stored:  # Format 3 added some logits to the checksum of the initial weights.
        stored["network"]["start"] = stored["network"]["start"][:3]
    assert within(stored, to_json_dict(read_record(file, Results)))


def test_a_finished_run_loads():
    model, images = mw.load(STORED / "finished"), (torch.arange(2 * 3 * 16 * 16) * 37 % 256).view(2, 3, 16, 16) / 255
    assert model.classes == ["a", "b", "c"]
    assert model.temperature == model.result["temperature"]
    wanted = torch.tensor(read(STORED / "finished/expected-logits.json"))
    torch.testing.assert_close(model(images), wanted, atol=1e-3, rtol=1e-3)
    scores = mw.evaluate(model, STORED / "tints", corruptions=[])
    assert scores.protocol["images"] == 9
    assert scores.nll == pytest.approx(model.result["nll"], abs=1e-4)
    assert mw.load(STORED / "comparison").run == STORED / "comparison/none/seed-0"


def test_a_finished_run_gains_what_it_lacked_and_loses_nothing(stored):
    before = read(stored / "finished/results.json")
    results = mw.train("tints", method="augmax", out="finished", **QUIET)
    assert within(before["runs"], results["runs"])
    assert within(before["settings"], results["settings"])
    assert sum(map(sum, results["runs"][0]["confusion"])) == 9
    assert (stored / "finished/report.html").exists()


def test_an_interrupted_run_resumes(stored):
    results = mw.train("tints", method="augmix", out="interrupted", **COMMAND)
    losses = [epoch["loss"] for epoch in results["runs"][0]["history"]]
    assert losses == pytest.approx(read(STORED / "expected-history.json"), rel=0.02)
    assert (
        read(stored / "interrupted/splits.json")["test"]["digests"]
        == read(STORED / "interrupted/splits.json")["test"]["digests"]
    )


def test_a_comparison_gains_methods_and_seeds(stored, monkeypatch):
    trained, before = record_training(monkeypatch), read(stored / "comparison/results.json")
    options = {"options": {"mixup": {"alpha": 0.2}}, "precision": "fp32"}
    mw.train("tints", method="cutout", out="comparison/cutout/seed-0", precision="fp32", **QUIET)
    results = mw.compare("tints", methods="none,mixup,cutout", seeds=2, out="comparison", **options, **QUIET)
    assert trained == ["cutout, seed 0", "none, seed 1", "mixup, seed 1", "cutout, seed 1"]
    assert within(before["settings"], results["settings"])
    assert results["plan"]["samples"] == 4
    for old, new in zip(before["runs"], results["runs"], strict=False):
        assert all(old[key] == new[key] for key in ("accuracy", "temperature", "history"))


@pytest.mark.parametrize("how", ["compare", "train", "config"])
def test_a_stored_robust_run_keeps_its_meaning(tmp_path, monkeypatch, how):
    """The expected losses are those of the same seed under format 2's `robust`."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(STORED / "tints", "tints")
    folder = shutil.copytree(STORED.parent / "format-2/comparison", tmp_path / "robust")
    given = QUIET | {"precision": "fp32"}
    if how == "compare":
        results = mw.compare("tints", methods="robust", seeds=2, out=folder, **given)
    elif how == "train":
        results = mw.train("tints", method="robust", seed=1, out=folder / "robust/seed-1", **given)
    else:
        results = mw.train("tints", config=folder / "robust/seed-0/settings.json", seed=1, out="again", **given)
    losses = [epoch["loss"] for epoch in results["runs"][-1]["history"]]
    assert losses == pytest.approx(read(STORED.parent / "format-2/expected-history.json"), rel=0.02)
    assert results["settings"]["options"] == {"robust": {"prime": 0, "all_ops": False, "depth": [2, 4], "severity": 5}}
    assert results["runs"][-1]["protocol"]["resembles"] == []


def test_a_run_trained_into_a_comparison_takes_the_options_that_compare_will(tmp_path):
    folder, given = (
        shutil.copytree(STORED.parent / "format-2/comparison", tmp_path / "c"),
        QUIET | {"precision": "fp32"},
    )
    for method in "none", "robust+cutmix":
        mw.train(STORED / "tints", method=method, out=folder / method / "seed-0", **given)
    results = mw.compare(STORED / "tints", methods="robust,none,robust+cutmix", out=folder, **given)
    assert [run["protocol"]["resembles"] for run in results["runs"]] == [[], [], []]


@pytest.mark.parametrize(
    ("method", "defined", "is_migrated"),
    [
        ("robust(severity=5)+mixup", {}, True),
        ("cutmix+robust", {}, True),
        ("mine", {"mine": {"text": "robust"}}, True),
        ("robust", {"robust": {"text": "augmix"}}, False),
        ("robust", {"robust": {"text": None}}, False),
        ("augmix", {}, False),
    ],
)
def test_only_the_built_in_robust_is_migrated(method, defined, is_migrated):
    content = {
        "format": 2,
        "settings": {"method": method, "options": {}, "balance": False},
        "definitions": defined,
        "data": {"classes": []},
        "input": {},
    }
    assert bool(upgrade(content, STORED)["settings"]["options"]) is is_migrated


def test_other_data_or_settings_are_still_refused(stored):
    with pytest.raises(ValueError, match="epochs is 2 there and 3 here"):
        mw.train("tints", method="augmix", out="interrupted", **COMMAND | {"epochs": 3})
    (stored / "tints/a/0.png").rename(stored / "tints/b/moved.png")
    with pytest.raises(ValueError, match="other images, labels or splits"):
        mw.train("tints", method="augmix", out="interrupted", **COMMAND)


@pytest.mark.parametrize(("method", "wanted"), read(STORED / "expected-views.json").items())
def test_a_seed_gives_the_same_bytes_as_it_did(method, wanted):
    method = method.replace("robust", "robust(prime=0, all_ops=false, depth=[2, 4])")  # As the changelog says.
    objective = mw.Objective(small_net(), method, num_classes=3, mean=0.5, std=0.25)
    views, targets = objective.views(noise(6, 3, 12, 20), torch.arange(6) % 3, generator=seeded(7))
    pixels = ((torch.cat(views) * 0.25 + 0.5) * 255).round().to(torch.uint8).contiguous()
    content = pixels.numpy().tobytes() + (targets * 1000).round().int().numpy().tobytes()
    assert hashlib.sha256(content).hexdigest()[:16] == wanted


@pytest.mark.parametrize(("change", "message"), [({"format": 99}, "upgrade mixwell"), ({"kind": 3}, "is damaged")])
def test_a_later_format_or_a_damaged_file_is_refused(stored, change, message):
    (file := stored / "finished/settings.json").write_text(json.dumps(read(file) | change))
    with pytest.raises(ValueError, match=message):
        mw.load("finished")


@pytest.fixture
def format_3(tmp_path, monkeypatch):
    """A copy of the folders of format 3, beside their data."""
    monkeypatch.chdir(shutil.copytree(STORED.parent / "format-3", tmp_path / "stored"))
    shutil.copytree(STORED / "tints", "tints")
    return tmp_path / "stored"


def halve(image):
    return image // 2


def test_stored_runs_of_the_users_code_resume_once_it_is_confirmed(format_3):
    given = QUIET | {"model": small_net, "method": halve, "out": "interrupted"}
    with pytest.raises(ValueError, match="your own network 'small_net' and the method 'halve'"):
        mw.train("tints", **given)
    losses = [epoch["loss"] for epoch in mw.train("tints", same_code=True, **given)["runs"][0]["history"]]
    assert losses == pytest.approx(read(format_3 / "expected-history.json"), rel=1e-3)


def test_a_comparison_of_format_3_predicts_and_grows_without_being_scored_again(format_3, monkeypatch):
    before, trained = read(format_3 / "comparison/results.json"), record_training(monkeypatch)
    assert mw.predict("comparison", "tints/b/0.png", model=small_net)[0].label == "b"
    with pytest.raises(ValueError, match="earlier release"):
        mw.rebuild_report("comparison")
    scores = {path: path.read_bytes() for path in format_3.rglob("scores-*")}
    given = QUIET | {"models": {"tiny": small_net, "twin": small_net}, "out": "comparison"}
    results = mw.compare("tints", same_code=True, **given)
    assert {path: path.read_bytes() for path in format_3.rglob("scores-*")} == scores
    assert within(before["runs"], results["runs"])
    assert [row["val_score"] for row in results["methods"]] == pytest.approx(
        [row["val_score"] for row in before["methods"]]
    )
    assert within(before["verdict"]["gaps"], results["verdict"]["gaps"])
    assert mw.rebuild_report("comparison") == results
    mw.compare("tints", methods="none", seeds=2, **given)  # The folder now knows these networks.
    assert trained == ["none, seed 1", "none@twin, seed 1"]


def test_a_stored_class_called_na_stays_a_class(format_3):
    results = mw.train("regions.csv", model=small_net, same_code=True, out="regions", **QUIET)
    assert results["data"]["classes"] == ["EU", "NA", "SA"]
    assert mw.evaluate(mw.load("regions", model=small_net), "regions.csv", corruptions=[]).protocol["images"] == 9


def test_an_unbalanced_comparison_of_format_4_keeps_its_equal_priors_and_its_crop(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED.parent / "format-4", tmp_path / "stored"))
    shutil.copytree(STORED / "tints", "tints")
    for file, expected in read(tmp_path / "stored/expected-probabilities.json").items():
        [prediction] = mw.predict("comparison", file, model=small_net)
        [for_the_data] = mw.predict("comparison", file, model=small_net, priors="data")
        assert prediction.probabilities == pytest.approx(expected, abs=1e-5)
        assert for_the_data.probabilities["rare"] < expected["rare"]
    results = mw.compare("rare.csv", model=small_net, methods="mixup", same_code=True, out="comparison", **QUIET)
    assert [run["protocol"]["priors"] for run in results["runs"]] == ["equal", "equal"]
    assert results["settings"]["crop"]
    assert results["input"]["whole_from"] == 1.6


def test_a_comparison_of_format_5_is_rebuilt_and_extended(tmp_path, monkeypatch):
    shutil.copytree(STORED / "tints", tmp_path / "format-1/tints")
    monkeypatch.chdir(shutil.copytree(STORED.parent / "format-5", tmp_path / "stored"))
    before = read(tmp_path / "stored/comparison/results.json")
    rebuilt = mw.rebuild_report("comparison")
    assert within(before["runs"], rebuilt["runs"])
    assert rebuilt["runs"][0]["shifted"]["night"]["images"] == 6
    trained = record_training(monkeypatch)
    results = mw.compare(
        "../format-1/tints", model=small_net, methods="cutout", same_code=True, out="comparison", **QUIET
    )
    assert trained == ["cutout, seed 0"]
    assert [run["nll"] for run in results["runs"][:2]] == [run["nll"] for run in before["runs"]]
    assert [results["settings"][name] for name in ("views", "cross_validate")] == [0, False]


def test_a_run_of_format_6_stays_finished_and_teaches(tmp_path, monkeypatch):
    shutil.copytree(STORED / "tints", tmp_path / "format-1/tints")
    monkeypatch.chdir(shutil.copytree(STORED.parent / "format-6", tmp_path / "stored"))
    before, trained = read(tmp_path / "stored/run/results.json"), record_training(monkeypatch)
    results = mw.train("../format-1/tints", model=small_net, same_code=True, out="run", **QUIET)
    assert within(before["runs"], results["runs"])
    teacher = mw.load("run", model=small_net)
    student = mw.train("../format-1/tints", model=small_net, method="none", teacher=teacher, epochs=1, **QUIET)
    assert student["runs"][0]["protocol"]["teacher"]["accuracy"] == before["runs"][0]["accuracy"]
    assert trained == ["none, seed 0"]
