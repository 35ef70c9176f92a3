"""Recognise several labels in one text, such as "clear primary water" or "cat;dog".

Class names have several words too. What marks tags is that they recur in other combinations.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from itertools import chain

from mixwell.data.schema.missing import parse_number
from mixwell.data.words import is_tags_header

_MIN_JOINED_FRACTION = 0.2  # In a long list of classes, one name may be made of two others by chance.

Parts = Mapping[str, tuple[str, ...]]
"""The parts of each distinct text."""


def split_joined_labels(texts: Collection[str], header: str, *, are_expected: bool = False) -> Parts | None:
    """Return the labels in each of a column's distinct texts, or None if each text is the name of one class.

    If several labels `are_expected`, little evidence is enough.
    """
    if not any(re.search(r"[\s,;|+]", text) for text in texts):
        return None
    pieces = {text: _split(text, "[,;|]") for text in texts}
    if any(len(pieces[text]) > 1 and _is_plainly_a_list(text) for text in texts):
        return pieces
    words = {text: _split(text, r"\s") for text in texts}
    sums = {text: _split(text, r"\+") for text in texts}
    if _are_tags(pieces, header, min_base_length=1):
        return pieces
    if _are_tags(words, header, min_base_length=1 if is_tags_header(header) else 2):
        return words
    if _joins_other_labels(sums):
        return sums
    if not are_expected:
        return None
    if max(Counter(chain.from_iterable(pieces.values())).values()) > 1:
        return pieces
    return next((parts for parts in (words, sums) if _joins_other_labels(parts, 1 / len(texts))), None)


def _split(text: str, separator: str) -> tuple[str, ...]:
    if parse_number(text) is not None:  # It may have a decimal comma.
        return (text,)
    inner = text[1:-1] if _is_bracketed(text) else text
    return tuple(filter(None, (part.strip(" '\"") for part in re.split(separator, inner))))


def _is_bracketed(text: str) -> bool:
    return text[:1] + text[-1:] in ("[]", "{}") or text.startswith(("('", '("'))


def _is_plainly_a_list(text: str) -> bool:
    """A class name may hold a comma as prose does, with a space or _ after it, or inside a number or parentheses."""
    return _is_bracketed(text) or bool(re.search(r"[;|]|(?<=\D),(?=[^\s_])", re.sub(r"\(.*\)", "", text)))


def _are_tags(parts: Parts, header: str, min_base_length: int) -> bool:
    compounds = [label for label in parts.values() if len(label) > 1]
    if not compounds:
        return False
    counts = Counter(chain.from_iterable(map(set, parts.values())))
    are_indices = all(map(str.isdecimal, counts)) and len(set(map(len, parts.values()))) > 1
    if are_indices or _joins_other_labels(parts):
        return True
    is_reordered = len(set(map(frozenset, compounds))) <= (1 - _MIN_JOINED_FRACTION) * len(compounds)
    if is_tags_header(header):
        # Names of one kind share their last word, as "golden retriever" and "labrador retriever" do.
        recurring = {part for label in compounds for part in label[:-1] if counts[part] > 1}
        if 2 * sum(not recurring.isdisjoint(label) for label in compounds) > len(compounds):
            return True
    is_sorted = all(list(label) == sorted(label) for label in compounds)
    if is_reordered and len(compounds) > 2:
        return True

    nested = _find_nested(parts.values(), min_base_length)
    if not nested or any(re.search(r"\d", part) for label in nested for part in label):
        return False  # Products have names such as "iPhone 12" and "iPhone 12 Pro".
    has_few_parts = len(counts) < len(parts)
    is_mostly_nested = 2 * len(nested.intersection(compounds)) >= len(compounds)
    if min_base_length == 1:
        return has_few_parts or (is_mostly_nested and (is_sorted or is_tags_header(header) or len(nested) > 2))
    return is_mostly_nested and (has_few_parts or is_sorted)


def _joins_other_labels(parts: Parts, min_fraction: float = _MIN_JOINED_FRACTION) -> bool:
    """Return whether texts consist of other texts, as "cat dog" does beside "cat" and "dog"."""
    singles = {label[0] for label in parts.values() if len(label) == 1}
    compounds = [label for label in parts.values() if len(label) > 1]
    return bool(compounds) and sum(map(singles.issuperset, compounds)) >= min_fraction * len(compounds)


def _find_nested(labels: Collection[tuple[str, ...]], min_base_length: int) -> set[tuple[str, ...]]:
    """Return the labels that become another by gaining or losing one part. The shorter has `min_base_length` parts."""
    by_parts = {frozenset(label): label for label in labels if len(label) >= min_base_length}
    nested = set()
    for parts, label in by_parts.items():
        for part in parts:
            if parts - {part} in by_parts:
                nested |= {label, by_parts[parts - {part}]}
    return nested
