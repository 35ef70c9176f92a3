"""What a model was trained or tuned on, so that it is never scored on those images, their copies or their groups."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np

from mixwell.checks import Array
from mixwell.config import LayoutSettings
from mixwell.data.dataset import ImageDataset, ImageSet, concatenate
from mixwell.data.dedup import cluster_ids
from mixwell.data.group_hashes import GroupHash, group_columns, hash_groups, match_groups
from mixwell.data.grouping import Links, find_links
from mixwell.data.hashed_images import COARSE_HASH, HashedImages, match_coarse_hashes
from mixwell.data.layout import join_names
from mixwell.text import count_of

NEW_GROUPS_ADVICE = (
    "If these are other groups that only have the same ids, pass --new-groups (new_groups=True in Python)."
)
NO_GROUPS_NOTE = (
    "The model was trained on patients or other groups, but this data names none, so new images of those groups "
    "cannot be left out of the score. If it has a column of groups, name it with --group-column."
)


class Overlap(NamedTuple):
    """Which of some images a model has seen, as two masks that share no image.

    Attributes:
        copies: The images that it was trained or tuned on, and their near-duplicates.
        group_members: The other images of groups that it was trained or tuned on.
    """

    copies: Array
    group_members: Array

    @property
    def is_seen(self) -> Array:
        """The images that must not be scored, for either reason."""
        return self.copies | self.group_members

    def describe_groups(self, dataset: ImageDataset) -> str:
        """Return a phrase that counts the group members among images of `dataset`."""
        count = count_of(int(self.group_members.sum()), "new image")
        return f"{count} of groups that the model was trained or tuned on, going by {dataset.schema.groups}"


class SeenImages(NamedTuple):
    """A record of images by which they, their near-duplicates and other images of their groups can be recognised.

    Attributes:
        digests: The hashes of their pixels.
        hashed: Their perceptual hashes.
        groups: The hashes of their groups.
        group_columns: The names of the columns that those groups were read from.
        test_digests: The digests of a run's test images, which splitting has kept apart from them.
        coarse_hashes: The perceptual hashes of those that a run before format 5 has recorded.
    """

    digests: frozenset[str] = frozenset()
    hashed: HashedImages = HashedImages()
    groups: frozenset[GroupHash] = frozenset()
    group_columns: frozenset[str] = frozenset()
    test_digests: frozenset[str] = frozenset()
    coarse_hashes: Array = np.empty((0, COARSE_HASH.length), np.int8)

    def including(self, sets: Iterable[ImageSet]) -> Self:
        """Return the record with these scanned images added. The sets share their classes."""
        images = concatenate(list(sets))
        digests = self.digests.union(images.digests)
        return self._replace(
            digests=digests,
            hashed=self.hashed.union(HashedImages.of(images)),
            groups=self.groups.union(*hash_groups(images.groups)),
            group_columns=self.group_columns | group_columns(images.groups),
            test_digests=self.test_digests - digests,
        )

    def union(self, other: Self) -> Self:
        """Return the record of what either model has seen. A test image stays one only if it is one of both."""
        if not self.digests or not other.digests:
            return self if self.digests else other
        return type(self)(
            digests=self.digests | other.digests,
            hashed=self.hashed.union(other.hashed),
            groups=self.groups | other.groups,
            group_columns=self.group_columns | other.group_columns,
            test_digests=self.test_digests & other.test_digests,
            coarse_hashes=np.unique(np.concatenate([self.coarse_hashes, other.coarse_hashes]), axis=0),
        )

    def contains(self, images: ImageSet) -> Array:
        """Return whether each scanned image is a recorded image, a near-duplicate of one, or in the group of one."""
        return self.overlap(images, find_links(images)).is_seen

    def overlap(self, images: ImageSet, links: Links, *, new_groups: bool = False) -> Overlap:
        """Find the recorded images and groups among scanned images.

        Args:
            images: The scanned images.
            links: The links among them. A copy of a copy has been seen too.
            new_groups: Whether their groups are other groups than the recorded ones, whatever their ids.
        """
        is_recorded = np.array([digest in self.digests for digest in images.digests], bool)
        is_test = np.array([digest in self.test_digests for digest in images.digests], bool)
        is_copy = is_recorded.copy()
        rows = np.flatnonzero(~is_recorded & ~is_test)
        if len(rows):
            unknown = images.subset(rows)
            is_copy[rows] = self.hashed.match(unknown) | match_coarse_hashes(self.coarse_hashes, unknown)
        is_copy = _spread(is_copy, np.concatenate([links.duplicates, links.near_duplicates, links.variants]))

        in_seen_group = np.zeros(len(images), bool)
        if any(images.groups) and not new_groups:
            # A group that holds a recorded image is known, even if its id has changed or was never recorded.
            in_seen_group = _spread(is_recorded | match_groups(images.groups, self.groups), links.groups)
        return Overlap(is_copy & ~is_test, in_seen_group & ~is_copy & ~is_test)


def open_with_group_columns(
    open_as: Callable[[LayoutSettings], ImageDataset], layout: LayoutSettings, columns: Collection[str]
) -> ImageDataset:
    """Open data, and unless `layout` names its groups, also read groups from those of `columns` that it has."""
    if layout.group_column is not None or not columns:
        return open_as(layout)
    try:
        dataset = open_as(layout)
    except ValueError:  # A column of groups that is not known as one can be taken for a second column of labels.
        with suppress(ValueError):
            return open_as(layout.replace(group_column=join_names(sorted(columns))))
        raise
    used = sorted(set().union(*(group_columns(images.groups) for images in dataset.splits.values())))
    for column in sorted(set(columns).difference(used)):
        with suppress(ValueError):
            dataset = open_as(layout.replace(group_column=join_names([*used, column])))
            used.append(column)
    return dataset


def _spread(mask: Array, pairs: Array) -> Array:
    """Return the mask with every position added that the pairs connect to it."""
    clusters = cluster_ids(len(mask), pairs)
    return np.isin(clusters, clusters[mask])
