"""torch Datasets."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import noise, write_classes
from layouts import labels_of, open_checked, refusal
from torch.utils.data import ConcatDataset, Subset, random_split
from torchvision.datasets import ImageFolder


def test_datasets(tmp_path):
    dataset = ImageFolder(write_classes(tmp_path, "ab", 2))
    assert labels_of(open_checked({"train": dataset, "validation": Subset(dataset, [3])}), "val") == ["b"]
    assert open_checked([{"image": noise(3, 4, 4), "label": torch.tensor(2)}]).splits["train"].labels.tolist() == [2]
    with pytest.raises(TypeError, match="class indices"):
        open_checked([(noise(3, 4, 4), 0.5)])


def test_labels_in_arrays_of_one():
    assert open_checked([(noise(3, 4, 4), np.array([k])) for k in (2, 0)]).splits["train"].labels.tolist() == [2, 0]


def test_a_segmentation_mask_is_not_a_label():
    with pytest.raises(ValueError, match="must be class indices or names"):
        open_checked([{"image": noise(3, 4, 4), "label": noise(4, 4), "class": 1}])


@pytest.fixture
def plants(tmp_path):
    lists = {"all": ["fern", "moss", "reed"], "late": ["moss", "reed"], "other": ["alga", "reed"]}
    return [ImageFolder(write_classes(tmp_path / name, classes, 2)) for name, classes in lists.items()]


def folder_names(dataset):
    return [Path(path).parent.name for path, _ in dataset.samples]


def test_the_parts_of_a_concat_dataset_are_matched_by_name(plants):
    first, second, third = plants
    names = [name for part in plants for name in folder_names(part)]
    assert labels_of(open_checked(first + second)) == names[:10]
    assert labels_of(open_checked(second + third)) == names[6:]
    assert labels_of(open_checked(first + second + third)) == names
    assert labels_of(open_checked(Subset(second, [3, 0]) + first)) == ["reed", "moss", *names[:6]]
    train, val = random_split(ConcatDataset([first, ConcatDataset([second, third])]), [10, 4])
    data = open_checked({"train": train, "val": val})
    assert labels_of(data) == [names[index] for index in train.indices]
    assert labels_of(data, "val") == [names[index] for index in val.indices]
    assert labels_of(open_checked({"train": first + first, "test": second}), "test") == names[6:10]


def test_a_part_without_names(plants):
    first, second, _ = plants
    second.target_transform = lambda label: label + 1
    assert labels_of(open_checked(first + second)) == folder_names(first) + folder_names(second)
    assert "different classes" in refusal(ConcatDataset(plants))
