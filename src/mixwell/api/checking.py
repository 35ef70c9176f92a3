"""Read data as training would, and say what was understood and what is wrong."""

from typing import Any, NamedTuple

from mixwell.config import DataSettings, LayoutSettings
from mixwell.data import summary as account
from mixwell.data.findings import Findings, find
from mixwell.data.grouping import find_links
from mixwell.data.open import open_dataset
from mixwell.data.prepare import split_dataset
from mixwell.data.scan import scan
from mixwell.devices import choose_device
from mixwell.distributed import Runtime, World
from mixwell.progress import Progress
from mixwell.runs.data_records import DataSummary
from mixwell.training.config import Config, gather
from mixwell.training.preparing import make_job


class Checked(NamedTuple):
    """The lines that `train` would begin with, and the findings."""

    understood: list[str]
    findings: Findings


def check(data: Any, **given: Any) -> Checked:
    """`given` are settings, as for `train`."""
    settings = gather(given, Config({}), None).settings.replace(skip_unreadable=True)
    runtime = Runtime(choose_device("cpu"), World(), None, Progress())
    found = scan(open_dataset(data, LayoutSettings.from_values(settings.to_dict())), runtime)
    links = find_links(found.data.pooled()[0])
    try:
        summary = make_job(
            split_dataset(found, links, DataSettings.from_values(settings.to_dict())), settings, None, None, runtime
        ).summary
    except ValueError as error:  # Data that cannot be trained on may still be there to be scored.
        understood = account.describe_classes(found.data)
        notes = [*found.data.notes, f"It cannot be trained on: {error}."]
        summary = DataSummary(
            name=found.data.name, fingerprint="", classes=[], counts={}, skipped=0, notes=notes, understood=understood
        )
    return Checked(account.summary_lines(summary), find(found, links))
