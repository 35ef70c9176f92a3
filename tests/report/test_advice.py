"""Every suggested command is run on the folder that it is suggested for."""

import shlex
import sys
from pathlib import Path

import pytest
from helpers import TINY, record_training, small_net, tinted, to_pil, write_classes
from msgspec.structs import replace

import mixwell as mw
from mixwell.cli import main
from mixwell.report.advice import next_commands, shorten_path
from mixwell.runs import ComparisonDir, RunDir
from mixwell.runs.records import Gap, LongerRun, VerdictKind

QUICK = TINY | {"epochs": 1}
CHEAP = {"corruptions": ["contrast"], "samples": 1}


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Return a function that runs commands in a folder with some images. It takes the names that Python may use."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mixwell.experiments.evaluate.BENCHMARK", ["contrast"])
    write_classes(Path("new-images"), "a", count=1)

    def run_all(commands, **names):
        for _, command in commands:
            if command.startswith("mw."):
                eval(command.replace("...", "data, **arguments"), {"mw": mw, **names})
                continue
            monkeypatch.setattr(sys, "argv", shlex.split(command))
            with pytest.raises(SystemExit) as stop:
                main()
            assert not stop.value.code, command
        return [command.split("(")[0] if command.startswith("mw.") else command.split()[1] for _, command in commands]

    return run_all


def unsettled(folder, behind=(), more_seeds=2):
    """Return a comparison's results, with a tie between its first method and all that are not `behind`."""
    results = ComparisonDir(Path(folder)).read_results()
    first, *others = results.methods
    gaps = [Gap(against=row.name, gap=0.0, interval=[-0.1, 0.1], p_value=1) for row in others]
    gaps = [replace(gap, gap=0.3, interval=[0.2, 0.4]) if gap.against in behind else gap for gap in gaps]
    verdict = replace(results.verdict, kind=VerdictKind.TIE, name=first.name, gaps=gaps, more_seeds=more_seeds)
    verdict = replace(verdict, longer_run=None)
    return replace(results, verdict=verdict)


def test_for_a_run_on_awkward_data(follow):
    data = write_classes(Path("-it's $HOME"), count=6)
    rows = [f"{path.relative_to(data).as_posix()},{path.parent.name},{path.stem < '3'}" for path in data.rglob("*.png")]
    (data / "labels.csv").write_text("\n".join(["file,kind,is_early", *rows]))
    (data / "a/0.png").write_bytes(b"damaged")
    settings = {"label_column": "is_early", "skip_unreadable": True, "model": "helpers:small_net"}
    mw.train(data, out="-my run", **QUICK, **settings)
    assert follow(next_commands(RunDir(Path("-my run")).read_results())) == ["predict", "evaluate"]


def test_for_a_run_on_python_objects(follow):
    data = [(to_pil(tinted(index % 2, index)), index % 2) for index in range(20)]
    mw.train(data, model=small_net, out="run", **QUICK)
    commands = next_commands(RunDir(Path("run")).read_results())
    assert follow(commands, data=data, model=small_net) == ["mw.predict", "mw.evaluate"]


def test_more_seeds_for_the_finalists_of_an_imported_network(follow, folder, monkeypatch):
    methods = {"none": "none", "it's weak": "mixup(alpha=0.1,p=0.5)", "big, black": "cutout"}
    mw.compare(folder, model="helpers:small_net", methods=methods, out="my runs", **QUICK, **CHEAP)
    with_a_comma = next_commands(unsettled("my runs", behind=["it's weak"]))
    assert "--methods" not in with_a_comma[-1].command

    trained = record_training(monkeypatch)
    assert follow(next_commands(unsettled("my runs", behind=["big, black"]))) == ["predict", "compare"]
    assert trained == ["none, seed 1", "it's weak, seed 1"]

    assert "--seeds 10 " in next_commands(unsettled("my runs", more_seeds=470))[-1].command
    results = unsettled("my runs", more_seeds=470)
    with_ten_seeds = replace(results, methods=[replace(row, seeds=10) for row in results.methods])
    assert [purpose for purpose, _ in next_commands(with_ten_seeds)] == ["Classify new images"]
    assert f"compare path/to/{folder.name} --out 'my runs'" in next_commands(results, shorten_path)[-1].command


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        ({"models": "small,helpers:small_net", "methods": "none"}, "compare"),
        ({"model": small_net, "methods": {"none": "none", "mine": lambda image: image // 2}}, "mw.compare"),
    ],
)
def test_more_seeds_with_the_users_own_code(arguments, kind, follow, folder, monkeypatch):
    arguments = arguments | QUICK | CHEAP | {"out": "runs"}
    mw.compare(folder, **arguments)
    trained = record_training(monkeypatch)
    assert follow(next_commands(unsettled("runs")), data=folder, arguments=arguments, model=small_net)[-1] == kind
    assert [label[-6:] for label in trained] == ["seed 1"] * 2


def test_a_longer_run_keeps_the_settings_and_takes_only_the_methods_that_need_it(follow, folder, monkeypatch):
    mw.compare(folder, methods="none,mixup,robust", lr=0.11, out="my runs", **QUICK, **CHEAP)
    results = unsettled("my runs", more_seeds=None)
    longer = LongerRun(methods=["none", "mixup"], epochs=2, seconds=600)
    command = next_commands(replace(results, verdict=replace(results.verdict, longer_run=longer)))[-1]
    assert "about 10.0 min" in command.purpose
    trained = record_training(monkeypatch)
    follow([command])
    assert trained == ["none, seed 0", "mixup, seed 0"]
    settings = ComparisonDir(Path("my runs-2-epochs")).read_setup().settings
    assert (settings.epochs, settings.lr) == (2, 0.11)


@pytest.mark.parametrize(
    ("given", "expected"), [({}, {1 / 8}), ({"max_shift": 0}, {0}), ({"models": "fast,fast-wide"}, {1 / 8})]
)
def test_a_longer_run_shifts_as_a_new_one_would_unless_the_user_chose_the_shift(
    folder, tmp_path, monkeypatch, given, expected
):
    monkeypatch.setattr("mixwell.training.defaults.MIN_LONG_RUN_EPOCHS", 2)
    mw.compare(folder, methods="none", out=tmp_path / "short", **QUICK, **CHEAP, **given)
    mw.compare(folder, config=str(tmp_path / "short/settings.json"), epochs=2, out=tmp_path / "long", progress=False)
    runs = [RunDir(file.parent) for file in (tmp_path / "long").rglob("seed-0/settings.json")]
    assert {run.read_setup().settings.max_shift for run in runs} == expected
