"""What was understood of the data, in a few lines that a person can check."""

from collections.abc import Mapping

import numpy as np

from mixwell.data.dataset import ImageDataset
from mixwell.data.dedup import components
from mixwell.data.grouping import Links
from mixwell.data.preprocessing import Preprocessing
from mixwell.runs.data_records import DataSummary
from mixwell.text import join_words, quote_some

_MOST_CLASSES = 12


def summary_lines(summary: DataSummary) -> list[str]:
    """As the commands print them."""
    parts = [*summary.understood.items(), *(("Note", note) for note in summary.notes)]
    return [f"Data: {summary.name}", *(f"  {f'{title}:':9}{text}" for title, text in parts)]


def describe_classes(data: ImageDataset) -> dict[str, str]:
    """Where labels came from, and the classes with their counts."""
    counts = sum(np.bincount(images.labels, minlength=len(data.classes)) for images in data.splits.values())
    each = [f"{name} ({count:,})" for name, count in zip(data.classes, np.asarray(counts), strict=True)]
    more = f", … with {np.min(counts):,} to {np.max(counts):,} images each" * (len(each) > _MOST_CLASSES)
    return {
        "Labels": f"from {data.schema.labels}",
        "Classes": f"{len(each):,}: {', '.join(each[:_MOST_CLASSES])}{more}",
    }


def describe_splits(
    found: ImageDataset, links: Links, split: ImageDataset, origins: Mapping[str, str]
) -> dict[str, str]:
    """The same, then where each split came from, and what is kept together."""
    each = [f"{len(own):,} {name}" + f" ({origins[name]})" * bool(origins[name]) for name, own in split.splits.items()]
    count, ties = sum(map(len, found.splits.values())), []
    for pairs, words in (
        (links.groups, f"groups, by {found.schema.groups}"),
        (links.sources, "sources, by the files' names"),
        (np.concatenate([links.equal, links.near]), "sets of copies or near-duplicates"),
    ):
        if len(rows := np.unique(pairs)):
            ties.append(f"{len(rows):,} images in {len(np.unique(components(count, pairs)[rows])):,} {words}")
    groups = (
        f"{join_words(ties)}. A split made here keeps each together"
        if ties
        else "none, and no copies or near-duplicates"
    )
    return describe_classes(found) | {"Splits": ", ".join(each), "Groups": groups}


def find_warnings(found: ImageDataset, links: Links) -> list[str]:
    """Notes on what the links show, or cannot show."""
    pool, notes = found.pooled()[0], []
    if len(disputed := links.equal[np.ptp(pool.labels[links.equal], axis=1) > 0, 0]):
        notes.append(f"Pictures under more than one label: {len(set(disputed))}, such as {pool.names[disputed[0]]}.")
    if len(links.look_alike) and not len(links.groups):
        notes.append(
            f"The pictures of {quote_some([found.classes[k] for k in links.look_alike])} look much alike, so only very "
            "close copies "
            "are kept together. If they are frames of a few videos, name each one's video with --group-column."
        )
    return notes


def describe_input(preprocessing: Preprocessing, flip: bool, why: str) -> str:
    """Its size, and whether training mirrors it."""
    height, width = preprocessing.shape
    size = f"{height} px" if height == width else f"{height}×{width} px (height × width)"
    size += ", the whole picture" * (preprocessing.whole_from == 1)
    return f"{size}; {'' if flip else 'not '}mirrored in training{why}"
