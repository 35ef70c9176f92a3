import io
import struct
import zlib

import numpy as np
import pytest
import torch
from helpers import SHARED, from_pil, needs_shared, photo, to_pil
from PIL import Image
from torchvision.transforms import v2

import mixwell as mw
from mixwell.data.preprocessing import Preprocessing


def encoded(image, kind="PNG", **options):
    image.save(out := io.BytesIO(), kind, **options)
    return out.getvalue()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF", "AVIF", "TIFF", "BMP"])
def test_formats_go_by_content(tmp_path, kind):
    (tmp_path / "x.jpg").write_bytes(encoded(to_pil(photo()), kind))
    image = mw.read_image(tmp_path / "x.jpg")
    assert image.dtype == torch.uint8 and (image.float() - photo()).abs().mean() < 6


def test_exif_orientation():
    (exif := Image.Exif())[0x0112] = 6
    content = encoded(to_pil(photo(20, 40)), "JPEG", exif=exif)
    assert torch.equal(mw.read_image(content), from_pil(Image.open(io.BytesIO(content))).rot90(-1, (1, 2)))
    assert torch.equal(Preprocessing(20)(Image.open(io.BytesIO(content))), Preprocessing(20)(content))


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bit_grey(kind):
    content = encoded(Image.fromarray(np.array([[0, 32768, 65535]], np.uint16)), kind)
    assert mw.read_image(content)[:, 0].tolist() == [[0, 128, 255]] * 3


def test_transparency_and_cmyk():
    shape = Image.new("RGBA", (2, 1))
    shape.putpixel((0, 0), (0, 0, 0, 255))
    assert mw.read_image(encoded(shape))[0].tolist() == [[0, 255]]
    palette = Image.new("P", (1, 1))
    palette.putpalette([255, 0, 255])
    assert mw.read_image(encoded(palette, transparency=0)).flatten().tolist() == [255, 255, 255]
    red = mw.read_image(encoded(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG"))
    assert red[:, 0, 0].tolist() == pytest.approx([255, 0, 0], abs=2)


@needs_shared
def test_pngsuite():
    expected = np.load(SHARED / "image-files/pngsuite/expected-rgba.npz")
    assert len(expected) == 15
    for name, rgba in expected.items():
        alpha = rgba[..., 3:] / 255
        got = (
            mw.read_image(SHARED / "image-files/pngsuite" / f"{name.removesuffix('.png')}.png").permute(1, 2, 0).numpy()
        )
        assert np.abs(got - (rgba[..., :3] * alpha + 255 * (1 - alpha))).max() <= 2, name


@needs_shared
def test_the_eight_orientations():
    images = [mw.read_image(SHARED / f"image-files/exif/Landscape_{n}.jpg") for n in range(1, 9)]
    assert all(image.shape == (3, 1200, 1800) and (image.float() - images[0]).abs().mean() < 4 for image in images)


def test_bad_files_are_named(tmp_path):
    content = encoded(to_pil(photo(200, 200)), "JPEG")
    header = b"IHDR" + struct.pack(">IIBBBBB", 30_000, 30_000, 8, 2, 0, 0, 0)
    small = encoded(Image.new("RGB", (1, 1)))
    huge = small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]
    cases = {
        "half.jpg": (content[: len(content) // 2], "truncated"),
        "a.cr3": (b"ftypcrx ", "not JPEG"),
        "huge.png": (huge, "over the limit"),
    }
    limit = Image.MAX_IMAGE_PIXELS
    for name, (content, message) in cases.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ValueError, match=f"{name}.*{message}"):
            mw.read_image(tmp_path / name)
    assert limit == Image.MAX_IMAGE_PIXELS
    with pytest.raises(ValueError, match="no agreed white"):
        mw.read_image(encoded(Image.new("I", (2, 2), 200), "TIFF"))


def test_a_photo_over_pillows_own_limit_loads(monkeypatch):
    files = [encoded(to_pil(photo()), kind) for kind in ("JPEG", "TIFF")]
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert all(mw.read_image(content).shape == (3, 48, 64) for content in files)


def test_reduced_decoding():
    content = encoded(to_pil(photo(800, 1200)), "JPEG")
    assert mw.read_image(content, min_side=150).shape == (3, 200, 300)
    assert (Preprocessing(64)(content).float() - Preprocessing(64)(mw.read_image(content))).abs().mean() < 1


@pytest.mark.parametrize("size", [(300, 451), (451, 300), (100, 100)])
def test_preprocessing_is_resize_and_centre_crop(size):
    image = to_pil(photo(*size))
    wanted = from_pil(v2.CenterCrop(224)(v2.Resize(256, v2.InterpolationMode.BICUBIC)(image)))
    assert (Preprocessing(224, 0.875)(image).int() - wanted).abs().max() <= 2
