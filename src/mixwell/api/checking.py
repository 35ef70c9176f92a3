"""Read data as training would, and say what was understood and what is wrong."""

from typing import Any, NamedTuple

from mixwell.data.findings import Findings, find
from mixwell.data.grouping import find_links
from mixwell.data.opening import open_data
from mixwell.data.scan import scan
from mixwell.data.sources.listing import Layout
from mixwell.devices import choose_device
from mixwell.distributed import Runtime, World
from mixwell.progress import Progress
from mixwell.results.records import DataSummary
from mixwell.training import account
from mixwell.training.config import Config, gather
from mixwell.training.preparing import make_job, split


class Checked(NamedTuple):
    """The lines that `train` would begin with, and the findings."""

    understood: list[str]
    findings: Findings


def check(data: Any, **given: Any) -> Checked:
    """`given` are settings, as for `train`."""
    settings = gather(given, Config({}), None).settings.replace(skip_unreadable=True)
    runtime = Runtime(choose_device("cpu"), World(), None, Progress())
    found = scan(open_data(data, Layout.of(settings)), runtime)
    links = find_links(found.data.pooled()[0])
    try:
        summary = make_job(split(found, links, settings), settings, None, None, runtime).summary
    except ValueError as error:  # Data that cannot be trained on may still be there to be scored.
        understood = account.of_the_classes(found.data)
        notes = [*found.data.notes, f"It cannot be trained on: {error}."]
        summary = DataSummary(
            name=found.data.name, fingerprint="", classes=[], counts={}, skipped=0, notes=notes, understood=understood
        )
    return Checked(account.lines(summary), find(found, links))
