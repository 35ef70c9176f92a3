"""Compare each operation with Pillow, on both CPU back ends."""

import math

import numpy as np
import pytest
import torch
from helpers import from_pil, noise, photo, to_pil
from PIL import Image, ImageEnhance, ImageOps

from mixwell.functional import apply_op

FILL = 77
IMAGES = [
    photo(),
    photo(32, 32, "coffee"),
    noise(3, 37, 71, low=30, high=200),
    noise(1, 28, 28),
    (noise(3, 19, 21) > 127).to(torch.uint8) * 255,
    torch.full((3, 20, 30), 90, dtype=torch.uint8),
    noise(3, 1, 1),
    noise(3, 2, 40),
]


def affine(matrix):
    return lambda image, magnitude, resample: image.transform(
        image.size, Image.AFFINE, matrix(magnitude), resample, fillcolor=(FILL,) * len(image.getbands())
    )


def enhance(kind):
    return lambda image, magnitude, _: kind(image).enhance(magnitude)


FACTORS = [0, 0.1, 0.64, 1, 1.37, 1.99]
PILLOW = {  # name: (Pillow's implementation, magnitudes, tolerance in grey levels)
    "identity": (lambda image, magnitude, _: image, [0], 0),
    "autocontrast": (lambda image, magnitude, _: ImageOps.autocontrast(image), [0], 1),
    "equalize": (lambda image, magnitude, _: ImageOps.equalize(image), [0], 0),
    "posterize": (lambda image, magnitude, _: ImageOps.posterize(image, magnitude), range(1, 9), 0),
    "solarize": (lambda image, magnitude, _: ImageOps.solarize(image, magnitude), [0, 1, 90, 180, 255, 256], 0),
    "color": (enhance(ImageEnhance.Color), FACTORS, 1),
    "contrast": (enhance(ImageEnhance.Contrast), FACTORS, 1),
    "brightness": (enhance(ImageEnhance.Brightness), FACTORS, 1),
    "sharpness": (enhance(ImageEnhance.Sharpness), FACTORS, 1),
    "translate_x": (affine(lambda magnitude: (1, 0, magnitude, 0, 1, 0)), [0, 1, -7, 33, -500], 0),
    "translate_y": (affine(lambda magnitude: (1, 0, 0, 0, 1, magnitude)), [0, -1, 7, 500], 0),
    "shear_x": (affine(lambda magnitude: (1, magnitude, 0, 0, 1, 0)), [0.0031, -0.0873, 0.2917, -0.9873], 1),
    "shear_y": (affine(lambda magnitude: (1, 0, 0, magnitude, 1, 0)), [-0.0031, 0.0873, -0.2917, 0.9873], 1),
    "rotate": (
        lambda image, magnitude, resample: image.rotate(magnitude, resample, fillcolor=(FILL,) * len(image.getbands())),
        [0, 1, -9, 14, 29, -131, 180],
        1,
    ),
}


@pytest.mark.parametrize("name", PILLOW)
def test_matches_pillow(backend, name):
    function, magnitudes, tolerance = PILLOW[name]
    for image in IMAGES:
        for magnitude in magnitudes:
            expected = from_pil(function(to_pil(image), magnitude, Image.BILINEAR))
            got = apply_op(image[None], name, magnitude, fill=FILL)[0]
            assert (got.int() - expected).abs().max() <= tolerance, (image.shape, magnitude)


@pytest.mark.parametrize("name", ["rotate", "shear_x", "shear_y", "translate_x"])
def test_nearest_matches_pillow_except_for_ties(backend, name):
    function, magnitudes, _ = PILLOW[name]
    for magnitude in magnitudes:
        expected = from_pil(function(to_pil(IMAGES[2]), magnitude, Image.NEAREST))
        got = apply_op(IMAGES[2][None], name, magnitude, fill=FILL, interpolation="nearest")[0]
        assert (got != expected).any(0).float().mean() < 0.003


@pytest.mark.parametrize(
    ("shape", "name", "magnitude"), [((1, 40, 15_999), "shear_y", 0.0017), ((1, 5000, 300), "rotate", 2)]
)
def test_coordinates_do_not_drift_across_a_large_image(shape, name, magnitude):
    image = noise(*shape)
    expected = from_pil(PILLOW[name][0](to_pil(image), magnitude, Image.BILINEAR))
    wrong = (apply_op(image[None], name, magnitude, fill=FILL)[0].int() - expected).abs() > 1
    assert wrong.sum() <= 3  # A few pixels at the edge of the filled area may differ.


def test_equalize_is_exact_on_a_large_skewed_image():
    image = torch.from_numpy(np.random.default_rng(0).geometric(0.08, (1, 1500, 1500)).clip(0, 255).astype(np.uint8))
    assert torch.equal(apply_op(image[None], "equalize")[0], from_pil(ImageOps.equalize(to_pil(image))))


def test_fill_for_each_channel(backend):
    assert apply_op(noise(1, 3, 4, 4), "translate_x", 4, fill=(1, 2, 3))[0, :, 2, 2].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("name", "magnitude"),
    [("posterize", 9), ("posterize", 2.5), ("shear_x", 1.1), ("rotate", math.nan), ("translate_y", 1e9), ("color", -1)],
)
def test_invalid_magnitudes_raise_an_error(name, magnitude):
    with pytest.raises(ValueError, match=f"magnitude of {name}"):
        apply_op(noise(1, 3, 4, 4), name, magnitude)


def test_side_limit():
    with pytest.raises(ValueError, match="at most 16000 pixels"):
        apply_op(noise(1, 1, 1, 16_001), "rotate", 1)
