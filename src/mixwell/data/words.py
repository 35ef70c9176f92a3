"""What the names of folders, files and columns mean."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

SPLITS = ("train", "val", "test")
_SPLIT_WORDS = (
    dict.fromkeys(("train", "training", "trainval"), "train")
    | dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "val")
    | dict.fromkeys(("test", "testing", "evaluation", "holdout", "heldout"), "test")
)
_FILLERS = {"set", "data", "dataset", "split", "image", "images", "img", "imgs", "photos", "pictures", "files"}
_PARTS = {"annotations", "trimaps", "samples", "shard", "chunk"}


def words(name: str) -> list[str]:
    """In lower case: "TrainingSet", "training_set" and "training-set2" all begin with training and set."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+", name)]


def split_named(name: str) -> str | None:
    """ "train", "val" or "test" for a name that says nothing else, such as "Valid" or "train_images"."""
    own = [word for word in words(name) if word not in _FILLERS]
    if own in (["public", "test"], ["private", "test"]):  # A competition's public test is there to be tuned on.
        return "val" if own[0] == "public" else "test"
    return _SPLIT_WORDS.get(own[0]) if len(own) == 1 else None


def split_in(name: str) -> str | None:
    """The one split that a longer name mentions, as in "seg_train" or "cifar-test-2"."""
    found = {_SPLIT_WORDS[word] for word in words(name) if word in _SPLIT_WORDS}
    found = {"train"} if found == {"train", "val"} else found  # As in train_val_list.txt, beside test_list.txt.
    return split_named(name) or (found.pop() if len(found) == 1 else None)


def says_nothing(name: str) -> bool:
    """Whether a folder's name, such as "images", only says that there are pictures in it."""
    return bool(own := words(name)) and set(own) <= _FILLERS | {"unknown", "unlabeled", "unlabelled"}


def names_a_part(name: str) -> bool:
    """Whether a folder's name is that of a part of a download, such as "images_part_1", and so hardly a class's."""
    return (
        says_nothing(name)
        or bool(set(words(name)) & _PARTS)
        or (name[-1].isdigit() and bool(set(words(name)) & _FILLERS))
    )


def composed(text: str) -> str:
    """One spelling for a name that macOS stores with its accents apart."""
    return unicodedata.normalize("NFC", text)


def distinct(names: Sequence[Any]) -> list[str]:
    """A list of class names, with the index added to any that occurs twice, as ImageNet's "crane" does."""
    texts = [composed(str(name)) for name in names]
    counts = Counter(texts)
    return [text if counts[text] == 1 else f"{text} ({index})" for index, text in enumerate(texts)]
