"""Which images must stay on one side of a split: copies, near-duplicates, and those of one group or one source."""

import functools
import hashlib
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from mixwell.checks import Array
from mixwell.data.dataset import ImageSet
from mixwell.data.dedup import Copies, components, find_copies

_CHANGES = "aug(?:mented)?|[hv]?flip(?:ped)?|mirror(?:ed)?|rot(?:ated?)?"
_DERIVED = re.compile(
    r"(.+?)(?:[._](?:jpe?g|png|bmp|webp|tiff?|heic|mp4|mov|avi)[._].+"  # An export's: x_jpg.rf.<hash>.
    rf"|[-_ ](?:{_CHANGES}|copy|crop|frame|\d+deg)(?:[-_ ]?\d+)*)|(?:{_CHANGES})[-_ ](.*[^\W\d].*)",
    re.IGNORECASE,
)
_MOST_OF_A_CLASS = 0.45  # A source that holds more, such as "cat" in cat_aug_17, is only the class's name.


class Links(NamedTuple):
    """Pairs of positions, `(N, 2)`, by what ties them. `look_alike` is as in `Copies`."""

    equal: Array
    near: Array
    sources: Array
    groups: Array
    look_alike: Array

    def clusters(self, count: int) -> Array:
        """A number for each image, shared by all that anything ties it to."""
        return components(count, np.concatenate([self.equal, self.near, self.sources, self.groups]))


def find_links(images: ImageSet) -> Links:
    """Among scanned images. Only `sources` depends on the files' names, and nothing on their order."""
    digests = np.array(images.digests)
    order = np.lexsort((images.labels, digests))
    firsts = order[np.unique(digests[order], return_index=True)[1]]
    copies = _copies(images, firsts)
    groups = ((key, row) for row, group in enumerate(images.groups) if group for key in group.split("\0"))
    return Links(
        equal=_chained(_rows_by_key(zip(images.digests, range(len(images)), strict=True))),
        near=firsts[copies.pairs],
        sources=_chained(_by_source(images)),
        groups=_chained(_rows_by_key(groups)),
        look_alike=copies.look_alike,
    )


def _copies(images: ImageSet, rows: Array) -> Copies:
    """The search is cached under the very pictures and labels."""
    labels = images.labels[rows]
    search = functools.cache(lambda: find_copies(images.thumbnails[rows], labels))
    key = hashlib.sha256("".join(images.digests[row] for row in rows.tolist()).encode() + labels.tobytes()).digest()
    pairs = images.cache.array((key, "pairs"), lambda: search().pairs)
    return Copies(pairs, images.cache.array((key, "look-alike"), lambda: search().look_alike))


def _rows_by_key(keyed: Iterable[tuple[Hashable, int]]) -> list[list[int]]:
    rows = defaultdict(list)
    for key, row in keyed:
        rows[key].append(row)
    return [own for own in rows.values() if len(own) > 1]


def _chained(groups: list[list[int]]) -> Array:
    return np.array([(own[0], row) for own in groups for row in own[1:]], np.int64).reshape(-1, 2)


def _by_source(images: ImageSet) -> list[list[int]]:
    """Files of one class that were made from one picture or video, by their names."""
    stems = [name.replace("\\", "/").rpartition("/")[2].rpartition(".")[0] for name in images.names]
    sources = [found and (found[1] or found[2]) for found in map(_DERIVED.fullmatch, stems)]
    derived, labels, sizes = set(sources), images.labels.tolist(), np.bincount(images.labels)
    named = [(stem, label) for source, stem, label in zip(sources, stems, labels, strict=True) if source]
    restarts = len(set(named)) < len(named)  # Each folder then numbers its files from the start.
    keys = [
        (source or stem, label, restarts and name.rpartition(stem)[0])
        for source, stem, label, name in zip(sources, stems, labels, images.names, strict=True)
    ]

    def is_one_source(rows: list[int]) -> bool:
        source, label, _ = keys[rows[0]]
        is_numbered = any(map(str.isdigit, source)) and len(rows) < 0.8 * sizes[label]
        return is_numbered or len(rows) <= max(_MOST_OF_A_CLASS * sizes[label], 4)

    return list(filter(is_one_source, _rows_by_key((key, row) for row, key in enumerate(keys) if key[0] in derived)))
