"""Link the images that must stay in one split: duplicates, variants of one original, and the members of a group."""

import functools
import hashlib
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mixwell.checks import Array
from mixwell.data.dataset import ImageSet
from mixwell.data.dedup import cluster_ids, find_near_duplicates
from mixwell.data.schema.samples import GROUP_SEPARATOR

MAX_VARIANT_FRACTION = 0.45
"""A stem that more of a class shares, as "cat" in cat_aug_17 may be, is the class's name and not an original's."""
_MAX_NUMBERED_VARIANT_FRACTION = 0.8  # A stem with a number, such as video1, is less likely to be a class's name.
_MAX_FEW_VARIANTS = 4  # This many files always count as variants, however small their class is.
_AUGMENTATIONS = "aug(?:mented)?|[hv]?flip(?:ped)?|mirror(?:ed)?|rot(?:ated?)?"
_EXPORT_SUFFIX = r"[._](?:jpe?g|png|bmp|webp|tiff?|heic|mp4|mov|avi)[._].+"  # Roboflow writes x_jpg.rf.<hash>.
_VARIANT_SUFFIX = rf"[-_ ](?:{_AUGMENTATIONS}|copy|crop|frame|\d+deg)(?:[-_ ]?\d+)*"
_VARIANT_STEM = re.compile(
    rf"(.+?)(?:{_EXPORT_SUFFIX}|{_VARIANT_SUFFIX})|(?:{_AUGMENTATIONS})[-_ ](.*[^\W\d].*)", re.IGNORECASE
)


class Links(NamedTuple):
    """The `(N, 2)` pairs of positions that must stay together, by the reason.

    Attributes:
        duplicates: Images with equal pixels.
        near_duplicates: Images that look like copies of each other.
        variants: Files whose names show that they were made from one image or video.
        groups: Images of one patient, video or other group.
        look_alike: The strata in which only the closest near-duplicates can be recognised.
    """

    duplicates: Array
    near_duplicates: Array
    variants: Array
    groups: Array
    look_alike: Array

    def clusters(self, count: int) -> Array:
        """Return a number for each of `count` images, which it shares with all images that it is linked to."""
        return cluster_ids(count, np.concatenate([self.duplicates, self.near_duplicates, self.variants, self.groups]))


def find_links(images: ImageSet) -> Links:
    """Link scanned images. Only `variants` depends on the files' names, and nothing depends on their order."""
    digests = np.array(images.digests)
    order = np.lexsort((images.strata, digests))
    distinct_rows = order[np.unique(digests[order], return_index=True)[1]]
    near_duplicates, look_alike = _find_near_duplicates_cached(images, distinct_rows)
    return Links(
        duplicates=_to_pairs(_rows_sharing_keys(enumerate(images.digests))),
        near_duplicates=distinct_rows[near_duplicates],
        variants=_to_pairs(_find_variants(images)),
        groups=_to_pairs(_rows_sharing_keys(_group_keys(images))),
        look_alike=look_alike,
    )


def _find_near_duplicates_cached(images: ImageSet, rows: Array) -> tuple[Array, Array]:
    """Return the pairs of near-duplicates among these rows, and the look-alike strata."""
    strata = images.strata[rows]
    sizes = np.array(images.sizes)[rows]
    search = functools.cache(lambda: find_near_duplicates(images.thumbnails[rows], sizes, strata))
    key = hashlib.sha256("".join(images.digests[row] for row in rows.tolist()).encode() + strata.tobytes()).digest()
    pairs = images.cache.array((key, "pairs"), lambda: search().pairs)
    return pairs, images.cache.array((key, "look-alike"), lambda: search().look_alike)


def _group_keys(images: ImageSet) -> Iterator[tuple[int, str]]:
    for row, group in enumerate(images.groups):
        if group:
            yield from ((row, key) for key in group.split(GROUP_SEPARATOR))


def _rows_sharing_keys(rows_and_keys: Iterable[tuple[int, Hashable]]) -> list[list[int]]:
    """Return the rows of each key that more than one row has."""
    rows_by_key = defaultdict(list)
    for row, key in rows_and_keys:
        rows_by_key[key].append(row)
    return [rows for rows in rows_by_key.values() if len(rows) > 1]


def _to_pairs(row_lists: list[list[int]]) -> Array:
    """Return the pairs that link the first row of each list to the others."""
    return np.array([(rows[0], row) for rows in row_lists for row in rows[1:]], np.int64).reshape(-1, 2)


def _original_stem(stem: str) -> str | None:
    """Return the stem of the image or video from which a file was made, if the file's own stem shows it."""
    match = _VARIANT_STEM.fullmatch(stem)
    return (match[1] or match[2]) if match else None


def _stems(names: Sequence[str]) -> list[str]:
    return [name.replace("\\", "/").rpartition("/")[2].rpartition(".")[0] for name in names]


def share_an_original(names: Sequence[str], other_names: Sequence[str]) -> Array:
    """Return whether each file's name shows that it was made from one of the other files, or from the same original.

    Two files that are both called 0001.jpg show nothing. Unlike `find_links`, this needs no labels.
    """
    other_stems = set(_stems(other_names))
    other_originals = set(filter(None, map(_original_stem, other_stems)))
    related = []
    for stem in _stems(names):
        original = _original_stem(stem)
        related.append(stem in other_originals or original in other_originals or original in other_stems)
    return np.array(related, bool)


def _find_variants(images: ImageSet) -> list[list[int]]:
    """Return the rows of each set of files in one class that were made from one original."""
    stems = _stems(images.names)
    originals = [_original_stem(stem) for stem in stems]
    strata, class_sizes = images.strata.tolist(), np.bincount(images.strata)
    variant_names = [(stems[row], strata[row]) for row, original in enumerate(originals) if original]
    # If a name repeats within a class, each folder numbers its files from the start.
    is_numbered_by_folder = len(set(variant_names)) < len(variant_names)

    known_originals, keys = set(originals), {}
    for row, stem in enumerate(stems):
        original = originals[row] or stem
        if original in known_originals:
            folder = images.names[row].rpartition(stem)[0] if is_numbered_by_folder else ""
            keys[row] = original, strata[row], folder

    def are_variants(rows: list[int]) -> bool:
        original, stratum, _ = keys[rows[0]]
        if any(map(str.isdigit, original)) and len(rows) < _MAX_NUMBERED_VARIANT_FRACTION * class_sizes[stratum]:
            return True
        return len(rows) <= max(MAX_VARIANT_FRACTION * class_sizes[stratum], _MAX_FEW_VARIANTS)

    return list(filter(are_variants, _rows_sharing_keys(keys.items())))
