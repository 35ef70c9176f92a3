import numpy as np
import pytest

from mixwell.comparison.verdict import cautions, judge, time_cautions


def verdict(accuracies, seeds, validation=None, spread=0.0, seed=0):
    rng, table, scores = np.random.default_rng(seed), [], {}
    for name, accuracy in accuracies.items():
        scores[name] = (rng.random((seeds, 2000)) < accuracy + rng.normal(0, spread, (seeds, 1))).astype(float)
        val = (validation or accuracies)[name]
        table.append(
            {"method": name, "seeds": seeds, "val_accuracy": val, "val_corrupted_accuracy": val, "train_seconds": 1}
            | dict.fromkeys(["accuracy", "corrupted_accuracy"], scores[name].mean())
        )
    return judge(table, scores)


CLEAR = {"none": 0.6, "mixup": 0.62, "augmix": 0.8}
PROTOCOL = {"overlapping_operations": [], "device": "cpu", "threads": 2, "ranks": 1, "precision": "fp32"}


@pytest.mark.parametrize(
    ("seeds", "headline"),
    [(1, "augmix is ahead in this run."), (2, "augmix is ahead in this run."), (3, "augmix wins.")],
)
def test_a_winner_needs_three_seeds(seeds, headline):
    found = verdict(CLEAR, seeds)
    assert found["headline"] == headline and ("--seeds" in found["detail"]) == (seeds < 3)


def test_a_tie_names_its_methods():
    assert verdict(CLEAR | {"augmax": 0.799}, 3)["headline"] == "augmix and augmax tie."
    behind = verdict(CLEAR | {"augmax": 0.79}, 1, validation=CLEAR | {"augmax": 0.9}, seed=1)
    assert behind["gaps"][-1]["gap"] < 0 and behind["headline"] == "augmax and augmix tie in this run."


def test_the_choice_is_made_on_validation():
    found = verdict(CLEAR, 3, validation=CLEAR | {"mixup": 0.9})
    assert (found["method"], found["kind"]) == ("mixup", "unsettled") and "augmix did better" in found["headline"]
    assert verdict(CLEAR, 3, validation=dict.fromkeys(CLEAR))["method"] is None


def test_equal_methods_seldom_give_a_winner():
    kinds = [verdict(dict.fromkeys("abc", 0.7), 3, spread=0.02, seed=seed)["kind"] for seed in range(200)]
    assert kinds.count("winner") <= 4


@pytest.mark.parametrize(("train", "loss", "warned"), [(0.83, 0.5, True), (0.95, 0.5, False), (0.83, 1.5, False)])
def test_too_short_for_the_regularisers(train, loss, warned):
    history = [{"val_loss": 1.0}, {"val_loss": loss, "train_accuracy": train, "val_accuracy": 0.82}]
    entries = [
        {"method": m, "history": history, "val_accuracy": 0.82, "protocol": PROTOCOL} for m in ("none", "cutmix")
    ]
    assert bool(cautions(entries)) == warned


def test_runs_from_different_machines():
    entries = [{"method": "augmix", "protocol": PROTOCOL | {"precision": kind}} for kind in ("fp32", "bf16")]
    assert cautions(entries[:1]) == [] and "differ in precision (bf16 and fp32)" in cautions(entries)[0]


def test_unequal_time():
    table = [{"method": name, "train_seconds": t} for name, t in (("none", 60), ("robust", 63), ("augmix+mixup", 180))]
    assert time_cautions(table[:2], None) == time_cautions(table[:2], 1) == []
    assert "unfair to robust," in time_cautions(table, None)[0]
    assert time_cautions(table, 1) == ["Times were not equal: augmix+mixup missed the budget by over a tenth."]


def test_the_plain_run_is_not_called_none():
    assert verdict(CLEAR | {"none": 0.9}, 3)["headline"] == "The plain run wins."
    assert verdict(CLEAR | {"none": 0.799}, 3)["headline"] == "augmix and the plain run tie."
