import csv
import json
import re
import shutil

import pytest
import torch
from helpers import TINY

import mixwell as mw
from mixwell.evaluation import suites
from mixwell.training import run

SETTINGS = TINY | {"samples": 6, "options": {"augmix": {"all_ops": True}}}
METHODS = ["none", "cutmix", "augmix"]


@pytest.fixture(scope="module")
def compared(folder, tmp_path_factory):
    out, made, corrupt = tmp_path_factory.mktemp("compare"), [], suites.corrupt
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(suites, "corrupt", lambda *a, **k: made.append(a[1]) or corrupt(*a, **k))
        results = mw.compare(folder, methods=METHODS, seeds=2, out=out, **SETTINGS)
    assert len(made) == 19 * 5  # Once, for all six models.
    return out, results


def test_results_csv_and_runs_agree(compared, folder):
    out, results = compared
    assert [(r["method"], r["seed"]) for r in results["runs"]] == [(m, s) for s in (0, 1) for m in METHODS]
    assert results == json.loads((out / "results.json").read_text())
    for entry, row in zip(results["runs"], csv.DictReader((out / "results.csv").read_text().splitlines()), strict=True):
        own = mw.load(out / entry["method"] / f"seed-{entry['seed']}").result
        for key in "accuracy", "corrupted_accuracy", "ece":
            assert entry[key] == float(row[key]) == own[key]
    again = mw.evaluate(mw.load(out / "cutmix/seed-1"), folder, samples=6)
    assert again.errors == results["runs"][4]["errors"]
    assert mw.load(out).run == out / results["verdict"]["run"] and results["verdict"]["kind"] != "winner"


def test_the_page(compared):
    out, results = compared
    page = (out / "report.html").read_text("utf-8")
    assert page.index(results["verdict"]["headline"]) < page.index("<table")
    assert "&lt;b&gt;bold" in page and "<b>" not in page and "猫" in page and "<script" not in page
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)', page))
    assert "augmix trained with color, contrast, brightness and sharpness" in page and str(out.parent) not in page


def test_finished_runs_are_skipped_and_none_is_dropped(compared, folder, tmp_path, monkeypatch):
    out, trained, fit = shutil.copytree(compared[0], tmp_path / "c"), [], run.fit
    monkeypatch.setattr(run, "fit", lambda job, path: trained.append(job.settings.method) or fit(job, path))
    results = mw.compare(folder, methods=[*METHODS, "cutout"], seeds=2, out=out, **SETTINGS)
    assert trained == ["cutout"] * 2 and results["runs"][:3] == compared[1]["runs"][:3]
    with pytest.raises(ValueError, match="would drop"):
        mw.compare(folder, methods=METHODS, seeds=2, out=out, **SETTINGS)
    with pytest.raises(ValueError, match="options is"):
        mw.compare(folder, methods=METHODS, out=out, **SETTINGS | {"options": {}})


def test_methods_share_their_start_and_their_batches(folder, tmp_path):
    """So Mixup that never mixes is the plain run, to the last bit."""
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
    assert torch.equal(plain, mixup) and results["verdict"]["method"] is None


def test_stored_settings_repeat_a_comparison(compared, folder, tmp_path):
    out = shutil.copytree(compared[0], tmp_path / "c")
    again = mw.compare(folder, config=out / "settings.json", out=out, progress=False, device="cpu")
    assert again["methods"] == compared[1]["methods"]


def test_an_interrupted_comparison_keeps_its_whole_plan(compared, folder, tmp_path, monkeypatch):
    out, options = shutil.copytree(compared[0], tmp_path / "c"), SETTINGS["options"] | {"cutout": {"size": 3}}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(run, "fit", lambda job, path: 1 / 0)
        mw.compare(folder, methods=[*METHODS, "cutout"], seeds=2, out=out, options=options, **TINY)
    stored = json.loads((out / "settings.json").read_text())
    assert stored["settings"]["options"] == options
    assert stored["plan"] == {"methods": [*METHODS, "cutout"], "seeds": 2, "samples": 6}


@pytest.mark.parametrize("command", [mw.train, mw.compare])
def test_stored_settings_never_fall_to_the_digits(compared, tmp_path, command):
    with pytest.raises(ValueError, match="name the data too"):
        command(config=compared[0] / "settings.json", out=tmp_path)
