"""Test PRIME, PixMix, Fourier noise and FMix against their formulas."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from helpers import SHARED, needs_shared, noise, photo, seeded, to_pil
from scipy import ndimage, stats
from torch.nn.functional import conv2d

import mixwell as mw
from mixwell import functional as f
from mixwell.transforms import mixing_images
from mixwell.transforms.fmix import draw_masks
from mixwell.transforms.prime import bank_for

IMAGE = photo(20, 37)[None]
PER_IMAGE = [mw.PRIME(), mw.PixMix(), mw.FourierNoise()]


def one_operation(op, values, entry=0.3):
    return f.PrimePlan([[[op]]], [[[entry]]], [[[[*values, *[0] * (9 - len(values))]]]], [[1]], [0], [100, 100, 100])


def test_a_filter_is_a_centred_cross_correlation(backend):
    taps = torch.tensor([[0.3, -1, 0], [0.5, 1, 0.1], [0, 0.4, -0.2]])
    expected = conv2d(IMAGE.transpose(0, 1).float(), taps[None, None], padding=1).transpose(0, 1).clamp(0, 255)
    assert (f.prime(IMAGE, one_operation(3, taps.flatten().tolist())) - expected).abs().max() <= 0.6
    assert torch.equal(f.prime(IMAGE, one_operation(3, [0, 0, 0, 0, 1])), IMAGE)


def test_a_warp_samples_bilinearly_along_its_fields(backend):
    bank = bank_for(20, 37, 100, 100, 100)
    fields = (
        bank.banks.shorts[: len(bank.cutoffs) * 4 * 20 * 37].reshape(-1, 4, 20, 37)[int(0.3 * len(bank.cutoffs))] / 2048
    )
    rows, columns = np.mgrid[:20, :37]
    coordinates = [rows - 0.5 * fields[2] - 2 * fields[3], columns - 3 * fields[0] + fields[1]]
    expected = np.stack(
        [
            ndimage.map_coordinates(plane.astype(float), coordinates, order=1, mode="nearest")
            for plane in IMAGE[0].numpy()
        ]
    )
    assert np.abs(f.prime(IMAGE, one_operation(1, [3, -1, 0.5, 2]))[0].numpy() - expected).max() <= 1
    assert not fields[:, [0, -1]].any()
    assert not fields[:, :, [0, -1]].any()


def test_a_colour_map_is_a_sum_of_sines_for_each_channel(backend):
    ramp = torch.arange(256, dtype=torch.uint8).expand(1, 3, 1, 256)
    change = (f.prime(ramp, one_operation(2, [0.02, 0, 0, 0.02, 0, 0], entry=0.025)).double() - ramp)[0, :, 0].numpy()
    sines = np.sin(np.pi * np.arange(256)[:, None] / 255 * np.arange(1, 4))  # That entry's cutoff is 3.
    assert np.abs(sines @ np.linalg.lstsq(sines, change.T)[0] - change.T).max() < 0.7
    assert change[0].any()
    assert not np.array_equal(change[0], change[1])
    assert not change[2].any()


@needs_shared
@pytest.mark.parametrize(
    ("ops", "expected"),
    [
        (["warp"], (8.83, 0.04, 12.97)),
        (["color"], (50.52, 1.15, 55.64)),
        (["filter"], (102.57, -4.21, 14.23)),
        (None, (28.47, -2.35, 18.77)),
    ],
)
def test_prime_has_the_authors_statistics(ops, expected):
    rows = pq.read_table(SHARED / "cifar10-original/test-00000-of-00001.parquet")["img"][:4000].to_pylist()
    images = torch.stack([mw.read_image(row["bytes"]) for row in rows])
    plan = (mw.PRIME(ops=ops, width=1, depth=1) if ops else mw.PRIME()).draw(images.shape, generator=seeded())
    m = plan.m if ops is None else np.zeros_like(plan.m)  # A single operation is measured without the original image.
    out = f.prime(images, f.PrimePlan(**vars(plan) | {"m": m})).float()
    edges = (out.diff(dim=2).abs().mean() + out.diff(dim=3).abs().mean()) / 2
    assert ((out - images).abs().mean(), edges) == pytest.approx(expected[::2], rel=0.05)
    assert (out - images).mean() == pytest.approx(expected[1], abs=0.05 * expected[0])


@pytest.mark.parametrize("shape", [(32, 32), (21, 70)])
def test_a_wave_matches_the_paper(backend, shape):
    plan, image = f.FourierPlan([[3, 17, 30]], [[-0.4, -2, -np.pi]], [[5, 10, 0.5]]), photo(*shape)[None]
    u, v = np.meshgrid(*(np.linspace(-n / 2, n / 2, n) for n in shape), indexing="ij")
    k, angle, strength = (field[0, :, None, None] for field in (plan.frequencies, plan.angles, plan.strengths))
    n = np.sqrt(u.size)
    wave = np.sin(2 * np.pi * k / n * (u * np.cos(angle) + v * np.sin(angle)) - np.pi / 4)
    expected = image[0].numpy() / 255 + strength * n / 32 * wave / np.linalg.norm(wave, axis=(1, 2), keepdims=True)
    assert np.abs(f.fourier_noise(image, plan)[0].numpy() - 255 * expected.clip(0, 1)).max() <= 1


def test_waves_are_drawn_for_each_channel():
    plan = mw.FourierNoise().draw((4000, 3, 32, 32))
    assert set(plan.frequencies.flat) == set(range(1, 33))
    assert (plan.angles.min(), plan.angles.max()) == (-np.pi, 0)
    assert stats.kstest(plan.strengths.ravel(), "expon", (0, 10)).pvalue > 0.01


@pytest.mark.parametrize("blend", [1, 2])
@pytest.mark.parametrize(("a", "b"), [(0.7, 0.3), (1.4, -0.35), (1.99, -0.99)])
def test_pixmix_blends_on_every_pair_of_bytes(backend, tmp_path, blend, a, b):
    p, q = torch.meshgrid(torch.arange(256), torch.arange(293).clamp(max=255), indexing="ij")
    to_pil(q[0].expand(1, 293, 293).byte()).save(tmp_path / "q.png")
    plan = f.PixMixPlan([[0, 0]], [[0, 0]], [[blend]], [[[a, b]]], [[True]], [[0, 0, 0]])
    got = f.pixmix(p[None, None, :, :256].byte(), plan, pictures=tmp_path)[0, 0]
    p = p[:, :256].double() / 255
    q = q[:, :256].double() / 255
    expected = (
        (a * (2 * p - 1) + b * (2 * q - 1) + 1) / 2 if blend == 1 else (2 * p) ** a * (2 * q).clamp(min=1e-37) ** b / 2
    )
    assert (got - 255 * expected.clamp(0, 1)).abs().max() <= 1.5


def test_pixmix_augments_the_original_each_time(backend):
    plan = f.PixMixPlan(
        [[f.Op.TRANSLATE_X, f.Op.SOLARIZE, f.Op.POSTERIZE]],
        [[5, 100, 2]],
        [[1, 1]],
        [[[0.5, 0.5]] * 2],
        [[False] * 2],
        [[0] * 3],
    )
    start = f.apply_op(IMAGE, "translate_x", 5).float()
    first = f.apply_op(IMAGE, "solarize", 100).float()
    second = f.apply_op(IMAGE, "posterize", 2).float()
    assert (f.pixmix(IMAGE, plan) - ((start + first) / 4 + second / 2)).abs().max() <= 1


def test_pixmix_draws_follow_the_paper():
    plan = mw.PixMix().draw((8000, 3, 32, 32))
    assert np.bincount((plan.blends > 0).sum(1)) / 8000 == pytest.approx([0.2] * 5, abs=0.02)
    a, b = plan.weights.reshape(-1, 2).T
    for values, shape in (a[b > 0], (3, 1)), (b[b > 0], (1, 3)), (a[b < 0] - 1, (1, 3)), (-b[b < 0], (1, 3)):
        assert stats.kstest(values, "beta", shape).pvalue > 0.001
    assert (plan.ops[:, 0] == 0).mean() == pytest.approx(0.5, abs=0.02)
    assert plan.with_picture.mean() == pytest.approx(0.5, abs=0.02)
    assert (b > 0).mean() == pytest.approx(0.5, abs=0.02)


def test_generated_fractals_do_not_depend_on_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cold, warm = mixing_images._generate_fractals(5), mixing_images._generate_fractals(5)
    next(tmp_path.rglob("*.npz")).write_text("damaged")
    assert warm == cold
    assert mixing_images._generate_fractals(5) == cold
    assert mixing_images._generate_fractals(6) != cold
    assert len(set(cold)) == len(cold)
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null")
    assert mixing_images._generate_fractals(5) == cold


def test_uncached_mixing_images_give_the_same_output(monkeypatch):
    images = noise(9, 3, 16, 16)
    expected = mw.PixMix()(images, generator=seeded())
    monkeypatch.setattr(mixing_images, "_MAX_CACHED_BYTES", 0)
    assert torch.equal(mw.PixMix()(images, generator=seeded()), expected)


@pytest.mark.parametrize("transform", PER_IMAGE)
def test_accepts_the_same_inputs_as_augmix(transform, backend):
    copies = IMAGE.expand(16, -1, -1, -1)
    plan = transform.draw(copies.shape, generator=seeded())
    out = transform(copies, plan=plan)
    assert len(out.unique(dim=0)) >= 10  # PixMix leaves a tenth of its images alone.
    assert torch.equal(transform(copies, plan=type(plan)(**json.loads(json.dumps(plan.to_dict())))), out)
    torch.testing.assert_close(transform(copies / 255, plan=plan), out / 255)
    assert torch.equal(transform(copies[:, None].expand(-1, 2, -1, -1, -1), plan=plan)[:, 1], out)
    assert transform(copies[:0]).shape == copies[:0].shape
    assert transform(noise(6, 70, 90)).shape == (6, 70, 90)
    with pytest.raises(ValueError, match=r"16|must have shape"):
        transform(copies[:3], plan=plan)
    with pytest.raises(ValueError, match="give mean= and std="):
        transform(torch.randn(2, 3, 8, 8))


@pytest.mark.parametrize("per_sample", [False, True])
@pytest.mark.parametrize("shape", [(5, 3, 9, 14), (5, 2, 3, 32, 32), (5, 1, 1, 1), (1, 3, 8, 8), (0, 3, 8, 8)])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float64])
def test_fmix_targets_equal_the_pixel_fractions(backend, per_sample, shape, dtype):
    labels = torch.arange(shape[0])
    images = labels.view(-1, *[1] * (len(shape) - 1)).expand(shape).to(dtype)
    images = images.contiguous(memory_format=torch.channels_last) if per_sample and len(shape) == 4 else images
    mixed, targets, masks = mw.FMix(num_classes=5, per_sample=per_sample)(
        images, labels, images.flatten(1, -3)[:, 0].long()
    )
    pixel_fractions = torch.stack([(mixed == k).flatten(1).double().mean(1) for k in range(5)], dim=1)
    torch.testing.assert_close(targets, pixel_fractions.float())
    assert torch.equal(masks, mixed.flatten(1, -3)[:, 0].long())


@pytest.mark.parametrize("decay", [1.5, 3])
def test_fmix_masks_match_the_inverse_fft(decay):
    rng, (height, width) = np.random.default_rng(0), (32, 48)
    frequency = np.maximum(np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)), 1 / width)
    draws = rng.standard_normal((2, 3000, *frequency.shape))
    fields = np.fft.irfft2((draws[0] + 1j * draws[1]) / frequency**decay)
    expected = fields > np.median(fields, (1, 2), keepdims=True)
    masks = draw_masks(np.full(3000, 0.5), height, width, decay, rng)
    assert (masks.sum((1, 2)) == 768).mean() > 0.99
    for axis in 1, 2:
        assert np.diff(masks, axis=axis).mean() == pytest.approx(np.diff(expected, axis=axis).mean(), rel=0.05)


def test_fmix_inside_one_of():
    mix = mw.OneOf([mw.FMix(num_classes=4, per_sample=True), mw.Mixup(num_classes=4, per_sample=True)])
    images = noise(4, 3, 8, 8)
    plan = mix.draw(images.shape)
    assert f.OneOfPlan(**json.loads(json.dumps(plan.to_dict()))) == plan
    assert torch.equal(mw.FMix(num_classes=4, p=0)(images, torch.arange(4))[0], images)
