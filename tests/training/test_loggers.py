"""The loggers, against the real clients: MLflow on SQLite, wandb offline, and TensorBoard's event files."""

import json
import os
import shutil
import socket
import struct
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from helpers import TINY
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mixwell as mw

NAMES = ["mlflow", "wandb"]
EPOCH_ENDS = [3, 6, 9]


@dataclass
class Stored:
    """One run, as it is read back from a tracker."""

    name: str = ""
    group: str = ""
    settings: dict = field(default_factory=dict)
    curves: dict = field(default_factory=lambda: defaultdict(list))
    scores: dict = field(default_factory=dict)
    report: str | None = None
    is_finished: bool = False

    def steps(self, curve):
        return [step for step, _ in self.curves[curve]]


class Interrupt(mw.Callback):
    needs_network_steps = False

    def __init__(self, step):
        self.step = step

    def on_step(self, run, step):
        if run.steps == self.step:
            raise KeyboardInterrupt


@pytest.fixture(scope="module")
def mlflow_uri(tmp_path_factory):
    """The tests share one store, which takes seconds to make."""
    return f"sqlite:///{tmp_path_factory.mktemp('mlflow') / 'mlflow.db'}"


@pytest.fixture(autouse=True)
def _local_trackers(tmp_path, monkeypatch, mlflow_uri):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("MLFLOW_", "WANDB_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_uri)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", tmp_path.name)
    for name in "DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR":
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    monkeypatch.setattr("mixwell.report.page.render", lambda results, *_: f"<p>{len(results.runs)} runs</p>")
    yield
    if sys.modules.get("wandb"):
        sys.modules["wandb"].teardown()  # It would keep this test's folder.


def read_mlflow(tmp_path):
    from mlflow import MlflowClient
    from mlflow.utils.file_utils import local_file_uri_to_path

    client, runs = MlflowClient(), []
    for run in client.search_runs([client.get_experiment_by_name(tmp_path.name).experiment_id]):
        stored = Stored(run.info.run_name, run.data.tags["group"], run.data.params)
        stored.is_finished = run.info.status == "FINISHED"
        for name, value in run.data.metrics.items():
            if name.startswith(("step/", "epoch/")):
                history = client.get_metric_history(run.info.run_id, name)
                stored.curves[name] = sorted((metric.step, metric.value) for metric in history)
            else:
                stored.scores[name] = value
        for path in Path(local_file_uri_to_path(run.info.artifact_uri)).glob("report.html"):
            stored.report = path.read_text()
        runs.append(stored)
    return runs


def wandb_records(path):
    """Parse an offline file, which is a LevelDB log of protobuf records after a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, position, chunks = path.read_bytes(), 7, b""
    while position + 7 <= len(content):
        left_in_block = -position % 32768
        if 0 < left_in_block < 7:
            position += left_in_block
        _, length, kind = struct.unpack_from("<IHB", content, position)
        chunks += content[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):  # A whole record, or its last chunk.
            yield Record.FromString(chunks)
            chunks = b""


def wandb_values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def read_wandb(tmp_path):
    """Join the files that have the same run id, in the order of their start, as `wandb sync` does."""
    runs = defaultdict(Stored)
    for path in sorted(tmp_path.glob("wandb/offline-run-*/*.wandb"), key=lambda path: path.stat().st_mtime_ns):
        stored = runs[path.stem]
        for record in wandb_records(path):
            if record.HasField("run"):
                assert record.run.resume
                stored.name, stored.group = record.run.display_name, record.run.run_group
                stored.settings = {name: str(value) for name, value in wandb_values(record.run.config.update).items()}
            for name, value in wandb_values(record.history.item).items():
                stored.curves[name].append((record.history.step.num, value))
            stored.scores |= wandb_values(record.summary.update)
            if record.HasField("exit"):
                stored.is_finished = record.exit.exit_code == 0
        for report in path.parent.glob("files/media/html/*.html"):
            stored.report = report.read_text()
    return list(runs.values())


def read_both(tmp_path):
    return [read_mlflow(tmp_path), read_wandb(tmp_path)]


def read_tensorboard(run_folder, curve):
    logs = EventAccumulator(str(run_folder / "tensorboard"), purge_orphaned_data=False).Reload()
    return [event.step for event in logs.Scalars(curve)]


def test_an_interrupted_run_continues_and_a_finished_one_is_not_logged_again(folder, tmp_path):
    loggers = [mw.MLflow(every=1), mw.WandB(every=1), mw.TensorBoard(every=1)]
    settings = TINY | {"epochs": 3, "out": "run", "method": "mixup", "logger": NAMES}
    with pytest.raises(KeyboardInterrupt):
        mw.train(folder, callbacks=[*loggers, Interrupt(5)], **settings)
    for [stored] in read_both(tmp_path):
        assert stored.steps("step/loss") == [1, 2, 3]
        assert not stored.is_finished

    [result] = mw.train(folder, callbacks=loggers, **settings)["runs"]
    finished = read_both(tmp_path)
    for [stored] in finished:
        assert stored.is_finished
        assert (stored.name, stored.settings["method"], stored.settings["epochs"]) == ("run", "mixup", "3")
        assert stored.steps("step/loss") == list(range(1, 10))
        assert stored.curves["epoch/loss"] == list(zip(EPOCH_ENDS, [e["loss"] for e in result["history"]], strict=True))
        scores = {name: value for name, value in result.items() if isinstance(value, float)}
        assert scores.items() <= stored.scores.items()
        assert stored.report == (tmp_path / "run/report.html").read_text()

    mw.train(folder, callbacks=loggers, **settings)
    assert read_both(tmp_path) == finished
    assert read_tensorboard(tmp_path / "run", "step/loss") == list(range(1, 10))
    assert read_tensorboard(tmp_path / "run", "final/accuracy") == [9]

    records = [record for path in tmp_path.glob("wandb/offline-*/*.wandb") for record in wandb_records(path)]
    assert not {record.WhichOneof("record_type") for record in records} & {"environment", "stats", "output_raw"}
    assert socket.gethostname() not in {record.run.host for record in records}
    assert [path.suffix for path in tmp_path.glob("wandb/offline-*/files/**/*.*")] == [".html"]


def test_a_comparison_has_a_run_for_each_of_its_own(folder, tmp_path):
    results = mw.compare(
        folder,
        methods="none,cutout",
        folds=2,
        corruptions=["contrast"],
        out="both",
        logger=NAMES,
        **TINY | {"epochs": 1},
    )
    for runs in read_both(tmp_path):
        by_name = {stored.name: stored for stored in runs}
        assert len(runs) == len(results["runs"]) == 6
        assert {stored.group for stored in runs} == {"both"}
        for result in results["runs"]:
            is_fold = result["fold"] is not None
            stored = by_name[f"both/{result['method']}/seed-0" + (f"/fold-{result['fold']}" if is_fold else "")]
            assert stored.is_finished
            assert stored.settings.get("fold") == (str(result["fold"]) if is_fold else None)
            assert stored.scores["corrupted_accuracy"] == result["corrupted_accuracy"]
            assert stored.report == (None if is_fold else "<p>6 runs</p>")
        assert by_name["both/none/seed-0"].scores["errors/contrast/5"] == results["runs"][0]["errors"]["contrast"]["5"]


def test_a_finished_folder_is_logged_from_its_history_and_a_new_training_is_a_new_run(folder, tmp_path):
    settings = TINY | {"out": "run", "method": "none"}
    mw.train(folder, **settings)
    mw.train(folder, callbacks=[mw.MLflow(report=False), mw.WandB(report=False)], **settings)
    for [stored] in read_both(tmp_path):
        assert stored.steps("epoch/val_accuracy") == EPOCH_ENDS[:2]
        assert stored.report is None
    shutil.rmtree("run")
    mw.train(folder, logger=NAMES, **settings)
    assert [len(runs) for runs in read_both(tmp_path)] == [2, 2]


def test_training_outlives_a_failing_tracker_which_catches_up_later(folder, tmp_path, monkeypatch):
    from mlflow import MlflowClient

    def refuse(*arguments, **keywords):
        raise ConnectionError("the store has gone")

    settings = TINY | {"out": "run", "method": "none", "logger": "mlflow"}
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="the store has gone") as warnings:
        patch.setattr(MlflowClient, "log_batch", refuse)
        mw.train(folder, **settings)
    assert len([warning for warning in warnings if "MLflow" in str(warning.message)]) == 1
    assert (tmp_path / "run/results.json").exists()
    mw.train(folder, **settings)
    [stored] = read_mlflow(tmp_path)
    assert stored.steps("epoch/loss") == EPOCH_ENDS[:2]
    assert stored.settings["method"] == "none"


def test_a_head_that_is_trained_again_logs_no_point_twice(folder, tmp_path):
    settings = TINY | {"out": "run", "method": "none", "model": "small", "views": 1, "cross_validate": False}
    with pytest.raises(KeyboardInterrupt):
        mw.train(folder, callbacks=[mw.TensorBoard(every=1), Interrupt(5)], **settings)
    [result] = mw.train(folder, callbacks=[mw.TensorBoard(every=1)], **settings)["runs"]
    assert read_tensorboard(tmp_path / "run", "step/loss") == list(range(1, result["steps"] + 1))


@pytest.mark.parametrize("name", NAMES)
def test_a_missing_package_fails_before_anything_is_written(folder, tmp_path, monkeypatch, name):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ValueError, match=rf'pip install "\.\[{name}\]"'):
        mw.train(folder, out="run", logger=name, **TINY)
    assert not (tmp_path / "run").exists()


def test_nothing_is_sent_unless_the_user_asks(monkeypatch):
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    monkeypatch.delenv("WANDB_ERROR_REPORTING")
    assert "secret" not in mw.MLflow(uri="postgresql://me:secret@127.0.0.1/runs").destination
    assert mw.WandB().mode == "offline"
    assert (os.environ["MLFLOW_DISABLE_TELEMETRY"], os.environ["WANDB_ERROR_REPORTING"]) == ("true", "false")
    monkeypatch.setenv("WANDB_MODE", "online")
    assert mw.WandB().mode == "online"
