"""Mixup, CutMix, ResizeMix and OneOf."""

import json
import math
import warnings

import numpy as np
import pytest
import torch
from helpers import noise, seeded
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch.nn.functional import cross_entropy, one_hot

import mixwell as mw
from mixwell import functional as f

MIXERS = [mw.Mixup, mw.CutMix, mw.ResizeMix]
every_mixer = pytest.mark.parametrize("mixer_class", MIXERS)


def constant_images(count, *shape, dtype=torch.uint8):
    """Return images in which every pixel of image i is i, so that a mixed pixel identifies its source."""
    return torch.arange(count).view(-1, *[1] * len(shape)).expand(count, *shape).to(dtype).contiguous()


def is_cuttable(shape):
    """Return whether one sample of this shape has room for a box, and does not look channels-last."""
    return max(shape[-2:]) > 2 and (len(shape) == 2 or not shape[-1] <= 4 < min(shape[-3:-1]))


@every_mixer
@pytest.mark.parametrize("count", [0, 1, 5])
@pytest.mark.parametrize("per_sample", [False, True])
def test_small_batches(backend, mixer_class, count, per_sample):
    images, labels = torch.rand(count, 3, 8, 12), torch.arange(count)
    before = images.clone(), labels.clone()
    mixed, targets = mixer_class(num_classes=5, per_sample=per_sample)(images, labels)
    assert mixed.shape == images.shape
    assert targets.dtype == torch.float32
    torch.testing.assert_close(targets.sum(1), torch.ones(count))
    assert torch.equal(images, before[0])
    assert torch.equal(labels, before[1])
    if count == 1:
        assert torch.equal(mixed, images)
        assert targets.tolist() == [[1, 0, 0, 0, 0]]


def test_a_box_on_the_corner(backend):
    plan = f.BoxPlan(partners=[1, 0], boxes=[[0, 0, 2, 2]] * 2, size=(8, 12))
    assert f.cutmix(constant_images(2, 1, 8, 12), plan)[0].sum() == 4
    assert f.mix_targets(torch.arange(2), plan, num_classes=2)[0, 1] == pytest.approx(4 / 96)


def test_a_drawn_box_is_clipped_not_shifted():
    # At λ = ½ the sides are 5 × 8, so a box extends 2 rows and 4 columns from its centre.
    boxes = mw.CutMix(per_sample=True, alpha=1e9).draw((20_000, 3, 8, 12)).boxes
    expected = {(max(y - 2, 0), max(x - 4, 0), min(y + 2, 8), min(x + 4, 12)) for y in range(8) for x in range(12)}
    assert set(map(tuple, boxes.tolist())) == expected


@given(
    mixer_class=st.sampled_from(
        [
            mw.CutMix,
            mw.ResizeMix,
            lambda **k: mw.CutMix(margin=0.3, **k),
            lambda **k: mw.CutMix(side_range=(0.2, 0.9), **k),
        ]
    ),
    shape=st.lists(st.integers(1, 13), min_size=2, max_size=4).filter(is_cuttable),
    dtype=st.sampled_from([torch.uint8, torch.float16, torch.bfloat16, torch.float32]),
    per_sample=st.booleans(),
    partners=st.sampled_from(["derangement", "permutation", "pairs"]),
    seed=st.integers(0, 999),
)
def test_targets_equal_the_pixel_fractions(mixer_class, shape, dtype, per_sample, partners, seed):
    mixer = mixer_class(num_classes=5, per_sample=per_sample, partners=partners)
    mixed, targets = mixer(constant_images(5, *shape, dtype=dtype), torch.arange(5), generator=seeded(seed))
    assert mixed.dtype == dtype
    pixel_fractions = one_hot(mixed.round().long().flatten(1), 5).double().mean(1)
    torch.testing.assert_close(targets.double(), pixel_fractions, atol=1e-7, rtol=0)


def test_bytes_are_rounded(backend):
    images, plan = torch.tensor([[200], [0]], dtype=torch.uint8), f.MixupPlan([1, 0], [0.45, 0.4475])
    assert f.mixup(images, plan).tolist() == [[90], [110]]
    assert f.mix_targets(torch.arange(2), plan, num_classes=2)[0].tolist() == pytest.approx([0.45, 0.55])


@given(st.floats(0, 1))
def test_bytes_follow_the_formula(lam):
    images = noise(2, 999)
    expected = lam * images.double() + (1 - lam) * images.flip(0).double()
    assert (f.mixup(images, f.MixupPlan([1, 0], [lam, lam])) - expected).abs().max() <= 0.504


@every_mixer
def test_probability(mixer_class):
    assert (mixer_class(p=0.5, per_sample=True).draw((10_000, 3, 224, 224)).lam < 1).mean() == pytest.approx(
        0.5, abs=0.02
    )
    images = torch.rand(4, 3, 8, 8)
    mixed, targets = mixer_class(num_classes=4, p=0)(images, torch.arange(4))
    assert torch.equal(mixed, images)
    assert torch.equal(targets, torch.eye(4))


def test_lambda_is_beta():
    lam = mw.Mixup(alpha=0.2, per_sample=True).draw((50_000,)).lam
    assert lam.var() == pytest.approx(0.179, abs=0.003)
    assert stats.kstest(mw.Mixup(alpha=2, per_sample=True).draw((5000,)).lam, stats.beta(2, 2).cdf).pvalue > 0.001
    assert np.isfinite(mw.Mixup(alpha=0.001, per_sample=True).draw((50_000,)).lam).all()
    for mixer_class in mw.Mixup, mw.CutMix:
        assert (mixer_class(alpha=0, per_sample=True).draw((100, 8, 8)).lam == 1).all()
    assert len(set(mw.Mixup().draw((9,)).lam)) == 1


def test_partners():
    draws = np.array([mw.Mixup().draw((4,)).partners for _ in range(900)])
    assert (np.sort(draws) == np.arange(4)).all()
    assert (draws != np.arange(4)).all()
    assert stats.chisquare(np.bincount(draws[:, 0])[1:]).pvalue > 0.001
    plain = np.array([mw.Mixup(partners="permutation").draw((4,)).partners for _ in range(900)])
    assert (plain == np.arange(4)).sum(1).mean() == pytest.approx(1, abs=0.12)
    pairs = mw.Mixup(partners="pairs", per_sample=True).draw((6,))
    assert pairs.partners.tolist() == [5, 4, 3, 2, 1, 0]
    assert (pairs.lam == pairs.lam[::-1]).all()
    assert len(set(pairs.lam)) == 3


def test_box_options():
    top, _, bottom, _ = mw.CutMix(side_range=(0.25, 0.5), per_sample=True).draw((5000, 40, 40)).boxes.T
    assert set(bottom - top) == set(range(10, 21))
    assert top.min() == 0
    assert bottom.max() == 40
    top, _, bottom, _ = mw.CutMix(alpha=1e9, margin=0.25, per_sample=True).draw((5000, 40, 40)).boxes.T
    # A side of 28 keeps its centre 7 from the border.
    assert bottom.min() == 7 + 14
    assert top.max() == 32 - 14


def test_resizemix_shrinks_the_whole_partner():
    images = torch.zeros(2, 1, 16, 16)
    images[1, :, :, 8:] = 1
    out = f.resizemix(images, f.BoxPlan([1, 0], [[0, 0, 4, 8], [0, 0, 0, 0]], (16, 16)))
    assert out[0, 0, 0, [0, 7]].tolist() == pytest.approx([0, 1])
    assert out[0].sum() == pytest.approx(16)
    assert torch.equal(out[1], images[1])


@every_mixer
def test_half_precision_images_keep_exact_labels(mixer_class):
    mixed, targets = mixer_class(num_classes=1000)(torch.rand(2, 3, 64, 64).bfloat16(), torch.tensor([301, 777]))
    assert mixed.dtype == torch.bfloat16
    assert targets.dtype == torch.float32
    assert targets[0].nonzero().flatten().tolist() == [301, 777]


@every_mixer
def test_one_hot_and_multi_hot_labels(mixer_class):
    images, labels = torch.rand(4, 3, 8, 8), torch.tensor([2, 0, 1, 1])
    by_index = mixer_class(num_classes=3)(images, labels, generator=seeded())[1]
    assert torch.equal(mixer_class()(images, one_hot(labels), generator=seeded())[1], by_index)
    torch.testing.assert_close(mixer_class()(images, torch.tensor([[1.0, 1, 0]] * 4))[1].sum(1), torch.full((4,), 2.0))


def test_ignored_labels_add_no_loss():
    targets = f.mix_targets(
        torch.tensor([1, -100]), f.MixupPlan([1, 0], [0.7, 0.7]), num_classes=200, label_smoothing=0.1
    )
    assert targets.sum(1).tolist() == pytest.approx([0.7, 0.3])
    assert targets[1, 100] == targets[1, 0]
    assert cross_entropy(torch.zeros(2, 200), targets, reduction="sum") == pytest.approx(math.log(200))


def test_label_smoothing_matches_torch():
    logits, labels = torch.randn(4, 5), torch.tensor([0, 4, 2, 2])
    targets = mw.Mixup(num_classes=5, p=0, label_smoothing=0.2)(torch.rand(4, 2), labels)[1]
    torch.testing.assert_close(cross_entropy(logits, targets), cross_entropy(logits, labels, label_smoothing=0.2))


def test_features_and_regression_targets_get_gradients():
    features, regression_targets = torch.randn(3, 7, requires_grad=True), torch.tensor([10.0, -20, 30])
    mixed, targets = mw.Mixup(regression=True)(features, regression_targets, plan=f.MixupPlan([1, 2, 0], [0.25] * 3))
    mixed[0].sum().backward()
    assert features.grad[:, 0].tolist() == [0.25, 0.75, 0]
    assert targets.tolist() == [-12.5, 17.5, 15]


def test_unmixed_spectrograms_keep_negative_infinity(backend):
    spectrograms = torch.full((2, 4, 6), -math.inf)
    assert torch.equal(f.mixup(spectrograms, f.MixupPlan([1, 0], [1, 1])), spectrograms)


@pytest.mark.parametrize("mixer_class", [mw.CutMix, mw.ResizeMix])
def test_masks_move_with_the_pixels(backend, mixer_class):
    images = noise(6, 1, 20, 24) if mixer_class is mw.CutMix else constant_images(6, 1, 20, 24)
    mixed, masks = mixer_class(per_sample=True)(images, images[:, 0].long())
    assert masks.dtype == torch.int64
    assert torch.equal(masks, mixed[:, 0].long())
    assert not torch.equal(mixed, images)


@pytest.mark.parametrize("per_sample", [False, True])
def test_one_of_follows_its_weights(per_sample):
    mixer = mw.OneOf(
        [mixer_class(num_classes=5, per_sample=per_sample) for mixer_class in MIXERS[:2]], weights=[0.3, 0.2]
    )
    draws = (
        [mixer.draw((3000, 8, 8)).choices] if per_sample else [mixer.draw((2, 8, 8)).choices[:1] for _ in range(3000)]
    )
    assert np.bincount(np.concatenate(draws) + 1) / 3000 == pytest.approx([0.5, 0.3, 0.2], abs=0.03)
    for _ in range(12):  # Whichever is chosen, the mean pixel is the mean label.
        mixed, targets = mixer(constant_images(5, 8, 8, dtype=torch.float32), torch.arange(5))
        torch.testing.assert_close(mixed.mean((1, 2)), targets @ torch.arange(5.0))


@pytest.mark.parametrize(
    "transform",
    [mw.Mixup(), mw.CutMix(), mw.OneOf([mw.Mixup(), mw.CutMix()]), mw.Cutout(), mw.AugMix(), mw.RandAugment()],
)
def test_plans_are_stored_and_replayed(transform):
    batch = noise(4, 3, 9, 9), torch.eye(4)
    plan = transform.draw(batch[0].shape, generator=seeded())
    stored = type(plan)(**json.loads(json.dumps(plan.to_dict())))
    assert stored == plan
    for replayed, drawn in zip(transform(*batch, plan=stored), transform(*batch, generator=seeded()), strict=True):
        assert torch.equal(replayed, drawn)


IMAGES, LABELS = noise(2, 3, 4, 4), torch.tensor([0, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mw.Mixup(num_classes=1)(IMAGES, LABELS), "from 0 to 0 .* got 1"),
        (lambda: mw.Mixup(num_classes=2)(IMAGES, -LABELS), "got -1"),
        (lambda: mw.Mixup()(IMAGES, LABELS), "num_classes is needed"),
        (lambda: mw.Mixup()(IMAGES, LABELS[:, None]), "ambiguous"),
        (lambda: mw.Mixup(num_classes=3)(IMAGES, torch.eye(2)), "3 columns"),
        (lambda: mw.Mixup(num_classes=2)(IMAGES, LABELS[:1]), "one entry for each of 2"),
        (lambda: mw.Mixup(num_classes=2)(IMAGES, [0, 1]), "must be a torch.Tensor"),
        (lambda: mw.Mixup(num_classes=2)(IMAGES), "needs labels"),
        (lambda: mw.CutMix(num_classes=2)(IMAGES, LABELS.float()), "regression=True"),
        (lambda: mw.CutMix()(IMAGES, torch.eye(2) * 5), r"lie in \[0, 1\]"),
        (lambda: mw.Mixup()(IMAGES, IMAGES[:, 0].long()), "Mixup does not take masks"),
        (lambda: mw.Mixup()(IMAGES.long(), torch.eye(2)), "uint8 or floating point"),
        (lambda: mw.CutMix()(torch.rand(2, 5), torch.eye(2)), r"\(N, \.\.\., H, W\)"),
        (lambda: mw.Mixup(alpha=-1), "alpha must be"),
        (lambda: mw.Mixup(p=math.nan), "p must be"),
        (lambda: mw.CutMix(margin=0.5), "under 0.5"),
        (lambda: mw.CutMix(side_range=(0.8, 0.2)), r"side_range\[1\]"),
        (lambda: mw.OneOf([mw.Mixup(), mw.CutMix()], weights=[0.7, 0.6]), "sum to at most 1"),
        (lambda: mw.OneOf([mw.Mixup(num_classes=2), mw.CutMix(num_classes=3)]), "agree on num_classes"),
        (lambda: f.mixup(IMAGES, f.MixupPlan([1, 2], [1, 1])), "partners must be between 0 and 1"),
        (lambda: f.mixup(IMAGES, f.MixupPlan([1, 0], [1, 2])), "lam must be between"),
        (lambda: f.MixupPlan([0.5, 1], [1, 1]), "must hold integers"),
        (lambda: f.BoxPlan([0], [[0, 0, 5, 4]], (4, 4)), "inside a 4×4 image"),
        (lambda: f.cutmix(IMAGES, f.BoxPlan([1, 0], [[0, 0, 2, 2]] * 2, (8, 8))), "this plan is for"),
        (lambda: f.cutout(IMAGES, f.CutoutPlan([[[0, -1, 2, 2]]] * 2)), "inside a 4×4 image"),
    ],
)
def test_invalid_input_raises_a_clear_error(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_a_plan_takes_integers_as_flags():
    assert f.MaskPlan([1, 0], [[[0, 1]]]) == f.MaskPlan([1, 0], [[[False, True]]])
    plan = mw.PixMix().draw((2, 3, 8, 8))
    fields = plan.to_dict()
    flags = {name: np.array(value, np.int64) for name, value in fields.items() if np.array(value).dtype == bool}
    assert flags
    assert type(plan)(**fields | flags) == plan
    with pytest.raises(ValueError, match="only True and False"):
        f.MaskPlan([1, 0], [[[0, 2]]])


def test_a_binary_target_is_smoothed_towards_one_half():
    targets = mw.Mixup(p=0, label_smoothing=0.2)(IMAGES, LABELS[:, None].float())[1]
    assert targets.flatten().tolist() == pytest.approx([0.1, 0.9])


def test_a_second_mixer_refuses_to_smooth_again():
    batch = mw.Mixup(num_classes=5, label_smoothing=0.1)(IMAGES, LABELS)
    assert mw.CutMix()(batch)[1].min() == pytest.approx(0.02)
    with pytest.raises(ValueError, match="smoothed twice"):
        mw.CutMix(label_smoothing=0.1)(batch)


@every_mixer
def test_batches_of_one_image_give_one_warning(mixer_class, recwarn):
    warnings.simplefilter("always")
    mixer = mixer_class(num_classes=2)
    for count in [2, 1] * 4:  # The last batch of each epoch is no cause for a warning.
        mixer(IMAGES[:count], LABELS[:count])
    assert not recwarn.list
    for _ in range(48):
        mixer(IMAGES[:1], LABELS[:1])
    assert ["nothing is being mixed" in str(warning.message) for warning in recwarn] == [True]
