"""Track runs with MLflow. Only its client is used, so the user's own active run is left alone."""

import os
import re
import time
from pathlib import Path
from typing import Any

from mixwell.runs import RunDir
from mixwell.training.loggers.base import Logger, Point, RunInfo

_REFUSED_IN_NAMES = re.compile(r"[^\w/ -]")
_USER_AND_PASSWORD = re.compile(r"(?<=://)[^/]*@")


class MLflow(Logger):
    """Logs each run's settings, curves, final scores and report to MLflow, whose usage telemetry it turns off.

    Args:
        uri: The tracking URI. By default, MLflow's own: `MLFLOW_TRACKING_URI`, or else `mlflow.db` in the working
            directory.
        experiment: The experiment, which is created if need be. By default, `MLFLOW_EXPERIMENT_NAME` or "mixwell".
        report: Whether to log the report, which holds thumbnails of some of your images.
        every: The number of steps between logs of the loss and the learning rate.
    """

    name = "mlflow"

    def __init__(
        self, *, uri: str | None = None, experiment: str | None = None, report: bool = True, every: int = 10
    ) -> None:
        super().__init__(every, report)
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")  # Importing MLflow starts its telemetry client.
        try:
            from mlflow import get_tracking_uri
        except ImportError as error:
            raise self._missing_package_error() from error
        self.uri = uri or get_tracking_uri()
        self.experiment = experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "mixwell"

    @property
    def destination(self) -> str:
        return f"MLflow at {_USER_AND_PASSWORD.sub('', self.uri)}, in the experiment {self.experiment!r}"

    @property
    def _store(self) -> str:
        return self.destination

    def _connect(self) -> None:
        from mlflow import MlflowClient, MlflowException

        self._client = MlflowClient(self.uri)
        if self._client.get_experiment_by_name(self.experiment) is None:
            try:
                self._client.create_experiment(self.experiment)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # Another process may have been quicker.
                    raise
        experiment = self._client.get_experiment_by_name(self.experiment)
        if experiment.lifecycle_stage != "active":
            raise ValueError("that experiment has been deleted. Restore it, or name another")
        self._experiment_id = experiment.experiment_id

    def _has_run(self, run_dir: RunDir, run_id: str) -> bool:
        from mlflow import MlflowException

        try:
            return self._client.get_run(run_id).info.lifecycle_stage == "active"
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return False
            raise

    def _open_run(self, info: RunInfo, run_id: str | None) -> "_MLflowRun":
        if run_id is None:
            run_id = self._client.create_run(self._experiment_id, run_name=info.name).info.run_id
        return _MLflowRun(self._client, run_id, info)


class _MLflowRun:
    def __init__(self, client: Any, run_id: str, info: RunInfo) -> None:
        self._client, self.run_id, self._info = client, run_id, info
        self._is_running = False

    def log_points(self, points: list[Point]) -> None:
        from mlflow.entities import Metric

        if not self._is_running:  # Not in the constructor, so that the folder learns of a new run before this can fail.
            self._start()
        metrics = [
            Metric(_REFUSED_IN_NAMES.sub("_", name), value, round(1000 * point.time), point.step)
            for point in points
            for name, value in point.values.items()
        ]
        self._client.log_batch(self.run_id, metrics, synchronous=True)

    def log_scores(self, scores: dict[str, float], step: int) -> None:
        self.log_points([Point(step, time.time(), scores)])

    def log_report(self, path: Path) -> None:
        self._client.log_artifact(self.run_id, str(path))

    def close(self, error: BaseException | None) -> None:
        status = "FINISHED"
        if error is not None:
            status = "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED"
        self._client.set_terminated(self.run_id, status)

    def _start(self) -> None:
        """Log the settings that the run lacks. MLflow refuses to change one."""
        from mlflow.entities import Param, RunTag

        known = self._client.get_run(self.run_id).data.params
        params = [Param(name, str(value)) for name, value in self._info.settings.items() if name not in known]
        self._client.log_batch(self.run_id, params=params, tags=[RunTag("group", self._info.group)], synchronous=True)
        self._client.update_run(self.run_id, "RUNNING")
        self._is_running = True
