"""What a run folder records about its data."""

import msgspec
import pytest
from helpers import ALONE, tinted, write_classes
from layouts import here as here
from layouts import open_checked, write_columns

from mixwell.config import DataSettings
from mixwell.data.findings import find_problems
from mixwell.data.grouping import find_links
from mixwell.data.prepare import restore_dataset, split_dataset
from mixwell.data.scan import scan
from mixwell.data.summary import describe_classes, summary_lines
from mixwell.runs.data_records import DataSummary, SplitRecord


def prepare(source):
    scanned = scan(open_checked(source), ALONE)
    return split_dataset(scanned, find_links(scanned.data.pooled()[0]), DataSettings())


def test_the_summary_records_the_schema_and_prints_its_flags(tmp_path):
    dataset, summary = prepare(write_classes(tmp_path / "d"))
    flags = "--table none --group-column none --class-level 1"
    assert summary.schema == dataset.schema
    assert summary.task == "multiclass"
    assert not summary.in_python
    assert f"  Flags:   {flags}" in summary_lines(summary)
    assert describe_classes(dataset)["Flags"] == flags
    assert msgspec.json.decode(msgspec.json.encode(summary), type=DataSummary) == summary


def test_python_data_is_marked_and_has_no_flags():
    summary = prepare([(tinted(i % 2, i), i % 2) for i in range(20)]).summary
    assert summary.in_python
    assert "Flags" not in summary.understood


def test_restoring_fills_in_what_an_earlier_format_lacks():
    source = [(tinted(i % 2, i), i % 2) for i in range(20)]
    dataset, summary = prepare(source)
    stored = msgspec.structs.replace(summary, schema=None, in_python=False)
    members = {split: SplitRecord(list(images.names), list(images.digests)) for split, images in dataset.splits.items()}
    assert restore_dataset(scan(open_checked(source), ALONE).data, stored, members).summary == summary


@pytest.mark.parametrize(
    "columns",
    [
        ("label", ["a", "b", "a|b"] * 2),
        ("label", ["a", "b", "a b"] * 2),
        ("a,b", [1, 0, 1] * 2, [0, 1, 1] * 2),
    ],
)
def test_multi_label_data_is_checked_and_split(columns):
    write_columns(*columns)
    scanned = scan(open_checked(), ALONE)
    assert scanned.data.splits["train"].labels.tolist() == [[1, 0], [0, 1], [1, 1]] * 2
    assert find_problems(scanned, find_links(scanned.data.pooled()[0])).counts == {"train": {"a": 4, "b": 4}}
    summary = prepare("d").summary
    assert summary.task == "multilabel"
    assert summary.understood["Classes"] == "2: a (4), b (4)"
