"""What is drawn on a transparent ground can be seen, whatever its colour and however it is stored."""

import io

import numpy as np
import pytest
import tifffile
import torch
from helpers import SAMPLE_IMAGES, TINY, from_pil
from PIL import Image, ImageDraw, ImageFilter

import mixwell as mw
from mixwell.data.decode import DEFAULT_OPTIONS, DecodeOptions, read_rgb


def strokes(*colours, ground=(0, 0, 0, 0)):
    """A bar of each colour. The first covers the rows 4 to 6, and the second the rows 12 to 14."""
    image = Image.new("RGBA", (32, 32), ground)
    for index, colour in enumerate(colours):
        ImageDraw.Draw(image).rectangle((4, 4 + 8 * index, 27, 6 + 8 * index), colour)
    return image


def saved(image, kind="PNG", **options):
    out = io.BytesIO()
    image.save(out, kind, **options)
    return out.getvalue()


def premultiplied_tiff(image):
    out = io.BytesIO()
    tifffile.imwrite(out, np.asarray(image.convert("RGBa")), photometric="rgb", extrasamples=["assocalpha"])
    return out.getvalue()


def read(image, options=DEFAULT_OPTIONS):
    return np.asarray(read_rgb(image, options)[0])


def over(image, grey):
    rgba = np.asarray(image).astype(float)
    return rgba[..., :3] * rgba[..., 3:] / 255 + grey * (1 - rgba[..., 3:] / 255)


FORMS = {
    "png": saved,
    "webp": lambda image: saved(image, "WEBP", lossless=True),
    "gif": lambda image: saved(image, "GIF"),
    "palette": lambda image: saved(image.quantize()),
    "grey and alpha": lambda image: saved(image.convert("LA")),
    "premultiplied tiff": premultiplied_tiff,
    "RGBa": lambda image: image.convert("RGBa"),
    "La": lambda image: image.convert("LA").convert("La"),
    "array": np.asarray,
    "16-bit array": lambda image: np.asarray(image).astype(np.uint16) * 257,
    "float tensor": lambda image: from_pil(image) / 255,
    "two channels": lambda image: from_pil(image.convert("LA")),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("colours", "background"), [(["white"], 0), (["black"], 255), (["white", "black"], 128)])
def test_strokes_are_seen_in_every_form(form, colours, background):
    image = strokes(*colours)
    assert np.array_equal(read(FORMS[form](image)), over(image, background))


@pytest.mark.parametrize(
    ("image", "background"),
    [
        (strokes("red", "yellow"), 255),
        (strokes("white", "red", "blue"), 0),
        (strokes((240, 240, 245)), 0),
        (strokes((255, 255, 255, 90)), 0),
        (strokes("white", ground=(255, 255, 255, 0)), 0),
        (strokes("white", ground=(255, 255, 255, 0)).filter(ImageFilter.GaussianBlur(1)), 0),
        (Image.fromarray(np.asarray(strokes("white").filter(ImageFilter.GaussianBlur(0.6)))), 0),
        (strokes((0, 0, 0, 0), ground="white"), 0),
        (strokes("white", "pink", "red").resize((75, 75), Image.Resampling.LANCZOS), 0),
        (strokes(), 255),
    ],
)
def test_other_drawings(image, background):
    assert np.abs(read(saved(image)) - over(image, background)).max() <= 1


@pytest.mark.parametrize("white", [np.uint8(255), np.uint16(65535)])
def test_one_grey_value_is_transparent(white):
    is_stroke = np.asarray(strokes("white"))[..., 3] > 0
    assert np.array_equal(read(saved(Image.fromarray(is_stroke * white), transparency=0))[..., 0], is_stroke * 255)


def cut_out(image, margin):
    mask = Image.new("L", image.size)
    ImageDraw.Draw(mask).ellipse((margin, margin, image.width - margin, image.height - margin), 255)
    image = image.convert("RGBA")
    image.putalpha(mask.filter(ImageFilter.GaussianBlur(1)))
    return image


def test_cut_outs_stay_on_white():
    photos = [Image.open(SAMPLE_IMAGES / f"{name}.jpg").resize((96, 96)) for name in ("cat", "coffee")]
    overexposed = [photo.point(lambda value: 1.6 * value) for photo in photos]
    white_objects = [photo.convert("L").point(lambda value: 180 + 0.4 * value) for photo in photos]
    outlined = Image.new("RGBA", (32, 32))
    ImageDraw.Draw(outlined).ellipse((4, 4, 27, 27), "white", "black", 2)
    page = strokes("black", ground="white").rotate(5)
    for image in [*(cut_out(photo, 12) for photo in photos + overexposed + white_objects), outlined, page]:
        assert np.abs(read(saved(image)) - over(image, 255)).max() <= 1


@pytest.mark.parametrize("form", ["png", "array"])
def test_a_model_that_was_trained_on_white_keeps_it_and_says_so(form):
    with pytest.warns(UserWarning, match="white strokes on a transparent ground"):
        assert read(FORMS[form](strokes("white")), DecodeOptions(adaptive_background=False)).min() == 255


def test_white_strokes_are_learned_and_predicted(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(40):
        label = ("across", "down")[index % 2]
        is_stroke = np.zeros((16, 16), bool)
        for row in rng.choice(16, 4, replace=False):
            is_stroke[row, rng.integers(4) : 16 - rng.integers(4)] = True
        alpha = (is_stroke if label == "across" else is_stroke.T) * np.uint8(255)
        (tmp_path / "d" / label).mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(np.dstack([np.full((16, 16, 3), 255, np.uint8), alpha]))
        image.save(tmp_path / "d" / label / f"{index}.png")
    results = mw.train(tmp_path / "d", out=tmp_path / "run", method="none", **TINY | {"epochs": 8})
    assert results["runs"][0]["accuracy"] == 1
    model = mw.load(tmp_path / "run")
    inputs = torch.stack([model.preprocess(tmp_path / "d" / name) for name in ("across/0.png", "down/1.png")])
    assert model(inputs).argmax(1).tolist() == [0, 1]


def test_a_translucent_white_stroke_is_seen_beside_an_opaque_mark():
    image = Image.new("RGBA", (64, 64))
    ImageDraw.Draw(image).line((5, 5, 60, 50), (255, 255, 255, 200), 3)
    ImageDraw.Draw(image).rectangle((0, 0, 3, 3), (255, 0, 0, 255))
    pixels = mw.read_image(image)
    assert int(pixels[1, 27, 32]) - int(pixels[1, 60, 5]) > 100
