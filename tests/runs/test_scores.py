import pytest
import torch
import torch.nn.functional as F
from torch.utils.data import TensorDataset

import mixwell as mw


class Told(torch.nn.Module):
    """It predicts the class that is written in each image's first pixel."""

    def __init__(self, num_classes):
        super().__init__()
        self.num_classes = num_classes

    def forward(self, images):
        return F.one_hot((255 * images[:, 0, 0, 0]).round().long(), self.num_classes).float()


@pytest.mark.parametrize(
    ("images_per_class", "missed_classes", "named"),
    [
        ([1] * 200, range(10), []),  # Ten ordinary mistakes.
        ([20] + [1] * 199, range(10), [0]),
        ([2, 50, 50], [0], [0]),
        ([10] * 10, range(8), range(8)),  # A model that is nearly always wrong.
    ],
)
def test_a_class_is_called_never_predicted_unless_chance_explains_it(images_per_class, missed_classes, named):
    num_classes = len(images_per_class)
    labels = torch.arange(num_classes).repeat_interleave(torch.tensor(images_per_class))
    images = torch.randint(256, (len(labels), 3, 8, 8), dtype=torch.uint8)
    images[:, 0, 0, 0] = torch.where(torch.isin(labels, torch.tensor(missed_classes)), num_classes - 1, labels)
    scores = mw.evaluate(Told(num_classes), TensorDataset(images, labels), corruptions=[])
    assert scores.never_predicted(range(num_classes)) == list(named)
