"""Describe how the data was read, in a few lines that a person can check."""

from collections.abc import Mapping

import numpy as np

from mixwell.data.dataset import ImageDataset, name_stratum
from mixwell.data.dedup import cluster_ids
from mixwell.data.findings import find_copies
from mixwell.data.grouping import Links
from mixwell.data.leaks import find_group_leaks, find_leaks
from mixwell.files import shell_command
from mixwell.runs.data_records import DataSummary
from mixwell.text import count_of, quote_some

_MAX_LISTED_CLASSES = 12
_FEW_TEST_IMAGES = 10
_LARGE_IMBALANCE = 5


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
        is_listed_twice = any(len({pool.names[row] for row in rows}) < len(rows) for rows in conflicts)
        if is_listed_twice:
            notes[-1] += " If an image may have several labels, pass --multi-label."
    if len(links.look_alike) and not len(links.groups):
        names = [name_stratum(stratum, data.classes) for stratum in sorted(links.look_alike)]
        notes.append(
            f"The images of {quote_some(names)} look very much alike, so only very close duplicates are kept together. "
            "If they are frames of a few videos, name the column of videos with --group-column."
        )
    return notes


def list_problems(scanned: ImageDataset, links: Links, split: ImageDataset, num_unreadable: int) -> list[str]:
    """Return what is wrong with the data, each in a few words and the gravest first. The arguments are as above."""
    pool, given_splits = scanned.pooled()
    conflicts, copies = find_copies(pool, links)
    leaks = np.concatenate([find_leaks(pool, given_splits, links), find_group_leaks(given_splits, links)])
    num_classes, terms = len(split.classes), split.task.terms
    train_counts = split.splits["train"].class_counts(num_classes)
    test_counts = split.splits.get("test", split.splits["train"]).class_counts(num_classes)
    num_rare = int(np.sum(test_counts < _FEW_TEST_IMAGES))
    rare = f"1 {terms.one_class}" if num_rare == 1 else f"{num_rare:,} {terms.classes}"
    imbalance = train_counts.max() / train_counts[train_counts > 0].min()
    counted = [
        (len(conflicts), f"{count_of(len(conflicts), 'image')} with conflicting labels"),
        (len(leaks), f"{count_of(len(set(leaks[:, 0])), 'image')} leaking between its splits"),
        (num_unreadable, count_of(num_unreadable, "unreadable image")),
        (num_rare, f"{rare} with under {_FEW_TEST_IMAGES} test images"),
        (imbalance >= _LARGE_IMBALANCE, f"{terms.classes} that differ in size by a factor of {imbalance:,.0f}"),
        (len(copies), f"{count_of(len(copies), 'set')} of near-duplicates"),
    ]
    return [problem for is_found, problem in counted if is_found]


def _describe_labels(data: ImageDataset) -> dict[str, str]:
    classes = data.classes
    counts = np.sum([images.class_counts(len(classes)) for images in data.splits.values()], axis=0)
    listed = [f"{name} ({count:,})" for name, count in zip(classes[:_MAX_LISTED_CLASSES], counts, strict=False)]
    if len(classes) > _MAX_LISTED_CLASSES:
        listed.append(f"… with {counts.min():,} to {counts.max():,} images each")
    kind = data.task.describe_labels(np.concatenate([images.labels for images in data.splits.values()]))
    return {
        "Labels": "; ".join(filter(None, [f"from {data.schema.labels}", kind])),
        "Classes": f"{len(classes):,}: {', '.join(listed)}",
    }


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
