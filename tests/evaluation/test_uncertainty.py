import numpy as np
import pytest
from scipy import stats

from mixwell.evaluation.uncertainty import Estimate, balanced, holm


def test_one_seed_is_the_usual_interval():
    scores = (np.arange(5000) < 4000)[None].astype(float)
    assert Estimate.of(scores).interval() == pytest.approx(
        stats.binomtest(4000, 5000).proportion_ci(method="wilson"), abs=5e-4
    )
    assert Estimate.of(np.ones((1, 100))).interval() == pytest.approx([0.97, 1], abs=0.005)


def test_intervals_cover_when_both_images_and_seeds_vary():
    rng, covered = np.random.default_rng(0), []
    for _ in range(600):
        chance = 0.6 + rng.uniform(-0.3, 0.3, (1, 400)) + rng.uniform(-0.05, 0.05, (3, 1))
        low, high = Estimate.of((rng.random(chance.shape) < chance).astype(float)).interval()
        covered.append(low <= 0.6 <= high)
    assert 0.94 <= np.mean(covered) < 1


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


def test_balanced_scores_have_the_right_mean_and_spread():
    rng, estimates = np.random.default_rng(0), []
    for _ in range(500):
        clean = (rng.random((1, 1000)) < 0.8).astype(float)
        corrupted = clean[:, :100] * rng.random((1, 100))
        estimates.append(Estimate.of(balanced(clean, corrupted, np.arange(100))))
        assert estimates[-1].value == pytest.approx((clean.mean() + corrupted.mean()) / 2)
    assert np.mean([e.error for e in estimates]) == pytest.approx(np.std([e.value for e in estimates]), rel=0.1)
