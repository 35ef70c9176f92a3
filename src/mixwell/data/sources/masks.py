"""Recognise segmentation masks by their names, so that they do not become samples."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from mixwell.data.sources.tree import group_by_folder
from mixwell.data.words import is_generic_name

_MASK_WORD = re.compile("mask|seg|gt|label|ground")
_MASK_STEM = re.compile(
    r"(?P<image>.+)[-_. ](?:masks?|seg|segmentation|gt|labels?)(?:[-_ ]?\d+)?|mask(?P<number>[-_ ]?\d+)", re.IGNORECASE
)
_MASK_FOLDER = re.compile(r"(?:.+[-_ ])?(?:masks?|segmentations?|ground[-_ ]?truth|gt)", re.IGNORECASE)


def find_masks(images: Sequence[Path]) -> set[Path]:
    """Return the files that are masks of other files among `images`.

    Examples are `x_mask.png` beside `x.png`, `mask_1.png` beside `img_1.png`, and `masks/**/x.png` beside
    `images/**/x.jpg` or `x.jpg`.
    """
    if not _MASK_WORD.search("\n".join(map(str, images)).lower()):
        return set()
    folders = group_by_folder(images)
    stems = {folder: {path.stem for path in paths} for folder, paths in folders.items()}
    stems_by_parts: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for folder in folders:
        stems_by_parts[_specific_parts(folder)] |= stems[folder]

    masks = set()
    for folder, paths in folders.items():
        parallel_parts = _without_mask_folder(_specific_parts(folder))
        parallel_stems = set() if parallel_parts is None else stems_by_parts[parallel_parts]
        for path in paths:
            originals = _original_stems(path.stem)
            has_original = any(stem in stems[folder] or stem in parallel_stems for stem in originals)
            if has_original or path.stem in parallel_stems:
                masks.add(path)
    return masks


def _specific_parts(folder: Path) -> tuple[str, ...]:
    """Return the parts of a path without generic names such as "images"."""
    return tuple(part for part in folder.parts if not is_generic_name(part))


def _without_mask_folder(parts: tuple[str, ...]) -> tuple[str, ...] | None:
    """Return the parts without the last one that is named like a folder of masks, or None if there is none."""
    for index in reversed(range(len(parts))):
        if _MASK_FOLDER.fullmatch(parts[index]):
            return parts[:index] + parts[index + 1 :]
    return None


def _original_stems(stem: str) -> list[str]:
    """Return the stems that the image could have of which this stem names the mask."""
    match = _MASK_STEM.fullmatch(stem)
    if match is None:
        return []
    if match["image"]:
        return [match["image"]]
    return [f"img{match['number']}", f"image{match['number']}"]
