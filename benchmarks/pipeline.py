"""From files to gradients and scores. Each part has a cache of its own."""

import itertools
import time
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from torch import nn

import mixwell as mw
from benchmarks import photos
from benchmarks.timing import Row, race, scratch_folder
from mixwell.models.networks import NETWORKS


def tiny(classes):
    return nn.Sequential(nn.Conv2d(3, 4, 2, 8), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, classes))


def write_mosaics(root, folder, count, across, down, tile):
    """Distinct JPEGs in three classes, each of `across` × `down` crops of photographs."""
    tiles, rng = photos.load(folder, 200, tile).permute(0, 2, 3, 1).numpy(), np.random.default_rng(0)
    for index in range(count):
        (path := Path(root, str(index % 3), f"{index}.jpg")).parent.mkdir(parents=True, exist_ok=True)
        pixels = tiles[rng.integers(len(tiles), size=(down, across))].swapaxes(1, 2)
        Image.fromarray(pixels.reshape(down * tile, across * tile, 3)).save(path, quality=90)


def _seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def phone_photos(folder, count=150):
    """The whole of `train`, its checks and its report included."""
    with scratch_folder() as root:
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
