"""What all loggers share: what is written to a tracker, when, and how a tracker's run is found again.

A point of a curve is written only once the run's folder has stored its epoch, so a resumed run repeats none. The
folder also records how far each tracker has got, so whatever a tracker has missed is written from the stored history.
"""

import hashlib
import itertools
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import msgspec

from mixwell import checks
from mixwell.files import read_json, write_json
from mixwell.methods.objective import Step
from mixwell.runs import ComparisonDir, RunDir, RunKey
from mixwell.runs.records import Epoch, Results, RunResult
from mixwell.training.callbacks import Callback, Run

_MAX_OPEN_RUNS = 32  # A comparison's runs wait for their final scores, and each may hold files and threads.
_NOT_SCORES = ("seed", "fold", "protocol")


class Point(NamedTuple):
    """The values of the curves at one optimizer step, and the Unix time at which they were measured."""

    step: int
    time: float
    values: dict[str, Any]


class RunInfo(NamedTuple):
    """What a tracker is told of a run. `group` is the name of the command's folder, and `name` a path from there."""

    run_dir: RunDir
    name: str
    group: str
    settings: dict[str, Any]


class TrackerRun(Protocol):
    """One open run of a tracker. Each method may raise anything."""

    run_id: str

    def log_points(self, points: list[Point]) -> None:
        """Extend the curves. The points are in order, and later than any before."""

    def log_scores(self, scores: dict[str, float], step: int) -> None:
        """Add final scores, or replace them."""

    def log_report(self, path: Path) -> None:
        """Add the HTML report, or replace it."""

    def close(self, error: BaseException | None) -> None:
        """Mark the run as finished, or as stopped by this error."""


class _Logged(msgspec.Struct):
    """What one tracker has of a run: its curves up to `step`, these `scores`, and the report with this hash.

    `first_epoch` is a hash, which includes that epoch's time, and so differs if the folder has been trained anew.
    """

    first_epoch: str = ""
    run_id: str | None = None
    step: int = 0
    scores: dict[str, float] = {}
    report: str | None = None


@dataclass
class _TrackedRun:
    """A run that this command has heard of, with the points that are still to be written, by step."""

    run_dir: RunDir
    fold: int | None
    logged: _Logged = field(default_factory=_Logged)
    points: dict[int, Point] = field(default_factory=dict)
    tracker_run: TrackerRun | None = None

    def add(self, step: int, values: Mapping[str, Any]) -> None:
        self.points.setdefault(step, Point(step, time.time(), {})).values.update(values)


class Logger(Callback, ABC):
    """Keeps one run of a tracker for each entry of the results' `runs`. A tracker's failure only causes a warning."""

    name: ClassVar[str]
    """What `--logger` and the extra call it."""
    needs_network_steps = False

    def __init__(self, every: int, report: bool) -> None:
        self.every, self.report = checks.integer("every", every, 1), report
        self._folder = Path()
        self._runs: dict[Path, _TrackedRun] = {}
        self._has_failed = False

    @property
    @abstractmethod
    def destination(self) -> str:
        """The tracker and the place in it, in words for the user."""

    @property
    def _store(self) -> str:
        """What tells the places apart in which this tracker may have a run for the same folder."""
        return ""

    def _connect(self) -> None:
        """Raise if the tracker cannot be used."""

    @abstractmethod
    def _open_run(self, info: RunInfo, run_id: str | None) -> TrackerRun:
        """Reopen the run with this id, or create one."""

    def _has_run(self, run_dir: RunDir, run_id: str) -> bool:
        """Return False if the run is known to have been deleted from the tracker."""
        return True

    def on_start(self, folder: Path) -> None:
        self._folder, self._runs, self._has_failed = folder, {}, False
        try:
            self._connect()
        except Exception as error:
            raise ValueError(f"cannot track with {self.destination}: {error}") from error

    def on_step(self, run: Run, step: Step) -> None:
        if run.steps % self.every == 0:
            values = {"step/loss": step.loss.detach(), "step/learning_rate": run.lr}
            values |= {f"step/loss_{name}": term for name, term in step.terms.items()}
            self._tracked(run.folder, run.fold).add(run.steps, values)

    def on_epoch(self, run: Run, epoch: Epoch) -> None:
        tracked = self._tracked(run.folder, run.fold)
        tracked.add(run.steps, _epoch_values(epoch))
        for point in reversed(tracked.points.values()):  # Tensors are read here, since that waits for a GPU.
            if point.step <= run.steps - epoch.steps:
                break
            point.values.update({name: float(value) for name, value in point.values.items()})
        self._write_stored_curves()

    def on_finish(self, results: dict[str, Any]) -> None:
        record = msgspec.convert(results, Results)
        # The page itself is not hashed, since it holds timings that every command measures again.
        report_hash = _hash([record.runs, record.verdict])
        with self._warning_on_failure():
            for result in record.runs:
                tracked = self._tracked(self._run_dir(record, result).path, result.fold)
                self._write_curves(tracked, result.history)
                self._write_results(tracked, result, report_hash if self.report and result.fold is None else None)

    def on_stop(self, error: BaseException | None) -> None:
        self._write_stored_curves()
        for tracked in self._runs.values():
            with self._warning_on_failure():
                _close(tracked, error)
        self._runs = {}

    def _tracked(self, folder: Path, fold: int | None) -> _TrackedRun:
        if folder not in self._runs:
            self._runs[folder] = _TrackedRun(RunDir(folder), fold)
        return self._runs[folder]

    def _run_dir(self, results: Results, result: RunResult) -> RunDir:
        run_dir = RunDir(self._folder)
        if results.kind == ComparisonDir.kind:
            key = RunKey(model=result.model, method=result.method, seed=result.seed)
            run_dir = ComparisonDir(self._folder).run_dir(key, results.first_model)
        return run_dir if result.fold is None else run_dir.fold_dir(result.fold)

    def _write_stored_curves(self) -> None:
        """After a failure, nothing is tried until `on_finish`, since a client may take minutes to give up."""
        if self._has_failed:
            return
        with self._warning_on_failure():
            for tracked in self._runs.values():
                if tracked.points:
                    self._write_curves(tracked, _stored_history(tracked.run_dir))

    def _write_curves(self, tracked: _TrackedRun, history: list[Epoch]) -> None:
        """Write the points that this history covers and that the tracker lacks."""
        if not history:
            return
        if tracked.tracker_run is None:
            tracked.logged = self._read_logged(tracked.run_dir, _hash(history[0]))
        epoch_ends = list(itertools.accumulate(epoch.steps for epoch in history))
        for step, epoch in zip(epoch_ends, history, strict=True):
            if step > tracked.logged.step:
                tracked.add(step, _epoch_values(epoch))
        steps = sorted(step for step in tracked.points if tracked.logged.step < step <= epoch_ends[-1])
        if steps:
            self._tracker_run(tracked).log_points([tracked.points[step] for step in steps])
            tracked.logged.step = steps[-1]
            self._write_logged(tracked)
        tracked.points.clear()

    def _write_results(self, tracked: _TrackedRun, result: RunResult, report_hash: str | None) -> None:
        """Write the scores and the report, as far as they are new, and close the tracker's run."""
        logged, scores = tracked.logged, _final_scores(result)
        new_scores = {name: value for name, value in scores.items() if logged.scores.get(name) != value}
        has_new_report = report_hash is not None and report_hash != logged.report
        if new_scores:
            self._tracker_run(tracked).log_scores(new_scores, result.steps)
        if has_new_report:
            self._tracker_run(tracked).log_report(RunDir(self._folder).report_path)
            logged.report = report_hash
        if tracked.tracker_run is not None:
            _close(tracked, None)
            logged.scores = scores
            self._write_logged(tracked)

    def _tracker_run(self, tracked: _TrackedRun) -> TrackerRun:
        if tracked.tracker_run is None:
            open_runs = [other for other in self._runs.values() if other.tracker_run is not None]
            if len(open_runs) >= _MAX_OPEN_RUNS:
                _close(open_runs[0], None)
            tracked.tracker_run = self._open_run(self._run_info(tracked), tracked.logged.run_id)
            tracked.logged.run_id = tracked.tracker_run.run_id
            self._write_logged(tracked)
        return tracked.tracker_run

    def _run_info(self, tracked: _TrackedRun) -> RunInfo:
        setup, group = tracked.run_dir.read_setup(), self._folder.resolve().name
        settings = msgspec.to_builtins(setup.settings)
        settings |= {"fold": tracked.fold, "data": setup.data.name, "data_fingerprint": setup.data.fingerprint}
        name = Path(group, tracked.run_dir.path.relative_to(self._folder)).as_posix()
        return RunInfo(
            tracked.run_dir, name, group, {key: value for key, value in settings.items() if value is not None}
        )

    @property
    def _key(self) -> str:
        """The store is hashed, so that a folder that is passed on does not give its address away."""
        return f"{self.name}-{_hash(self._store)}"

    def _read_logged(self, run_dir: RunDir, first_epoch: str) -> _Logged:
        logged = _read_all_logged(run_dir).get(self._key, _Logged())
        if logged.first_epoch == first_epoch and logged.run_id and self._has_run(run_dir, logged.run_id):
            return logged
        return _Logged(first_epoch)

    def _write_logged(self, tracked: _TrackedRun) -> None:
        all_logged = _read_all_logged(tracked.run_dir) | {self._key: tracked.logged}
        write_json(tracked.run_dir.tracking_path, msgspec.to_builtins(all_logged))

    @contextmanager
    def _warning_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._has_failed:
                warnings.warn(
                    f"Tracking with {self.destination} failed: {str(error).rstrip('.')}. Training is not affected. "
                    "Whatever is still missing when this command ends is logged if you run it again.",
                    stacklevel=3,
                )
            self._has_failed = True

    def _missing_package_error(self) -> ValueError:
        return ValueError(f'tracking with {self.name} needs its extra: pip install ".[{self.name}]"')


def _close(tracked: _TrackedRun, error: BaseException | None) -> None:
    tracker_run, tracked.tracker_run = tracked.tracker_run, None
    if tracker_run is not None:
        tracker_run.close(error)


def _read_all_logged(run_dir: RunDir) -> dict[str, _Logged]:
    path = run_dir.tracking_path
    return msgspec.convert(read_json(path), dict[str, _Logged]) if path.exists() else {}


def _stored_history(run_dir: RunDir) -> list[Epoch]:
    """Return the epochs that will not be trained again. A head on cached views has none until it has finished."""
    return run_dir.read_results().runs[0].history if run_dir.is_finished else run_dir.read_checkpoint_history()


def _epoch_values(epoch: Epoch) -> dict[str, float]:
    return _numbers({"epoch": {name: value for name, value in msgspec.to_builtins(epoch).items() if name != "steps"}})


def _final_scores(result: RunResult) -> dict[str, float]:
    return _numbers({name: value for name, value in result.to_dict().items() if name not in _NOT_SCORES})


def _numbers(values: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """Return the single numbers in nested dicts, under names such as `errors/fog/3`."""
    numbers: dict[str, float] = {}
    for key, value in values.items():
        name = prefix + key.replace("/", "_")
        if isinstance(value, Mapping):
            numbers |= _numbers(value, f"{name}/")
        elif isinstance(value, int | float):
            numbers[name] = float(value)
    return numbers


def _hash(value: Any) -> str:
    return hashlib.sha256(ascii(msgspec.to_builtins(value, order="sorted")).encode()).hexdigest()[:12]
