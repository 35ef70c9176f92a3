"""Interpret a table that lists an image several times: as a row for each of its labels, or as a conflict."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from mixwell.config import LayoutSettings
from mixwell.data.questions import Answer, LayoutError
from mixwell.data.schema.annotations import Annotations
from mixwell.data.schema.flags import holds_flags
from mixwell.data.schema.label_columns import names_a_person
from mixwell.data.schema.labels import Labels
from mixwell.data.words import tokenize
from mixwell.text import quote_some

MAX_CONFLICT_FRACTION = 0.1
"""If a table repeats more of its images under other labels, it is multi-label data and not a few conflicts."""
_PRESENCE_WORDS = {"value", "present", "presence", "positive", "negative", "absent", "confidence", "score", "flag"}


def labels_by_path(table: Annotations, layout: LayoutSettings) -> dict[Path, list[Labels]]:
    """Return the labels of each image. It has several entries if the table lists it under conflicting labels."""
    assert table.labels is not None
    by_path: dict[Path, list[Labels]] = defaultdict(list)
    for path, labels in zip(table.paths, table.labels.values, strict=True):
        alternatives = by_path[path]
        if labels is not None and labels not in alternatives:
            alternatives.append(labels)
    repeated = [path for path, alternatives in by_path.items() if len(alternatives) > 1]
    is_long = bool(repeated) and (layout.multi_label or len(repeated) > MAX_CONFLICT_FRACTION * len(by_path))
    if not is_long:
        return by_path
    joined = {path: join_labels(alternatives) for path, alternatives in by_path.items() if alternatives}
    _check_rows_are_labels(table, f"{table.file} gives {repeated[0].name} {quote_some(joined[repeated[0]])}", layout)
    return {path: [labels] for path, labels in joined.items()}


def join_labels(alternatives: Iterable[Labels]) -> Labels:
    """Return every label that any of these has."""
    return tuple(sorted({label for labels in alternatives for label in labels}))


def _check_rows_are_labels(table: Annotations, example: str, layout: LayoutSettings) -> None:
    """Raise an error if another column suggests that a row need not mean that its image has its label."""
    assert table.labels is not None
    for column in table.table.columns:
        if column in table.labels.columns or len(set(column.cells)) < 2:
            continue
        if _PRESENCE_WORDS.intersection(tokenize(column.name)) and holds_flags(column):
            raise ValueError(
                f"{example} in several rows, and the column {column.name!r} seems to say which of those labels are "
                "present. Keep only the rows of present labels, or give each label a column of its own."
            )
        if names_a_person(column) and not layout.multi_label:
            raise LayoutError(
                f"{example} in several rows, and the column {column.name!r} suggests that people disagreed. If each "
                "image has one class, keep one row for it.",
                [Answer("the image has all of those labels", {"multi_label": True})],
            )
