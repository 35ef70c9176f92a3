"""Inputs that several test files share."""

import csv
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from mixwell.config import Request, Settings
from mixwell.distributed import Runtime
from mixwell.experiments.prepare import prepare_model, requested_provider
from mixwell.experiments.prepare_data import prepare_data
from mixwell.models.providers.base import SGD
from mixwell.training.trainer import Trainer

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the reference data is not beside the checkout")
SAMPLE_IMAGES = ROOT / "src" / "mixwell" / "report" / "images"
ALONE = Runtime()
TAGS = ["blue", "green", "red"]
TINY = {"epochs": 2, "image_size": 16, "batch_size": 8, "progress": False, "device": "cpu"}


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def noise(*shape, seed=0, low=0, high=256):
    return torch.randint(low, high, shape, dtype=torch.uint8, generator=seeded(seed))


def photo(height=48, width=64, name="cat"):
    return from_pil(Image.open(SAMPLE_IMAGES / f"{name}.jpg").resize((width, height)))


def from_pil(image):
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1).contiguous()


def to_pil(image):
    return Image.fromarray(image.permute(1, 2, 0).squeeze(2).numpy())


def tinted(label, seed, size=(16, 16)):
    """A noisy image whose colour gives its class away."""
    pixels = noise(3, *size, seed=seed, high=140)
    pixels[label % 3] += 100
    return pixels


def write_classes(root, classes=("a", "b", "c"), count=14, size=(16, 16), suffix=".png", seed=0):
    for label, name in enumerate(classes):
        (root / name).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            to_pil(tinted(label, seed + 1000 * label + index, size)).save(root / name / f"{index}{suffix}")
    return root


def write_tagged(root, count):
    """Each label brightens one channel. Pairs of images share a group, and a few labels are unknown."""
    root.mkdir(exist_ok=True)
    rows = [["file", *TAGS, "patient_id"]]
    for index in range(count):
        flags = [index >> bit & 1 for bit in range(3)]
        pixels = noise(3, 16, 16, seed=index, high=140) + 100 * torch.tensor(flags, dtype=torch.uint8).view(3, 1, 1)
        to_pil(pixels).save(root / f"{index}.png")
        rows.append([f"{index}.png", *flags[:2], -1 if index % 11 == 0 else flags[2], f"p{index // 2}"])
    with (root / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return root


def small_net(classes=3, channels=3):
    nn = torch.nn
    return nn.Sequential(
        nn.Conv2d(channels, 6, 3),
        nn.BatchNorm2d(6),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(6, classes),
    )


def resolved_settings(**changes):
    """Return a full set of settings, with SGD's defaults and some changes."""
    network = {
        "model": "small",
        "pretrained": False,
        "freeze": False,
        "image_size": 16,
        "crop": False,
        "mean": [0] * 3,
        "std": [1] * 3,
    }
    network |= {"method": "none", "views": 0, "hidden_units": 0, "cross_validate": False}
    batches = {"batch_size": 8, "balance": False, "flip": False, "alternate_flip": False, "max_shift": 0}
    return Settings.from_values(SGD | network | batches | {"min_crop_area": 1} | changes)


def model_spec(data, **settings):
    """Prepare the data and the model as `train` would."""
    request = Request.parse(settings)
    provider = requested_provider(request)
    return prepare_model(prepare_data(data, request, [provider], None, ALONE), request, provider, None, ALONE)


def same_tensors(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)


def python(*arguments, cwd=None, **environment):
    """Run Python in a process of its own, and return what it printed."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def scene(seed, width=96, height=72):
    """An image with the spectrum of a photograph, unlike that of any other seed."""
    rng = np.random.default_rng(seed)
    layers = (rng.integers(0, 256, (height // cell, width // cell, 3), np.uint8) for cell in (24, 12, 6))
    smooth = [np.asarray(Image.fromarray(layer).resize((width, height), Image.Resampling.BICUBIC)) for layer in layers]
    return Image.fromarray(np.average(smooth, 0, (3, 2, 1)).astype(np.uint8))


def record_training(monkeypatch):
    """Return a list that gains the label of each run that is trained from now on."""
    labels, fit = [], Trainer.fit
    monkeypatch.setattr(Trainer, "fit", lambda trainer, *more: labels.append(trainer.run.label) or fit(trainer, *more))
    return labels


def torchrun(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT / "tests"), *sys.path]),
        "CUDA_VISIBLE_DEVICES": "",
    }
    return subprocess.run(
        [sys.executable, *launcher, *map(str, arguments)], env=environment, capture_output=True, text=True, timeout=250
    )
