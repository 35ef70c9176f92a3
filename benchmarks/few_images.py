"""What each method gains over a tuned baseline on 4,000 CIFAR-10 images: the tables of docs/results.md.

    python -m benchmarks.few_images CIFAR-10 OUT [ROW]...

A row has one or more candidate settings. Each is trained with seed 0 and scored on 5,000 other training images. The
best is trained with the other seeds, and only then scored on the 10,000 test images. The runs resume, so several
processes may share OUT if they are given different rows. With no ROW, all are run, the tables are written,
and the training and test images are saved in OUT/images for the default comparison of evidence.sh.
"""

import argparse
import functools
import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
import torch
from torch.utils.data import TensorDataset
from torchvision.io import decode_image, write_png

import mixwell as mw
from benchmarks import plain_loop
from benchmarks.pages import DOCS, markdown_table, read_rows, write_block, write_rows
from mixwell.evaluation.corruptions import BENCHMARK
from mixwell.evaluation.statistics import Estimate

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
TRAIN_PER_CLASS, VAL_PER_CLASS = 400, 500
RECIPE = {"model": "fast", "epochs": 60, "batch_size": 128, "flip": True, "max_shift": 1 / 8, "val_fraction": 0}
PAPERS = {"optimizer": "sgd", "lr": 0.1, "weight_decay": 5e-4, "schedule": "cosine", "warmup": 0}
PAPERS |= {"alternate_flip": False}
SHORTER = {"epochs": 30, "weight_decay": 0.06}


class Row(NamedTuple):
    """The `candidates` are chosen between by their validation accuracy, and the gains are over the row `against`."""

    candidates: list[dict]
    against: str | None = None
    seeds: int = 3


def _candidates(*pairs):
    return [{"method": method, "weight_decay": weight_decay} for method, weight_decay in pairs]


TUNED = {
    "baseline": Row(_candidates(("none", 0.03), ("none", 0.06), ("none", 0.12))),
    "mixup": Row(_candidates(("mixup", 0.03), ("mixup(alpha=0.4)", 0.06), ("mixup(alpha=0.2)", 0.06)), "baseline"),
    "cutout": Row(_candidates(("cutout", 0.06), ("cutout(p=0.5)", 0.06), ("cutout(size=10)", 0.06)), "baseline"),
    "cutmix": Row(_candidates(("cutmix", 0.03), ("cutmix(p=0.5)", 0.06), ("cutmix(p=0.25)", 0.06)), "baseline"),
    "regmixup": Row(_candidates(("regmixup", 0.06)), "baseline"),
}
ROBUSTNESS = {
    "augmix": Row([{"method": "augmix", **SHORTER}]),
    "augmax": Row([{"method": "augmax", **SHORTER}], "augmix"),
    "hybrid-augment": Row([{"method": "hybrid-augment", **SHORTER}], "augmix"),
    "robust": Row([{"method": "robust", **SHORTER}], "augmix"),
}
PAPERS_OPTIMIZER = {
    "sgd": Row([{"method": "none", **PAPERS}]),
    "sgd-mixup": Row([{"method": "mixup", **PAPERS}], "sgd"),
    "sgd-cutout": Row([{"method": "cutout", **PAPERS}], "sgd"),
    "sgd-cutmix": Row([{"method": "cutmix", **PAPERS}], "sgd"),
    "plain": Row([{"method": "none", "plain_loop": True, **PAPERS}], seeds=1),
    "plain-mixup": Row([{"method": "mixup", "plain_loop": True, **PAPERS}], "plain", seeds=1),
    "plain-cutmix": Row([{"method": "cutmix", "plain_loop": True, **PAPERS}], "plain", seeds=1),
}
ROWS = TUNED | ROBUSTNESS | PAPERS_OPTIMIZER
TABLES = {"few-images": TUNED, "few-images-robustness": ROBUSTNESS, "few-images-sgd": PAPERS_OPTIMIZER}
CONDITIONS = ("clean", "corrupted", "hidden")


class Splits(NamedTuple):
    """Each is a pair of uint8 images and labels."""

    train: tuple
    val: tuple
    test: tuple


@functools.cache
def read_splits(folder):
    """The first images of each class are for training, and the next for validation."""
    train = pq.read_table(sorted(folder.glob("train-*.parquet")))
    labels = train["label"].to_numpy()
    rows = np.stack([np.flatnonzero(labels == label)[: TRAIN_PER_CLASS + VAL_PER_CLASS] for label in range(10)])
    train_rows, val_rows = (np.sort(part, axis=None) for part in np.split(rows, [TRAIN_PER_CLASS], axis=1))
    test = pq.read_table(sorted(folder.glob("test-*.parquet")))
    return Splits(_decode(train.take(train_rows)), _decode(train.take(val_rows)), _decode(test))


def _decode(table):
    files = [torch.frombuffer(bytearray(cell["bytes"]), dtype=torch.uint8) for cell in table["img"].to_pylist()]
    return torch.stack([decode_image(file) for file in files]), torch.tensor(table["label"].to_pylist())


def write_images(splits, folder):
    """Save the training and test images as a user would have them: in a folder for each class."""
    for split, (images, labels) in ("train", splits.train), ("test", splits.test):
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            class_folder = folder / split / CLASSES[label]
            class_folder.mkdir(parents=True, exist_ok=True)
            write_png(image, class_folder / f"{index}.png")


def corrupted(images):
    """Each image under one of the 15 corruptions at one of the 5 severities, in turn."""
    cells, result = list(itertools.product(BENCHMARK, range(1, 6))), images.clone()
    generator = torch.Generator().manual_seed(0)
    for first, (name, severity) in enumerate(cells):
        rows = slice(first, None, len(cells))
        result[rows] = mw.corrupt(images[rows], name, severity=severity, generator=generator)
    return result


def hidden(images):
    """Each image with a mid-grey square over a quarter of it, at a random place."""
    result = images.clone()
    for image, (top, left) in zip(result, np.random.default_rng(0).integers(17, size=(len(images), 2)), strict=True):
        image[:, top : top + 16, left : left + 16] = 128
    return result


def trained(splits, candidate, seed, out):
    """Train, or resume or load, one run."""
    folder = out / ",".join(f"{key}={value}" for key, value in candidate.items()) / f"seed-{seed}"
    settings = RECIPE | candidate | {"seed": seed}
    if settings.pop("plain_loop", False):
        return plain_loop.trained(*splits.train, folder, settings)
    # The run's own test split is our validation split.
    data = {"train": TensorDataset(*splits.train), "test": TensorDataset(*splits.val)}
    mw.train(data, out=folder, keep_leaks=True, **settings)
    return mw.load(folder)


@torch.inference_mode()
def logits_of(model, images):
    return torch.cat([model(batch) for batch in images.split(500)])


def measure(name, splits, out):
    """Choose the row's settings, and store each seed's outcome on each test image."""
    row, (images, labels) = ROWS[name], splits.test
    val_scores = [
        mw.calibration(logits_of(trained(splits, candidate, 0, out), splits.val[0]), splits.val[1]).accuracy
        for candidate in row.candidates
    ]
    chosen = int(np.argmax(val_scores))
    models = [trained(splits, row.candidates[chosen], seed, out) for seed in range(row.seeds)]
    outcomes = {"val_scores": val_scores}
    for condition, inputs in zip(CONDITIONS, (images, corrupted(images), hidden(images)), strict=True):
        logits = [logits_of(model, inputs) for model in models]
        outcomes[condition] = [(seed_logits.argmax(1) == labels).numpy() for seed_logits in logits]
        outcomes[f"{condition}_ece"] = [mw.calibration(seed_logits, labels).ece for seed_logits in logits]
    np.savez(out / f"{name}.npz", **outcomes)


def condense(name, out):
    """The row's means in per cent, and its paired gains with their 95% intervals."""
    row, outcomes = ROWS[name], np.load(out / f"{name}.npz")
    chosen = row.candidates[int(outcomes["val_scores"].argmax())]
    result = {"row": name, "method": chosen["method"], "weight_decay": chosen["weight_decay"]}
    result |= {"loop": "plain" if "plain_loop" in chosen else "mixwell", "seeds": len(outcomes["clean"])}
    result["val_scores"] = " ".join(f"{100 * score:.1f}" for score in outcomes["val_scores"])
    result["ece"] = f"{100 * outcomes['clean_ece'].mean():.1f}"
    for condition in CONDITIONS:
        result[condition], result[f"{condition}_gain"] = f"{100 * outcomes[condition].mean():.1f}", ""
        if row.against:
            gain = Estimate.of(outcomes[condition].astype(float) - np.load(out / f"{row.against}.npz")[condition])
            half_width = gain.interval(-1, 1)[1] - gain.value
            result[f"{condition}_gain"] = f"{100 * gain.value:+.1f} ± {100 * half_width:.1f}"
    return result


def table(names):
    lines = []
    for row in read_rows("few-images"):
        if row["row"] in names:
            method = f"`{row['method']}`" + (", plain loop" if row["loop"] == "plain" else "")
            scores = [f"{row[key]} ({row[f'{key}_gain']})" if row[f"{key}_gain"] else row[key] for key in CONDITIONS]
            lines.append([method, row["weight_decay"], *scores, row["ece"]])
    return markdown_table(["method", "weight decay", "clean", "corrupted", "a quarter hidden", "ECE"], lines)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.few_images", description=__doc__)
    parser.add_argument("cifar", type=Path, help="CIFAR-10 as Parquet files in the Hugging Face layout")
    parser.add_argument("out", type=Path, help="the folder for the runs")
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}")
    arguments = parser.parse_args()
    for name in arguments.rows or ROWS:
        if not (arguments.out / f"{name}.npz").exists():
            measure(name, read_splits(arguments.cifar), arguments.out)
    if not arguments.rows:
        write_rows("few-images", [condense(name, arguments.out) for name in ROWS])
        for block, names in TABLES.items():
            write_block(DOCS / "results.md", block, table(names))
        write_images(read_splits(arguments.cifar), arguments.out / "images")


if __name__ == "__main__":
    main()
