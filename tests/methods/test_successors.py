"""RegMixup, SnapMix and HybridAugment++ against their definitions, written out with other libraries."""

import numpy as np
import pytest
import timm
import torch
from helpers import noise, photo, seeded, small_net
from torch import nn
from torch.nn.functional import cross_entropy, interpolate, nll_loss, one_hot
from torchvision.transforms.v2.functional import gaussian_blur

import mixwell as mw
from mixwell.methods import hybrid_augment

LABELS = torch.tensor([0, 1, 2, 1, 0, 2])


def test_regmixup_is_the_mean_loss_of_one_batch_of_clean_and_mixed_images():
    model, images = small_net(), noise(6, 3, 12, 12) / 255
    step = mw.Objective(model, "regmixup", num_classes=3)(images, LABELS, generator=seeded())
    plan, targets = mw.Mixup(alpha=20).draw(images.shape, generator=seeded()), one_hot(LABELS).float()
    lam, partners = float(plan.lam[0]), plan.partners.tolist()
    both = [torch.cat([values, lam * values + (1 - lam) * values[partners]]) for values in (images, targets)]
    torch.testing.assert_close(step.loss, cross_entropy(model(both[0]), both[1]))
    assert torch.equal(step.targets, targets)


@pytest.mark.parametrize("method", ["regmixup", "snapmix"])
def test_without_mixing_a_step_is_the_baselines(method):
    model, images = small_net(), noise(6, 3, 12, 12) / 255
    objective = mw.Objective(model, method, num_classes=3)
    objective.mixing = False
    torch.testing.assert_close(objective(images, LABELS).loss, cross_entropy(model(images), LABELS))


def snapmix_by_definition(model, images, labels):
    generator, cutmix = seeded(), mw.CutMix(alpha=5, per_sample=True)
    plan, sources = (cutmix.draw(images.shape, generator=generator) for _ in range(2))
    with torch.no_grad():
        maps = torch.einsum("nchw,nc->nhw", model.eval()[:3](images), model[-1].weight[labels])
    maps = interpolate(maps[:, None], images.shape[2:], mode="bilinear")[:, 0]
    maps = torch.stack([(each - each.min()) / (each - each.min()).sum() for each in maps])
    mixed, targets = images.clone(), torch.zeros(len(images), 3)
    for n, (partner, box, source) in enumerate(zip(plan.partners, plan.boxes, sources.boxes, strict=True)):
        a, b = ((..., slice(top, bottom), slice(left, right)) for top, left, bottom, right in (box, source))
        size = mixed[n][a].shape[1:]
        mixed[n][a] = interpolate(images[partner][b][None], size, mode="bilinear", align_corners=True)[0]
        targets[n, labels[n]] += 1 - maps[n][a].sum()
        targets[n, labels[partner]] += maps[partner][b].sum()
    return mixed, targets


def test_snapmix_follows_its_definition_and_leaves_the_model_alone():
    model, images = small_net(), noise(6, 3, 20, 28) / 255
    [view], targets = mw.Objective(model, "snapmix", num_classes=3).views(images, LABELS, generator=seeded())
    assert model.training
    assert model[1].num_batches_tracked == 0
    assert all(parameter.grad is None for parameter in model.parameters())
    mixed, expected = snapmix_by_definition(model, images, LABELS)
    torch.testing.assert_close(view, mixed, atol=1e-5, rtol=0)
    torch.testing.assert_close(targets, expected, atol=1e-5, rtol=0)
    assert targets.sum(1).min() < 1 < targets.sum(1).max()


def test_snapmix_gives_a_loss_of_class_indices_the_same_weights():
    model, images = small_net(), noise(6, 3, 20, 28) / 255
    losses = [cross_entropy, lambda logits, labels: nll_loss(logits.log_softmax(1), labels)]
    steps = [mw.Objective(model.eval(), "snapmix", num_classes=3, loss=loss) for loss in losses]
    torch.testing.assert_close(*(step(images, LABELS, generator=seeded(), augment=True).loss for step in steps))


def test_snapmix_takes_areas_for_a_flat_map():
    images = torch.linspace(0, 1, 3).view(3, 1, 1, 1).expand(3, 3, 16, 16)
    objective = mw.Objective(small_net(), "snapmix", num_classes=3)
    _, targets = objective.views(images, torch.arange(3), generator=seeded())
    plan = mw.CutMix(alpha=5, per_sample=True).draw(images.shape, generator=seeded())
    np.testing.assert_allclose(targets.diagonal(), plan.lam, atol=1e-6)


def test_snapmix_and_cutmix_take_turns_so_that_each_label_has_pixels():
    images = torch.eye(3).view(3, 3, 1, 1).expand(3, 3, 16, 16)  # Each class has its own channel.
    objective, is_cutmix = mw.Objective(small_net(), "snapmix+cutmix", num_classes=3), []
    for seed in range(60):
        [mixed], targets = objective.views(images, torch.arange(3), generator=seeded(seed))
        assert ((targets > 1e-6) == (mixed.mean((2, 3)) > 0)).all()
        is_cutmix.append(bool(targets.diagonal().std() < 1e-6))  # CutMix shares one box over the batch.
    assert 15 < sum(is_cutmix) < 45


def test_snapmix_finds_the_same_evidence_with_label_smoothing_and_in_inference_mode():
    model, images = small_net(), noise(6, 3, 16, 16) / 255
    _, targets = mw.Objective(model, "snapmix", num_classes=3).views(images, LABELS, generator=seeded())
    smoothing = mw.Objective(model, "snapmix", num_classes=3, label_smoothing=0.3)
    with torch.inference_mode():
        _, smoothed = smoothing.views(images.clone(), LABELS, generator=seeded(), augment=True)
    torch.testing.assert_close(smoothed, 0.7 * targets + 0.1 * targets.sum(1, keepdim=True))


def test_snapmix_trains_every_weight_under_autocast():
    model = timm.create_model("test_convnext", num_classes=3)
    with torch.autocast("cpu"):
        loss = mw.Objective(model, "snapmix", num_classes=3)(noise(6, 3, 64, 64), LABELS).loss
    loss.backward()
    assert [name for name, parameter in model.named_parameters() if parameter.grad is None] == []


@pytest.mark.parametrize("name", ["test_vit", "swin_tiny_patch4_window7_224", None])
def test_snapmix_refuses_a_network_without_a_feature_map(name):
    model = nn.Sequential(nn.Flatten(), nn.LazyLinear(3))
    if name:
        options = {"depths": (1, 1), "embed_dim": 12} if "swin" in name else {}
        model = timm.create_model(name, num_classes=3, img_size=64, **options)
    with pytest.raises(ValueError, match="needs a convolutional network"):
        mw.Objective(model, "snapmix", num_classes=3)(noise(6, 3, 64, 64), LABELS)


def test_the_bands_and_the_swap_are_torchvisions_and_numpys():
    images, others = (noise(2, 3, 9, 13, seed=seed) / 255 for seed in (0, 1))
    torch.testing.assert_close(hybrid_augment.low_band(images), gaussian_blur(images, [3, 3], [0.5, 0.5]))
    for image, other, swapped in zip(images, others, hybrid_augment.with_amplitude(images, others), strict=True):
        spectrum = np.abs(np.fft.fftn(other.numpy())) * np.exp(1j * np.angle(np.fft.fftn(image.numpy())))
        np.testing.assert_allclose(swapped, np.fft.ifftn(spectrum).real, atol=1e-5)


def test_the_paired_view_takes_its_high_band_and_amplitude_from_another_image():
    images, outcomes = torch.stack([photo(16, 16, name) / 255 for name in ("cat", "coffee")]), []
    low = gaussian_blur(images, [3, 3], [0.5, 0.5])
    lows = low[0], hybrid_augment.with_amplitude(low[:1], low[1:])[0]
    choices = torch.stack([images[0], *((band + images[1] - low[1]).clamp(0, 1) for band in lows)])
    for seed in range(1000):
        errors = (choices - mw.HybridAugment()._paired(images, np.random.default_rng(seed))[0]).abs().amax((1, 2, 3))
        assert errors.min() < 1e-5
        outcomes.append(errors.argmin())
    np.testing.assert_allclose(np.bincount(outcomes) / 1000, [0.4, 0.6 * 0.4, 0.6 * 0.6], atol=0.05)


def test_the_single_view_applies_as_many_operations_as_the_definition(monkeypatch):
    """One for each image, and one more for half of them. For that half, 1.5 more go into the low band."""
    counts = []
    monkeypatch.setattr(hybrid_augment, "apply_chain", lambda images, _: counts.append(len(images)) or images)
    images = noise(2000, 3, 4, 4) / 255
    single = mw.HybridAugment()._single(images, np.random.default_rng(0))
    # With no operation, the two bands add up to the image, but for rounding the low one to bytes.
    torch.testing.assert_close(single, images, atol=0.51 / 255, rtol=0)
    assert sum(counts) / 2000 == pytest.approx(1 + 0.5 * (1 + 1.5), abs=0.08)


def test_hybrid_augment_adds_the_losses_of_its_views_and_keeps_the_labels():
    model, images = small_net(), noise(6, 3, 12, 12)
    objective = mw.Objective(model, "hybrid-augment", num_classes=3)
    views, targets = objective.views(images, LABELS, generator=seeded())
    expected = 2 * cross_entropy(model(torch.cat(views)), LABELS.repeat(2))
    torch.testing.assert_close(objective(images, LABELS, generator=seeded()).loss, expected)
    assert torch.equal(targets.argmax(1), LABELS)
