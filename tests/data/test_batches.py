"""Training batches."""

import numpy as np
import pytest
import torch
from helpers import write_classes
from layouts import open_and_split

from mixwell.data.batches import TrainLoader, class_quotas, iterate_batches
from mixwell.data.dataset import ImageSet
from mixwell.data.preprocessing import Preprocessing
from mixwell.distributed import World


@pytest.mark.parametrize("size", [16, 72])
def test_batches_depend_on_neither_workers_nor_ranks(tmp_path, size):
    train = open_and_split(write_classes(tmp_path, "ab", 10, (80, 100))).splits["train"]

    def batches(world):
        return TrainLoader(train, Preprocessing(size), batch_size=6, seed=0, flip=True, min_area=0.3, world=world)

    alone, parallel = (list(iterate_batches(batches(World()), range(4), workers)) for workers in (0, 2))
    for step, ((images, labels), other) in enumerate(zip(alone, parallel, strict=True)):
        assert images.shape == (6, 3, size, size)
        assert torch.equal(images, other[0])
        assert torch.equal(labels, other[1])
        assert torch.equal(images.float().mean((2, 3)).argmax(1), labels)
        assert torch.equal(batches(World(1, 2))[step][0], images[1::2])
    assert not torch.equal(alone[0][0], alone[2][0])


@pytest.mark.parametrize("size", [16, 72])
@pytest.mark.parametrize("flip", [False, True])
def test_half_of_the_images_are_mirrored_if_asked(size, flip):
    ramp = torch.linspace(50, 250, size).to(torch.uint8).expand(3, size, size)
    images = ImageSet([ramp] * 400, ["ramp"] * 400, np.zeros(400, np.int64), None)
    pixels, _ = TrainLoader(
        images, Preprocessing(size), batch_size=400, seed=0, flip=flip, min_area=0.3, world=World()
    )[0]
    mirrored = pixels[:, 0, size // 2, size // 3] > pixels[:, 0, size // 2, -size // 3]
    assert mirrored.float().mean() == pytest.approx(0.5 * flip, abs=0.07 * flip)


def test_rare_classes_are_drawn_more_often_and_no_image_is_forgotten():
    labels = np.repeat([0, 2], [900, 100])
    images, quotas = ImageSet([torch.zeros(3, 8, 8).byte()] * 1000, [""] * 1000, labels, None), class_quotas(labels, 3)
    batches = TrainLoader(
        images, Preprocessing(8), batch_size=10, seed=0, flip=False, min_area=1, world=World(), quotas=quotas
    )
    assert np.bincount(labels[batches.order(0)]).tolist() == quotas.tolist() == [750, 0, 250]
    assert len({*batches.order(0), *batches.order(1)}) == 1000
