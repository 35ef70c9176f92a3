"""Which files of a folder are listed."""

from pathlib import Path

import pytest
from helpers import write_classes
from layouts import here as here
from layouts import labelled, labels_of, open_checked, put, read, rows, write


def test_litter_is_neither_class_nor_sample(tmp_path):
    write_classes(tmp_path, ["c1", "c2", "c10", "train"], 1, suffix=".JPG")
    content = (tmp_path / "c1/0.JPG").read_bytes()
    litter = [
        ".ipynb_checkpoints/x.jpg",
        "__MACOSX/c1/x.jpg",
        "c1/._0.jpg",
        "c1/.DS_Store",
        "c2/Thumbs.db",
        "c2/a/__MACOSX/x.jpg",
    ]
    for name in [*litter, "c1/deep/er/x.jfif", "c2/no-suffix", "c2/phone.heic"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    (tmp_path / "c1/notes.txt").write_text("hello")
    (tmp_path / "c1/loop").symlink_to(tmp_path / "c1")
    assert labels_of(open_checked(tmp_path)) == ["c1", "c1", "c10", "c2", "c2", "c2", "train"]


@pytest.mark.parametrize(
    ("image", "mask"),
    [("{pet}/x ({i}).png", "{pet}/x ({i})_mask_1.png"), ("{pet}/images/{i}.jpg", "{pet}/masks/{i}.png")],
)
def test_masks_are_not_samples(image, mask):
    wanted = labelled(image)
    put(*wanted, *rows(mask))
    assert read() == wanted
    assert "Left out 6 segmentation masks" in open_checked("d").notes[0]


def test_a_class_may_be_called_mask():
    put("mask/1.png", "no_mask/1.png", "no_mask/2_mask.png")
    assert len(read()) == 3


def test_links_to_folders():
    wanted = labelled("{pet}/{i}.png")
    put(*wanted, "../elsewhere/far.png")
    for link, target in {"cat/up": "d", "cat/top": ".", "cat/aside": "d/dog", "dog/more": "elsewhere"}.items():
        Path("d", link).symlink_to(Path(target).absolute())
    assert read() == wanted | {"dog/more/far.png": ("dog", "train")}


def test_a_run_inside_the_data_is_not_read():
    wanted = labelled("{pet}/{i}.png")
    put(*wanted, "runs/a/plot.png")
    for name in "settings.json", "splits.json":
        write(f"runs/a/{name}", "{}")
    assert read() == wanted


@pytest.mark.parametrize(
    ("image", "mask"), [("images/{pet}/{i}.png", "masks/{pet}/{i}.png"), ("{pet}/img_{i}.png", "{pet}/mask_{i}.png")]
)
def test_other_masks(image, mask):
    put(*rows(image), *rows(mask))
    assert read() == labelled(image)
