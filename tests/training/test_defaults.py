"""The defaults and the recipes."""

import pytest
import torch
from helpers import model_spec, noise

import mixwell as mw
from mixwell.models.build import build_network
from mixwell.models.networks import NETWORKS
from mixwell.models.providers import NetworkConfig, provider_for
from mixwell.training.recipes import RECIPES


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
