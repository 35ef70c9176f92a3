import types

import numpy as np
import pytest

from mixwell.comparison.cautions import cautions
from mixwell.comparison.verdict import Contender, Trivial, judge
from mixwell.evaluation.uncertainty import Design
from mixwell.methods.entries import Entry
from mixwell.runs.records import Epoch
from mixwell.runs.settings import Settings

CLEAR = {"none": 0.6, "mixup": 0.62, "augmix": 0.8}
COSTS = {"augmix": 3, "augmax": 5}


def verdict(accuracies, seeds, validation=None, spread=0.0, seed=0, val_images=2000, missing=()):
    rng, contenders = np.random.default_rng(seed), []
    for name, accuracy in accuracies.items():
        luck = rng.normal(0, spread, (seeds, 1))
        test = (rng.random((seeds, 2000)) < accuracy + luck).astype(float)
        val = (rng.random((seeds, val_images)) < (validation or accuracies)[name] + luck).astype(float)
        row = types.SimpleNamespace(method=name, model="m", seeds=seeds, baseline=name == "none", train_seconds=1)
        row.balanced_accuracy = row.corrupted_balanced_accuracy = test.mean()
        row.balanced_accuracy_interval = [test.mean() - 0.02, test.mean() + 0.02]
        contenders.append(Contender(name, row, COSTS.get(name, 1), val, test, f"{name}/seed-0", missing))
    weights = {"test": Design(np.ones(2000))} | ({"val": Design(np.ones(val_images))} if val_images else {})
    return judge(contenders, weights, Trivial("good", 0.95, 0.5))


@pytest.mark.parametrize(
    ("seeds", "headline"),
    [(1, "augmix is ahead in this run."), (2, "augmix is ahead in this run."), (3, "augmix wins.")],
)
def test_a_winner_needs_three_seeds(seeds, headline):
    found = verdict(CLEAR, seeds)
    assert found.headline == headline and ("would take --seeds 3." in found.detail) == (seeds < 3)


def test_a_tie_goes_to_the_cheapest_and_says_what_would_settle_it():
    found = verdict({"augmax": 0.8, "augmix": 0.8}, 3, validation={"augmax": 1, "augmix": 0.99}, val_images=40)
    assert (found.headline, found.method, found.tied) == ("augmix and augmax tie.", "augmix", ["augmax"])
    assert (
        "40 validation images cannot tell it from augmax" in found.detail
        and "test images in place of 2,000" in found.detail
    )


def test_the_choice_is_made_on_validation():
    found = verdict(CLEAR, 3, validation=CLEAR | {"mixup": 0.9})
    assert (found.method, found.kind) == ("mixup", "unsettled") and "augmix did better" in found.headline
    assert verdict(CLEAR, 3, val_images=0).method is None


@pytest.mark.parametrize("spread", [0, 0.02])
def test_identical_methods_seldom_give_a_winner(spread):
    kinds = [verdict(dict.fromkeys("ab", 0.7), 3, spread=spread, seed=seed).kind for seed in range(200)]
    assert kinds.count("winner") <= 10


def test_a_useless_model_is_the_headline():
    assert verdict({"none": 0.5, "mixup": 0.505}, 3).headline == "No model clearly beats always answering “good”."
    assert verdict(CLEAR, 3, missing=["dent"]).headline == "The best model, augmix, never predicts “dent”."


def test_the_baseline_is_not_called_none():
    assert verdict(CLEAR | {"none": 0.9}, 3).headline == "The baseline wins."


def run(method, *, minutes=None, seconds=60, history=(), **protocol):
    entry = Entry.of(method)
    job = types.SimpleNamespace(
        entry=entry,
        contender=entry.name,
        method=entry.build({}),
        settings=Settings(minutes=minutes),
        without_dual_norms=None,
    )
    resembles = [name for own in (job.method.resembles or {}).values() for name in own]
    protocol |= {"resembles": resembles, "corruptions": {"averaged": ["fog", "snow"]}}
    return job, types.SimpleNamespace(
        protocol=protocol, train_seconds=seconds, history=history, val_accuracy=0.8 if history else None
    )


@pytest.mark.parametrize(("train", "loss", "warned"), [(0.83, 0.5, True), (0.95, 0.5, False), (0.83, 1.5, False)])
def test_too_short_for_the_regularisers(train, loss, warned):
    shared = {"epoch": 1, "steps": 1, "seconds": 1, "loss": 1, "train_accuracy": train, "val_accuracy": 0.82}
    history = [Epoch(**shared, val_loss=1.0), Epoch(**shared, val_loss=loss)]
    assert bool(cautions([run(name, history=history) for name in ("none", "cutmix")])) == warned


def test_runs_from_different_machines():
    runs = [run("augmix", precision=kind) for kind in ("fp32", "bf16")]
    assert cautions(runs[:1]) == [] and "differ in precision (bf16 and fp32)" in cautions(runs)[0]


def test_unequal_time_follows_the_cost_and_not_the_name():
    assert (
        cautions([run("none"), run("augmix-nojs")])
        == cautions([run("augmix-nojs(consistency=4)"), run("augmix")])
        == []
    )
    assert "unfair to augmix(consistency=0)," in cautions([run("augmix(consistency=0)"), run("augmix+mixup")])[0]
    timed = [run("none", minutes=1, seconds=63), run("augmix", minutes=1, seconds=180)]
    assert cautions(timed) == ["Times were not equal: augmix missed the budget by over a tenth."]


def test_training_on_the_test_corruptions_is_named():
    assert cautions([run("randaugment(ops=[contrast])")])[0].endswith(
        "trained with contrast, so its scores on fog flatter it."
    )
    assert "cannot tell whether abs" in cautions([run(abs)])[0]
