"""Describe how the data was read, in a few lines that a person can check."""

from collections.abc import Mapping

import numpy as np

from mixwell.data.dataset import ImageDataset
from mixwell.data.dedup import cluster_ids
from mixwell.data.findings import find_copies
from mixwell.data.grouping import Links
from mixwell.files import shell_command
from mixwell.runs.data_records import DataSummary
from mixwell.text import count_of, quote_some

_MAX_LISTED_CLASSES = 12


def summary_lines(summary: DataSummary) -> list[str]:
    """Return the lines with which the commands describe the data."""
    entries = [*summary.understood.items(), *(("Note", note) for note in summary.notes)]
    return [f"Data: {summary.name}", *(f"  {heading + ': ':9}{text}" for heading, text in entries)]


def describe_classes(data: ImageDataset) -> dict[str, str]:
    """Return, by heading, where the labels come from, the classes, and the flags that read the data in this way."""
    return _describe_labels(data) | _describe_flags(data)


def describe_splits(
    scanned: ImageDataset, links: Links, split: ImageDataset, origins: Mapping[str, str]
) -> dict[str, str]:
    """Return what `describe_classes` does, and also the splits and the images that are kept together.

    Args:
        scanned: The scanned data, before it was split.
        links: The links among its pooled images.
        split: The data in its final splits.
        origins: Where each of those splits comes from, in words.
    """
    sizes = []
    for name, images in split.splits.items():
        origin = f" ({origins[name]})" if origins[name] else ""
        sizes.append(f"{len(images):,} {name}{origin}")
    splits = {"Splits": ", ".join(sizes), "Groups": _describe_links(scanned, links)}
    return _describe_labels(scanned) | splits | _describe_flags(scanned)


def find_warnings(data: ImageDataset, links: Links) -> list[str]:
    """Return notes on copies with conflicting labels, and on classes in which near-duplicates are hard to find."""
    pool, _ = data.pooled()
    notes = []
    conflicts, _ = find_copies(pool, links)
    if conflicts:
        notes.append(
            f"Found {count_of(len(conflicts), 'image')} under more than one label, such as "
            f"{pool.names[conflicts[0][0]]}. This counts near-duplicates, and `mixwell check` lists them all."
        )
    if len(links.look_alike) and not len(links.groups):
        strata, first_rows = np.unique(pool.strata, return_index=True)
        examples, classes = pool.labels[first_rows[np.isin(strata, links.look_alike)]], data.classes
        names = [data.task.format_label(label, classes) for label in examples]
        notes.append(
            f"The images of {quote_some(names)} look very much alike, so only very close duplicates are kept together. "
            "If they are frames of a few videos, name the column of videos with --group-column."
        )
    return notes


def _describe_labels(data: ImageDataset) -> dict[str, str]:
    classes = data.classes
    counts = np.sum([images.class_counts(len(classes)) for images in data.splits.values()], axis=0)
    listed = [f"{name} ({count:,})" for name, count in zip(classes[:_MAX_LISTED_CLASSES], counts, strict=False)]
    if len(classes) > _MAX_LISTED_CLASSES:
        listed.append(f"… with {counts.min():,} to {counts.max():,} images each")
    return {"Labels": f"from {data.schema.labels}", "Classes": f"{len(classes):,}: {', '.join(listed)}"}


def _describe_flags(data: ImageDataset) -> dict[str, str]:
    flags = data.schema.layout.to_flags()
    return {"Flags": shell_command(flags)} if flags else {}


def _describe_links(data: ImageDataset, links: Links) -> str:
    num_images = sum(map(len, data.splits.values()))
    kinds = [
        (links.groups, "group", f"from {data.schema.groups}"),
        (links.variants, "set", "of files named after one original"),
        (np.concatenate([links.duplicates, links.near_duplicates]), "set", "of duplicates or near-duplicates"),
    ]
    descriptions = []
    for pairs, noun, qualifier in kinds:
        rows = np.unique(pairs)
        if len(rows):
            num_clusters = len(np.unique(cluster_ids(num_images, pairs)[rows]))
            descriptions.append(f"{len(rows):,} images in {count_of(num_clusters, noun)} {qualifier}")
    if not descriptions:
        return "none, and no duplicates or near-duplicates"
    return f"{'; '.join(descriptions)}. A split that mixwell makes never separates them"
