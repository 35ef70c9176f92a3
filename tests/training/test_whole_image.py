"""The network sees the whole image, unless someone asked for a crop."""

import numpy as np
import pytest
from helpers import model_spec, noise, small_net

import mixwell as mw
from mixwell.config import Command
from mixwell.experiments.request import read_request
from mixwell.training.recipes import RECIPES


def bars(height, width, count=24):
    """Dark noise. In class 1, the first eighth of the columns is white."""
    data = [(noise(3, height, width, seed=index, high=100), index % 2) for index in range(count)]
    for image, label in data:
        image[:, :, : label * width // 8] = 255
    return data


def shows_bar(images):
    return (images.float().mean((1, 2)).amax(1) > 200).numpy()


def test_a_bar_at_the_edge_is_learnt(tmp_path):
    results = mw.train(bars(32, 48, 120), out=tmp_path / "run", epochs=3, batch_size=16, progress=False)
    assert results["runs"][0]["accuracy"] == 1
    assert "the whole image" in results["data"]["understood"]["Input"]


@pytest.mark.parametrize(
    "settings", [{"model": small_net}, {"model": "resnet18", "pretrained": False}, {"freeze": False}]
)
def test_training_and_scoring_see_the_edges_of_photographs(settings):
    model = model_spec(bars(96, 144), image_size=96, **settings)
    for images, labels in (model.train_loader[0], model.eval_loader("test")[0]):
        assert np.array_equal(shows_bar(images), labels.numpy() == 1)
    assert not model.settings.flip


def test_a_crop_that_was_asked_for_is_described():
    model = model_spec(bars(96, 144), model=small_net, image_size=96, crop=True)
    described = model.data_summary.understood["Input"]
    assert not shows_bar(model.eval_loader("test")[0][0]).any()
    assert "leaves out 33% of the width and 0% of the height" in described
    assert "training crops 35% to 100% of the area" in described


def test_a_named_pretrained_model_keeps_its_own_crop_unless_told_otherwise():
    data, settings = bars(96, 144), {"model": "resnet18.a1_in1k", "image_size": 96}
    assert "leaves out 37% of the width and 5%" in model_spec(data, **settings).data_summary.understood["Input"]
    assert "the whole image" in model_spec(data, crop=False, **settings).data_summary.understood["Input"]


def test_training_crops_can_be_asked_for_alone():
    model = model_spec(bars(96, 144), model=small_net, image_size=96, min_crop_area=0.1)
    images, labels = model.train_loader[0]
    assert shows_bar(images).sum() < labels.sum()
    assert model.preprocessing.sees_whole(96, 144)


def test_recipes_ask_for_their_flips():
    assert all(recipe["flip"] for recipe in RECIPES.values())
    assert model_spec(bars(16, 16), alternate_flip=True).settings.flip


def test_no_crop_also_ends_the_training_crops_of_a_settings_file(tmp_path):
    (tmp_path / "cropped.toml").write_text("crop = true\nmin_crop_area = 0.35")
    request = read_request({"config": str(tmp_path / "cropped.toml"), "crop": False}, Command.TRAIN, None)
    assert "min_crop_area" not in request
