"""The data of a stored run opens as it did, even if it would be refused for a new run."""

import pytest
from helpers import write_classes
from layouts import here as here
from layouts import rows, touch, write_columns
from torchvision.datasets import ImageFolder

from mixwell.config import LayoutSettings
from mixwell.data.open import reopen_dataset
from mixwell.runs.data_records import DataSummary, Schema


def reopen(source, classes, recorded=None):
    schema = recorded and Schema(layout=recorded, labels="")
    stored = DataSummary(name="d", fingerprint="", classes=classes, counts={}, skipped=0, notes=[], schema=schema)
    return reopen_dataset(source, LayoutSettings(), stored)


@pytest.mark.parametrize("recorded", [None, LayoutSettings(table="none", class_level=1)])
def test_folders_that_are_now_refused(recorded):
    touch(*rows("{pet}/{i}.png"), "results/a.png")
    assert reopen("d", ["cat", "dog", "results"], recorded).classes == ["cat", "dog", "results"]
    with pytest.raises(ValueError, match="--exclude results"):
        reopen("d", ["cat", "fox"], recorded)


def test_tags_that_were_taken_for_classes():
    tags = ["clear primary water", "cloudy", "haze primary"]
    write_columns("tags", tags * 2)
    assert reopen("d", tags).classes == tags


def test_a_concat_dataset_whose_classes_had_no_names(tmp_path):
    part = ImageFolder(write_classes(tmp_path / "x", "ab", 1))
    assert reopen(part + part, ["0", "1"]).classes == ["0", "1"]
    assert reopen(part + part, ["a", "b"]).classes == ["a", "b"]
