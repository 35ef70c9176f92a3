import types

import numpy as np
import pytest

from mixwell.evaluation.statistics import Sampling
from mixwell.experiments.screening import clear_losers
from mixwell.experiments.selection import Candidate, Evidence, Shift
from mixwell.experiments.verdict import TrivialModel, judge

CLEAR = {"none": 0.6, "mixup": 0.62, "augmix": 0.8}
COSTS = {"augmix": 3, "augmax": 5}


def verdict(accuracies, seeds, validation=None, spread=0.0, seed=0, val_images=2000, missing=(), shifted=None):
    rng, candidates = np.random.default_rng(seed), []
    for name, accuracy in accuracies.items():
        luck = rng.normal(0, spread, (seeds, 1))
        test = (rng.random((seeds, 2000)) < accuracy + luck).astype(float)
        val = (rng.random((seeds, val_images)) < (validation or accuracies)[name] + luck).astype(float)
        row = types.SimpleNamespace(
            name=name, method=name, model="m", seeds=seeds, baseline=name == "none", shifted=None
        )
        row.score = row.corrupted_score = test.mean()
        row.score_interval = [test.mean() - 0.02, test.mean() + 0.02]
        halves = (np.arange(300) < 300 * np.array(shifted[name])[:, None, None]).astype(float) if shifted else ()
        candidates.append(Candidate(row, COSTS.get(name, 1), val, test, f"{name}/seed-0", missing, *halves))
    shift = Shift(["webcam"], Sampling(np.ones(300)), Sampling(np.ones(300))) if shifted else None
    evidence = Evidence(Sampling(np.ones(2000)), Sampling(np.ones(val_images)) if val_images else None, shift=shift)
    return judge(candidates, evidence, TrivialModel("always predicting the majority class", 0.5))


@pytest.mark.parametrize(
    ("seeds", "headline"),
    [(1, "augmix is ahead in this run."), (2, "augmix is ahead in this run."), (3, "augmix wins.")],
)
def test_a_winner_needs_three_seeds(seeds, headline):
    found = verdict(CLEAR, seeds)
    assert found.headline == headline
    assert ("you would need --seeds 3." in found.detail) == (seeds < 3)


def test_a_tie_goes_to_the_cheapest_and_says_what_would_settle_it():
    found = verdict({"augmax": 0.8, "augmix": 0.8}, 3, validation={"augmax": 1, "augmix": 0.9999}, val_images=40)
    assert (found.headline, found.method, found.tied) == ("augmix and augmax tie.", "augmix", ["augmax"])
    assert "ties with augmax on the 40 validation images" in found.detail
    assert "test images in place of 2,000" in found.detail


def test_the_choice_is_made_on_validation():
    found = verdict(CLEAR, 3, validation=CLEAR | {"mixup": 0.9})
    assert (found.method, found.kind) == ("mixup", "unsettled")
    assert "augmix did better" in found.headline
    assert verdict(CLEAR, 3, val_images=0).method is None


@pytest.mark.parametrize("spread", [0, 0.02])
def test_identical_methods_seldom_give_a_winner(spread):
    kinds = [verdict(dict.fromkeys("ab", 0.7), 3, spread=spread, seed=seed).kind for seed in range(200)]
    assert kinds.count("winner") <= 10


def test_a_useless_model_is_the_headline():
    assert (
        verdict({"none": 0.5, "mixup": 0.505}, 3).headline
        == "No model clearly beats always predicting the majority class."
    )
    assert verdict(CLEAR, 3, missing=["dent"]).headline == "The best model, augmix, never predicts “dent”."


def test_the_baseline_is_not_called_none():
    assert verdict(CLEAR | {"none": 0.9}, 3).headline == "The baseline wins."


def test_few_validation_images_do_not_excuse_a_cheaper_method_that_is_well_behind():
    found = verdict({"cutout": 0.96, "augmix": 0.98}, 1, validation={"cutout": 0.985, "augmix": 1}, val_images=100)
    assert (found.method, found.tied) == ("augmix", ["cutout"])


def test_the_users_shift_decides_on_one_half_and_is_judged_on_the_other():
    found = verdict(CLEAR, 1, shifted={"none": (0.7, 0.7), "mixup": (0.82, 0.75), "augmix": (0.6, 0.6)})
    assert found.method == "mixup"
    assert [gap.gap for gap in found.gaps] == pytest.approx([0.05, 0.15])
    assert "best on the 300 images of webcam that were set aside" in found.detail


def test_the_validation_score_decides_among_methods_that_tie_on_the_shift():
    found = verdict(CLEAR, 1, shifted={"none": (0.9, 0.9), "mixup": (0.5, 0.9), "augmix": (0.898, 0.9)})
    assert found.method == "augmix"


def test_a_clear_loser_is_behind_the_best_and_no_better_than_the_baseline():
    accuracies = {"none": 0.7, "worse": 0.6, "level": 0.701, "helps": 0.75, "close": 0.799, "best": 0.8}
    scores = {name: (np.arange(1000) < 1000 * accuracy)[None].astype(float) for name, accuracy in accuracies.items()}
    assert clear_losers(scores, "none", Sampling(np.ones(1000))) == ["none", "worse", "level"]
