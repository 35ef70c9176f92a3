import functools
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from helpers import SHARED, from_pil, needs_shared, noise, photo, seeded, to_pil
from PIL import Image
from scipy import ndimage, stats

import mixwell as mw
from mixwell.evaluation.corruptions import BENCHMARK, HELD_OUT, NAMES, constants_size_for, filters

DETERMINISTIC = [
    "defocus_blur",
    "zoom_blur",
    "brightness",
    "contrast",
    "pixelate",
    "jpeg_compression",
    "gaussian_blur",
    "saturate",
]
RANDOM = [name for name in BENCHMARK + HELD_OUT if name not in DETERMINISTIC]


@needs_shared
@pytest.mark.parametrize("size", [32, 224])
@pytest.mark.parametrize("name", DETERMINISTIC)
def test_within_two_levels_of_the_reference_code(size, name):
    reference = np.load(SHARED / f"corruptions/exact-{size}.npz")
    clean = torch.from_numpy(reference["clean"]).permute(0, 3, 1, 2)
    actual = torch.stack([mw.corrupt(clean, name, severity=s) for s in range(1, 6)]).permute(0, 1, 3, 4, 2)
    assert np.abs(actual.int().numpy() - reference[name]).max() <= 2


@functools.cache
def cifar_images():
    cells = pq.read_table(SHARED / "cifar10/test-00000-of-00001.parquet")["img"][:500].to_pylist()
    return torch.stack([mw.read_image(cell["bytes"]) for cell in cells])


@needs_shared
@pytest.mark.parametrize("name", RANDOM)
def test_statistics_match_the_reference_code(name):
    for severity, expected in enumerate(json.loads((SHARED / "corruptions/stats-32.json").read_text())[name], 1):
        tolerance = 0.15 if name == "frost" or (name == "spatter" and severity < 4) else 0.05
        out = mw.corrupt(cifar_images(), name, severity=severity, generator=seeded()).float()
        change = out - cifar_images()
        assert change.abs().mean() == pytest.approx(expected["mean_abs_change"], rel=tolerance)
        edge_energy = (out.diff(dim=2).abs().mean() + out.diff(dim=3).abs().mean()) / 2
        assert edge_energy == pytest.approx(expected["edge_energy"], rel=tolerance)
        # The mean shift is often near 0, so it is judged against the size of the change.
        assert change.mean() == pytest.approx(expected["mean_shift"], abs=tolerance * expected["mean_abs_change"])


@pytest.mark.parametrize("name", NAMES)
def test_any_size_works_and_a_seed_repeats_the_result(name):
    for shape in (2, 3, 20, 45), (1, 70, 51), (1, 3, 130, 300), (2, 1, 1, 1), (1, 3, 2, 9), (0, 3, 8, 8):
        for severity in 1, 5:
            images = noise(*shape)
            first, again = (mw.corrupt(images, name, severity=severity, generator=seeded()) for _ in range(2))
            assert first.shape == shape
            assert first.dtype == torch.uint8
            assert torch.equal(first, again)
            assert torch.equal(images, noise(*shape))
    out = mw.corrupt(photo().expand(2, -1, -1, -1), name)
    assert not torch.equal(out[0], photo())
    assert torch.equal(out[0], out[1]) == (name in DETERMINISTIC)


def test_gaussian_blur_matches_scipy():
    expected = ndimage.gaussian_filter(photo().double().numpy(), (0, 3, 3), mode="nearest")
    assert np.abs(mw.corrupt(photo(), "gaussian_blur", table=224).numpy() + 0.5 - expected).max() < 0.501


def test_shot_noise_is_poisson():
    image = torch.full((1, 300, 300), 102, dtype=torch.uint8)
    out = mw.corrupt(image, "shot_noise", severity=4)  # White is 5 photons, so 102 / 255 has a mean of 2.
    expected = [*stats.poisson(2).pmf(range(5)), stats.poisson(2).sf(4)]
    assert stats.chisquare(np.bincount(out.numpy().ravel())[::51], np.array(expected) * 90_000).pvalue > 0.001


def test_saturate_is_a_change_of_s_in_hsv():
    hsv = np.array(to_pil(photo()).convert("HSV"))
    hsv[..., 1] = hsv[..., 1] * 0.3
    expected = from_pil(Image.frombytes("HSV", (64, 48), hsv.tobytes()).convert("RGB"))
    assert (mw.corrupt(photo(), "saturate", severity=1).int() - expected).abs().max() <= 3


def test_motion_blur_is_one_sided():
    dot = np.zeros((1, 1, 9, 9), np.uint8)
    dot[..., 4, 4] = 200
    out = filters.motion_filter(dot, 1, 1e3, np.array([0.0]))[0, 0]
    assert out[4].tolist() == [0, 0, 66, 66, 66, 0, 0, 0, 0]
    assert out.sum() == 198


def test_constants_follow_the_shorter_side():
    assert [constants_size_for(side, 999) for side in (28, 48, 49, 128, 129)] == [32, 32, 64, 64, 224]


@pytest.mark.parametrize(
    ("images", "name", "severity", "message"),
    [
        (noise(3, 8, 8), "fogg", 1, "Did you mean 'fog'"),
        (noise(3, 8, 8), "fog", 0, "severity"),
        (torch.rand(3, 8, 8), "fog", 1, "uint8"),
        (noise(4, 8, 8), "fog", 1, "1 or 3 channels"),
    ],
)
def test_bad_input(images, name, severity, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mw.corrupt(images, name, severity=severity)
