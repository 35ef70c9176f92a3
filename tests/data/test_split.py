"""The splits that mixwell makes."""

import shutil

import numpy as np
import pytest
import torch
from helpers import from_pil, scene, write_classes
from layouts import open_and_split

from mixwell.data.fingerprints import fingerprint


def test_stratified_seeded_and_disjoint(tmp_path):
    write_classes(tmp_path, "ab", 50)
    write_classes(tmp_path, "c", 10, seed=5000)
    data = open_and_split(tmp_path)
    counts = {name: np.bincount(images.labels).tolist() for name, images in data.splits.items()}
    assert counts == {"train": [36, 36, 7], "val": [4, 4, 1], "test": [10, 10, 2]}
    assert len({name for images in data.splits.values() for name in images.names}) == 110
    assert fingerprint(data) == fingerprint(open_and_split(tmp_path)) != fingerprint(open_and_split(tmp_path, seed=1))
    assert list(open_and_split(tmp_path, val=0).splits) == ["train", "test"]


def test_copies_stay_on_one_side(tmp_path):
    for path in list(write_classes(tmp_path, "ab", 12).glob("a/*.png")):
        shutil.copy(path, tmp_path / "b" / f"copy-{path.name}")
    sides = [set(images.digests) for images in open_and_split(tmp_path).splits.values()]
    assert sum(map(len, sides)) == len(set.union(*sides)) == 24


def test_a_leak_in_the_users_split_is_reported_and_not_trained_on(tmp_path):
    write_classes(tmp_path / "train", "ab", 6)
    write_classes(tmp_path / "test", "ab", 1, suffix=".bmp")
    data = open_and_split(tmp_path, val=0)
    assert len(data.splits["train"]) == 10
    assert "Left 2 images out of train" in data.notes[0]


def test_one_class_is_refused(tmp_path):
    with pytest.raises(ValueError, match="only 'a'"):
        open_and_split(write_classes(tmp_path, "a"))


def test_with_only_train_and_validation_the_score_is_on_validation():
    images = [(scene(i), i % 2) for i in range(30)]
    data = open_and_split({"train": images[:23], "validation": images[23:]})
    assert [len(images) for images in data.splits.values()] == [21, 2, 7]
    assert torch.equal(data.splits["test"].read(0, from_pil), from_pil(images[23][0]))
