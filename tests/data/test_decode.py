"""Image files, however awkward, give the pixels that they were meant to."""

import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
import tifffile
import torch
from helpers import SHARED, TINY, from_pil, needs_shared, photo, to_pil
from PIL import Image, ImageCms, PngImagePlugin

import mixwell as mw
from mixwell.data.decode import DecodeOptions, as_image
from mixwell.data.preprocessing import Preprocessing


def encoded(image, kind="PNG", **options):
    out = io.BytesIO()
    image.save(out, kind, **options)
    return out.getvalue()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF", "AVIF", "TIFF", "BMP"])
def test_formats_go_by_content(tmp_path, kind):
    (tmp_path / "x.jpg").write_bytes(encoded(to_pil(photo()), kind))
    image = mw.read_image(tmp_path / "x.jpg")
    assert image.dtype == torch.uint8
    assert (image.float() - photo()).abs().mean() < 6


def test_exif_orientation():
    exif = Image.Exif()
    exif[0x0112] = 6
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
    with pytest.raises(ValueError, match="their range is unknown"):
        mw.read_image(encoded(Image.new("I", (2, 2), 200), "TIFF"))


def test_a_photo_over_pillows_own_limit_loads(monkeypatch):
    files = [encoded(to_pil(photo()), kind) for kind in ("JPEG", "TIFF")]
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert all(mw.read_image(content).shape == (3, 48, 64) for content in files)


def test_reduced_decoding():
    content = encoded(to_pil(photo(800, 1200)), "JPEG")
    assert mw.read_image(content, min_side=150).shape == (3, 200, 300)
    assert (Preprocessing(64)(content).float() - Preprocessing(64)(mw.read_image(content))).abs().mean() < 1


def tiff(array, **options):
    out = io.BytesIO()
    tifffile.imwrite(out, array, **options)
    return out.getvalue()


def deep_png(array):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = struct.pack(">IIBBBBB", array.shape[1], len(array), 16, 2 if array.ndim == 3 else 0, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in array)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


DEEP = [deep_png, tiff, lambda array: tiff(array, compression="zlib"), lambda array: tiff(array, byteorder=">")]


@pytest.mark.parametrize("save", DEEP)
@pytest.mark.parametrize("shape", [(5, 7), (5, 7, 3)])
def test_twelve_bits_in_sixteen(save, shape):
    values = np.random.default_rng(0).integers(0, 4096, shape).astype(np.uint16)
    wanted = torch.from_numpy(np.atleast_3d(np.rint(values / 4095 * 255))).permute(2, 0, 1)
    assert (mw.read_image(save(values), white=4095) - wanted).abs().max() == 0
    assert (mw.read_image(save(values * 16)).float() - wanted).abs().max() <= 1


def test_the_range_belongs_to_the_data_and_stays_with_the_model(tmp_path):
    for i in range(20):
        folder = tmp_path / "d" / ("dim", "bright")[i % 2]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{i}.png").write_bytes(deep_png(np.random.default_rng(i).integers(0, (500, 4000)[i % 2], (16, 16))))
    assert mw.train(tmp_path / "d", out=tmp_path / "run", **TINY)["input"]["white"] == 4095
    model = mw.load(tmp_path / "run")
    assert [model.preprocess(tmp_path / name).max() for name in ("d/dim/0.png", "d/bright/1.png")] == pytest.approx(
        [0.122, 0.977], abs=0.01
    )
    assert mw.evaluate(model, tmp_path / "d", corruptions=[]).protocol["images"] == 4
    with pytest.raises(ValueError, match="white is 4095"):
        model.preprocess(deep_png(np.full((4, 4), 60000)))


def test_white_is_zero():
    values = np.array([[0, 100, 255]])
    shallow, deep = (
        tiff(array, photometric="miniswhite") for array in (values.astype(np.uint8), (values * 257).astype(np.uint16))
    )
    assert mw.read_image(shallow)[0].tolist() == mw.read_image(deep)[0].tolist() == [[255, 155, 0]]
    assert as_image(deep, DecodeOptions(color_managed=False))[0].tolist() == [[0, 100, 255]]


@pytest.mark.parametrize(
    ("array", "reason"),
    [
        (np.zeros((8, 8, 3), np.float32), "3 bands of 32-bit floating-point"),
        (np.zeros((8, 8, 5), np.uint16), "5 bands of 16-bit"),
        (np.full((8, 8), 300, np.float32), "floating-point values are outside"),
    ],
)
def test_other_tiffs_are_refused_for_the_true_reason(array, reason):
    with pytest.raises(ValueError, match=reason):
        mw.read_image(tiff(array, photometric="rgb" if array.shape[-1] == 3 else "minisblack", planarconfig="contig"))


def test_heic_is_read_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    out = io.BytesIO()
    pillow_heif.from_pillow(to_pil(photo(64, 96))).save(out, quality=95, exif=exif.tobytes())
    assert (mw.read_image(out.getvalue()).float() - photo(64, 96).rot90(-1, (1, 2))).abs().mean() < 3


def test_display_p3_becomes_srgb():
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    primaries = {
        b"rXYZ": (0.5151, 0.2412, -0.0011),
        b"gXYZ": (0.2920, 0.6922, 0.0419),
        b"bXYZ": (0.1571, 0.0666, 0.7841),
    }
    for tag, xyz in primaries.items():
        struct.pack_into(
            ">3i",
            profile,
            struct.unpack_from(">I", profile, profile.index(tag) + 4)[0] + 8,
            *(round(v * 65536) for v in xyz),
        )
    profile = bytes(profile).replace("sRGB".encode("utf-16-be"), "D-P3".encode("utf-16-be"))
    red = Image.new("RGB", (16, 16), (234, 51, 35))  # sRGB's red, in Display P3.
    for content in (
        encoded(red, "JPEG", icc_profile=profile, quality=100),
        encoded(red.convert("RGBA"), "PNG", icc_profile=profile),
    ):
        assert mw.read_image(content)[:, 0, 0].tolist() == pytest.approx([255, 0, 0], abs=6)
        assert as_image(content, DecodeOptions(color_managed=False))[:, 0, 0].tolist() == pytest.approx(
            [234, 51, 35], abs=1
        )


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(progressive):
    content = encoded(to_pil(photo(200, 200)), "JPEG", progressive=progressive)
    assert torch.equal(mw.read_image(content[:-2]), mw.read_image(content))
    for length in len(content) // 2, len(content) - 40:
        with pytest.raises(ValueError, match="truncated"):
            mw.read_image(content[:length])


def test_large_or_broken_metadata_costs_no_pixels():
    image, limit = to_pil(photo()), PngImagePlugin.MAX_TEXT_CHUNK
    text = PngImagePlugin.PngInfo()
    text.add_text("workflow", "x" * 1_500_000, zip=True)
    chunk = encoded(image, "PNG", pnginfo=text)[33 : -len(encoded(image, "PNG")) + 33]
    plain = encoded(image, "PNG")
    for content in (
        encoded(image, "PNG", pnginfo=text),
        encoded(image, "PNG", icc_profile=bytes(1_500_000)),
        plain[:-12] + chunk + plain[-12:],
    ):
        assert torch.equal(mw.read_image(content), photo())
    assert limit == PngImagePlugin.MAX_TEXT_CHUNK
    # Orientation 6, and a resolution that is text.
    tags = struct.pack("<HHHII", 2, 0x0112, 3, 1, 6) + struct.pack("<HHI4s", 0x011A, 2, 4, b"abc\0") + bytes(4)
    upright = from_pil(Image.open(io.BytesIO(encoded(image, "JPEG"))))
    assert torch.equal(
        mw.read_image(encoded(image, "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0" + tags)), upright.rot90(-1, (1, 2))
    )
    assert torch.equal(mw.read_image(encoded(image, "JPEG", exif=b"Exif\0\0rubbish!")), upright)
