"""The time that a comparison says it will take, on a clock that ticks once each time it is read."""

import itertools

import pytest
from helpers import ALONE

from mixwell.comparison import estimate
from mixwell.comparison.scoring import Exam
from mixwell.runs.settings import Settings
from mixwell.training.preparing import prepare


@pytest.mark.parametrize("freeze", [True, False])
def test_only_a_network_that_learns_is_scored_anew_for_each_run(freeze, folder, tmp_path, monkeypatch):
    job = prepare(folder, Settings(minutes=1, freeze=freeze), "small", None, ALONE)
    exam = Exam.of(job, None, 2, {})
    monkeypatch.setattr(estimate.time, "perf_counter", itertools.count().__next__)
    one, two = (estimate.seconds_left(job, {tmp_path / name: job for name in names}, exam) for names in ("a", "ab"))
    assert one > 60 and two == pytest.approx(one + 60 if freeze else 2 * one)
