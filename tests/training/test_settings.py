import math

import msgspec
import pytest
import torch
from helpers import noise

import mixwell as mw
from mixwell.distributed import Runtime, World
from mixwell.models.building import build_network
from mixwell.models.networks import NETWORKS
from mixwell.models.providers import provider_for
from mixwell.progress import Progress
from mixwell.runs import store
from mixwell.runs.records import Setup
from mixwell.runs.settings import Settings
from mixwell.training import config
from mixwell.training.optimizers import lr_factor
from mixwell.training.preparing import prepare
from mixwell.training.recipes import RECIPES


def gather(given, file, recipe):
    return config.gather(given, config.Config.read(file, "data"), recipe).settings


def test_flags_override_the_file_which_overrides_the_recipe(tmp_path):
    (file := tmp_path / "s.toml").write_text(
        '\ufeffrecipe = "augmix"\nlr = 0.3\nseed = 1\n[options.augmix]\nseverity = 5\n', "utf-8"
    )
    settings, _, model = config.gather({"seed": 2, "minutes": 3, "model": None}, config.Config.read(file, None), None)
    assert (model, settings.lr, settings.seed, settings.epochs) == ("wrn-40-2", 0.3, 2, None)
    assert settings.options == {"augmix": {"severity": 5, "consistency": 12}}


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
    setup = msgspec.structs.replace(
        store.read(run / "settings.json", Setup), settings=Settings(minutes=1, steps=[5, 4])
    )
    store.write(file := tmp_path / "settings.json", setup)
    assert gather({"seed": 1, "method": "none"}, file, None).steps == [5, 4]
    for change in {"method": "augmix"}, {"batch_size": 4}, {"model": "wrn-40-2"}:
        assert (gather(change, file, None).steps, gather(change, file, None).minutes) == (None, 1)


def test_a_mixer_that_would_never_mix_is_refused(folder, tmp_path):
    with pytest.raises(ValueError, match="mixup would never mix"):
        mw.train(folder, method="mixup", epochs=2, mix_off_epochs=2, out=tmp_path, progress=False)


def test_schedules():
    assert [lr_factor(p, gather({}, None, "cutout")) for p in (0.29, 0.31, 0.61, 0.81)] == pytest.approx(
        [1, 0.2, 0.04, 0.008]
    )
    assert lr_factor(0.25, gather({}, None, "augmix")) == pytest.approx((1 + math.sqrt(0.5)) / 2)
    assert [lr_factor(p, Settings(schedule="linear", warmup=0.2)) for p in (0.1, 0.2, 0.6)] == pytest.approx(
        [0.5, 1, 0.5]
    )


@pytest.mark.parametrize("recipe", RECIPES)
def test_each_recipe_takes_a_few_steps(tmp_path, recipe):
    data = [(noise(3, 16, 16, seed=i), i % 2) for i in range(8)]
    size = 32 if recipe == "cutmix" else 16
    results = mw.train(
        data, recipe=recipe, steps=[2], batch_size=4, image_size=size, lr=1e-3, out=tmp_path, progress=False
    )
    assert results["runs"][0]["method"] == RECIPES[recipe]["method"] and results["runs"][0]["history"][0]["loss"] > 0
    assert mw.load(tmp_path)(torch.rand(1, 3, size, size)).shape == (1, 2)


@pytest.mark.parametrize(
    ("name", "parameters", "dubin"),
    [("wrn-40-2", 2_243_546, 12), ("resnet-18", 11_173_962, 6), ("resnext-29", 6_807_882, 6)],
)
def test_the_papers_networks(name, parameters, dubin):
    with torch.device("meta"):
        assert sum(p.numel() for p in NETWORKS[name](10).parameters()) == parameters
        network = build_network(provider_for(name), Settings(), "abcdefghij", weights=False, dual=True)
    assert sum(isinstance(layer, torch.nn.InstanceNorm2d) for layer in network.modules()) == dubin


def test_augmax_on_a_layernorm_network(folder, tmp_path):
    mw.train(
        folder,
        model="test_vit",
        pretrained=False,
        image_size=32,
        method="augmax",
        epochs=1,
        out=tmp_path,
        progress=False,
    )
    assert mw.load(tmp_path)(torch.rand(1, 3, 32, 32)).isfinite().all()


def test_photographs_get_a_pretrained_network_with_its_own_input(tmp_path):
    data = [(noise(3, 100, 110, seed=i), i % 2) for i in range(8)]
    job = prepare(
        data, Settings(), "resnet18", None, runtime := Runtime(torch.device("cpu"), World(), 0, Progress(False))
    )
    settings, preprocessing = job.settings, job.preprocessing
    assert (settings.model, settings.pretrained, settings.mean) == ("resnet18.a1_in1k", True, [0.485, 0.456, 0.406])
    assert (preprocessing.size, preprocessing.crop, settings.optimizer) == (224, 0.95, "adamw")
    with pytest.raises(ValueError, match="Did you mean 'resnet50'"):
        prepare(data, Settings(), "resnet500", None, runtime)
