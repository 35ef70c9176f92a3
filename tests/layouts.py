"""Write a small data set into the folder `d`, and read it back."""

from pathlib import Path

import pytest
from helpers import noise, to_pil

from mixwell.config import LayoutSettings
from mixwell.data.open import open_dataset

PETS = ["cat", "dog"] * 3


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    (tmp_path / "d").mkdir()
    monkeypatch.chdir(tmp_path)


def put(*names):
    for name in names:
        (path := Path("d", name)).parent.mkdir(parents=True, exist_ok=True)
        to_pil(noise(3, 8, 8, seed=sum(1 for _ in Path("d").rglob("*")))).save(path, "PNG")


def write(name, *rows):
    (path := Path("d", name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{row}\n" for row in rows), "utf-8")


def read(source="d", **layout):
    data = open_dataset(source, LayoutSettings(**layout))
    return {
        Path(name).relative_to("d").as_posix(): (data.classes[label], split)
        for split, images in data.splits.items()
        for name, label in zip(images.names, images.labels, strict=True)
    }


def labelled(pattern, split="train"):
    return {pattern.format(i=i, pet=pet): (pet, split) for i, pet in enumerate(PETS)}


def rows(pattern):
    return [pattern.format(i=i, pet=pet) for i, pet in enumerate(PETS)]
