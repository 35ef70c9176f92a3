"""Hash the ids of groups, so that a run can recognise a patient in other data without storing the id."""

import functools
import hashlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from mixwell.checks import Array
from mixwell.data.schema.samples import GROUP_SEPARATOR
from mixwell.data.words import ID_WORDS, is_group_name, to_nfc, tokenize

_ID_SUFFIXES = sorted(ID_WORDS, key=len, reverse=True)


class GroupHash(NamedTuple):
    """The hashes of a group's kind, such as "patient", and of its id, as 16 hex digits each."""

    kind: str
    id: str


def hash_groups(groups: Sequence[str | None]) -> list[list[GroupHash]]:
    """Return the hashes of each image's groups, given its keys in the form of `Sample.group`."""
    cached_hash = functools.cache(hash_key)
    return [[cached_hash(key) for key in group.split(GROUP_SEPARATOR)] if group else [] for group in groups]


def group_columns(groups: Sequence[str | None]) -> set[str]:
    """Return the names of the columns that these group keys were read from. Folders such as patient_7 have none."""
    keys = (key for group in set(groups) if group for key in group.split(GROUP_SEPARATOR))
    return {key.partition("=")[0] for key in keys if "=" in key}


def match_groups(groups: Sequence[str | None], known: Collection[GroupHash]) -> Array:
    """Return whether each image belongs to one of the `known` groups.

    Patient 7 is not lesion 7. But if no kind is on both sides, a column may have been renamed, so ids alone count.
    """
    hashes_by_image = hash_groups(groups)
    present = {group for hashes in hashes_by_image for group in hashes}
    if {group.kind for group in present}.isdisjoint(group.kind for group in known):
        known_ids = {group.id for group in known}
        matching = {group for group in present if group.id in known_ids}
    else:
        matching = present.intersection(known)
    return np.array([not matching.isdisjoint(hashes) for hashes in hashes_by_image], bool)


def hash_key(key: str) -> GroupHash:
    """Hash "patient_id=7", "PatientID=007" and the folder "patient_7" alike."""
    header, value = key.split("=", 1) if "=" in key else ("", key)
    kind, value = _without_id_suffix("".join(tokenize(header))), to_nfc(value).strip().casefold()
    if is_group_name(value):
        prefix = tokenize(value)[0]
        kind, value = kind or prefix, value.partition(prefix)[2].lstrip("-_ ")
    if value.isdecimal():
        value = value.lstrip("0")
    return GroupHash(_hash(kind.removesuffix("s")), _hash(value))


def _without_id_suffix(header: str) -> str:
    suffix = next((word for word in _ID_SUFFIXES if header.endswith(word)), "")
    return header.removesuffix(suffix)


def _hash(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:16]
