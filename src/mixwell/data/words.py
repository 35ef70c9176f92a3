"""The vocabulary by which the names of folders, files and columns are interpreted."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from typing import Any

SPLITS = ("train", "val", "test")
ID_WORDS = frozenset({"id", "ids", "uid", "no", "nr", "num", "number", "name", "code", "index", "idx", "key"})
"""Words that may follow another in a header, as in `patient_id` or `class_name`."""


class Role(StrEnum):
    """What a column can be used for."""

    PATH = "path"
    LABEL = "label"
    SPLIT = "split"
    GROUP = "group"


_SPLIT_WORDS = (
    dict.fromkeys(("train", "training", "trainval"), "train")
    | dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "val")
    | dict.fromkeys(("test", "testing", "evaluation", "holdout", "heldout"), "test")
)
_GENERIC_WORDS = {"set", "data", "dataset", "split", "image", "images", "img", "imgs", "photos", "pictures", "files"}
_UNLABELLED_WORDS = {"unknown", "unlabeled", "unlabelled"}
_ANNOTATION_WORDS = {"annotations", "trimaps"}
_DOWNLOAD_PART_WORDS = _ANNOTATION_WORDS | {"samples", "shard", "chunk"}
_PROJECT_WORD = re.compile(
    "src|docs|documentation|readme|results?|outputs?|experiments|figs|assets|resources|scripts|utils|examples|demo|"
    "workflow|checkpoints|predictions|thumbnails|visuali[sz]ations|venv|tmp|backup|unlabell?ed"
)
_PROJECT_OR_CLASS_WORD = re.compile(
    "doc|fig|figures?|plots?|graphs|charts|diagrams|tools|models?|code|logs|runs|notebooks|example|samples?|media|"
    "static|screenshots|reports?|paper|misc|temp|tests?|testing|val|validation"
)
_FILE_NAME_WORDS = {"dsc", "dscn", "dscf", "pxl", "pic", "picture", "photo", "frame", "scan", "screenshot", "file"}
_TAGS_WORDS = frozenset({"tags", "keywords", "genres", "attributes"})
_PERSON_WORDS = ("person", "subject", "subj", "individual", "participant")
_GROUP_WORDS = (
    "patient|subject|lesion|video|group|case|participant|person|individual|session|scene|study|specimen|slide|clip|"
    "sequence|series|burst|subj"
)
_ID_PATTERN = "|".join(sorted(ID_WORDS))
_HEADER_PATTERNS = {
    Role.PATH: re.compile("path|file(name|path)?|image(path|name|file|id)?|img(path|name)?|fname"),
    Role.LABEL: re.compile(f"labels|classlabel|(label|class|category|target)({_ID_PATTERN})?"),
    Role.SPLIT: re.compile("split|set|subset|usage|partition|fold|kfold"),
    Role.GROUP: re.compile(f"pid|({_GROUP_WORDS})s?(instance)?({_ID_PATTERN})?"),
}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+")


def tokenize(name: str) -> list[str]:
    """Return the words of a name in lower case. Both "TrainingSet" and "training_set" give "training" and "set"."""
    return [word.lower() for word in _WORD.findall(name)]


def parse_split(name: str) -> str | None:
    """Return "train", "val" or "test" if the name says that and nothing else, as "Valid" and "train_images" do."""
    words = [word for word in tokenize(name) if word not in _GENERIC_WORDS]
    if words == ["public", "test"]:  # A competition's public test set is there to be tuned on.
        return "val"
    if words == ["private", "test"]:
        return "test"
    return _SPLIT_WORDS.get(words[0]) if len(words) == 1 else None


def mentioned_split(name: str) -> str | None:
    """Return the split that a name mentions, as "seg_train" and "cifar-test-2" do, if it mentions exactly one."""
    splits = {_SPLIT_WORDS[word] for word in tokenize(name) if word in _SPLIT_WORDS}
    if splits == {"train", "val"}:  # An example is train_val_list.txt beside test_list.txt.
        splits = {"train"}
    return parse_split(name) or (splits.pop() if len(splits) == 1 else None)


def header_role(header: str) -> Role | None:
    """Return the role that a column's header announces, or None if it announces none."""
    letters = "".join(filter(str.isalpha, header.lower()))
    return next((role for role, pattern in _HEADER_PATTERNS.items() if pattern.fullmatch(letters)), None)


def is_generic_name(name: str) -> bool:
    """Return whether a folder's name, such as "images", says only that the folder holds images."""
    words = set(tokenize(name))
    return bool(words) and words <= _GENERIC_WORDS | _UNLABELLED_WORDS


def is_group_name(name: str) -> bool:
    """Return whether a folder is named after one member of a group, as "patient_12" is."""
    words = tokenize(name)
    return len(words) > 1 and words[0] in _GROUP_WORDS.split("|") and any(map(str.isdecimal, words))


def is_download_part(name: str) -> bool:
    """Return whether a folder is named like a part of a download, such as "images_part_1", rather than a class."""
    words = set(tokenize(name))
    is_numbered_part = name[-1].isdigit() and bool(words & _GENERIC_WORDS)
    return is_generic_name(name) or bool(words & _DOWNLOAD_PART_WORDS) or is_numbered_part


def holds_annotations(name: str) -> bool:
    """Return whether a folder's name, such as "trimaps", says that its images annotate others."""
    return not _ANNOTATION_WORDS.isdisjoint(tokenize(name))


def is_never_a_class(name: str) -> bool:
    """Return whether a folder is named like a part of a project, as "results" and "validation_images" are."""
    words = set(tokenize(name))
    if words & _GENERIC_WORDS and parse_split(name) in ("val", "test"):
        return True
    others = [word for word in words if not _PROJECT_WORD.fullmatch(word)]
    return len(others) < len(words) and all(map(is_seldom_a_class, others))


def is_seldom_a_class(name: str) -> bool:
    """Return whether a folder's name could be a part of a project as well as a class, as "fig" and "tools" could."""
    words = set(tokenize(name))
    return bool(words) and all(map(_PROJECT_OR_CLASS_WORD.fullmatch, words - _GENERIC_WORDS))


def is_generic_file_name(name: str) -> bool:
    """Return whether the start of a file's name, such as "IMG" or "train", says nothing about its class."""
    words = {word for word in tokenize(name) if not word.isdecimal()}
    is_split = parse_split(name) is not None
    return is_split or is_group_name(name) or (bool(words) and words <= _FILE_NAME_WORDS | _GENERIC_WORDS)


def names_a_person(name: str) -> bool:
    """Return whether a group's folder is a person's, which makes it a class when faces are to be recognised."""
    return tokenize(name)[0] in _PERSON_WORDS


def is_tags_header(header: str) -> bool:
    """Return whether a column's header, such as "tags", announces several labels in each cell."""
    return bool(_TAGS_WORDS.intersection(tokenize(header)))


def to_nfc(text: str) -> str:
    """Return the text in Unicode form NFC. macOS stores the accents in file names as separate characters."""
    return unicodedata.normalize("NFC", text)


def unique_class_names(names: Sequence[Any]) -> list[str]:
    """Return the class names as text. A name that occurs twice, as ImageNet's "crane" does, gets its index added."""
    texts = [to_nfc(str(name)) for name in names]
    counts = Counter(texts)
    return [text if counts[text] == 1 else f"{text} ({index})" for index, text in enumerate(texts)]
