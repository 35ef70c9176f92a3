import types

import pytest

from mixwell.experiments.cautions import find_cautions, suggest_longer_run
from mixwell.experiments.scored_run import ScoredRun
from mixwell.methods.spec import MethodSpec
from mixwell.runs.records import Epoch, MethodTraits


def run(given, *, minutes=None, seconds=60, history=(), **protocol):
    spec = MethodSpec.of(given)
    method = spec.build({})
    resembled = None if method.resembles is None else [name for names in method.resembles.values() for name in names]
    protocol |= {"resembles": resembled, "overlapping_operations": list(method.resembles or ())}
    result = types.SimpleNamespace(
        method=spec.name,
        model="model",
        protocol=protocol | {"corruptions": {"averaged": ["fog", "snow"]}},
        train_seconds=seconds,
        history=history,
        val_accuracy=0.8 if history else None,
    )
    settings, data = (
        types.SimpleNamespace(minutes=minutes, views=0, pretrained=False, folds=None),
        types.SimpleNamespace(counts={"test": 9}),
    )
    results = types.SimpleNamespace(runs=[result], settings=settings, data=data, teaching=None)
    traits = MethodTraits(is_baseline=method.is_baseline, cost=method.cost, regulariser=method.regulariser)
    return ScoredRun(spec.name, None, results, traits, {}, {})


@pytest.mark.parametrize(("train", "loss", "warned"), [(0.83, 0.5, True), (0.95, 0.5, False), (0.83, 1.5, False)])
def test_too_short_for_the_regularisers(train, loss, warned):
    shared = {"epoch": 1, "steps": 1, "seconds": 1, "loss": 1, "train_accuracy": train, "val_accuracy": 0.82}
    history = [Epoch(**shared, val_loss=1.0), Epoch(**shared, val_loss=loss)]
    assert bool(find_cautions([run(name, history=history) for name in ("none", "cutmix")])) == warned


def test_the_longer_run_is_timed_from_one_seed_of_the_baseline_and_the_regularisers():
    shared = {"steps": 1, "seconds": 1, "loss": 1, "train_accuracy": 0.8, "val_accuracy": 0.8, "val_loss": 1}
    history = [Epoch(epoch=epoch, **shared) for epoch in (1, 2)]
    runs = [run(name, history=history, seconds=6) for name in ("none", "none", "augmix", "cutmix")]
    longer = suggest_longer_run(runs)
    assert (longer.methods, longer.epochs, longer.seconds) == (["none", "cutmix"], 100, 600)
    assert "--epochs 100 in another folder. That takes about 10.0 min" in find_cautions(runs)[0]


def test_runs_from_different_machines():
    runs = [run("augmix", precision=kind) for kind in ("fp32", "bf16")]
    assert find_cautions(runs[:1]) == []
    assert "differ in precision (bf16 and fp32)" in find_cautions(runs)[0]


def test_unequal_time_follows_the_cost_and_not_the_name():
    assert (
        find_cautions([run("none"), run("augmix-nojs")])
        == find_cautions([run("augmix-nojs(consistency=4)"), run("augmix")])
        == []
    )
    assert "unfair to augmix(consistency=0)," in find_cautions([run("augmix(consistency=0)"), run("augmix+mixup")])[0]
    timed = [run("none", minutes=1, seconds=63), run("augmix", minutes=1, seconds=180)]
    assert find_cautions(timed) == ["Training times were not equal: augmix missed the budget by over a tenth."]


def test_training_on_the_test_corruptions_is_named():
    assert find_cautions([run("randaugment(ops=[contrast])")])[0].endswith(
        "trained with contrast, so its scores on fog are optimistic."
    )
    assert "cannot tell whether abs" in find_cautions([run(abs)])[0]
