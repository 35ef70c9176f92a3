"""Manifold Mixup, NoisyMix and AFA."""

import copy
import pickle

import pytest
import timm
import torch
from helpers import noise, resolved_settings, seeded, small_net
from torch import nn
from torch.nn.functional import cross_entropy

import mixwell as mw
from mixwell.methods.registry import METHODS
from mixwell.methods.spec import parse_methods
from mixwell.models.networks import NETWORKS
from mixwell.nn.stages import find_mixing_layers
from mixwell.training.optim import make_optimizer

IMAGES, LABELS = noise(6, 3, 16, 16), torch.arange(6)


@pytest.mark.parametrize(
    ("make_model", "expected_names"),
    [
        (lambda: NETWORKS["small"](3), ["features.0", "features.2", "features.3"]),
        (lambda: NETWORKS["wrn-40-2"](3), ["stages.0.5", "stages.1.5"]),
        (lambda: timm.create_model("resnet18"), ["layer1.1", "layer2.1", "layer3.1"]),
        (lambda: timm.create_model("test_convnext"), ["stages.0.blocks.0", "stages.1.blocks.1", "stages.2.blocks.3"]),
        (lambda: timm.create_model("test_vit", img_size=64), ["blocks.0", "blocks.2", "blocks.3"]),
    ],
)
def test_mixing_layers_are_the_ends_of_the_stages(make_model, expected_names):
    model = make_model()
    layers = find_mixing_layers(model, torch.zeros(1, 3, 64, 64), None, 3)
    assert layers == [model.get_submodule(name) for name in expected_names]


def test_a_place_that_features_bypass_is_refused():
    model = NETWORKS["resnet-18"](6)
    for place, message in ("stages.0.0.convs.0", "cannot be mixed"), ("stages.0.9", "Did you mean"):
        with pytest.raises(ValueError, match=message):
            mw.Objective(model, mw.ManifoldMixup(places=[place]), num_classes=6)(IMAGES, LABELS)


@pytest.mark.parametrize("method", ["manifold-mixup(places=['2'])", "manifold-mixup(places=['2'])+cutmix"])
@pytest.mark.parametrize("compiled", [None, "model", "objective"])
def test_manifold_mixup_is_the_formula_with_its_gradients(method, compiled):
    model = small_net(6)
    reference = copy.deepcopy(model)
    network = torch.compile(model, backend="aot_eager") if compiled == "model" else model
    network(IMAGES / 255)  # Compile before there is any hook.
    objective = mw.Objective(network, method, num_classes=6)
    forward = torch.compile(objective, backend="aot_eager") if compiled == "objective" else objective
    step = forward(IMAGES, LABELS, generator=seeded())
    step.loss.backward()
    batch, _ = objective._batch(objective.method, IMAGES, LABELS, seeded())
    lam, partners = batch.plan.mix.lam[0], batch.plan.mix.partners.copy()
    if "cutmix" in method:
        images, targets = mw.CutMix(num_classes=6)(IMAGES, LABELS, generator=seeded())
    else:
        images, targets = IMAGES, torch.eye(6)
    features = reference[:3](images / 255)
    expected = cross_entropy(
        reference[3:](lam * features + (1 - lam) * features[partners]), lam * targets + (1 - lam) * targets[partners]
    )
    expected.backward()
    torch.testing.assert_close([step.loss, model[0].weight.grad], [expected, reference[0].weight.grad])


@pytest.mark.parametrize("method", ["manifold-mixup", "noisymix"])
def test_every_place_is_used_under_autocast_and_no_hook_remains(method):
    model, places = NETWORKS["small"](6), set()
    objective, attributes_before = mw.Objective(model, method, num_classes=6), set(vars(model))
    for seed in range(16):
        with torch.autocast("cpu", torch.bfloat16):
            objective(IMAGES, LABELS, generator=seeded(seed)).loss.backward()
        places.add(objective._batch(objective.method, IMAGES, LABELS, seeded(seed))[0].plan.place)
    assert len(places) == {"manifold-mixup": 3, "noisymix": 4}[method]
    assert set(vars(model)) == attributes_before
    assert not any(layer._forward_hooks for layer in model.modules())
    assert pickle.dumps(objective)
    objective.mixing = False
    assert torch.equal(objective(IMAGES, LABELS).targets, torch.eye(6))


def test_mixing_inside_gradient_checkpointing_raises():
    model = timm.create_model("test_vit", img_size=16, num_classes=6)
    model.set_grad_checkpointing()
    with pytest.raises(ValueError, match="gradient checkpointing"):
        mw.Objective(model, mw.ManifoldMixup(places=["blocks.1"]), num_classes=6)(IMAGES, LABELS)


def test_noisymix_noise_is_sparse_and_grows_with_the_view():
    grey, method = torch.full((2, 3, 32, 32), 0.5), mw.NoisyMix(places=["input"], multiplicative=0, severity=0.1)
    objective = mw.Objective(nn.Identity(), method, num_classes=2, mean=0.5, std=0.5)
    views = torch.stack(
        [torch.stack(objective.views(grey, LABELS[:2], generator=seeded(seed))[0]) for seed in range(300)]
    )
    assert (views[:, 0] == 0).float().mean() == pytest.approx(0.65, abs=0.01)
    noise_std = views[..., 2:-2, 2:-2].var((2, 3, 4, 5)).mean(0).sqrt()  # E[b²] is 3/28 for Beta(2, 5).
    assert noise_std.tolist() == pytest.approx([v * 0.5 * (0.35 * 3 / 28) ** 0.5 for v in (1, 2, 3)], rel=0.1)


def test_noisymix_without_noise_is_augmix_under_one_mix():
    model, method = small_net(6), mw.NoisyMix(places=["input"], additive=0, multiplicative=0)
    objective = mw.Objective(model, method, num_classes=6)
    views, targets = objective.views(IMAGES, LABELS, generator=seeded())
    logits = model(torch.cat(views)).chunk(3)
    torch.testing.assert_close(views[0], torch.einsum("nk,kchw->nchw", targets, IMAGES / 255))
    torch.testing.assert_close(
        objective(IMAGES, LABELS, generator=seeded()).loss,
        cross_entropy(logits[0], targets) + 12 * mw.js_divergence(*logits),
    )


@pytest.mark.parametrize(
    ("name", "other", "weight"), [("afa", None, 0), ("afa+prime", mw.PRIME(), 0), ("augmix+afa", mw.AugMix(), 12)]
)
def test_afa_is_the_papers_loss(name, other, weight):
    model, generator = mw.dual_norm(small_net(6)), seeded()
    model[1].aux.bias.data += 1
    actual = mw.Objective(model, name, num_classes=6)(IMAGES, LABELS, generator=seeded()).loss
    main = other(IMAGES, generator=generator) if other else IMAGES
    logits = model(torch.cat([IMAGES, main]) / 255).chunk(2) if weight else [model(main / 255)]
    with mw.auxiliary(model):
        auxiliary_logits = model(mw.FourierNoise()(IMAGES, generator=generator) / 255)
    main_loss = cross_entropy(logits[0], LABELS)
    if weight:
        expected = main_loss + weight * mw.js_divergence(*logits, auxiliary_logits)
    else:
        expected = (main_loss + cross_entropy(auxiliary_logits, LABELS)) / 2
    torch.testing.assert_close(actual, expected)


def test_afa_keeps_weight_decay_off_the_norms():
    model, settings = small_net(), resolved_settings(optimizer="sgd", weight_decay=0.1)
    groups = make_optimizer(model, model[5], settings, mw.Objective(model, "afa").method.decays_norms).param_groups
    assert {group["weight_decay"] for group in groups if any(p is model[1].weight for p in group["params"])} == {0}


def test_a_group_name_expands_to_its_methods():
    assert [entry.name for entry in parse_methods("all")] == ["none", *METHODS]
    names = [entry.name for entry in parse_methods(["mixing", "mixup(alpha=2)", "none"])]
    assert names[-2:] == ["snapmix", "mixup(alpha=2)"]


def test_mixing_layers_are_found_again_for_another_image_size():
    blocks = [nn.Sequential(nn.Conv2d(3, 3, 1), nn.AdaptiveAvgPool2d(8)) for _ in range(2)]
    model = nn.Sequential(nn.Sequential(nn.Conv2d(3, 3, 1)), *blocks, nn.Flatten(), nn.Linear(192, 2))
    fresh_copy = copy.deepcopy(model)
    at_8_px = find_mixing_layers(model, torch.zeros(1, 3, 8, 8), None, 3)
    at_16_px = find_mixing_layers(model, torch.zeros(1, 3, 16, 16), None, 3)
    assert len(at_16_px) == len(find_mixing_layers(fresh_copy, torch.zeros(1, 3, 16, 16), None, 3))
    assert at_16_px != at_8_px
