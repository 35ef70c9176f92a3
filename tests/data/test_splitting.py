import shutil

import numpy as np
import pytest
import torch
from helpers import ALONE, write_classes

from mixwell.data.dataset import ImageSet
from mixwell.data.grouping import find_links
from mixwell.data.loader import TrainLoader, class_quotas, stream
from mixwell.data.open import open_dataset
from mixwell.data.preprocessing import Preprocessing
from mixwell.data.scan import scan
from mixwell.data.split import complete, fingerprint
from mixwell.distributed import World


def split(source, val=None, test=None, seed=0, **options):
    data = scan(open_dataset(source), ALONE).readable(False)
    return complete(data, find_links(data.pooled()[0]), val, test, seed, **options).data


def test_stratified_seeded_and_disjoint(tmp_path):
    write_classes(tmp_path, "ab", 50)
    write_classes(tmp_path, "c", 10, seed=5000)
    data = split(tmp_path)
    counts = {name: np.bincount(images.labels).tolist() for name, images in data.splits.items()}
    assert counts == {"train": [36, 36, 7], "val": [4, 4, 1], "test": [10, 10, 2]}
    assert len({name for images in data.splits.values() for name in images.names}) == 110
    assert fingerprint(data) == fingerprint(split(tmp_path)) != fingerprint(split(tmp_path, seed=1))
    assert list(split(tmp_path, val=0).splits) == ["train", "test"]


def test_copies_stay_on_one_side(tmp_path):
    for path in list(write_classes(tmp_path, "ab", 12).glob("a/*.png")):
        shutil.copy(path, tmp_path / "b" / f"copy-{path.name}")
    sides = [set(images.digests) for images in split(tmp_path).splits.values()]
    assert sum(map(len, sides)) == len(set.union(*sides)) == 24


def test_a_leak_in_the_users_split_is_reported_and_not_trained_on(tmp_path):
    write_classes(tmp_path / "train", "ab", 6)
    write_classes(tmp_path / "test", "ab", 1, suffix=".bmp")
    data = split(tmp_path, val=0)
    assert len(data.splits["train"]) == 10 and "Left 2 images out of train" in data.notes[0]


def test_a_damaged_file_is_named_and_skipping_is_counted(tmp_path):
    path = write_classes(tmp_path, "ab", 5, (64, 64), ".jpg") / "b/3.jpg"
    path.write_bytes(path.read_bytes()[:1200])
    found = scan(open_dataset(tmp_path), ALONE)
    with pytest.raises(ValueError, match=r"(?s)--skip-unreadable.*b/3\.jpg"):
        found.readable(False)
    assert found.readable(True).notes == ["Skipped 1 unreadable images."] and len(found.data.splits["train"]) == 9


def test_one_class_is_refused(tmp_path):
    with pytest.raises(ValueError, match="only 'a'"):
        split(write_classes(tmp_path, "a"))


@pytest.mark.parametrize("size", [16, 72])
def test_batches_depend_on_neither_workers_nor_ranks(tmp_path, size):
    train = split(write_classes(tmp_path, "ab", 10, (80, 100))).splits["train"]

    def batches(world):
        return TrainLoader(train, Preprocessing(size), size=6, seed=0, flip=True, min_area=0.3, world=world)

    alone, parallel = (list(stream(batches(World()), range(4), workers)) for workers in (0, 2))
    for step, ((images, labels), other) in enumerate(zip(alone, parallel, strict=True)):
        assert images.shape == (6, 3, size, size) and torch.equal(images, other[0]) and torch.equal(labels, other[1])
        assert torch.equal(images.float().mean((2, 3)).argmax(1), labels)
        assert torch.equal(batches(World(1, 2))[step][0], images[1::2])
    assert not torch.equal(alone[0][0], alone[2][0])


@pytest.mark.parametrize("size", [16, 72])
@pytest.mark.parametrize("flip", [False, True])
def test_half_of_the_images_are_mirrored_if_asked(size, flip):
    ramp = torch.linspace(50, 250, size).to(torch.uint8).expand(3, size, size)
    images = ImageSet([ramp] * 400, ["ramp"] * 400, np.zeros(400, np.int64), None)
    pixels, _ = TrainLoader(images, Preprocessing(size), size=400, seed=0, flip=flip, min_area=0.3, world=World())[0]
    mirrored = pixels[:, 0, size // 2, size // 3] > pixels[:, 0, size // 2, -size // 3]
    assert mirrored.float().mean() == pytest.approx(0.5 * flip, abs=0.07 * flip)


def test_rare_classes_are_drawn_more_often_and_no_image_is_forgotten():
    labels = np.repeat([0, 2], [900, 100])
    images, quotas = ImageSet([torch.zeros(3, 8, 8).byte()] * 1000, [""] * 1000, labels, None), class_quotas(labels, 3)
    batches = TrainLoader(
        images, Preprocessing(8), size=10, seed=0, flip=False, min_area=1, world=World(), quotas=quotas
    )
    assert np.bincount(labels[batches.order(0)]).tolist() == quotas.tolist() == [750, 0, 250]
    assert len({*batches.order(0), *batches.order(1)}) == 1000
