"""Take labels from the names of image files, as in `cat.12.jpg` or `american_bulldog_7.jpg`."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from mixwell.data.questions import LayoutError
from mixwell.data.schema.context import DatasetContext
from mixwell.data.schema.missing import Partition, Unlabelled, check_unlabelled
from mixwell.data.schema.samples import Sample
from mixwell.data.sources.tree import group_by_folder
from mixwell.data.words import is_generic_file_name, mentioned_split, to_nfc

COMMON_PATTERNS = (r"^(\D+?)[-_. (]*\d", r"^(.+)[-_. ]", r"^(.+?)[-_. ]")
"""The text before the first number, before the last separator, and before the first separator."""
_MIN_IMAGES_PER_CLASS = 3
_MAX_EXCLUDED_FILES = 5
_MAX_SMALL_FRACTION = 0.2
_MIN_MATCHED_FRACTION = 0.9


def label_from_file_names(context: DatasetContext) -> tuple[list[Sample], list[str]]:
    """Return the images with the labels that `label_pattern` finds, and notes. Folders may name the splits."""
    files, layout = context
    expression, images = _compile(str(layout.label_pattern)), group_by_folder(files.paths)
    splits = {folder: _folder_split(folder.relative_to(files.root)) or "train" for folder in images}
    has_splits = len(set(splits.values())) > 1
    samples, unmatched = [], {}
    for folder, paths in images.items():
        split = splits[folder] if has_splits else None
        for path in paths:
            label = _find_label(expression, path)
            if label:
                samples.append(Sample(str(path), str(path), (label,), split))
            else:
                location = f"{path}, whose name does not match the label pattern,"
                unmatched[path] = Unlabelled(location, "", Partition(split or "train"))
    classes = sorted({str(sample.labels[0]) for sample in samples})
    if len(classes) == 1 and is_generic_file_name(classes[0]):
        raise ValueError(f"The label pattern finds only {classes[0]!r} in the file names of {files.root}.")
    labelled = {Partition(sample.split or "train") for sample in samples}
    try:
        return samples, check_unlabelled(list(unmatched.values()), labelled, layout.na_classes)
    except LayoutError as error:
        strays = [path for path, image in unmatched.items() if image.partition in labelled]
        if 0 < len(strays) <= _MAX_EXCLUDED_FILES:
            error.answers.append(context.without(strays, "files with other names are to be left out"))
        raise


def suggest_patterns(paths: Sequence[Path]) -> dict[str, set[str]]:
    """Return those of the `COMMON_PATTERNS` that divide these files into plausible classes, with their classes."""
    found: dict[str, set[str]] = {}
    for pattern in COMMON_PATTERNS:
        expression = _compile(pattern)
        counts = Counter(filter(None, (_find_label(expression, path) for path in paths)))
        matches_most = counts.total() >= _MIN_MATCHED_FRACTION * len(paths)
        num_small = sum(count < _MIN_IMAGES_PER_CLASS for count in counts.values())
        has_classes = len(counts) > 1 and num_small <= _MAX_SMALL_FRACTION * len(counts)
        is_generic = 2 * sum(map(is_generic_file_name, counts)) >= len(counts)
        if matches_most and has_classes and not is_generic and set(counts) not in found.values():
            found[pattern] = set(counts)
    return found


def _compile(pattern: str) -> re.Pattern[str]:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise ValueError(f"label_pattern must be a regular expression, got {pattern!r}: {error}.") from error
    if expression.groups != 1:
        raise ValueError(
            f"label_pattern must have exactly one group in parentheses, around the class, got {pattern!r}. "
            "For example, ^(.+)_ finds the text before the last underscore."
        )
    return expression


def _find_label(expression: re.Pattern[str], path: Path) -> str | None:
    match = expression.search(to_nfc(path.stem))
    return match[1] if match else None


def _folder_split(folder: Path) -> str | None:
    return next(filter(None, map(mentioned_split, reversed(folder.parts))), None)
