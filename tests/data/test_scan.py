"""What the scan finds in the files, and what happens if they change later."""

import numpy as np
import pytest
from helpers import ALONE, scene, to_pil, write_classes
from layouts import here as here
from layouts import open_and_split, open_checked, put, rows
from PIL import Image

import mixwell as mw
from mixwell.data.scan import scan


def test_a_damaged_file_is_named_and_skipping_is_counted(tmp_path):
    path = write_classes(tmp_path, "ab", 5, (64, 64), ".jpg") / "b/3.jpg"
    path.write_bytes(path.read_bytes()[:1200])
    found = scan(open_checked(tmp_path), ALONE)
    with pytest.raises(ValueError, match=r"(?s)--skip-unreadable.*b/3\.jpg"):
        found.readable(False)
    assert found.readable(True).notes == ["Skipped 1 unreadable image."]
    assert len(found.data.splits["train"]) == 9


def test_one_stuck_pixel_does_not_set_the_range(tmp_path):
    rng = np.random.default_rng(0)
    for name in rows("{pet}/{i}.png") + rows("{pet}/1{i}.png"):
        put(name)
        values = rng.integers(0, 4096, (16, 16), np.uint16)
        values[0, 0] = 65535 if name == "cat/0.png" else 0
        Image.fromarray(values).save(f"d/{name}")
    assert mw.train("d", epochs=1, progress=False)["input"]["white"] == 4095


def test_a_file_that_is_replaced_during_a_run_is_named(tmp_path):
    for i in range(8):
        folder = tmp_path / "ab"[i % 2]
        folder.mkdir(exist_ok=True)
        scene(i).save(folder / f"{i}.bmp")
    train = open_and_split(tmp_path).splits["train"]
    path = type(tmp_path)(train.names[0])
    path.touch()
    train.read(0, mw.read_image)
    to_pil(255 - mw.read_image(path)).save(path)
    with pytest.raises(ValueError, match=f"{path.name} has changed"):
        train.read(0, mw.read_image)
