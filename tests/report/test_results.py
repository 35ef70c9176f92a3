"""What the commands return in Python: the dict of results.json, and the result of a check."""

import copy
import json
import pickle
import shutil
import sys

import pytest
from helpers import ROOT, write_classes
from IPython.lib.pretty import pretty

import mixwell as mw
from mixwell.report.results import ResultsDict
from mixwell.runs import RunDir

STORED = ROOT / "tests/stored/format-5/comparison"


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    """The results of a folder, and what it stores."""
    out = shutil.copytree(STORED, tmp_path_factory.mktemp("stored") / "comparison")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mixwell.experiments.rebuild.write_report", lambda *_: None)
        results = mw.rebuild_report(out)
    stored = json.loads((out / "results.json").read_text("utf-8"))
    shutil.rmtree(out)
    return results, stored


def test_results_are_still_the_dict(comparison):
    results, stored = comparison
    assert isinstance(results, dict)
    assert results == stored == json.loads(json.dumps(results))
    for copied in pickle.loads(pickle.dumps(results)), copy.deepcopy(results), copy.copy(results):
        assert copied == stored
        assert repr(copied) == repr(results)


def test_results_print_briefly_without_their_folder(comparison):
    results, stored = comparison
    assert str(results) == repr(results) == pretty(results)
    assert len(repr(results).splitlines()) < 20
    assert stored["verdict"]["headline"] in repr(results)
    [row] = [line for line in repr(results).splitlines() if line.startswith("mixup  ")]
    assert row.split()[1] == f"{100 * stored['methods'][1]['balanced_accuracy']:.1f}"


def test_one_run_and_an_edited_dict_print_too():
    one_run = ResultsDict.of(RunDir(STORED / "mixup/seed-0").read_results())
    assert "\nmixup  " in repr(one_run)
    with pytest.raises(ValueError, match="only a comparison"):
        one_run.to_pandas("methods")
    del one_run["runs"]
    assert repr(one_run) == repr(dict(one_run))


def test_the_users_text_is_escaped(comparison):
    results = copy.deepcopy(comparison[0])
    results["methods"][1]["name"] = results["data"]["name"] = results["verdict"]["headline"] = "<script>\x1b"
    assert "<script>" not in results._repr_html_()
    assert results._repr_html_().count(r"&lt;script&gt;\x1b") == 3
    assert "\x1b" not in repr(results)


def test_data_frames(comparison, monkeypatch):
    results, stored = comparison
    runs, methods = results.to_pandas(), results.to_pandas("methods")
    assert list(runs.columns[:3]) == ["method", "model", "seed"]
    assert runs["corrupted_accuracy"].tolist() == [run["corrupted_accuracy"] for run in stored["runs"]]
    assert "history" not in runs
    intervals = methods[["accuracy_low", "accuracy_high"]].to_numpy().tolist()
    assert intervals == [method["accuracy_interval"] for method in stored["methods"]]
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="pip install pandas"):
        results.to_pandas()


def test_a_check_can_be_inspected_and_shown(tmp_path):
    data = write_classes(tmp_path, ["a", "b&c"], 8)
    assert mw.check(data, progress=False).passed
    for index in range(12):
        (data / f"a/bad{index}.png").write_text("no")
    result = mw.check(data, progress=False)
    assert not result.passed
    assert len(result.findings.unreadable) == 12
    assert "  and 2 more\n" in repr(result)
    assert ">b&amp;c<" in result._repr_html_()
    assert result.to_pandas().to_dict() == {"train": {"a": 8, "b&c": 8}}
    with pytest.raises(ValueError, match="check has no setting 'epochs'"):
        mw.check(data, epochs=1)


def test_the_scores_of_evaluate_print_briefly_and_give_a_row_for_each_class(run, folder):
    scores = mw.evaluate(run, folder, corruptions=["contrast"], samples=1)
    assert len(pretty(scores).splitlines()) < 40
    assert "<b>bold" not in scores._repr_html_()
    frame = scores.to_pandas()
    assert frame["class"].tolist() == mw.load(run).classes
    assert frame["auroc"].mean() == pytest.approx(scores.auroc)
