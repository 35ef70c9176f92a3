"""The licence of the weights that training starts from."""

import json

import huggingface_hub
import pytest
import timm
from helpers import TINY, small_net

import mixwell as mw
from mixwell.models.providers import NetworkConfig, provider_for
from mixwell.models.providers.licenses import read_model_card

PRETRAINED = NetworkConfig("ab", 32, pretrained=True)
IMAGENET = "trained on ImageNet, whose non-commercial terms may also apply"
OTHER_DATA = "the terms of its training data may also apply"


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("dinov2-convnext", f"apache-2.0; {IMAGENET}"),
        ("resnet18", f"apache-2.0; {IMAGENET}"),
        ("convnextv2_atto.fcmae", f"cc-by-nc-4.0; {IMAGENET}"),
        ("vit_small_patch14_dinov2", f"apache-2.0; {OTHER_DATA}"),
    ],
)
def test_published_weights_have_their_tag_and_their_data(name, line):
    assert provider_for(name).weights_license(PRETRAINED) == line
    assert provider_for(name).weights_license(PRETRAINED._replace(pretrained=False)) is None


def test_the_users_own_module_has_one_only_if_it_may_hold_timms_weights():
    assert provider_for(small_net).weights_license(PRETRAINED) is None
    network, not_said = timm.create_model("test_resnet"), PRETRAINED._replace(pretrained=False)
    assert provider_for(network).weights_license(not_said) is None
    assert provider_for(network).weights_license(PRETRAINED) == f"apache-2.0; {IMAGENET}"
    network.bn1.running_mean += 1
    assert provider_for(network).weights_license(not_said).startswith("if it holds timm's pretrained weights: apache")


@pytest.mark.parametrize(
    ("card", "line"),
    [
        ("license: mit\ndatasets:\n- imagenet-1k", f"mit; {IMAGENET}"),
        ("license: other\nlicense_name: mine\ndatasets: food101", f"mine; {OTHER_DATA}"),
        ("license: [mit, cc-by-4.0]", f"mit and cc-by-4.0; {OTHER_DATA}"),
        ("license: [", f"unknown (see the source); {OTHER_DATA}"),
    ],
)
def test_a_model_card_is_read(card, line, tmp_path):
    (tmp_path / "README.md").write_text(f"---\n{card}\n---\nA model.")
    assert read_model_card(str(tmp_path)).describe("the source") == line


def test_a_run_inherits_it_from_the_run_that_it_starts_from(folder, tmp_path):
    timm.models._hub.save_for_hf(timm.create_model("test_resnet"), tmp_path / "net", safe_serialization=True)
    (tmp_path / "net/README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    run = tmp_path / "run"
    results = mw.train(folder, model=f"local-dir:{tmp_path / 'net'}", out=run, **TINY | {"epochs": 1, "image_size": 32})
    line = f"cc-by-nc-4.0; {IMAGENET}"
    assert results["weights_license"] == line
    assert provider_for(run).weights_license(PRETRAINED) == line
    assert provider_for("test_resnet", str(run / "model.safetensors")).weights_license(PRETRAINED) == line

    settings = json.loads((run / "settings.json").read_text())  # Now as an earlier format stored a timm name.
    del settings["weights_license"], settings["network"]
    settings["settings"]["model"] = "test_resnet.r160_in1k"
    (run / "settings.json").write_text(json.dumps(settings))
    assert provider_for(run).weights_license(PRETRAINED) == f"apache-2.0; {IMAGENET}"


def test_a_card_is_read_from_the_hubs_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    repository, commit = tmp_path / "models--someone--net", "0" * 40
    files = {"refs/main": commit, f"snapshots/{commit}/README.md": "---\nlicense: mit\n---\n"}
    for name, text in files.items():
        (repository / name).parent.mkdir(parents=True)
        (repository / name).write_text(text)
    assert read_model_card("someone/net").tag == "mit"
    assert read_model_card("someone/else").tag is None
