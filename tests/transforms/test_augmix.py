import dataclasses

import numpy as np
import pytest
import torch
from helpers import from_pil, noise, photo, seeded, to_pil
from PIL import Image, ImageOps
from scipy import stats

import mixwell as mw
from mixwell.functional import AugMixPlan, Op, augmix

PLAN = AugMixPlan(
    ops=[[[Op.EQUALIZE, Op.POSTERIZE], [Op.TRANSLATE_X, Op.SOLARIZE], [Op.IDENTITY, Op.SOLARIZE]]],
    magnitudes=[[[0, 3], [5, 200], [0, 100]]],
    weights=[[0.5, 0.3, 0.2]],
    m=[0.25],
)


def test_the_formula_against_pillow(backend):
    image = to_pil(photo())
    chains = [
        ImageOps.posterize(ImageOps.equalize(image), 3),
        ImageOps.solarize(image.transform(image.size, Image.AFFINE, (1, 0, 5, 0, 1, 0)), 200),
        ImageOps.solarize(image, 100),
    ]
    expected = 0.25 * photo() + 0.75 * sum(
        w * from_pil(chain) for w, chain in zip([0.5, 0.3, 0.2], chains, strict=True)
    )
    assert (augmix(photo()[None], PLAN)[0] - expected).abs().max() <= 0.51


def test_the_sampler_follows_the_paper():
    plan = mw.AugMix(severity=10, all_ops=True).draw((20_000, 3, 60, 90))
    used = plan.ops != Op.IDENTITY
    assert stats.chisquare(np.bincount(used.sum(2).ravel())[1:]).pvalue > 0.001
    assert stats.chisquare(np.bincount(plan.ops[used], minlength=14)[1:]).pvalue > 0.001
    assert stats.kstest(plan.m, "uniform").pvalue > 0.001
    assert stats.kstest(plan.weights[:, 2], stats.beta(1, 2).cdf).pvalue > 0.001

    rng = np.random.default_rng(0)
    level, sign = rng.uniform(0.1, 10, 20_000) / 10, rng.choice([-1, 1], 20_000)
    expected = {
        Op.POSTERIZE: 4 - np.floor(4 * level),
        Op.SOLARIZE: 256 - np.floor(256 * level),
        Op.ROTATE: sign * np.floor(30 * level),
        Op.SHEAR_X: sign * 0.3 * level,
        Op.SHEAR_Y: sign * 0.3 * level,
        Op.TRANSLATE_X: sign * np.floor(level * 90 / 3),
        Op.TRANSLATE_Y: sign * np.floor(level * 60 / 3),
        **dict.fromkeys([Op.COLOR, Op.CONTRAST, Op.BRIGHTNESS, Op.SHARPNESS], 0.1 + 1.8 * level),
    }
    for op, magnitudes in expected.items():
        assert stats.ks_2samp(plan.magnitudes[plan.ops == op], magnitudes).pvalue > 0.001, op


def test_defaults_leave_out_what_resembles_the_corruptions():
    plan = mw.AugMix().draw((3000, 3, 32, 32))
    assert set(Op) - set(plan.ops.ravel()) == {Op.COLOR, Op.CONTRAST, Op.BRIGHTNESS, Op.SHARPNESS}
    assert np.abs(plan.magnitudes[plan.ops == Op.ROTATE]).max() == 8
    assert set(mw.AugMix(ops=["rotate"], depth=2).draw((50, 3, 8, 8)).ops.ravel()) == {Op.ROTATE}


def test_each_image_gets_its_own_draw():
    assert len(mw.AugMix()(photo().expand(16, -1, -1, -1)).unique(dim=0)) == 16


@pytest.mark.parametrize(
    "images",
    [
        noise(3, 20, 30),
        noise(1, 28, 28),
        noise(2, 4, 9, 9),
        noise(2, 3, 1, 1),
        noise(0, 3, 8, 8),
        torch.zeros(2, 3, 8, 8),
        noise(4, 3, 16, 16)[::2, :, 3:, ::2],
        torch.rand(2, 3, 8, 8).bfloat16(),
        torch.rand(2, 3, 8, 8).double(),
    ],
)
def test_shape_and_dtype_are_kept(backend, images):
    before, out = images.clone(), mw.AugMix(all_ops=True)(images)
    assert (out.shape, out.dtype) == (images.shape, images.dtype)
    assert torch.equal(images, before)


def test_channels_last_is_kept(backend):
    images = noise(2, 3, 8, 8).contiguous(memory_format=torch.channels_last)
    assert mw.AugMix()(images).stride() == images.stride()


def test_chains_that_change_nothing(backend):
    for images in noise(50, 3, 16, 16), noise(50, 3, 16, 16) / 255:
        assert torch.equal(mw.AugMix(ops=["identity"])(images), images)


def test_normalisation_comes_last(backend):
    images, mean, std = noise(4, 3, 8, 8), torch.tensor([0.4, 0.5, 0.6]), torch.tensor([0.2, 0.3, 0.4])
    expected = (mw.AugMix()(images, generator=seeded()) / 255 - mean[:, None, None]) / std[:, None, None]
    for given in images, images / 255:
        torch.testing.assert_close(mw.AugMix(mean=mean, std=std)(given, generator=seeded()), expected)


def test_one_draw_for_a_whole_clip():
    out = mw.AugMix()(photo().expand(4, 5, -1, -1, -1))
    assert (out == out[:, :1]).all()
    assert len(out.unique(dim=0)) == 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mw.AugMix()(torch.randn(2, 3, 8, 8)), "give mean= and std="),
        (lambda: mw.AugMix()(torch.full((3, 8, 8), torch.nan)), r"in \[0, 1\]"),
        (lambda: mw.AugMix()(noise(8, 8)), "must have shape"),
        (lambda: mw.AugMix()(noise(2, 3, 16, 8, 8)), "Swap the C and T axes"),
        (lambda: mw.AugMix()(noise(2, 8, 8, 3)), "permute"),
        (lambda: mw.AugMix()(noise(3, 8, 8), generator=1), "torch.Generator"),
        (lambda: mw.AugMix(severity=11), "severity"),
        (lambda: mw.AugMix(ops=["rotat"]), "Did you mean 'rotate'"),
        (lambda: mw.AugMix(mean=0.5), "must be given together"),
        (lambda: mw.AugMix(mean=125, std=60), r"scale of \[0, 1\]"),
        (lambda: mw.AugMix(fill=0.5), "0 to 255"),
        (lambda: augmix(noise(2, 3, 8, 8), PLAN), r"ops must have shape \(2,"),
        (lambda: augmix(noise(1, 3, 8, 8), dataclasses.replace(PLAN, ops=PLAN.ops + 10)), "ops must be between"),
        (
            lambda: augmix(noise(1, 3, 8, 8), dataclasses.replace(PLAN, weights=[[0.5] * 3])),
            "sum of an image's weights",
        ),
    ],
)
def test_invalid_input_raises_a_clear_error(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("shape", [(64, 3, 12, 20), (3, 33, 9), (5, 1, 8, 8)])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"severity": 10, "all_ops": True, "alpha": 0.1, "fill": 7, "mean": 0.5, "std": 0.2},
        {"width": 1, "depth": (2, 5), "alpha": 3, "interpolation": "nearest"},
        {"ops": ["rotate", "identity"], "severity": 10, "depth": 1, "width": 5},
        {"alpha": 0.01, "fill": [9]},
    ],
)
def test_the_fused_path_matches_the_plan(settings, shape):
    """A plain call samples in compiled code. It must equal drawing a plan and applying it on the torch back end."""
    augmix, images = mw.AugMix(**settings), noise(*shape)
    for seed in range(3):
        plan = augmix.draw((1, *shape)[-4:], generator=seeded(seed))
        with mw.use_backend("torch"):
            expected = augmix(images, plan=plan)
        assert torch.equal(augmix(images, generator=seeded(seed)), expected)


def test_the_fused_path_keeps_the_memory_format_and_validates_input():
    assert mw.AugMix()(noise(9, 8, 3).permute(2, 0, 1)).permute(1, 2, 0).is_contiguous()
    with pytest.raises(ValueError, match="must have shape"):
        mw.AugMix()([(noise(8, 8), label) for label in range(3)])
    with pytest.raises(ValueError, match=r"got \(2, 8, 8, 3\)"):
        mw.AugMix()(noise(2, 8, 8, 3))
