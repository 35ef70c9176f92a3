"""From scanned data to its final splits, either made anew or restored from a run folder."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from mixwell.checks import Array
from mixwell.config import DataSettings
from mixwell.data.dataset import ImageDataset
from mixwell.data.grouping import Links
from mixwell.data.scan import ScanResult
from mixwell.data.split import complete, fingerprint, restore, source_fingerprint
from mixwell.data.summary import describe_splits, find_warnings
from mixwell.runs.data_records import DataSummary, Members


class PreparedData(NamedTuple):
    """Data that is checked and split, and what a run folder records about it."""

    dataset: ImageDataset
    summary: DataSummary


def split_dataset(scanned: ScanResult, links: Links, settings: DataSettings, seen: Array | None = None) -> PreparedData:
    """Make the splits that the data lacks. `seen` marks the images that a model has been trained on before."""
    listed = scanned.readable(settings.skip_unreadable)
    dataset, origins = complete(
        listed,
        links,
        settings.val_fraction,
        settings.test_fraction,
        settings.split_seed,
        keep_leaks=settings.keep_leaks,
        seen=seen,
    )
    summary = DataSummary(
        name=dataset.name,
        fingerprint=fingerprint(dataset),
        source_fingerprint=source_fingerprint(listed),
        classes=dataset.classes,
        counts={name: len(images) for name, images in dataset.splits.items()},
        skipped=len(scanned.unreadable),
        notes=[*dataset.notes, *find_warnings(listed, links)],
        understood=describe_splits(listed, links, dataset, origins),
        schema=dataset.schema,
        task=dataset.task.name,
    )
    return PreparedData(dataset, summary)


def restore_dataset(listed: ImageDataset, summary: DataSummary, splits: Mapping[str, Members]) -> PreparedData | None:
    """Put scanned data into a stored run's splits. Return None if it is not the data that the run was trained on."""
    dataset = restore(listed, summary.classes, splits, whole=summary.source_fingerprint is None)
    is_same_source = summary.source_fingerprint in (None, source_fingerprint(listed))
    if dataset is None or not is_same_source or fingerprint(dataset) != summary.fingerprint:
        return None
    return PreparedData(dataset, msgspec.structs.replace(summary, name=dataset.name))
