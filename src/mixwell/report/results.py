"""What `train`, `compare` and `rebuild_report` return."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import msgspec

from mixwell import checks
from mixwell.report.display import Block, Displayable, Line, Table, to_data_frame
from mixwell.report.scores import describe_operating_points
from mixwell.report.tables import clean_calibration, describe_seeds
from mixwell.runs import RunDir
from mixwell.runs.records import MethodResult, Results, RunResult
from mixwell.runs.storage import to_json_dict
from mixwell.task import task_of
from mixwell.text import format_score

if TYPE_CHECKING:
    import pandas

_FIRST_COLUMNS = ("name", "method", "model", "seed", "fold")


class ResultsDict(Displayable, dict[str, Any]):
    """The dict that `results.json` holds. It prints as a short table, and `dict(results)` prints in full."""

    @classmethod
    def of(cls, results: Results) -> Self:
        """Return the dict of a record."""
        return cls(to_json_dict(results))

    def to_pandas(self, rows: Literal["runs", "methods"] = "runs") -> "pandas.DataFrame":
        """Return the scores as a data frame. This needs pandas.

        Args:
            rows: "runs" for a row for each run and fold. "methods" for a row for each method of a comparison, with
                the means over its seeds, and 95% intervals in the columns that end in `_low` and `_high`.

        Returns:
            A column for each single value, named as in `results.json`.
        """
        if checks.choice("rows", rows, ("runs", "methods")) not in self:
            raise ValueError("only a comparison has a row for each method, and these are the results of one run")
        frame = to_data_frame({key: value for key, value in row.items() if key != "protocol"} for row in self[rows])
        first = [column for column in _FIRST_COLUMNS if column in frame]
        return frame[[*first, *frame.columns.drop(first)]]

    def _blocks(self) -> list[Block]:
        try:
            results = msgspec.convert(self, Results)
        except msgspec.ValidationError:  # The user has edited the dict.
            return [Line(dict.__repr__(self))]
        return _describe(results)


def _describe(results: Results) -> list[Block]:
    """This reads no file, so results still print once their folder has gone."""
    first, verdict = results.runs[0], results.verdict
    data = f"Data: {results.data.name}, scored on {first.protocol['images']:,} {results.scored_images}"
    report = Line(f"Report: {RunDir(Path(results.folder)).report_path}")
    if verdict is None:
        runs = {run.method if run.fold is None else f"fold {run.fold}": run for run in results.runs}
        return [
            Line(data),
            Line(f"Model: {first.model}"),
            _table(runs, first),
            *describe_operating_points(first),
            report,
        ]
    return [
        Line(data),
        Line(f"Model: {results.first_model}, with {describe_seeds(results)}"),
        _table({method.name: method for method in results.methods}, first),
        Line(verdict.headline, bold=True),
        Line(verdict.detail),
        *describe_operating_points(results.runs[results.shown_index]),
        *(Line(f"Note: {caution}") for caution in verdict.cautions),
        report,
    ]


def _table(rows: dict[str, RunResult] | dict[str, MethodResult], first: RunResult) -> Table:
    """A column that no row has a score for is left out."""
    cells = {name: _columns(scores, first) for name, scores in rows.items()}
    titles = [title for title in _columns(first, first) if any(row[title] for row in cells.values())]
    return Table(["method", *titles], [[name, *(row[title] for title in titles)] for name, row in cells.items()])


def _columns(scores: RunResult | MethodResult, first: RunResult) -> dict[str, str]:
    """Choose the table's columns, and return one row's cells by their titles."""
    terms = task_of(first).terms
    interval = scores.corrupted_score_interval if isinstance(scores, MethodResult) else None
    return {
        f"{terms.score} %": _cell(scores.score, scores.score_interval),
        "corrupted %": _cell(scores.corrupted_score, interval),
        **{f"{name} %": _cell(mean.score, mean.score_interval) for name, mean in (scores.shifted or {}).items()},
        "AUROC %": _cell(scores.auroc),
        "macro F1 %": _cell(scores.macro_f1),
        f"{terms.accuracy} %": _cell(scores.accuracy),
        "ECE %": _cell(clean_calibration(scores, first).ece),
    }


def _cell(value: float | None, interval: list[float] | None = None) -> str:
    return "" if value is None else format_score(value, interval)
