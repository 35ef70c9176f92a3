"""Write TensorBoard logs into each run's folder."""

import json
from pathlib import Path
from typing import Any

from mixwell.runs import RunDir
from mixwell.training.loggers.base import Logger, Point, RunInfo


class TensorBoard(Logger):
    """Logs each run's settings, curves and final scores to `<run>/tensorboard`.

    Args:
        every: The number of steps between logs of the loss and the learning rate.
    """

    name = "tensorboard"

    def __init__(self, every: int = 10) -> None:
        super().__init__(every, report=False)
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError as error:
            raise self._missing_package_error() from error
        self._writer_class = SummaryWriter

    @property
    def destination(self) -> str:
        return f"TensorBoard in {self._folder}"

    def _has_run(self, run_dir: RunDir, run_id: str) -> bool:
        return run_dir.tensorboard_path.is_dir()

    def _open_run(self, info: RunInfo, run_id: str | None) -> "_TensorBoardRun":
        writer = self._writer_class(info.run_dir.tensorboard_path)
        if run_id is None:
            writer.add_text("settings", f"```\n{json.dumps(info.settings, indent=1)}\n```")
        return _TensorBoardRun(writer)


class _TensorBoardRun:
    run_id = "tensorboard"

    def __init__(self, writer: Any) -> None:
        self._writer = writer

    def log_points(self, points: list[Point]) -> None:
        for point in points:
            for name, value in point.values.items():
                self._writer.add_scalar(name, value, point.step, point.time)
        self._writer.flush()

    def log_scores(self, scores: dict[str, float], step: int) -> None:
        for name, value in scores.items():
            self._writer.add_scalar(f"final/{name}", value, step)

    def log_report(self, path: Path) -> None:
        """TensorBoard cannot show a page."""

    def close(self, error: BaseException | None) -> None:
        self._writer.close()
