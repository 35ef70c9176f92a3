"""Settings from recipes, files and keywords."""

import inspect

import msgspec
import pytest
from helpers import resolved_settings

import mixwell as mw
from mixwell.config import LAYOUT_SETTINGS, Command, settings_of
from mixwell.experiments.request import read_request
from mixwell.runs import RunDir


def train_request(**keywords):
    return read_request(keywords, Command.TRAIN, "data")


def test_flags_override_the_file_which_overrides_the_recipe(tmp_path):
    file = tmp_path / "s.toml"
    file.write_text('\ufeffrecipe = "augmix"\nlr = 0.3\nseed = 1\n[options.augmix]\nseverity = 5\n', "utf-8")
    request = train_request(config=file, seed=2, minutes=3, model=None)
    assert (request["model"], request["lr"], request["seed"], request.get("epochs")) == ("wrn-40-2", 0.3, 2, None)
    assert request["options"] == {"augmix": {"severity": 5, "consistency": 12}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epocs = 3", "Did you mean 'epochs'"),
        ("[options.mixup]\nalhpa = 1", "Did you mean 'alpha'"),
        ("[options.mixp]\nalpha = 1", "Did you mean 'mixup'"),
        ("[mixup]\nalpha = 1", r"under \[options.mixup\]"),
        ("[options.mixup]\nalpha = -1", "alpha must be"),
        ('flip = "no"', "flip must be True or False, got 'no'"),
        ("epochs = 0", "epochs must be a whole number, at least 1, got 0"),
        ("epochs = 1.5", "epochs must be a whole number"),
        ("momentum = 1", "momentum must be a number, at least 0 and under 1, got 1"),
        ("lr = inf", "lr must be finite"),
        ('optimizer = "adam"', "one of adamw, muon, sgd, got 'adam'. Did you mean 'adamw'"),
        ("steps = [3, 0]", "steps must be a list in which each is a whole number, at least 1"),
        ("options = 3", "a table for each method"),
        ("epochs = 1\nminutes = 1", "not both"),
        ("epochs = ", "not valid TOML"),
    ],
)
def test_bad_files(tmp_path, text, message):
    (file := tmp_path / "s.toml").write_text(text)
    with pytest.raises((ValueError, TypeError), match=message):
        mw.train(config=file, out=tmp_path / "run")


def test_stored_steps_stand_only_for_the_run_that_took_them(tmp_path, run):
    timed = resolved_settings(minutes=1, steps=[5, 4])
    RunDir(tmp_path).write_setup(msgspec.structs.replace(RunDir(run).read_setup(), settings=timed))
    file = tmp_path / "settings.json"
    assert train_request(config=file, seed=1, method="none")["steps"] == [5, 4]
    for change in {"method": "augmix"}, {"batch_size": 4}, {"model": "wrn-40-2"}:
        request = train_request(config=file, **change)
        assert (request.get("steps"), request["minutes"]) == (None, 1)


def test_stored_choices_do_not_carry_over_to_another_model(run):
    request = train_request(config=run / "settings.json", model="resnet50")
    assert (*request["method"], request["epochs"]) == ("augmax", 6)
    assert not request.keys() & {"lr", "pretrained"}


def test_a_setting_of_the_other_command_is_refused():
    with pytest.raises(ValueError, match="seeds is a setting of compare, not of train"):
        mw.train(seeds=3)


@pytest.mark.parametrize(
    ("function", "settings"),
    [
        (mw.train, settings_of(Command.TRAIN)),
        (mw.compare, settings_of(Command.COMPARE)),
        (mw.evaluate, LAYOUT_SETTINGS.values()),
    ],
)
def test_every_setting_is_a_documented_keyword(function, settings):
    for setting in settings:
        assert setting.name in inspect.signature(function).parameters
        assert f"\n    {setting.name}: " in function.__doc__
    assert "Returns:" in function.__doc__
