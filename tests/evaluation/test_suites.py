import numpy as np
import pytest
import torch
from helpers import from_pil, photo, seeded, to_pil
from hypothesis import given
from hypothesis import strategies as st

import mixwell as mw
from mixwell.evaluation.suites import make_schedule


@given(st.integers(1, 400), st.integers(1, 15), st.integers(1, 60), st.integers(1, 6))
def test_the_budget_is_spread_evenly(count, corruptions, samples, classes):
    conditions = [(f"c{name}", severity) for name in range(corruptions) for severity in range(1, 6)]
    labels = np.random.default_rng(count).integers(0, classes, count)
    schedule = make_schedule(labels, conditions, samples, 32, seed=0)
    assert np.ptp(schedule.sum(1)) == 0
    assert schedule.any(0).all()
    assert schedule.any(1).all()
    assert schedule.sum() <= max(samples * len(conditions), count + len(conditions))
    assert all(np.ptp(schedule[labels == label].sum(0)) <= 1 for label in labels)
    assert np.ptp(schedule.reshape(count, corruptions, 5).sum(2), axis=1).max() <= 1


def test_all_is_the_full_protocol():
    assert make_schedule(np.zeros(5000, int), [("a", 1), ("a", 2)], "all", 224, seed=0).all()


@pytest.mark.parametrize("side", [32, 224])
def test_low_light_is_dark_and_noisy(side):
    image = photo(side, side)
    means = [
        mw.corrupt(image, "low_light", severity=level).float().mean() / image.float().mean() for level in range(1, 6)
    ]
    assert means == sorted(means, reverse=True)
    assert means[2] < 0.5
    assert means[4] > 0.1
    grey = mw.corrupt(torch.full((3, side, side), 128, dtype=torch.uint8), "low_light").float()
    assert grey.mean() == pytest.approx(128 * 0.13 ** (1 / 2.2), abs=1)
    assert grey.std() > 1


def test_a_colour_cast_scales_the_channels_apart():
    out = mw.corrupt(torch.full((50, 3, 4, 4), 100, dtype=torch.uint8), "color_cast", generator=seeded()).float()
    gains = (out[:, :, 0, 0] / 100).log()
    assert gains.sum(1).abs().max() < 0.02
    assert gains.square().sum(1).sqrt().tolist() == pytest.approx([0.23 * 1.5**0.5] * 50, abs=0.02)


def test_rotation_is_pillows_away_from_the_borders():
    image, centre = photo(60, 90), np.s_[:, 15:45, 15:75]
    got = mw.corrupt(image, "rotation", severity=3).float()[centre]
    gaps = [(got - from_pil(to_pil(image).rotate(angle, 2))[centre]).abs().mean() for angle in (-10, 10)]
    assert min(gaps) < 1 < max(gaps)
