"""torch Datasets."""

import numpy as np
import pytest
import torch
from helpers import noise, write_classes
from layouts import labels_of, open_checked
from torch.utils.data import Subset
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
