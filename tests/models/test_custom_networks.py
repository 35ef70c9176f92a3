"""Networks and methods of the user's own, written in ways that ours are not."""

import numpy as np
import pytest
import timm
import torch
import torchvision
from helpers import noise, small_net
from torch import nn

import mixwell as mw
from mixwell.models.finetune import find_output_layers
from mixwell.nn.stages import find_mixing_layers

QUICK = {"epochs": 1, "progress": False}


class HeadFirst(nn.Module):
    def __init__(self, classes, activation=torch.relu):
        super().__init__()
        self.fc, self.activation = nn.Linear(4, classes), activation
        self.body = nn.Sequential(nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)))
        self.unused = nn.Linear(4, classes)

    def forward(self, images):
        self.unused(features := self.activation(self.body(images)).mean((2, 3)))
        return self.fc(features)


def test_freezing_finds_the_head_in_any_order(folder, tmp_path):
    mw.train(folder, model=(given := HeadFirst(7)), freeze=True, out=tmp_path, **QUICK)
    network = mw.load(tmp_path, model=given).network
    assert (network.fc.out_features, network.unused.out_features) == (3, 7)
    assert all(map(torch.equal, network.body.state_dict().values(), given.body.state_dict().values()))
    with pytest.raises(ValueError, match="freeze is True there and 1 here"):
        mw.train(folder, model=given, freeze=1, out=tmp_path, **QUICK)


def test_another_forward_is_another_network(folder, tmp_path):
    mw.train(folder, model=lambda classes: HeadFirst(classes), out=tmp_path, **QUICK)
    with pytest.raises(ValueError, match=r"your own network.*--same-code"):
        mw.train(folder, model=lambda classes: HeadFirst(classes, torch.cos), out=tmp_path, **QUICK)
    other = HeadFirst(3)
    other.body.append(nn.Tanh())
    with pytest.warns(UserWarning, match="are not those"):
        mw.load(tmp_path, model=other)


def test_dual_norms_may_be_there_already(folder, tmp_path):
    mw.train(folder, model=(given := mw.dual_norm(HeadFirst(3))), method="afa", out=tmp_path, **QUICK)
    assert mw.load(tmp_path, model=given)(torch.rand(1, 3, 16, 16)).shape == (1, 3)


def test_a_loaded_run_starts_from_its_weights_in_memory(run, folder, tmp_path):
    model = mw.load(run)
    next(model.parameters()).data.fill_(0.01)
    data = [(noise(3, 16, 16, seed=k), k % 3) for k in range(15)]
    mw.train(data, model=model, freeze=True, out=tmp_path, **QUICK)
    assert (next(mw.load(tmp_path).parameters()) == 0.01).all()


def test_a_second_model_trained_apart_keeps_its_own_recipe(folder, tmp_path):
    mw.compare(folder, methods="none", corruptions=["contrast"], out=tmp_path, **QUICK)
    settings = mw.train(folder, model=HeadFirst, out=tmp_path / "none@mine/seed-0", **QUICK)["settings"]
    assert (settings["optimizer"], settings["lr"]) == ("adamw", 1e-3)


def mirror(weight):
    class Mirror(mw.Method):
        def views(self, batch):
            return batch.replace(views=[batch.views[0], batch.views[0].roll(int(np.random.randint(9)), -1).flip(1)])  # noqa: NPY002

        def loss(self, logits, batch):
            return batch.criterion(logits[0], batch.targets) + weight * mw.js_divergence(*logits), {}

    return Mirror()


def test_an_own_method_repeats_and_is_told_from_its_variant(folder, tmp_path):
    first, second = (mw.train(folder, model=HeadFirst, method=mirror(4), out=tmp_path / out, **QUICK) for out in "ab")
    assert first["runs"][0]["nll"] == second["runs"][0]["nll"]
    with pytest.raises(ValueError, match="--same-code"):
        mw.train(folder, model=HeadFirst, method=mirror(8), out=tmp_path / "a", **QUICK)


@pytest.mark.parametrize(
    "function", [lambda x: (x * 1.1).clamp(0, 1), lambda x: x.flip(-1).clamp(0, 1), lambda x: x / 255]
)
def test_a_function_written_for_floats_does_not_whiten_bytes(function):
    objective = mw.Objective(HeadFirst(2), function, num_classes=2)
    [view], _ = objective.views(noise(2, 3, 16, 16), torch.arange(2))
    assert view.mean() == pytest.approx(0.52, abs=0.05)


def test_a_subclass_keeps_its_loss_in_a_combination():
    class Mine(mw.Augmentation):
        def loss(self, logits, batch):
            return logits[0].sum() * 0 + 99, {}

    objective = mw.Objective(HeadFirst(2), [Mine(abs), "trivialaugment"], num_classes=2)
    assert objective(noise(2, 3, 16, 16), torch.arange(2)).loss == 99


def test_afa_follows_a_method_that_changes_the_targets():
    class Swap(mw.Method):
        def views(self, batch):
            return batch.replace(views=[batch.views[0].flip(0)], targets=batch.targets.flip(0))

    images = noise(2, 3, 16, 16)
    views, _ = mw.Objective(HeadFirst(2), [Swap(), "afa(p=0)"], num_classes=2).views(images, torch.arange(2))
    assert torch.allclose(views[1], images.flip(0) / 255)


def test_a_misspelt_resemblance_is_refused(folder, tmp_path):
    with pytest.raises(ValueError, match="gaussian_noise"):
        mw.train(folder, method=mw.Augmentation(abs, resembles=["gaussian-noise"]), out=tmp_path, **QUICK)


@pytest.mark.parametrize(
    "make",
    [lambda: timm.create_model("regnetx_002"), lambda: timm.create_model("dla46_c"), torchvision.models.regnet_x_400mf],
)
def test_places_in_networks_with_no_lists_of_blocks(make):
    assert len(find_mixing_layers(make(), torch.zeros(1, 3, 64, 64), None, 2)) == 2


class Awkward(nn.Module):
    """Its hidden layer is as wide as its logits, it has two heads, and it changes their outputs in place."""

    def __init__(self):
        super().__init__()
        self.second, self.hidden, self.first = nn.Linear(5, 5), nn.Linear(3, 5), nn.Linear(5, 5)

    def forward(self, images):
        features = self.hidden(images.mean((2, 3))).relu_()
        return self.first(features).add_(self.second(features)).nan_to_num()


@pytest.mark.parametrize(
    ("make", "names"),
    [
        (Awkward, ["second", "first"]),
        (lambda: HeadFirst(4), ["fc"]),
        (lambda: timm.create_model("test_vit", img_size=32), ["head"]),
        (lambda: timm.create_model("deit_tiny_distilled_patch16_224", img_size=32, depth=1), ["head_dist", "head"]),
        (torchvision.models.squeezenet1_1, ["classifier.1"]),
        (lambda: small_net().requires_grad_(False), ["5"]),
    ],
)
def test_the_head_is_what_the_logits_come_from(make, names):
    assert find_output_layers(make(), torch.randn(2, 3, 32, 32)) == names


class Cosine(nn.Module):
    """Its logits come from a bare parameter, so no rule about layers can find its head."""

    def __init__(self, classes):
        super().__init__()
        self.body, self.prototypes = nn.Linear(3, 4), nn.Embedding(classes, 4)

    def forward(self, images):
        return self.body(images.mean((2, 3))) @ self.prototypes.weight.T


def test_the_user_can_name_the_head(folder, tmp_path):
    model = Cosine(3)
    mw.train(folder, model=model, head="prototypes", freeze=True, out=tmp_path / "named", **QUICK)
    trained = mw.load(tmp_path / "named", model=model).network
    assert torch.equal(trained.body.weight, model.body.weight)
    assert not torch.equal(trained.prototypes.weight, model.prototypes.weight)
    with pytest.raises(ValueError, match="Did you mean 'prototypes'"):
        mw.train(folder, model=model, head="prototype", out=tmp_path / "misspelt", **QUICK)
    with pytest.raises(ValueError, match=r"has 7 outputs, but the data has 3 classes.*--head"):
        mw.train(folder, model=Cosine(7), out=tmp_path / "too-wide", **QUICK)
