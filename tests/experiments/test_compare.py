import csv
import html
import json
import re
import shutil

import numpy as np
import pytest
import torch
from helpers import TINY, record_training, tinted, write_classes
from msgspec.structs import replace
from torchvision.transforms import v2

import mixwell as mw
from mixwell.evaluation import conditions
from mixwell.evaluation.corruptions import BENCHMARK, HELD_OUT
from mixwell.report.advice import next_commands
from mixwell.runs import ComparisonDir, RunDir
from mixwell.runs.records import Gap, VerdictKind
from mixwell.training.trainer import Trainer

SETTINGS = TINY | {"samples": 6, "options": {"augmix": {"all_ops": True}}}
METHODS = ["none", "cutmix", "augmix"]


@pytest.fixture(scope="module")
def compared(folder, tmp_path_factory):
    out, made, corrupt = tmp_path_factory.mktemp("compare"), [], conditions.corrupt
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(conditions, "corrupt", lambda *a, **k: made.append(a[1]) or corrupt(*a, **k))
        results = mw.compare(folder, methods=METHODS, seeds=2, out=out, **SETTINGS)
    assert len(made) == (15 + 19) * 5  # Once for all six models: test, then validation.
    return out, results


def test_results_csv_and_runs_agree(compared, folder):
    out, results = compared
    assert [(r["method"], r["seed"]) for r in results["runs"]] == [(m, s) for s in (0, 1) for m in METHODS]
    assert results == json.loads((out / "results.json").read_text())
    for entry, row in zip(results["runs"], csv.DictReader((out / "results.csv").read_text().splitlines()), strict=True):
        stored = mw.load(out / entry["method"] / f"seed-{entry['seed']}").result
        for key in "accuracy", "corrupted_accuracy", "ece":
            assert entry[key] == float(row[key]) == stored[key]
    again = mw.evaluate(mw.load(out / "cutmix/seed-1"), folder, samples=6)
    assert again.errors == results["runs"][4]["errors"]
    assert mw.load(out).run == out / results["verdict"]["run"]
    assert results["verdict"]["kind"] != "winner"


def test_the_page(compared):
    out, results = compared
    page = (out / "report.html").read_text("utf-8")
    assert html.unescape(page).index(results["verdict"]["headline"]) < page.index("<table")
    assert "&lt;b&gt;bold" in page
    assert "<b>bold" not in page
    assert "猫" in page
    assert "<script" not in page
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)', page))
    assert "augmix trained with color, contrast, brightness and sharpness" in page
    assert str(out.parent) not in page


def test_finished_runs_are_skipped_and_none_is_dropped(compared, folder, tmp_path, monkeypatch):
    out, trained = shutil.copytree(compared[0], tmp_path / "c"), record_training(monkeypatch)
    results = mw.compare(folder, methods=[*METHODS, "cutout"], seeds=2, out=out, **SETTINGS)
    assert trained == ["cutout, seed 0", "cutout, seed 1"]
    assert results["runs"][:3] == compared[1]["runs"][:3]
    assert mw.compare(folder, methods=METHODS, seeds=2, out=out, **SETTINGS)["runs"] == results["runs"]
    with pytest.raises(ValueError, match="options is"):
        mw.compare(folder, methods=METHODS, out=out, **SETTINGS | {"options": {"augmix": {"all_ops": False}}})


def test_methods_share_their_start_and_their_batches(folder, tmp_path):
    """So Mixup that never mixes is the baseline, to the last bit."""
    results = mw.compare(
        folder,
        methods="none,mixup",
        options={"mixup": {"p": 0}},
        val_fraction=0,
        mean=0,
        std=1,
        samples=2,
        out=tmp_path,
        **TINY,
    )
    plain, mixup = (mw.load(tmp_path / name / "seed-0").network.head.weight for name in ("none", "mixup"))
    assert torch.equal(plain, mixup)
    assert results["verdict"]["method"] is None


def test_stored_settings_repeat_a_comparison(compared, folder, tmp_path):
    out = shutil.copytree(compared[0], tmp_path / "c")
    again = mw.compare(folder, config=out / "settings.json", out=out, progress=False, device="cpu")
    assert again["methods"] == compared[1]["methods"]


def test_an_interrupted_comparison_keeps_its_whole_plan(compared, folder, tmp_path, monkeypatch):
    out, options = shutil.copytree(compared[0], tmp_path / "c"), SETTINGS["options"] | {"cutout": {"size": 3}}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "fit", lambda _, *more: 1 / 0)
        mw.compare(folder, methods=[*METHODS, "cutout"], seeds=2, out=out, options=options, **TINY)
    stored = json.loads((out / "settings.json").read_text())
    assert stored["settings"]["options"] == options
    assert stored["plan"].items() >= {"methods": [*METHODS, "cutout"], "seeds": 2, "samples": 6}.items()


@pytest.mark.parametrize("command", [mw.train, mw.compare])
def test_stored_settings_never_fall_to_the_digits(compared, tmp_path, command):
    with pytest.raises(ValueError, match="name the data too"):
        command(config=compared[0] / "settings.json", out=tmp_path)


def darken(by):
    return lambda image: image // by


def test_users_own_methods_and_variants_compete(folder, tmp_path, monkeypatch):
    def compare(by, **more):
        methods = {"plain": None, "<b>$weak_": mw.Mixup(alpha=0.1), "strong": "mixup(alpha=2)", "mine": darken(by)}
        options = {"mine": {"consistency": 1}}
        return mw.compare(folder, methods=methods, options=options, samples=1, out=tmp_path, **TINY | more)

    results = compare(2)
    assert [run["method"] for run in results["runs"]] == ["plain", "<b>$weak_", "strong", "mine"]
    assert all(
        mw.load(tmp_path / row["folder"] / "seed-0").result["method"] == row["method"] for row in results["methods"]
    )
    assert results["runs"][3]["protocol"]["baseline"] == "plain"
    assert "<b>$" not in (tmp_path / "report.html").read_text("utf-8")
    with pytest.raises(ValueError, match=r"the method 'mine'.*--same-code"):
        compare(3)
    with pytest.raises(ValueError, match="was defined in Python"):
        mw.compare(folder, config=tmp_path / "settings.json", out=tmp_path / "again")
    monkeypatch.setattr(Trainer, "fit", lambda _: pytest.fail("trained again"))
    assert compare(2, same_code=True)["runs"] == results["runs"]


def test_a_callable_repeats_from_the_seed_unless_it_has_its_own_generator(folder, tmp_path):
    for out in "ab":
        mw.train(folder, method=v2.ColorJitter(0.5), out=tmp_path / out, **TINY)
    assert torch.equal(*(mw.load(tmp_path / out).network.head.weight for out in "ab"))
    with pytest.raises(ValueError, match=r"'ColorJitter' is ColorJitter\(brightness=\(0.5, 1.5\)\) there"):
        mw.train(folder, method=v2.ColorJitter(0.6), out=tmp_path / "a", **TINY)
    rng = np.random.default_rng(0)
    mw.train(folder, method={"own": lambda x: x // int(rng.integers(1, 4))}, out=tmp_path / "c", **TINY)
    with pytest.raises(ValueError, match="--same-code"):
        mw.train(folder, method={"own": lambda x: x // int(rng.integers(1, 4))}, out=tmp_path / "c", **TINY)


def test_stored_scores_serve_only_the_same_weights_and_protocol(folder, tmp_path):
    def compare(**more):
        return mw.compare(folder, methods="none", out=tmp_path, **TINY | more)["runs"][0]

    first = compare(samples=1)
    more = compare(samples=9)
    assert all(
        more["protocol"][key]["per_image"] > first["protocol"][key]["per_image"]
        for key in ("corruptions", "val_corruptions")
    )
    run_dir = RunDir(tmp_path / "none/seed-0")
    run_dir.write_weights(run_dir.read_weights() | {"head.bias": torch.tensor([1e4, 0, 0])})
    assert compare()["corrupted_recall"] == [1, 0, 0] != more["corrupted_recall"]
    run_dir.weights_path.unlink()
    for command, where in (mw.compare, {"methods": "none", "out": tmp_path}), (mw.train, {"out": run_dir.path}):
        with pytest.raises(ValueError, match=r"model\.safetensors is gone"):
            command(folder, **where, **TINY)


def test_the_users_own_conditions_and_shifted_images(folder, tmp_path):
    night = write_classes(tmp_path / "night", ["=sum(1)", "<b>bold"], 5, seed=9000)
    for path in (folder / "猫").iterdir():  # Eleven of these were trained or tuned on.
        shutil.copy(path, (night / "猫").mkdir(exist_ok=True) or night / "猫")
    shared = TINY | {"methods": "none", "out": tmp_path / "c", "epochs": 6}
    results = mw.compare(folder, corruptions=["low_light", "spatter"], shifted=[night], **shared)
    [entry], [row] = results["runs"], results["methods"]
    assert list(entry["errors"]) == entry["protocol"]["val_corruptions"]["averaged"] == ["low_light", "spatter"]
    assert entry["shifted"]["night"]["images"] == 6 + 3  # The three that are also test images select nothing.
    assert entry["shifted"]["night"]["notes"][-1] == "Another 4 images of it served to select the method."
    assert "Left out 11" in entry["shifted"]["night"]["notes"][0]
    low, high = row["shifted"]["night"]["balanced_accuracy_interval"]
    assert low < row["shifted"]["night"]["balanced_accuracy"] <= high
    assert "night" in (tmp_path / "c/report.html").read_text("utf-8")
    again = mw.evaluate(mw.load(tmp_path / "c"), folder, corruptions=[], shifted=night).shifted["night"]
    assert again.images == 13
    assert mw.compare(folder, **shared)["runs"] == results["runs"]  # The folder remembers both.
    black = mw.compare(folder, corruptions={"own": torch.zeros_like}, **shared)["runs"][0]["corrupted_accuracy"]
    same = mw.compare(folder, corruptions={"own": torch.clone}, **shared)["runs"][0]["corrupted_accuracy"]
    assert (black, same) == (pytest.approx(1 / 3), entry["accuracy"])
    with pytest.raises(ValueError, match="pass corruptions= again"):
        mw.compare(folder, **shared)


def test_a_method_that_resembles_the_test_does_not_change_how_others_are_judged(folder, tmp_path):
    def scores(name, **more):
        results = mw.compare(
            folder, methods={"none": "none", "robust": "robust", **more}, samples=2, out=tmp_path / name, **TINY
        )
        return {row["method"]: row["val_score"] for row in results["methods"]}

    alone = scores("a")
    joined = scores("b", like=mw.Augmentation(mw.AugMix(all_ops=True), abs, resembles=[*BENCHMARK, *HELD_OUT]))
    assert {name: joined[name] for name in alone} == alone


def test_the_advice_for_a_dataset_is_no_command_line(tmp_path):
    data = [(tinted(k % 3, k), k % 3) for k in range(45)]
    mw.compare(data, methods="none,cutout", corruptions=["contrast"], out=tmp_path, **TINY | {"epochs": 4})
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "mw.compare(..., seeds=" in page
    assert "mixwell compare list" not in page


def test_the_unresembled_mean_weighs_each_condition_alike(compared):
    run = next(run for run in compared[1]["runs"] if run["protocol"]["resembles"])
    errors = [
        e for name, row in run["errors"].items() if name not in run["protocol"]["resembles"] for e in row.values()
    ]
    assert len(errors) == 55
    assert run["unlike_training_accuracy"] == pytest.approx(1 - sum(errors) / 55)


def test_more_seeds_are_suggested_only_for_the_methods_that_could_win(compared):
    results = ComparisonDir(compared[0]).read_results()
    best, close, behind = (row.name for row in results.methods)
    gaps = [
        Gap(against=close, gap=0.02, interval=(-0.01, 0.05), p_value=0.3),
        Gap(against=behind, gap=0.2, interval=(0.1, 0.3), p_value=0.001),
    ]
    verdict = replace(results.verdict, kind=VerdictKind.TIE, name=best, gaps=gaps, more_seeds=4)
    assert next_commands(replace(results, verdict=verdict))[-1].command.endswith(f"--seeds 4 --methods {best},{close}")
    [only] = next_commands(replace(results, verdict=replace(verdict, kind=VerdictKind.TRIVIAL)))
    assert only.command.startswith("mixwell check ")
