"""Heads on a frozen backbone's cached views."""

import copy
import json

import numpy as np
import pytest
import torch
from helpers import ALONE, TINY, model_spec, noise, same_tensors, small_net, write_classes
from safetensors.torch import load_file
from torch import nn
from torch.nn.functional import cross_entropy, one_hot

import mixwell as mw
from mixwell.experiments.prepare import prepare_run
from mixwell.methods.cached import CachedObjective, needs_network
from mixwell.methods.registry import METHODS, build
from mixwell.methods.spec import parse_method
from mixwell.models.features import CachedFeatures
from mixwell.training.cached_views import choose_partners
from mixwell.training.head_trainer import HeadTrainer

VIEWS = TINY | {"model": "small", "views": 2, "lr": 0.05, "precision": "fp32"}


@pytest.fixture
def passes(monkeypatch, tmp_path):
    """An empty cache, and a list of the number of images in each pass of a frozen backbone."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    counts, run_backbone = [], CachedFeatures._run_backbone
    monkeypatch.setattr(
        CachedFeatures, "_run_backbone", lambda self, images: counts.append(len(images)) or run_backbone(self, images)
    )
    return counts


def views_of(data, method, **settings):
    model = model_spec(data, **{"model": "small", "views": 2, "image_size": 16, "precision": "fp32"} | settings)
    views = HeadTrainer(prepare_run(model, parse_method(method), ALONE.progress), ALONE).views
    views.fill(ALONE.progress)
    return views


def test_only_new_views_are_paid_for(passes, tmp_path):
    data = write_classes(tmp_path / "data", count=15)  # 36 images to train on, and 9 to test.
    fixed = VIEWS | {"mean": 0.5, "std": 0.25, "epochs": 1}

    def count(name, **settings):
        passes.clear()
        mw.train(data, out=tmp_path / name, **fixed | settings)
        return sum(passes)

    assert count("baseline", method="none") == 45
    assert 60 < count("augmix", method="augmix") <= 72  # A few draws leave the image as it is.
    assert count("augmax", method="augmax") == 0
    assert count("other folds", method="augmix", folds=3) == 0
    assert count("mixup", method="mixup") == 72
    assert count("a third view", method="mixup", views=3) == 36
    write_classes(data, classes=["a"], count=1, seed=500, suffix=".bmp")
    assert count("one more image", method="augmix") <= 5  # It may push a test image into training.


def test_a_comparison_passes_each_corrupted_image_once_for_all_heads(passes, folder, tmp_path):
    settings = VIEWS | {"epochs": 1, "corruptions": ["gaussian_noise"], "samples": "all", "out": tmp_path / "out"}
    first = mw.compare(folder, methods="none,cutout", **settings)
    assert sum(passes) <= 42 + 2 * 33 + 5 * 42
    passes.clear()
    second = mw.compare(folder, methods="mixup", drop_losers=False, **settings)
    assert sum(passes) == 2 * 33
    assert second["runs"][:2] == first["runs"]
    assert [row["views"] for row in second["methods"]] == [0, 2, 2]
    assert "on cached views, and not by fine-tuning" in second["verdict"]["cautions"][0]
    again = mw.evaluate(mw.load(tmp_path / "out/mixup/seed-0"), folder, corruptions=["gaussian_noise"], samples="all")
    stored = second["runs"][2]
    assert (again.nll, again.corrupted_nll) == pytest.approx((stored["nll"], stored["corrupted_nll"]), abs=1e-4)


def test_the_cache_does_not_change_the_result(passes, folder, tmp_path, monkeypatch):
    for name in "cold", "warm", "off":
        monkeypatch.setenv("MIXWELL_CACHE_GB", "0" if name == "off" else "1")
        mw.train(folder, method="cutmix", cross_validate=False, out=tmp_path / name, **VIEWS)
    cold, warm, off = (load_file(tmp_path / name / "model.safetensors") for name in ("cold", "warm", "off"))
    assert same_tensors(cold, warm)
    assert same_tensors(cold, off)


def test_the_features_of_a_users_own_network_stay_off_the_disk(passes, folder, tmp_path):
    network = small_net()
    for name in "ab":
        mw.train(folder, method="none", out=tmp_path / name, **VIEWS | {"model": network, "epochs": 1})
    assert sum(passes) == 2 * 42


def test_a_mixed_view_is_the_mixture_that_its_target_says(folder):
    views = views_of(folder, "mixup")
    images, partners = views.images, choose_partners(views.images, 0, 0)
    assert np.array_equal(images.folds[partners], images.folds)
    assert not np.any(partners == np.arange(len(images)))
    rows = np.flatnonzero(images.labels != images.labels[partners])
    weights = views.targets[1, rows, images.labels[rows]].view(-1, 1, 1, 1)
    own, other = (views.run.model.eval_loader("train").load(chosen) / 255 for chosen in (rows, partners[rows]))
    torch.testing.assert_close(views.targets[1, rows, images.labels[partners[rows]]], 1 - weights.flatten())
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (views.run.settings.mean, views.run.settings.std))
    expected = views.encoder.encode_normalised((weights * own + (1 - weights) * other - mean) / std)
    torch.testing.assert_close(views.features[1, rows], expected, atol=1e-4, rtol=1e-3)


def test_a_new_image_changes_one_other_partner(folder):
    images = model_spec(folder).dataset.splits["train"]
    before, after = choose_partners(images.subset(range(len(images) - 1)), 3, 1), choose_partners(images, 3, 1)
    assert np.sum(before != after[:-1]) == 1


def test_the_losses_on_cached_views_follow_their_formulas():
    head, features, labels = nn.Linear(5, 4), torch.randn(3, 6, 5), torch.arange(6) % 4
    logits, targets = head(features), one_hot(labels, 4).float().expand(3, -1, -1)
    losses = torch.stack([cross_entropy(view, labels, reduction="none") for view in logits])
    clean, hardest, divergence = losses[0].mean(), losses[1:].amax(0).mean(), mw.js_divergence(*logits)
    expected = {
        "robust": losses.mean(),
        "augmix": clean + 12 * divergence,
        "augmax": (clean + hardest) / 2 + 10 * divergence,
        "maxup(hard_weight=0.8)": 0.2 * clean + 0.8 * hardest,
    }
    for method, loss in expected.items():
        step = CachedObjective(mw.Objective(head, method, num_classes=4))(features, targets)
        torch.testing.assert_close(step.loss, loss)


def test_maxup_in_a_loop_takes_the_hardest_view():
    network, images, labels = small_net().eval(), noise(5, 3, 16, 16), torch.arange(5) % 3
    method = mw.MaxUp(lambda image: 255 - image, [lambda image: image // 2, lambda image: image // 2], hard_weight=1)
    step = mw.Objective(network, method, num_classes=3)(images, labels, augment=True)
    losses = [cross_entropy(network(view / 255), labels, reduction="none") for view in (255 - images, images // 4)]
    torch.testing.assert_close(step.loss, torch.maximum(*losses).mean())


class OwnLoss(mw.Method):
    def loss(self, logits, batch):
        return logits[0].square().mean(), {}


class OwnCachedLoss(OwnLoss):
    def cached_views(self):
        return [mw.Augmentation(lambda image: 255 - image)]

    def cached_loss(self, batch):
        return batch.criterion(batch.logits[1], batch.targets[1]), {}


class AsksTheModel(mw.Method):
    def views(self, batch):
        batch.predict(batch.normalised().only_view)
        return batch


class OwnAugmentationLoss(mw.Augmentation):
    def loss(self, logits, batch):
        return logits[0].square().mean(), {}


def test_which_methods_need_the_network():
    assert [name for name in METHODS if needs_network(build(name))] == ["manifold-mixup", "noisymix", "snapmix"]
    for method in OwnLoss(), AsksTheModel(), OwnAugmentationLoss(torch.flipud), "augmix+mixup":
        assert needs_network(build(method)), method
    for method in OwnCachedLoss(), torch.flipud, "trivialaugment+cutmix", "prime+afa":
        assert not needs_network(build(method)), method


def test_a_users_method_makes_its_own_views(folder):
    views = views_of(folder, OwnCachedLoss())
    images = views.run.model.eval_loader("train").load(np.arange(len(views.images)))
    torch.testing.assert_close(views.features[2], views.encoder(255 - images))


def test_a_method_that_needs_the_network_is_refused_if_views_were_asked_for(folder, tmp_path):
    with pytest.raises(ValueError, match=r"noisymix needs the network at every step.*--views 0"):
        mw.train(folder, method="noisymix", out=tmp_path / "run", **VIEWS)


def test_flips_give_the_baseline_views(folder):
    views = views_of(folder, "none", flip=True)
    images = views.run.model.eval_loader("train").load(np.arange(len(views.images)))
    is_plain, is_flipped = (
        torch.isclose(views.features[1], views.encoder(version), atol=1e-5).all(1)
        for version in (images, images.flip(3))
    )
    assert torch.equal(is_plain, ~is_flipped)
    assert 0.2 < is_flipped.float().mean() < 0.8


def test_epochs_steps_and_callbacks_keep_their_meaning(folder, tmp_path):
    class Watch(mw.Callback):
        def __init__(self):
            self.steps, self.epochs = [], []

        def on_step(self, run, step):
            self.steps.append(run.steps)

        def on_epoch(self, run, epoch):
            self.epochs.append(epoch)
            self.network = copy.deepcopy(run.network)

    watch = Watch()
    [result] = mw.train(folder, method="robust", callbacks=[watch], out=tmp_path, **VIEWS | {"epochs": 3})["runs"]
    assert watch.steps == list(range(1, 3 * (33 // 8) + 1))
    assert [epoch.epoch for epoch in watch.epochs] == [1, 2, 3]
    assert watch.epochs[-1].val_accuracy == pytest.approx(result["val_accuracy"], abs=0.05)
    assert same_tensors(watch.network.state_dict(), mw.load(tmp_path).network.state_dict())


def test_a_timed_run_stops_making_views_and_can_be_repeated(folder, tmp_path, capsys):
    timed = {name: value for name, value in VIEWS.items() if name != "epochs"} | {"progress": True}
    results = mw.train(folder, method="augmix", minutes=1e-6, out=tmp_path / "timed", **timed)
    assert "the time allows for 0.0 of the 2 views" in capsys.readouterr().err
    assert not results["settings"]["cross_validate"]
    again = mw.train(folder, config=tmp_path / "timed/settings.json", out=tmp_path / "again", progress=False)
    assert [epoch["steps"] for epoch in again["runs"][0]["history"]] == results["settings"]["steps"]


def test_a_validation_split_of_the_users_is_not_trained_on(tmp_path):
    for seed, split in enumerate(["train", "val", "test"]):
        write_classes(tmp_path / "data" / split, count=5, seed=100 * seed)
    results = mw.train(tmp_path / "data", method="none", out=tmp_path / "run", **VIEWS)
    assert not results["settings"]["cross_validate"]
    assert json.loads((tmp_path / "run/splits.json").read_text())["train"]["folds"] is None
    assert results["runs"][0]["steps"] == 2 * (15 // 8)


def test_a_timed_comparison_reports_the_views_that_it_made(folder, tmp_path):
    timed = {name: value for name, value in VIEWS.items() if name != "epochs"}
    results = mw.compare(folder, methods="none,cutout", minutes=1e-6, corruptions=["fog"], out=tmp_path / "c", **timed)
    assert [row["views"] for row in results["methods"]] == [0, 0]
    assert "The time ran out before all the views were made for cutout" in " ".join(results["verdict"]["cautions"])
