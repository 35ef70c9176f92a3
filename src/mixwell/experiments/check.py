"""Read data as training would, and say how it was read and what is wrong with it."""

from typing import Any

from mixwell import checks
from mixwell.config import DataSettings, LayoutSettings, Request
from mixwell.data.findings import find_problems
from mixwell.data.grouping import find_links
from mixwell.data.open import open_dataset
from mixwell.data.prepare import split_dataset
from mixwell.data.scan import scan
from mixwell.data.summary import describe_classes, summary_lines
from mixwell.distributed import Runtime
from mixwell.experiments.keywords import takes_settings
from mixwell.experiments.prepare import prepare_model
from mixwell.progress import Progress
from mixwell.report.check import CHECK_SETTINGS, CheckResult
from mixwell.runs.data_records import DataSummary


@takes_settings(CHECK_SETTINGS.values())
def check(data: Any, *, progress: bool = True, **settings: Any) -> CheckResult:
    """Say how data would be read and split, and find what is wrong with it, as `mixwell check` does.

    Args:
        data: A folder, a table, a name on the Hugging Face hub, a torch Dataset, a dict of Datasets by split, or
            "digits" for scikit-learn's digits.
        progress: Print progress to standard error.
        **settings: The settings of the data's layout.

    Returns:
        A result that prints as the command does. It has `passed`, and the `findings`: `counts`, `sizes`,
        `label_conflicts`, `leaks`, `unreadable` and `duplicates`. Problems in the images raise no error.
    """
    for name in settings:
        if name not in CHECK_SETTINGS:
            raise ValueError(f"check has no setting {name!r}.{checks.did_you_mean(name, CHECK_SETTINGS)}")
    request, runtime = Request.parse(settings | {"skip_unreadable": True}), Runtime(progress=Progress(progress))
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
