"""Write a small data set into the folder `d`, and read it back."""

import functools
import io
import itertools
import json
import shlex
import tarfile
from pathlib import Path

import pytest
import typer
from helpers import ALONE, noise, tinted, to_pil

from mixwell.cli.commands import app
from mixwell.config import LAYOUT_SETTINGS, LayoutSettings, Request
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
        (split, list(images.names), images.task.to_json(images.labels), list(images.groups))
        for split, images in data.splits.items()
    ]


def open_and_split(source, val=None, test=None, seed=0, **options):
    data = scan(open_checked(source), ALONE).readable(False)
    return complete_splits(data, find_links(data.pooled()[0]), val, test, seed, **options).data


def refusal(source="d", **layout):
    with pytest.raises(ValueError, match=r"\.") as error:
        open_dataset(source, LayoutSettings(**layout))
    return str(error.value)


def advice(source="d", **layout):
    """Return the classes of each suggested command, after checking that it gives what the message says.

    The commands go through a shell's rules for quotes, and through the command line's own parser.
    """
    lines = [line.strip() for line in refusal(source, **layout).splitlines()]
    found = {}
    for command, promise in itertools.pairwise(lines):
        if not command.startswith("mixwell check"):
            continue
        values = _check_command().make_context("check", shlex.split(command)[2:]).params
        given = Request.parse({name: values[name] for name in LAYOUT_SETTINGS if values[name] is not None})
        data = open_checked(values["data"], **given)
        assert promise.startswith(f"gives {sum(map(len, data.splits.values())):,} images")
        assert f"in {len(data.classes)} classes: {data.classes[0]!r}" in promise
        found[command.removeprefix("mixwell check ")] = data.classes
    return found


@functools.cache
def _check_command():
    return typer.main.get_command(app).commands["check"]


def first_advice(source="d", **layout):
    return next(iter(advice(source, **layout).values()))


def touch(*names):
    """Write files that are listed as images, for tests that never decode them."""
    for name in names:
        write(name, name)


def labels_of(data, split="train"):
    return [data.classes[label] for label in data.splits[split].labels]


def tags_of(data, split="train"):
    """Return each image's labels. One that is unknown ends in a question mark."""
    assert data.task.is_multi_label
    marks = [zip(data.classes, label.tolist(), strict=True) for label in data.splits[split].labels]
    return [{name if value == 1 else f"{name}?" for name, value in row if value != 0} for row in marks]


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
