"""The names and places of runs."""

import pytest

from mixwell.runs import ComparisonDir, RunDir, RunKey, open_folder, open_model_run


@pytest.mark.parametrize(
    ("key", "path", "candidate"),
    [
        (RunKey(model="a", method="mixup", seed=1), "mixup/seed-1", "mixup"),
        (RunKey(model="b", method="none", seed=0), "none@b/seed-0", "none@b"),
    ],
)
def test_a_key_names_a_folder_that_the_comparison_finds(key, path, candidate, run, tmp_path):
    comparison = ComparisonDir(tmp_path)
    run_dir = comparison.run_dir(key, first_model="a")
    assert run_dir.path == tmp_path / path
    assert key.candidate("a") == candidate
    with run_dir.lock():
        run_dir.write_setup(RunDir(run).read_setup())
        assert comparison.started_runs() == []
        run_dir.write_weights({})
    assert comparison.runs_of_model(None if key.model == "a" else key.model) == [run_dir]
    assert comparison.runs_of_model("c") == []
    assert not comparison.holds_other_files
    assert RunDir(tmp_path).holds_other_files


def test_a_folder_opens_as_the_kind_that_it_is(run, tmp_path):
    assert open_folder(run) == open_model_run(run) == RunDir(run)
    with pytest.raises(ValueError, match="not a run folder"):
        open_folder(tmp_path)
