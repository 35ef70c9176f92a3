"""Models that users bring."""

import copy
import json
import shutil
import sys

import pytest
import timm
import torch
import torchvision
import transformers
from helpers import TINY, photo, same_tensors, scene, small_net, to_pil, write_classes
from safetensors.torch import save_file
from torch import nn

import mixwell as mw
from mixwell.config import Request
from mixwell.data.preprocessing import Preprocessing
from mixwell.models.finetune import backbone_blocks
from mixwell.models.providers import provider_for
from mixwell.models.providers.base import TrainingData
from mixwell.models.providers.timm import input_of
from mixwell.runs import RunDir

STILL = TINY | {"lr": 1e-12, "epochs": 1}


class Flat(nn.Module):
    """It uses `view`, and reaches into its norm."""

    def __init__(self, classes):
        super().__init__()
        self.conv, self.norm, self.out = nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4), nn.LazyLinear(classes)

    def forward(self, x):
        return {"logits": self.out((self.norm(self.conv(x)) / self.norm.weight.mean()).view(len(x), -1))}


class Starts(mw.Callback):
    def __init__(self):
        self.weights, self.epochs = {}, []

    def on_step(self, run, step):
        self.weights.setdefault((run.method, run.seed), copy.deepcopy(next(run.network.parameters())))

    def on_epoch(self, run, epoch):
        self.epochs.append((run.steps, epoch.epoch))


def test_a_module_is_not_changed_and_every_run_starts_from_it(folder, tmp_path):
    model, starts = small_net(), Starts()
    before = copy.deepcopy(model.state_dict())
    mw.compare(
        folder, model=model, methods="none,augmax", seeds=2, samples=1, callbacks=[starts], out=tmp_path, **STILL
    )
    assert same_tensors(before, model.state_dict())
    assert starts.epochs == [(3, 1)] * 4
    torch.testing.assert_close(list(starts.weights.values()), [model[0].weight] * 4)
    with pytest.raises(ValueError, match="never runs code that a folder names"):
        mw.load(tmp_path)
    assert mw.load(tmp_path / "augmax/seed-0", model=small_net).network[1].running_mean.abs().sum() > 0
    with pytest.raises(ValueError, match="are not those of that run"):
        mw.train(folder, model=small_net(), out=tmp_path / "none/seed-0", **STILL)


def test_a_function_of_awkward_habits(folder, tmp_path):
    results = mw.compare(folder, model=Flat, methods="mixup,augmax", samples=1, out=tmp_path, **TINY | {"lr": 0.01})
    assert results["runs"][1]["protocol"]["dual_norms"] is False
    assert results["runs"][1]["accuracy"] == 1
    assert any("augmax trained without dual norms" in caution for caution in results["verdict"]["cautions"])
    assert mw.predict(tmp_path, folder / "猫/0.png", model=Flat)[0].label == "猫"
    assert mw.export(tmp_path, model=Flat).exists()
    with pytest.raises(ValueError, match="not those of this network"):
        mw.load(tmp_path, model=small_net)


def test_a_head_of_another_size_is_replaced(folder, tmp_path, capsys):
    mw.train(folder, model=(model := small_net(1000)), out=tmp_path, **STILL | {"progress": True})
    assert "the layer '5' with 1,000 outputs, is replaced" in capsys.readouterr().err
    assert model[5].out_features == 1000
    assert mw.load(tmp_path, model=model)(torch.rand(1, 3, 16, 16)).shape == (1, 3)


def test_code_that_a_folder_names_is_never_imported(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_nets.py").write_text("from helpers import small_net as make")
    mw.train(folder, model="my_nets:make", out="run", **STILL)
    assert mw.load("run", model="my_nets:make").classes[2] == "猫"
    del sys.modules["my_nets"]
    for forged in False, True:
        for file in (tmp_path / "run").glob("[sr]e*.json") if forged else ():
            file.write_text(
                json.dumps({key: value for key, value in json.loads(file.read_text()).items() if key != "network"})
            )
        for call in (
            lambda: mw.load("run"),
            lambda: mw.train(folder, out="run"),
            lambda: mw.train(folder, config="run/settings.json", out="again"),
            lambda: mw.train(folder, model="run", out="again"),
        ):
            with pytest.raises(ValueError, match="my_nets:make"):
                call()
    assert "my_nets" not in sys.modules


def test_a_deprecated_timm_name_has_its_successors_weights():
    provider = provider_for("ssl_resnet18")
    assert provider.name == "resnet18.fb_ssl_yfcc100m_ft_in1k"
    assert provider.defaults(Request(), TrainingData("ab", 300, 100)).settings["pretrained"]


def test_a_timm_folder_needs_not_be_there_afterwards(folder, tmp_path):
    source = timm.create_model("test_resnet", num_classes=7)
    timm.models._hub.save_for_hf(source, tmp_path / "m", safe_serialization=True)
    mw.train(folder, model=f"local-dir:{tmp_path / 'm'}", out=tmp_path / "run", **STILL | {"image_size": 32})
    shutil.rmtree(tmp_path / "m")
    torch.testing.assert_close(mw.load(tmp_path / "run").network.layer1[0].conv1.weight, source.layer1[0].conv1.weight)


def test_a_transformers_classifier_with_its_own_preprocessing(folder, tmp_path):
    config = transformers.ViTConfig(
        hidden_size=16, num_hidden_layers=2, num_attention_heads=2, intermediate_size=16, image_size=72, patch_size=24
    )
    (source := transformers.ViTForImageClassification(config)).save_pretrained(tmp_path / "m")
    processor = transformers.ViTImageProcessor(
        size={"height": 72, "width": 72}, image_mean=[0.2, 0.4, 0.6], image_std=[0.3, 0.2, 0.1]
    )
    processor.save_pretrained(tmp_path / "m")
    mw.train(
        folder,
        model=str(tmp_path / "m"),
        method="augmax",
        freeze=1,
        out=tmp_path / "run",
        **STILL | {"image_size": None},
    )
    shutil.rmtree(tmp_path / "m")
    model, image = mw.load(tmp_path / "run"), to_pil(photo(90, 120))
    wanted = processor(image, return_tensors="pt")["pixel_values"]
    torch.testing.assert_close((model.preprocess(image)[None] - model.mean) / model.std, wanted, atol=0.05, rtol=0)
    torch.testing.assert_close(model.network.model.vit(wanted)[0], source.eval().vit(wanted)[0])


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize("size", [(300, 451), (420, 300)])
def test_each_crop_mode_is_timms(mode, size):
    config = {
        "input_size": (3, 96, 96),
        "crop_pct": 0.875,
        "crop_mode": mode,
        "interpolation": "bicubic",
        "mean": (0.4, 0.5, 0.6),
    }
    wanted = timm.data.create_transform(**config, normalize=False)(image := to_pil(photo(*size)))
    assert (Preprocessing.of(input_of(config))(image).int() - wanted).abs().max() <= 2


def test_weights_from_a_file_with_a_summary(folder, tmp_path, capsys):
    source = small_net(5)
    state = {f"module.{key}": value for key, value in source.state_dict().items() if key != "1.bias"}
    torch.save({"epoch": 3, "state_dict": state | {"module.extra": torch.ones(1)}}, tmp_path / "w.pt")
    mw.train(folder, model=small_net, weights=tmp_path / "w.pt", out=tmp_path / "run", **STILL | {"progress": True})
    said = capsys.readouterr().err
    assert "1 missing, and left as new: '1.bias'" in said
    assert "unexpected, and not used: 'extra'" in said
    assert "2 of another shape" in said
    torch.testing.assert_close(mw.load(tmp_path / "run", model=small_net).network[0].weight, source[0].weight)
    save_file(source.state_dict(), tmp_path / "w.safetensors")
    with pytest.raises(ValueError, match="does not hold weights of fast"):
        mw.train(folder, weights=tmp_path / "w.safetensors", out=tmp_path / "b", **STILL)
    torch.save(source, tmp_path / "whole.pt")
    with pytest.raises(ValueError, match="not a file of tensors alone"):
        mw.train(folder, model=small_net, weights=tmp_path / "whole.pt", out=tmp_path / "b", **STILL)


def test_going_on_from_an_earlier_run_never_scores_what_it_has_seen(tmp_path):
    def write(name, numbers, change=lambda image: image, classes="bc"):
        for i in numbers:
            (place := tmp_path / name / classes[i % len(classes)]).mkdir(parents=True, exist_ok=True)
            change(scene(i)).save(place / f"{i}.png")
        return tmp_path / name

    def numbers(run, *splits):
        stored = json.loads((tmp_path / run / "splits.json").read_text())
        return {int(name.rpartition("/")[2][:-4]) for split in splits for name in stored[split]["names"]}

    mw.train(
        write("one", range(40)), method="augmax", model="wrn-40-2", out=tmp_path / "1", **STILL | {"batch_size": 28}
    )
    write("two", range(40), lambda image: image.resize((64, 48)))
    mw.train(write("two", range(40, 70), classes="abc"), model=tmp_path / "1", out=tmp_path / "2", **STILL)
    assert not numbers("1", "train", "val") & numbers("2", "val", "test")
    assert len(numbers("2", "test")) >= 12
    first, second = mw.load(tmp_path / "1"), mw.load(tmp_path / "2")
    torch.testing.assert_close(second.network.head.weight[1:], first.network.head.weight)
    mw.train(write("three", range(100, 130)), model=second, out=tmp_path / "3", **STILL)
    assert mw.evaluate(mw.load(tmp_path / "3"), tmp_path / "one", corruptions=[]).protocol["images"] <= 8


@pytest.mark.parametrize(
    ("make", "count"),
    [
        (lambda: timm.create_model("resnet18"), 8),
        (lambda: timm.create_model("test_vit"), 6),
        (lambda: timm.create_model("convnext_atto"), 12),
        (torchvision.models.resnet18, 8),
        (small_net, 1),
    ],
)
def test_blocks(make, count):
    with torch.device("meta"):
        network = make()
    head = [layer for layer in network.modules() if isinstance(layer, nn.Linear)][-1]
    assert len(backbone_blocks(network, head)) == count


@pytest.mark.parametrize(("freeze", "moved"), [(True, {"fc"}), (1, {"layer4", "fc"})])
@pytest.mark.parametrize("method", ["none", "augmax"])
def test_freezing_moves_nothing_else(folder, tmp_path, freeze, moved, method):
    model = timm.create_model("test_resnet", num_classes=3, zero_init_last=False)
    mw.train(folder, model=model, freeze=freeze, method=method, out=tmp_path, **TINY | {"image_size": 48})
    after = RunDir(tmp_path).read_weights()
    assert {
        key.split(".")[0] for key, tensor in model.state_dict().items() if not torch.equal(tensor, after[key])
    } == moved


class Counted(nn.Module):
    images = 0

    def forward(self, x):
        Counted.images += len(x) * bool(x.any())
        return x


def test_frozen_features_are_computed_once_and_shared(folder, tmp_path):
    model = nn.Sequential(Counted(), *small_net())
    shared = TINY | {"freeze": True, "flip": False, "methods": "none", "samples": 1, "lr": 0.1}
    counts = []
    for name, more in ("a", {}), ("b", {"seeds": 3, "epochs": 9}):
        Counted.images = 0
        results = mw.compare(folder, model=model, out=tmp_path / name, **shared | more)
        counts.append(Counted.images)
    assert counts[1] <= counts[0] + 10  # An epoch's last, short batch is dropped, and the estimate times a few steps.
    again = mw.evaluate(mw.load(tmp_path / "b/none/seed-2", model=model), folder, samples=1)
    assert (again.nll, again.corrupted_nll) == pytest.approx(
        [results["runs"][2][key] for key in ("nll", "corrupted_nll")], abs=1e-4
    )


def test_models_are_crossed_with_methods(folder, tmp_path):
    shared = TINY | {"methods": "none,cutmix", "samples": 1, "out": tmp_path}
    first = mw.compare(folder, model="small", **shared)
    results = mw.compare(folder, models={"small": "small", "tiny": small_net}, **shared)
    assert [(run["method"], run["model"]) for run in results["runs"]] == [
        (m, n) for n in ("small", "tiny") for m in ("none", "cutmix")
    ]
    assert results["runs"][:2] == first["runs"]
    assert (tmp_path / "cutmix@tiny/seed-0/model.safetensors").exists()
    assert results["models"][1]["parameters"] == 201
    assert results["runs"][3]["protocol"]["baseline"] == "none@tiny"
    assert "Robustness against latency" in (tmp_path / "report.html").read_text("utf-8")
    assert r"cutmix@tiny & " in (tmp_path / "results.tex").read_text()
    assert "| cutmix@tiny |" in (tmp_path / "results.md").read_text()
    with pytest.raises(ValueError, match="network of your own, small_net"):
        mw.compare(folder, **shared)


def test_offline_the_message_says_what_to_do(tmp_path, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda name, pretrained, **more: 1 / 0 if pretrained else create(name, **more)
    )
    with pytest.raises(
        ValueError, match=r"hf download timm/vit_small_patch14_dinov2\.lvd142m.*timm/convnext_tiny.*--no-pretrained"
    ):
        mw.train(write_classes(tmp_path / "d", count=4, size=(70, 80)), out=tmp_path / "run", progress=False)


def test_large_weights_are_exported_beside_the_graph(run, tmp_path, monkeypatch):
    monkeypatch.setattr("mixwell.models.export._MAX_FILE_BYTES", 0)
    assert mw.export(run, tmp_path / "m.onnx").stat().st_size < 200_000 < (tmp_path / "m.onnx.data").stat().st_size
