"""Write a small data set into the folder `d`, and read it back."""

import io
import json
import shlex
import sys
import tarfile
from pathlib import Path

import pytest
from helpers import ALONE, noise, tinted, to_pil

from mixwell.cli import main
from mixwell.config import LayoutSettings
from mixwell.data.grouping import find_links
from mixwell.data.open import open_dataset
from mixwell.data.scan import scan
from mixwell.data.split import complete_splits

PETS = ["cat", "dog"] * 3


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    (tmp_path / "d").mkdir()
    monkeypatch.chdir(tmp_path)


def put(*names):
    """Write a different image under each name."""
    for name in names:
        path = Path("d", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        to_pil(noise(3, 8, 8, seed=sum(1 for _ in Path("d").rglob("*")))).save(path, "PNG")


def write(name, *lines):
    path = Path("d", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")


def write_columns(header, *columns):
    """Write six images, and a table with their names and these columns."""
    put(*rows("images/{i}.png"))
    lines = [",".join(map(str, [f"{i}.png", *cells])) for i, cells in enumerate(zip(*columns, strict=True))]
    write("labels.csv", f"image,{header}", *lines)


def png(label=0, seed=0):
    output = io.BytesIO()
    to_pil(tinted(label, seed)).save(output, "PNG")
    return output.getvalue()


def write_tar(path, records):
    """Write a WebDataset shard. Each record maps suffixes to bytes, to text, or to a dict that is stored as JSON."""
    with tarfile.open(path, "w") as archive:
        for key, record in enumerate(records):
            for suffix, value in record.items():
                text = json.dumps(value) if isinstance(value, dict) else value
                content = text if isinstance(text, bytes) else text.encode()
                info = tarfile.TarInfo(f"./x/{key:04}.{suffix}")
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))


def open_checked(source="d", **layout):
    """Open data, and check that its resolved layout opens it in exactly the same way."""
    data = open_dataset(source, LayoutSettings(**layout))
    reopened = open_dataset(source, data.schema.layout)
    assert reopened.classes == data.classes
    assert _contents(reopened) == _contents(data)
    assert reopened.schema.layout == data.schema.layout
    return data


def _contents(data):
    return [
        (split, list(images.names), images.labels.tolist(), list(images.groups))
        for split, images in data.splits.items()
    ]


def open_and_split(source, val=None, test=None, seed=0, **options):
    data = scan(open_checked(source), ALONE).readable(False)
    return complete_splits(data, find_links(data.pooled()[0]), val, test, seed, **options).data


def follow_the_advice(source, monkeypatch, capsys):
    """Check that the data is refused, and that the suggested command finds the two pets."""
    with pytest.raises(ValueError, match="mixwell check") as refusal:
        open_dataset(source)
    message = str(refusal.value)
    monkeypatch.setattr(sys, "argv", shlex.split(message[message.index("mixwell check") :].split(". If")[0]))
    with pytest.raises(SystemExit) as stop:
        main()
    assert not stop.value.code
    assert "2: cat (" in capsys.readouterr().out


def labels_of(data, split="train"):
    return [data.classes[label] for label in data.splits[split].labels]


def read(source="d", **layout):
    """Return the class and split of each image file, by its path inside `d`."""
    data = open_checked(source, **layout)
    return {
        Path(name).relative_to("d").as_posix(): (data.classes[label], split)
        for split, images in data.splits.items()
        for name, label in zip(images.names, images.labels, strict=True)
    }


def labelled(pattern, split="train"):
    """Return what `read` must give for six images whose names follow the pattern."""
    return {pattern.format(i=i, pet=pet): (pet, split) for i, pet in enumerate(PETS)}


def rows(pattern):
    return [pattern.format(i=i, pet=pet) for i, pet in enumerate(PETS)]
