"""Read data as training would, and say how it was read and what is wrong with it."""

from typing import Any, NamedTuple

from mixwell.config import DataSettings, LayoutSettings, Request
from mixwell.data.findings import Findings, find_problems
from mixwell.data.grouping import find_links
from mixwell.data.open import open_dataset
from mixwell.data.prepare import split_dataset
from mixwell.data.scan import scan
from mixwell.data.summary import describe_classes, summary_lines
from mixwell.distributed import Runtime
from mixwell.experiments.prepare import prepare_model
from mixwell.progress import Progress
from mixwell.runs.data_records import DataSummary


class CheckResult(NamedTuple):
    """The lines that `train` would begin with, the problems that were found, and whether `train` accepts the rest."""

    summary: list[str]
    findings: Findings
    is_trainable: bool


def check(data: Any, **settings: Any) -> CheckResult:
    """Check data that is laid out and split as the keywords of `DataSettings` say."""
    request, runtime = Request.parse(settings | {"skip_unreadable": True}), Runtime(progress=Progress())
    scanned = scan(open_dataset(data, LayoutSettings.from_values(request)), runtime)
    images, _ = scanned.data.pooled()
    links = find_links(images)
    is_trainable = True
    try:
        prepared = split_dataset(scanned, links, DataSettings.from_values(request))
        summary = prepare_model(prepared, request, None, None, runtime).data_summary
    except ValueError as error:  # Data that cannot be trained on may still be there to be scored.
        is_trainable = False
        summary = DataSummary(
            name=scanned.data.name,
            fingerprint="",
            classes=[],
            counts={},
            skipped=0,
            notes=[*scanned.data.notes, f"It cannot be trained on: {str(error).rstrip('.')}."],
            understood=describe_classes(scanned.data),
        )
    return CheckResult(summary_lines(summary), find_problems(scanned, links), is_trainable)
