"""Time two calls in turn, so that a busy machine slows both alike."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import torch


@dataclass
class Row:
    """`ours` and `theirs` are seconds for each repeat. A `target` is a speed-up, or with `cost` an upper bound."""

    work: str
    against: str
    ours: list[float]
    theirs: list[float]
    per: int = 1
    target: float | None = None
    cost: bool = False

    @property
    def ratios(self) -> np.ndarray:
        """The 10th, 50th and 90th percentile of the repeats' ratios."""
        ratio = np.array(self.theirs) / np.array(self.ours)
        return np.percentile(1 / ratio if self.cost else ratio, [10, 50, 90])

    @property
    def met(self) -> bool:
        return self.ratios[1] <= self.target if self.cost else self.ratios[1] >= self.target

    def micros(self, seconds: list[float]) -> float:
        return float(np.median(seconds)) / self.per * 1e6

    def markdown(self) -> str:
        low, middle, high = (f"{ratio:.0f}" if ratio >= 30 else f"{ratio:.3g}" for ratio in self.ratios)
        ours, theirs = (f"{t:,.0f}" if t >= 100 else f"{t:.3g}" for t in map(self.micros, (self.ours, self.theirs)))
        unit = "the cost" if self.cost else "the speed" if self.ratios[1] < 1 else "faster"
        ratio = f"{middle}× {unit}" + f" ({low}–{high})" * (len(self.ours) > 1)
        return f"| {self.work} | {self.against} | {ours} | {theirs} | {ratio} |"

    def standing(self) -> str:
        return (
            ""
            if self.target is None
            else f" {'≤' if self.cost else '≥'} {self.target:g}{'' if self.met else ' missed'}"
        )


def _seconds(call: Callable[[], object], least: float) -> float:
    """The mean time of as many calls as fill `least` seconds."""
    count, start = 0, time.perf_counter()
    while not count or time.perf_counter() - start < least:
        call()
        count += 1
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    return (time.perf_counter() - start) / count


def race(calls: dict[str, Callable[[], object]], repeats: int = 9, least: float = 0.06) -> dict[str, list[float]]:
    """Seconds for each call in each repeat, after one to warm up."""
    times = [{name: _seconds(call, least) for name, call in calls.items()} for _ in range(repeats + 1)][1:]
    return {name: [entry[name] for entry in times] for name in calls}


def fastest(times: dict[str, list[float]], names: list[str]) -> str:
    return min(names, key=lambda name: np.median(times[name]))


@contextlib.contextmanager
def scratch_folder():
    """A temporary folder, with a cache of its own."""
    with tempfile.TemporaryDirectory() as root, mock.patch.dict(os.environ, XDG_CACHE_HOME=f"{root}/cache"):
        yield Path(root)
