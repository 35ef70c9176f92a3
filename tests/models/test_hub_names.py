"""Names and folders of timm and transformers, and the input that each model expects."""

import pytest
import timm
import torch
import transformers
from helpers import photo, to_pil

from mixwell.data.preprocessing import Preprocessing
from mixwell.models.providers import NetworkConfig, provider_for
from mixwell.models.providers.processors import measure_processor


@pytest.mark.parametrize(
    ("name", "arguments", "crop", "mode"),
    [
        ("Levit", {}, 0.875, "center"),
        ("ConvNext", {"size": {"shortest_edge": 224}}, 0.875, "center"),
        ("ConvNext", {"size": {"shortest_edge": 384}}, 1, "squash"),
        ("PoolFormer", {}, 224 / 248, "center"),
        ("DeiT", {}, 0.875, "squash"),
        ("CLIP", {}, 1, "center"),
        ("Bit", {"size": {"shortest_edge": 256}}, 0.875, "center"),
        ("Bit", {"size": {"height": 256, "width": 256}, "do_center_crop": False}, 1, "squash"),
        ("MobileViT", {"size": {"shortest_edge": 288}}, 256 / 288, "center"),
        ("EfficientNet", {}, 1, "squash"),
    ],
)
def test_the_input_is_the_processors_own(name, arguments, crop, mode):
    processor = getattr(transformers, f"{name}ImageProcessor")(**arguments)
    measured = measure_processor(processor)
    assert (measured.input.crop, measured.input.mode) == (pytest.approx(crop), mode)

    image = to_pil(photo(400, 300))
    mean, std = torch.tensor([measured.mean, measured.std])[..., None, None]
    normalised = (Preprocessing.of(measured.input)(image) / 255 - mean) / std
    expected = processor(image, return_tensors="pt")["pixel_values"][0]
    assert ((normalised[measured.channels] - expected) * std).abs().mean() < 0.5 / 255


def test_a_processor_that_gives_patches_is_refused():
    with pytest.raises(ValueError, match="does not give the network images"):
        measure_processor(transformers.Siglip2ImageProcessor())


@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "timm/resnet18"])
def test_timms_name_on_the_hub_is_the_timm_model(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "timm").mkdir()  # As in a checkout of timm.
    assert provider_for(name).name == "resnet18.a1_in1k"


def test_a_name_that_this_timm_lacks_is_looked_for_on_the_hub():
    with pytest.raises(ValueError, match=r"hf download timm/newer_net\.in1k"):
        provider_for("timm/newer_net.in1k")


@pytest.mark.parametrize("saved_by", ["timm", "transformers"])
def test_a_timm_folder_needs_no_prefix(saved_by, tmp_path):
    source = timm.create_model("test_resnet", num_classes=7)
    if saved_by == "timm":
        timm.models._hub.save_for_hf(source, tmp_path, safe_serialization=True)
    else:
        fields = {"architecture": "test_resnet", "num_classes": 7, "pretrained_cfg": source.pretrained_cfg}
        wrapper = transformers.TimmWrapperForImageClassification(transformers.TimmWrapperConfig.from_dict(fields))
        wrapper.save_pretrained(tmp_path)
        source = wrapper.timm_model
    network = provider_for(str(tmp_path)).build(NetworkConfig("ab", 32, pretrained=True), load_weights=True)
    assert torch.equal(network.layer1[0].conv1.weight, source.layer1[0].conv1.weight)


def test_a_timm_folder_whose_arguments_are_null(tmp_path, monkeypatch):
    """transformers writes `"model_args": null`, and older releases of timm pass that on as None."""
    timm.models._hub.save_for_hf(timm.create_model("test_resnet"), tmp_path, safe_serialization=True)
    read = timm.models._hub.load_model_config_from_path
    monkeypatch.setattr(timm.models._hub, "load_model_config_from_path", lambda path: (*read(path)[:2], None))
    network = provider_for(str(tmp_path)).build(NetworkConfig("ab", 32, pretrained=False), load_weights=False)
    assert network(torch.zeros(2, 3, 32, 32)).shape == (2, 2)
