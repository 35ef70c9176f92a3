"""The defaults and the recipes."""

import pytest
import torch
from helpers import model_spec, noise

import mixwell as mw
from mixwell.config import Request
from mixwell.methods.spec import MethodSpec
from mixwell.models.build import build_network
from mixwell.models.networks import NETWORKS
from mixwell.models.providers import NetworkConfig, default_model, provider_for
from mixwell.training.recipes import RECIPES
from mixwell.training.run_length import default_epochs
from mixwell.training.spec import RunSpec


def test_a_mixer_that_would_never_mix_is_refused(folder, tmp_path):
    with pytest.raises(ValueError, match="mixup would never mix"):
        mw.train(folder, method="mixup", epochs=2, mix_off_epochs=2, out=tmp_path, progress=False)


@pytest.mark.parametrize("recipe", RECIPES)
def test_each_recipe_takes_a_few_steps(tmp_path, recipe):
    data = [(noise(3, 16, 16, seed=i), i % 2) for i in range(8)]
    size = 32 if recipe == "cutmix" else 16
    results = mw.train(
        data, recipe=recipe, steps=[2], batch_size=4, image_size=size, lr=1e-3, out=tmp_path, progress=False
    )
    assert results["runs"][0]["method"] == RECIPES[recipe]["method"]
    assert results["runs"][0]["history"][0]["loss"] > 0
    assert mw.load(tmp_path)(torch.rand(1, 3, size, size)).shape == (1, 2)


@pytest.mark.parametrize(
    ("name", "parameters", "dubin"),
    [("wrn-40-2", 2_243_546, 12), ("resnet-18", 11_173_962, 6), ("resnext-29", 6_807_882, 6)],
)
def test_the_papers_networks(name, parameters, dubin):
    with torch.device("meta"):
        assert sum(p.numel() for p in NETWORKS[name](10).parameters()) == parameters
        network = build_network(
            provider_for(name),
            NetworkConfig("abcdefghij", 32),
            trainable_blocks=None,
            dual_norms=True,
            load_weights=False,
        )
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
    model = model_spec(data, model="resnet18")
    settings, preprocessing = model.settings, model.preprocessing
    assert (settings.model, settings.pretrained, settings.mean) == ("resnet18.a1_in1k", True, [0.485, 0.456, 0.406])
    assert (preprocessing.size, preprocessing.crop, settings.optimizer) == (224, 0.95, "adamw")
    with pytest.raises(ValueError, match="Did you mean 'resnet50'"):
        model_spec(data, model="resnet500")


@pytest.mark.parametrize(
    ("minimum", "steps_per_epoch", "pretrained", "epochs"),
    [(10, 367, False, 10), (10, 72, False, 50), (10, 1, False, 100), (5, 20, True, 20), (5, 1000, True, 5)],
)
def test_the_default_length_follows_the_steps(minimum, steps_per_epoch, pretrained, epochs):
    assert default_epochs(minimum, steps_per_epoch, 3600, pretrained=pretrained) == epochs


def test_few_images_get_a_long_run_with_more_decay_and_larger_shifts(folder):
    long, short = model_spec(folder).settings, model_spec(folder, epochs=5).settings
    assert (long.epochs, long.weight_decay, long.max_shift) == (100, 0.1, 1 / 8)
    assert short.max_shift < 1 / 8


@pytest.mark.parametrize(
    ("method", "settings", "alpha"),
    [
        ("mixup", {"epochs": 29}, 0.2),
        ("trivialaugment+mixup", {"epochs": 1}, 0.2),
        ("mixup", {"epochs": 30}, 1),
        ("mixup", {"minutes": 1}, 1),
        ("mixup", {"epochs": 1, "auto_strength": False}, 1),
        ("mixup(p=0.5)", {"epochs": 1}, 1),
        ("mixup", {"epochs": 1, "options": {"mixup": {"p": 0.5}}}, 1),
        (mw.Mixup(), {"epochs": 1}, 1),
    ],
)
def test_only_a_method_without_options_is_milder_in_a_short_run(folder, method, settings, alpha):
    run = RunSpec.of(model_spec(folder, **settings), MethodSpec.of(method))
    assert run.method.setting_values("alpha") == {alpha}
    assert run.setup.traits.short_run_methods == ([] if alpha == 1 else ["mixup(alpha=0.2)"])


@pytest.mark.parametrize(
    ("num_images", "settings", "model"),
    [(1999, {}, "fast"), (4000, {}, "fast-wide"), (4000, {"minutes": 1}, "fast"), (10_000, {}, "fast")],
)
def test_a_few_thousand_small_images_get_the_wider_network(num_images, settings, model):
    assert default_model(32, num_images, Request(settings), comparing=True) == model
