import numpy as np
import pytest
from scipy import stats

from mixwell.evaluation.statistics import Estimate, Sampling, holm
from mixwell.task import MULTICLASS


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


def test_with_one_seed_the_p_value_is_students():
    gaps = np.random.default_rng(0).normal(3, 20, 200)
    assert Estimate.of(gaps[None]).p_value == pytest.approx(stats.ttest_1samp(gaps, 0).pvalue, rel=1e-3)
    assert Estimate.of(np.zeros((3, 9))).p_value == 1


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


def test_a_weighted_mean_has_the_right_spread():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], [900, 100])
    estimates = [
        Estimate.of(
            (rng.random((1, 1000)) < np.where(labels, 0.6, 0.7)).astype(float), MULTICLASS.balanced_weights(labels)
        )
        for _ in range(500)
    ]
    assert np.mean([e.value for e in estimates]) == pytest.approx(0.65, abs=0.005)
    assert np.mean([e.standard_error for e in estimates]) == pytest.approx(
        np.std([e.value for e in estimates]), rel=0.1
    )


def test_gaps_between_unequal_numbers_of_seeds_are_covered():
    """A method with one seed is not taken to be exact."""
    rng, covered = np.random.default_rng(0), []
    for _ in range(600):
        chance = 0.6 + rng.uniform(-0.3, 0.3, (1, 2000)) + rng.normal(0, 0.03, (4, 1))
        scores = (rng.random(chance.shape) < chance).astype(float)
        low, high = Estimate.of_difference(scores[:3], scores[3:], Sampling(np.ones(2000))).interval(-1, 1)
        covered.append(low <= 0 <= high)
    assert 0.94 <= np.mean(covered) < 1
