"""Awkward files give the pixels that they were meant to, and the whole picture is seen."""

import io
import json
import struct
import zlib

import numpy as np
import onnxruntime
import pillow_heif
import pytest
import tifffile
import torch
from helpers import TINY, from_pil, noise, photo, to_pil
from PIL import Image, ImageCms, PngImagePlugin

import mixwell as mw
from mixwell.data.decode import DecodeOptions, as_image
from mixwell.data.preprocessing import Preprocessing


def encoded(image, kind, **options):
    image.save(out := io.BytesIO(), kind, **options)
    return out.getvalue()


def tiff(array, **options):
    tifffile.imwrite(out := io.BytesIO(), array, **options)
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
        (folder := tmp_path / "d" / ("dim", "bright")[i % 2]).mkdir(parents=True, exist_ok=True)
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
        tiff(own, photometric="miniswhite") for own in (values.astype(np.uint8), (values * 257).astype(np.uint16))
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
    (exif := Image.Exif())[0x0112] = 6
    pillow_heif.from_pillow(to_pil(photo(64, 96))).save(out := io.BytesIO(), quality=95, exif=exif.tobytes())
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
    (text := PngImagePlugin.PngInfo()).add_text("workflow", "x" * 1_500_000, zip=True)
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


def strip(seed, shape=(16, 64)):
    image = noise(3, *shape, seed=seed, high=100)
    if seed % 2:
        (image[:, :, :3] if seed % 4 == 1 else image[:, :, -3:]).fill_(255)
    return image, seed % 2


def test_strips_are_seen_whole_from_training_to_onnx(tmp_path):
    results = mw.train([strip(i) for i in range(120)], out=tmp_path, epochs=4, lr=0.02, batch_size=8, progress=False)
    assert results["settings"]["image_size"] == [16, 64] and results["runs"][0]["accuracy"] == 1
    model, fresh = mw.load(tmp_path), [strip(i, (24, 90)) for i in range(200, 208)]
    assert mw.evaluate(model, fresh, corruptions=["motion_blur"]).accuracy == 1
    session = onnxruntime.InferenceSession(mw.export(tmp_path))
    assert json.loads(session.get_modelmeta().custom_metadata_map["preprocess"])["size"] == [16, 64]
    images = torch.stack([model.preprocess(image) for image, _ in fresh]).numpy()
    assert session.run(["logits"], {"images": images})[0].argmax(1).tolist() == [0, 1] * 4


@pytest.mark.parametrize("size", [72, [72, 288]])
def test_no_crop_cuts_the_ends_off_a_panorama(size):
    preprocessing, image = Preprocessing(size, 0.875, whole_from=1.6), torch.zeros(3, 100, 400, dtype=torch.uint8)
    image[:, :, :12] = image[:, :, -12:] = 255
    reduced, draws = preprocessing.reduced(image, 72), np.random.default_rng(0).random((20, 4))
    crops = [preprocessing.random(reduced, 0.35, own, False).transpose(2, 0, 1) for own in draws]
    assert all(own[:, :, [0, -1]].min() > 200 for own in [preprocessing(image), *crops])


@pytest.mark.parametrize(("given", "size"), [("16x32", [16, 32]), ((16, 32), [16, 32]), ("24", 24), ([24, 24], 24)])
def test_a_size_in_any_spelling(folder, tmp_path, given, size):
    assert mw.train(folder, out=tmp_path, **TINY | {"image_size": given, "epochs": 1})["input"]["size"] == size
