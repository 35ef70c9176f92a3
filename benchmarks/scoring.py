"""The time and the peak memory of `evaluate` with many images and labels: python -m benchmarks.scoring 50000 1000

The model is one linear layer on 8 px images, so nearly all of the cost is that of the scores.
"""

import argparse
import resource
import sys
import time

import torch
from torch import nn
from torch.utils.data import Dataset

import mixwell as mw


class RandomImages(Dataset):
    """Random images, each with one class or with about five labels, which are drawn when they are read."""

    def __init__(self, num_images: int, num_labels: int, multi_label: bool) -> None:
        self.images = torch.randint(256, (num_images, 3, 8, 8), dtype=torch.uint8)
        self.classes_of = torch.randint(num_labels, (num_images, 5))
        self.num_labels, self.multi_label = num_labels, multi_label

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        if not self.multi_label:
            return self.images[index], self.classes_of[index, 0]
        return self.images[index], torch.zeros(self.num_labels).index_fill_(0, self.classes_of[index], 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=int)
    parser.add_argument("labels", type=int)
    parser.add_argument("--one-class", action="store_true", help="Give each image one class.")
    parser.add_argument("--clean", action="store_true", help="Score no corrupted images.")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    data = RandomImages(arguments.images, arguments.labels, not arguments.one_class)
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, arguments.labels))
    start = time.perf_counter()
    mw.evaluate(model, data, corruptions=[] if arguments.clean else None)
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{time.perf_counter() - start:.1f} s, and a peak of {peak_bytes / 1e9:.2f} GB for the whole process")


if __name__ == "__main__":
    main()
