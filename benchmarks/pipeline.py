"""From files to gradients and scores. Each part has a cache of its own."""

import contextlib
import itertools
import os
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import timm
import torch
from PIL import Image
from torch import nn
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import mixwell as mw
from benchmarks import photos
from benchmarks.preparing import model_spec
from benchmarks.timing import Row, race
from mixwell.distributed import Runtime
from mixwell.models.networks import NETWORKS
from mixwell.pixels import normalise

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def tiny(classes):
    return nn.Sequential(nn.Conv2d(3, 4, 2, 8), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, classes))


def write_mosaics(root, folder, count, across, down, tile):
    """Distinct JPEGs in three classes, each of `across` × `down` crops of photographs."""
    tiles, rng = photos.load(folder, 200, tile).permute(0, 2, 3, 1).numpy(), np.random.default_rng(0)
    for index in range(count):
        (path := Path(root, str(index % 3), f"{index}.jpg")).parent.mkdir(parents=True, exist_ok=True)
        pixels = tiles[rng.integers(len(tiles), size=(down, across))].swapaxes(1, 2)
        Image.fromarray(pixels.reshape(down * tile, across * tile, 3)).save(path, quality=90)


@contextlib.contextmanager
def _scratch():
    with tempfile.TemporaryDirectory() as root, mock.patch.dict(os.environ, XDG_CACHE_HOME=f"{root}/cache"):
        yield Path(root)


def _seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def phone_photos(folder, count=150):
    """The whole of `train`, its checks and its report included."""
    with _scratch() as root:
        write_mosaics(root / "few", folder, 12, 2, 2, 64)
        write_mosaics(root / "data", folder, count, 8, 6, 504)
        runs = itertools.count()

        def train(name="data"):
            mw.train(
                root / name,
                model=tiny,
                flip=True,
                crop=True,
                epochs=3,
                workers=0,
                out=root / str(next(runs)),
                progress=False,
            )

        train("few")  # Imports and compiled kernels.
        decoding = _seconds(lambda: [np.array(Image.open(file)).shape for file in root.glob("data/*/*")])
        for name, most in ("first", 1.5), ("second", 0.3):
            work = f"Three epochs on 12-megapixel photos, {name} run"
            yield Row(work, "one decoding with Pillow", [_seconds(train)], [decoding], count, most, cost=True)


def loading(folder):
    """After the first epoch, from files of ImageNet's usual 500×375 px."""
    with _scratch() as root:
        write_mosaics(root / "data", folder, 200, 4, 3, 125)
        batches = model_spec(root / "data", Runtime(workers=0), model=tiny, flip=True, crop=True).train_loader
        steps, rows, augmix = itertools.count(), itertools.cycle(range(200)), mw.AugMix(mean=MEAN, std=STD)
        for _ in range(4 * batches.steps_per_epoch):
            batches[next(steps)]

        def theirs(*more):
            crop = [v2.RandomResizedCrop(224, (0.35, 1)), v2.RandomHorizontalFlip(), *more]
            floats = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
            data = ImageFolder(root / "data", v2.Compose(crop + floats))
            return lambda: torch.stack([data[next(rows)][0] for _ in range(batches.batch_size)])

        for words, ours, other, least in (
            ("with", augmix, theirs(v2.AugMix(all_ops=False)), 10),
            ("without", lambda images: normalise(images, MEAN, STD), theirs(), 3),
        ):
            times = race({"ours": lambda ours=ours: ours(batches[next(steps)][0]), "theirs": other}, least=0.2)
            work = f"Files to normalised batches, {words} AugMix"
            yield Row(work, "ImageFolder and torchvision", times["ours"], times["theirs"], batches.batch_size, least)


def scoring(folder):
    """The default budget at 32 px has 7.5 corrupted versions of each of CIFAR-10's test images. Here there are 8."""
    for name, model, size, count, samples in (
        ("`small`", NETWORKS["small"](10), 32, 750, 80),
        ("ResNet-18", timm.create_model("resnet18", num_classes=10), 224, 25, 1),
    ):
        images, passes = photos.load(folder, count, size), count + 75 * samples
        data, batch = list(zip(images, itertools.cycle(range(10)), strict=False)), images[:125] / 255

        @torch.no_grad()
        def forward(model=model.eval(), batch=batch, passes=passes):  # noqa: B008
            for _ in range(passes // len(batch)):
                model(batch)

        def evaluate(model=model, data=data, samples=samples):
            mw.evaluate(model, data, samples=samples, workers=0)

        times = race({"ours": evaluate, "forward": forward}, repeats=2)
        work = f"Corrupting and scoring, {name} at {size} px"
        yield Row(work, "the forward passes alone", times["ours"], times["forward"], passes, 1.25, cost=True)
