"""Every flag reaches the function behind its command, with the right value."""

import inspect
from pathlib import Path

import pytest
import torch
import typer
from PIL import Image

import mixwell as mw
from mixwell.cli.commands import app
from mixwell.config import LAYOUT_SETTINGS, Command, Request, settings_of
from mixwell.experiments import check, export
from mixwell.models import lookup
from mixwell.report import preview

LAYOUT = {
    "--table t.csv": {"table": "t.csv"},
    "--images i": {"images": "i"},
    "--path-column p": {"path_column": "p"},
    "--label-column l": {"label_column": "l"},
    "--split-column none": {"split_column": "none"},
    "--group-column g": {"group_column": "g"},
    "--class-level 2": {"class_level": 2},
    "--keep-masks": {"keep_masks": True},
    "--na-classes NA,null": {"na_classes": ["NA", "null"]},
    "--label-pattern (.+)_": {"label_pattern": "(.+)_"},
    "--exclude a,b": {"exclude": "a,b"},
    "--exact-labels": {"exact_labels": True},
    "--multi-label": {"multi_label": True},
}
SCORING = {
    "--corruptions fog,snow": {"corruptions": ["fog", "snow"]},
    "--shifted a --shifted b": {"shifted": [Path("a"), Path("b")]},
    "--samples 7": {"samples": 7},
}
TRAINING = LAYOUT | {
    "--val-fraction 0": {"val_fraction": 0},
    "--test-fraction 0.3": {"test_fraction": 0.3},
    "--split-seed 4": {"split_seed": 4},
    "--keep-leaks": {"keep_leaks": True},
    "--new-groups": {"new_groups": True},
    "--no-crop": {"crop": False},
    "--operating-point a:recall=0.9 --operating-point recall=0.8": {"operating_point": ["a:recall=0.9", "recall=0.8"]},
    "--logger mlflow,wandb": {"logger": ["mlflow", "wandb"]},
    "--priors equal": {"priors": "equal"},
    "--skip-unreadable": {"skip_unreadable": True},
    "--model small": {"model": "small"},
    "--no-pretrained": {"pretrained": False},
    "--weights w.pt": {"weights": "w.pt"},
    "--freeze": {"freeze": True},
    "--views 2": {"views": 2},
    "--hidden-units 0": {"hidden_units": 0},
    "--no-cross-validate": {"cross_validate": False},
    "--folds 3": {"folds": 3},
    "--train-blocks 2": {"freeze": 2},
    "--head fc": {"head": ["fc"]},
    "--image-size 64x256": {"image_size": [64, 256]},
    "--mean 0.5": {"mean": [0.5] * 3},
    "--std 0.1,0.2,1": {"std": [0.1, 0.2, 1]},
    "--method mixup(alpha=2)": {"method": "mixup(alpha=2)"},
    "--epochs 3": {"epochs": 3},
    "--minutes 0.5": {"minutes": 0.5},
    "--steps 3,4": {"steps": [3, 4]},
    "--seed 0": {"seed": 0},
    "--batch-size 16": {"batch_size": 16},
    "--no-balance": {"balance": False},
    "--label-smoothing 0.1": {"label_smoothing": 0.1},
    "--no-auto-strength": {"auto_strength": False},
    "--mix-off-epochs 1": {"mix_off_epochs": 1},
    "--ema 0.99": {"ema": 0.99},
    "--no-flip": {"flip": False},
    "--alternate-flip": {"alternate_flip": True},
    "--max-shift 0.25": {"max_shift": 0.25},
    "--min-crop-area 0.5": {"min_crop_area": 0.5},
    "--teacher runs/best": {"teacher": "runs/best"},
    "--unlabeled pile": {"unlabeled": "pile"},
    "--teacher-temperature 4": {"teacher_temperature": 4},
    "--teacher-weight 1": {"teacher_weight": 1},
    "--same-views": {"same_views": True},
    "--optimizer adamw": {"optimizer": "adamw"},
    "--lr 3e-4": {"lr": 3e-4},
    "--head-lr-scale 2": {"head_lr_scale": 2},
    "--momentum 0.5": {"momentum": 0.5},
    "--no-nesterov": {"nesterov": False},
    "--weight-decay 0": {"weight_decay": 0},
    "--schedule step": {"schedule": "step"},
    "--warmup 0.1": {"warmup": 0.1},
    "--milestones 0.5,1": {"milestones": [0.5, 1]},
    "--gamma 0.2": {"gamma": 0.2},
    "--clip-grad 1.5": {"clip_grad": 1.5},
    "--precision bf16": {"precision": "bf16"},
    "--compile": {"compile": True},
    "--config s.toml": {"config": "s.toml"},
    "--recipe augmix": {"recipe": "augmix"},
    "--out o": {"out": "o"},
    "--same-code": {"same_code": True},
    "--device cpu": {"device": "cpu"},
    "--workers 0": {"workers": 0},
}
COMPARING = (
    TRAINING
    | SCORING
    | {
        "--methods none,augmix": {"methods": "none,augmix"},
        "--models a,b": {"models": "a,b"},
        "--seeds 3": {"seeds": 3},
        "--no-drop-losers": {"drop_losers": False},
    }
)


class Called(Exception):
    pass


@pytest.fixture
def intercept(command, monkeypatch):
    """Run a command up to a function, and return the arguments that it gets."""

    def call(owner, name, words):
        def stop(*arguments, **keywords):
            raise Called(arguments, keywords)

        monkeypatch.setattr(owner, name, stop, raising=False)
        with pytest.raises(Called) as called:
            command(*words.split())
        return called.value.args

    return call


def flag_names(name):
    parameters = typer.main.get_command(app).commands[name].params
    return {parameter.opts[0] for parameter in parameters if parameter.param_type_name == "option"}


def names_in(flags):
    return {word.replace("--no-", "--") for words in flags for word in words.split() if word.startswith("--")}


@pytest.mark.parametrize(("name", "flags"), [("train", TRAINING), ("compare", COMPARING)])
def test_each_flag_gives_its_setting_and_no_other(intercept, name, flags):
    assert flag_names(name) - {"--tensorboard", "--released"} == names_in(flags)
    given = {setting for settings in flags.values() for setting in settings}
    assert {setting.name for setting in settings_of(Command(name))} - given == {"options"}
    for words, settings in flags.items():
        arguments, keywords = intercept(mw, name, f"{name} photos {words}")
        assert arguments == ("photos",)
        assert keywords.pop("callbacks") == []
        assert Request.parse(keywords) == settings


@pytest.mark.parametrize("name", ["train", "compare"])
def test_tensorboard(intercept, name):
    _, keywords = intercept(mw, name, f"{name} --tensorboard")
    assert [type(callback) for callback in keywords["callbacks"]] == [mw.TensorBoard]


def test_check(intercept):
    assert flag_names("check") == names_in([*LAYOUT, "--folds", "--keep-leaks"])
    assert names_in(LAYOUT) == {setting.flag for setting in LAYOUT_SETTINGS.values()}
    for words, settings in LAYOUT.items():
        arguments, keywords = intercept(check, "check", f"check photos {words}")
        assert (arguments, Request.parse(keywords)) == (("photos",), settings)


def test_evaluate(intercept, run):
    flags = LAYOUT | SCORING | {"--skip-unreadable": {"skip_unreadable": True}, "--workers 2": {"workers": 2}}
    flags["--new-groups"] = {"new_groups": True}
    others = "--released C --seed 4 --baseline alexnet --restrict-classes --batch-size 3 --device cpu"
    others += " --operating-point a:recall=0.9"
    of_the_model = "--model my:net --class-map map.json"
    assert flag_names("evaluate") == names_in([*flags, others, of_the_model, "--out"])
    parameters = inspect.signature(mw.evaluate).parameters
    (model, data), keywords = intercept(mw, "evaluate", f"evaluate {run} photos {' '.join(flags)} {others}")
    assert (model.run, data) == (run, "photos")
    assert keywords.keys() <= parameters.keys()
    taken = [
        keywords.pop(name) for name in ("released", "seed", "baseline", "restrict_classes", "batch_size", "progress")
    ]
    assert keywords.pop("operating_point") == ["a:recall=0.9"]
    assert taken == [Path("C"), 4, "alexnet", True, 3, True]
    assert Request.parse(keywords) == {name: value for settings in flags.values() for name, value in settings.items()}
    assert intercept(lookup, "open_classifier", f"evaluate r d {of_the_model}") == (
        ("r", Path("map.json"), "my:net"),
        {},
    )


@pytest.mark.parametrize("words", ["evaluate {run} photos", "predict {run} a.png"])
def test_the_device_is_used(intercept, run, words, monkeypatch):
    monkeypatch.setattr(f"mixwell.cli.{words.split()[0]}.choose_device", torch.device)
    (model, _), _ = intercept(mw, words.split()[0], f"{words.format(run=run)} --device meta")
    assert model.mean.device.type == "meta"


def test_predict(intercept, run, monkeypatch):
    others = "--top 2 --priors a,b=3,c=0.5 --min-accuracy 0.9 --skip-unreadable --batch-size 4"
    assert flag_names("predict") == names_in([others, "--model --format --device --operating-point --explain"])
    monkeypatch.setattr("mixwell.models.predict.describe_probabilities", lambda *_: [])
    (_, files), keywords = intercept(mw, "predict", f"predict {run} a b {others}")
    assert files == [Path("a"), Path("b")]
    assert keywords.pop("priors") == {"a,b": 3, "c": 0.5}
    assert keywords == {"top": 2, "batch_size": 4, "min_accuracy": 0.9, "skip_unreadable": True}
    assert intercept(mw, "load", "predict r a --model my:net") == ((Path("r"),), {"model": "my:net"})


def test_export(intercept):
    words = "export r --out m.onnx --model my:net --int8 --max-loss 0.02 --data d --unlabeled u --operating-point o"
    arguments, keywords = intercept(export, "export_run", words)
    del keywords["progress"]
    assert keywords.pop("operating_point") == ["o"]
    assert arguments == (Path("r"), Path("m.onnx"))
    assert keywords == {"model": "my:net", "int8": True, "max_loss": 0.02, "data": "d", "unlabeled": Path("u")}


def test_preview(intercept, command):
    command("preview", "--methods", "none", "--size", 8, "--out", "sheet.jpg")
    assert Image.open("sheet.jpg").format == "JPEG"
    called = intercept(preview, "method_sheet", "preview a.jpg --methods mixup --size 32 --seed 5")
    assert called == (([Path("a.jpg")], "mixup"), {"size": 32, "seed": 5})
    called = intercept(preview, "corruption_sheet", "preview --corruptions --severity 5 --size 32 --seed 5")
    assert called == (([],), {"severity": 5, "size": 32, "seed": 5})


def test_a_list_of_numbers_names_its_flag(command):
    assert "--mean must be numbers" in command("train", "--mean", "grey", status=1).err
