"""Track runs with Weights & Biases, offline unless the user asks otherwise."""

import os
import time
import uuid
from pathlib import Path
from typing import Any, Literal

from mixwell import checks
from mixwell.training.loggers.base import Logger, Point, RunInfo

_MODES = ("offline", "online", "disabled")
_SECONDS_BETWEEN_FLUSHES = 0.02  # By default 15, all of which a killed process would lose.
_RECORD_NOTHING_ELSE = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "host": "mixwell",  # In place of the machine's name.
    "save_code": False,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}


class WandB(Logger):
    """Logs each run's settings, curves, final scores and report to Weights & Biases.

    It turns off wandb's error reports, and records no code, git state, console output or system metrics.

    Args:
        project: The project. By default, `WANDB_PROJECT` or "mixwell".
        entity: The team or user that owns the project. By default, `WANDB_ENTITY` or your account's default.
        mode: "offline" writes to `wandb/` in the working directory, for `wandb sync` to upload later. "online"
            uploads as it goes, and "disabled" does nothing. By default, `WANDB_MODE` or "offline".
        report: Whether to log the report, which holds thumbnails of some of your images.
        every: The number of steps between logs of the loss and the learning rate.
    """

    name = "wandb"

    def __init__(
        self,
        *,
        project: str | None = None,
        entity: str | None = None,
        mode: Literal["offline", "online", "disabled"] | None = None,
        report: bool = True,
        every: int = 10,
    ) -> None:
        super().__init__(every, report)
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # Offline mode alone does not turn them off.
        try:
            from wandb import Settings  # A bare import would also find the `wandb` folder of earlier logs.
        except ImportError as error:
            raise self._missing_package_error() from error
        self.project = project or os.environ.get("WANDB_PROJECT") or "mixwell"
        self.entity = entity or os.environ.get("WANDB_ENTITY")
        self.mode = checks.choice("the wandb mode", mode or os.environ.get("WANDB_MODE") or "offline", _MODES)
        self._settings_class = Settings

    @property
    def destination(self) -> str:
        return f"wandb ({self.mode}), in the project {self.project!r}"

    @property
    def _store(self) -> str:
        """An offline run and an online one are the same, since `wandb sync` joins them."""
        return "disabled" if self.mode == "disabled" else f"{self.entity}/{self.project}"

    def _connect(self) -> None:
        import wandb

        self._run_settings()  # This checks the project's name.
        if self.mode == "online" and not wandb.login():
            raise ValueError("you are not logged in. Run `wandb login`, or track offline")

    def _open_run(self, info: RunInfo, run_id: str | None) -> "_WandBRun":
        import wandb

        run = wandb.init(
            id=run_id or uuid.uuid4().hex[:12],
            resume="allow",
            reinit="create_new",  # The user's own `wandb.run` is left alone.
            name=info.name,
            group=info.group,
            config=info.settings,
            allow_val_change=True,  # A timed run knows its steps only at its end.
            settings=self._run_settings(),
        )
        return _WandBRun(run)

    def _run_settings(self) -> Any:
        return self._settings_class(
            project=self.project,
            entity=self.entity,
            mode=self.mode,
            quiet=True,
            silent=self.mode != "online",  # Online, it prints each run's link.
            x_transaction_log_flush_interval=_SECONDS_BETWEEN_FLUSHES,
            **_RECORD_NOTHING_ELSE,
        )


class _WandBRun:
    def __init__(self, run: Any) -> None:
        self._run, self.run_id = run, run.id

    def log_points(self, points: list[Point]) -> None:
        for point in points:
            self._run.log(point.values, step=point.step, commit=True)
        if self._run.offline:  # The folder is about to record these as logged, and no call flushes wandb's file.
            self._run.status()  # It returns once wandb's own process has caught up.
            time.sleep(2 * _SECONDS_BETWEEN_FLUSHES)

    def log_scores(self, scores: dict[str, float], step: int) -> None:
        self._run.summary.update(scores)

    def log_report(self, path: Path) -> None:
        import wandb

        # By default, wandb would add a link to a style sheet on its own site.
        self._run.summary["report"] = wandb.Html(path.read_text("utf-8"), inject=False, data_is_not_path=True)

    def close(self, error: BaseException | None) -> None:
        self._run.finish(exit_code=0 if error is None else 1)
