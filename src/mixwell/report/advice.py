"""What to say first about one run, and what to type next."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path

import numpy as np

from mixwell.comparison.verdict import never_predicted, quoted
from mixwell.data.sources.datasets import DATASET
from mixwell.evaluation.calibration import class_weights
from mixwell.evaluation.uncertainty import Estimate
from mixwell.methods.registry import DEFAULT_METHODS
from mixwell.runs.records import Results, RunResult
from mixwell.runs.settings import KEYS, Settings


def run_headline(run: RunResult, classes: list[str]) -> tuple[str, str]:
    """A headline, and a sentence on how sure the score is."""
    if run.balanced_accuracy is None or run.majority_balanced_accuracy is None:
        return f"{run.accuracy:.1%} accuracy.", ""
    detail, low = f"Its balanced accuracy is {run.balanced_accuracy:.1%}", 1.0
    if run.confusion:
        counts = np.array(run.confusion).ravel()
        labels, predicted = np.divmod(np.repeat(np.arange(len(counts)), counts), len(classes))
        low, high = Estimate.of((labels == predicted)[None].astype(float), class_weights(labels)).interval()
        detail += f" (95% interval {100 * low:.1f} to {100 * high:.1f})"
    detail += (
        f" and its accuracy {run.accuracy:.1%}, on {run.protocol['images']:,} test images. Always answering the "
        f"commonest class scores {run.majority_balanced_accuracy:.1%} and {run.majority_accuracy:.1%}."
    )
    if low <= run.majority_balanced_accuracy:
        return "The model does not clearly beat always answering the commonest class.", detail
    if missing := never_predicted(run, classes):
        return f"The model never predicts {quoted(missing)}.", detail
    return f"The model finds {run.balanced_accuracy:.1%} of the average class.", detail


def nearby(path: str) -> str:
    """A path as it would be typed here. A page gets passed on, so it never names folders above this one."""
    full = Path(os.path.abspath(path))  # noqa: PTH100 (links stay as the user wrote them)
    return str(full.relative_to(Path.cwd())) if full.is_relative_to(Path.cwd()) else full.name


def next_commands(results: Results, show: Callable[[str], str] = str) -> list[tuple[str, str]]:
    """Each as its purpose and the command. `show` spells the paths."""
    folder, verdict, grid = show(results.folder), results.verdict, results.grid
    data = show(results.data.name) if Path(results.data.name).exists() else results.data.name
    is_custom = results.network is not None and results.network.source == "custom"
    own = [
        "--model",
        str(results.settings.model) if ":" in str(results.settings.model) else "package.module:function",
    ] * is_custom
    use = ("Classify new pictures", shlex.join(["mixwell", "predict", folder, "new-pictures/", *own]))
    if verdict is None or grid is None:
        return [use, ("Score it on corrupted images", shlex.join(["mixwell", "evaluate", folder, data, *own]))]
    commands = [use] if verdict.run and verdict.kind not in ("trivial", "missing classes") else []
    if verdict.more_seeds and (
        results.definitions or is_custom or results.data.understood.get("Labels") == f"from {DATASET}"
    ):
        commands.append(("Be surer", f"mw.compare(..., seeds={verdict.more_seeds})"))
    elif verdict.more_seeds:
        words = ["mixwell", "compare", data, "--out", folder, "--seeds", str(verdict.more_seeds)]
        usual = Settings()  # The folder supplies whatever has no fixed default.
        if any(getattr(usual, key) not in (None, getattr(results.settings, key)) for key in KEYS):
            words += ["--config", str(Path(folder, "settings.json"))]
        elif tuple(grid.methods) != DEFAULT_METHODS:
            words += ["--methods", ",".join(grid.methods)]
        words += ["--models", ",".join(grid.models)] if grid.models else []
        commands.append(("Be surer", shlex.join(words)))
    return commands
