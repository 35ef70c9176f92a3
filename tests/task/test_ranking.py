"""Average precision, AUROC and F1 against scikit-learn, their influences against leaving each image out."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import metrics

from mixwell.evaluation.statistics import share_interval
from mixwell.task.ranking import CURVE_POINTS, Ranking, chance_average_precision, f1_score

tied_scores = st.lists(st.tuples(st.integers(-3, 3), st.booleans()), min_size=4, max_size=14)


def arrays(pairs):
    scores, truth = map(np.array, zip(*pairs, strict=True))
    assume(1 < truth.sum() < len(truth))
    return scores.astype(np.float32), truth


@given(tied_scores)
def test_scores_and_curves_are_scikit_learns(pairs):
    scores, truth = arrays(pairs)
    ranking = Ranking(scores, truth)
    assert ranking.average_precision().value == pytest.approx(metrics.average_precision_score(truth, scores))
    assert ranking.auroc().value == pytest.approx(metrics.roc_auc_score(truth, scores))
    assert f1_score(scores > 0, truth).value == pytest.approx(metrics.f1_score(truth, scores > 0))
    false_rates, recalls, _ = metrics.roc_curve(truth, scores, drop_intermediate=False)
    assert ranking.roc_curve() == pytest.approx([recalls[false_rates <= rate + 1e-9].max() for rate in CURVE_POINTS])
    precisions, recalls, _ = metrics.precision_recall_curve(truth, scores)
    assert ranking.precision_recall_curve()[-1] == pytest.approx(precisions[recalls == 1][-1])


@pytest.mark.parametrize("score", [Ranking.average_precision, Ranking.auroc])
@given(pairs=tied_scores)
def test_the_influences_are_the_jackknifes(score, pairs):
    scores, truth = arrays(pairs)
    assume(np.sum(~truth) > 1)
    without = [(np.delete(scores, row), np.delete(truth, row)) for row in range(len(truth))]
    left_out = np.array([score(Ranking(*rest)).value for rest in without])
    assert score(Ranking(scores, truth)).influence == pytest.approx(left_out.mean() - left_out, abs=1e-9)


def test_chance_is_the_mean_of_random_rankings():
    rng, truth = np.random.default_rng(0), np.arange(30) < 2
    simulated = np.mean([Ranking(rng.random(30), truth).average_precision().value for _ in range(2000)])
    assert chance_average_precision(np.array([2]), np.array([30])) == pytest.approx(simulated, abs=0.01)


@pytest.mark.parametrize(("num_positives", "copies"), [(8, 1), (60, 1), (20, 4)])
def test_intervals_cover_the_true_scores_also_with_copies(num_positives, copies):
    rng = np.random.default_rng(0)

    def sample(count, repeats=1):
        truth = np.arange(5 * count) < count
        scores = rng.normal(size=len(truth)) + 2 * truth
        return Ranking(scores.repeat(repeats), truth.repeat(repeats)), truth.repeat(repeats)

    population, _ = sample(20_000)
    for score in Ranking.average_precision, Ranking.auroc:
        true_value, covered = score(population).value, 0
        for _ in range(200):
            ranking, truth = sample(num_positives, copies)
            low, high = share_interval(score(ranking), truth, np.arange(len(truth)) // copies)
            covered += low <= true_value <= high
        assert covered >= 184
