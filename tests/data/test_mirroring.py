"""Whether training may mirror the images."""

import numpy as np
import pytest
from layouts import open_and_split
from PIL import Image, ImageDraw, ImageFont

from mixwell.data.mirroring import mirroring_evidence
from mixwell.data.preprocessing import Preprocessing


def evidence(data, size=32):
    data = open_and_split(data)
    return mirroring_evidence(data.splits["train"], data.classes, Preprocessing(size, whole_from=1.0))


def test_the_digits_keep_their_split_and_are_not_mirrored():
    data = open_and_split("digits")
    assert [len(images) for images in data.splits.values()] == [1295, 143, 359]
    assert len(np.unique(data.splits["train"].clusters)) >= 1290
    assert not evidence("digits", 8).keeps_labels


def letter(text, seed):
    rng, image = np.random.default_rng(seed), Image.new("L", (32, 32))
    ImageDraw.Draw(image).text(16 + rng.uniform(-2, 2, 2), text, 255, ImageFont.load_default(rng.uniform(18, 26)), "mm")
    return image.rotate(rng.uniform(-12, 12))


@pytest.mark.parametrize(("letters", "mirrored"), [("bdpq", False), ("AHOTVXMWbd", False), ("AHOT", True)])
def test_mirroring_is_decided_from_the_data(letters, mirrored):
    data = [(letter(text, i * 20 + k), k) for i in range(40) for k, text in enumerate(letters)]
    assert evidence(data).keeps_labels == mirrored


def arrow(label, seed, side=32, tint=0):
    """Mottled grey. Classes 0 and 1 have a red arrow of 8 px somewhere, to the left or the right, and 2 is blue."""
    rng = np.random.default_rng(seed)
    pixels = rng.integers(90, 170, (side // 4, side // 4, 1)).repeat(4, 0).repeat(4, 1).repeat(3, 2)
    pixels[..., 1] += round(tint * (label + rng.normal(0, 0.6)))
    if label == 2:
        pixels[..., 2] += 60
    else:
        rows, columns = np.mgrid[:8, :8]
        mask = np.abs(rows - 3.5) < columns / 2 + 0.6
        top, left = rng.integers(0, side - 8, 2)
        pixels[top : top + 8, left : left + 8][mask[:, ::-1] if label else mask] = 220, 30, 30
    return Image.fromarray(pixels.astype(np.uint8))


@pytest.mark.parametrize(
    ("num_classes", "side", "tint"),
    [(2, 32, 0), (3, 32, 0), (2, 64, 10)],
    ids=["alone", "beside an easy class", "with a tint that gives most labels away"],
)
def test_arrows_are_not_mirrored(num_classes, side, tint):
    data = [(arrow(i % num_classes, i, side, tint), i % num_classes) for i in range(200 * num_classes)]
    assert not evidence(data, side).keeps_labels


def test_a_classifier_at_chance_is_no_evidence():
    found = evidence([(arrow(0, i), i % 2) for i in range(200)])
    assert not found.keeps_labels
    assert "cannot rule out" in found.reason


def test_large_inputs_are_not_mirrored_on_a_test_that_cannot_see_their_detail():
    data = [(letter(text, i * 20 + k), k) for i in range(20) for k, text in enumerate("AHOT")]
    assert not evidence(data, 224).keeps_labels


def test_a_faint_mark_is_found_beside_a_cue_that_mirroring_keeps():
    rng, data = np.random.default_rng(0), []
    for label in np.arange(600) % 2:
        pixels, (top, left) = rng.normal(128, 20, (32, 32, 3)), rng.integers(2, 24, 2)
        pixels[..., 2] += 10 * label + rng.normal(0, 6)
        hook = np.array([[1, 1, 1], [1, 0, 0], [1, 0, 0], [1, 0, 0]])[:, :: 1 if label else -1]
        pixels[top : top + 4, left : left + 3] += hook[..., None] * [54, -54, -54]
        data.append((Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), int(label)))
    assert not evidence(data).keeps_labels
