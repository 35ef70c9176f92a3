"""The time that a comparison says it will take, on a clock that ticks once each time it is read."""

import itertools

import pytest
from helpers import ALONE

from mixwell.config import Request
from mixwell.experiments import estimate
from mixwell.experiments.lineup import make_lineup
from mixwell.experiments.robustness import Conditions, make_suites
from mixwell.methods.spec import BASELINE_SPEC
from mixwell.runs import ComparisonDir


@pytest.mark.parametrize("freeze", [True, False])
def test_only_a_network_that_learns_is_scored_anew_for_each_run(freeze, folder, tmp_path, monkeypatch):
    def seconds(seeds):
        request = Request.parse({"model": "small", "minutes": 1, "freeze": freeze, "seeds": seeds, "samples": 2})
        lineup = make_lineup(folder, request, [BASELINE_SPEC], ComparisonDir(tmp_path), None, ALONE)
        model = lineup.models["small"]
        suite = make_suites([model], Conditions.of(request), ALONE)["small"]
        return estimate.seconds_left(lineup, model, suite, ALONE)

    monkeypatch.setattr(estimate.time, "perf_counter", itertools.count().__next__)
    one, two = seconds(1), seconds(2)
    assert one > 60
    assert two == pytest.approx(one + 60 if freeze else 2 * one)
