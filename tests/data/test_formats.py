"""HEIC is an extra. Its files are never passed over in silence."""

import io
import sys

import pillow_heif
import pytest
import torch
from helpers import ALONE, photo, to_pil, write_classes

import mixwell as mw
from mixwell.config import LayoutSettings
from mixwell.data.open import open_dataset
from mixwell.data.scan import scan

ADVICE = r'pip install "\.\[heic\]"'


def heic(**options):
    out = io.BytesIO()
    pillow_heif.from_pillow(to_pil(photo(128, 128))).save(out, enc_params={"preset": "ultrafast"}, **options)
    return out.getvalue()


@pytest.mark.parametrize("name", ["phone.heic", "phone.HEIF", "phone.jpg", "phone"])
def test_heic_without_its_decoder_names_the_extra(tmp_path, monkeypatch, name):
    (write_classes(tmp_path, count=2) / "a" / name).write_bytes(heic())
    data = open_dataset(tmp_path, LayoutSettings())
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ValueError, match=f"{name}.*{ADVICE}"):
        scan(data, ALONE).readable(False)
    assert len(open_dataset(tmp_path, LayoutSettings()).splits["train"]) == 7
    monkeypatch.undo()
    assert len(scan(data, ALONE).readable(False).splits["train"]) == 7


def test_an_outdated_decoder_is_not_used(monkeypatch):
    monkeypatch.setattr(pillow_heif, "__version__", "1.4.0")
    with pytest.raises(ValueError, match=ADVICE):
        mw.read_image(heic())


def test_the_embedded_thumbnail_does_not_stand_in_for_the_image():
    content = heic(thumbnails=[64])
    assert torch.equal(mw.read_image(content, min_side=16), mw.read_image(content))


def test_a_damaged_heic_file_is_named(tmp_path):
    (tmp_path / "half.heic").write_bytes(heic()[:100])
    with pytest.raises(ValueError, match=r"Cannot read .*half\.heic"):
        mw.read_image(tmp_path / "half.heic")
