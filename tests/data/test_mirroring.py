"""Whether training may mirror the images."""

import numpy as np
import pytest
from layouts import open_and_split
from PIL import Image, ImageDraw, ImageFont

from mixwell.data.mirroring import mirroring_test


def test_the_digits_keep_their_split_and_are_not_mirrored():
    data = open_and_split("digits")
    assert [len(images) for images in data.splits.values()] == [1295, 143, 359]
    assert len(np.unique(data.splits["train"].clusters)) >= 1290
    assert not mirroring_test(data.splits["train"])[0]


def letter(text, seed):
    rng, image = np.random.default_rng(seed), Image.new("L", (32, 32))
    ImageDraw.Draw(image).text(16 + rng.uniform(-2, 2, 2), text, 255, ImageFont.load_default(rng.uniform(18, 26)), "mm")
    return image.rotate(rng.uniform(-12, 12))


@pytest.mark.parametrize(("letters", "mirrored"), [("bdpq", False), ("AHOTVXMWbd", False), ("AHOT", True)])
def test_mirroring_is_decided_from_the_data(letters, mirrored):
    data = open_and_split([(letter(text, i * 20 + k), k) for i in range(40) for k, text in enumerate(letters)])
    assert mirroring_test(data.splits["train"])[0] == mirrored
