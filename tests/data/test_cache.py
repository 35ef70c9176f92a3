"""The cache may change how long things take, and nothing else."""

import os
import time

import numpy as np
import pytest
from helpers import (
    ALONE,
    TINY,
    python,
    write_classes,
)
from PIL import Image

import mixwell as mw
from mixwell.data import decode as decode_module
from mixwell.data.cache import Cache
from mixwell.data.image_info import tensor_digest
from mixwell.data.open import open_dataset
from mixwell.data.scan import scan
from mixwell.threads import prefetch_map

PHOTOS = TINY | {"model": "small", "image_size": 72, "epochs": 1}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/mixwell/images"


@pytest.fixture
def photos(tmp_path):
    write_classes(tmp_path / "d", "ab", 8, (240, 300), ".jpg")
    time.sleep(0.06)  # A file that may still be being written is not cached.
    return tmp_path / "d"


@pytest.fixture
def decoded(monkeypatch):
    calls, decode = [], decode_module.decode
    monkeypatch.setattr(decode_module, "decode", lambda *arguments: calls.append(1) or decode(*arguments))
    return calls


def test_a_cold_warm_damaged_or_absent_cache_gives_the_same_run(photos, cache, decoded, tmp_path, monkeypatch):
    def train(name):
        decoded.clear()
        [run] = mw.train(photos, out=tmp_path / name, **PHOTOS)["runs"]
        return (tmp_path / name / "model.safetensors").read_bytes(), run["nll"]

    cold, first = train("cold"), len(decoded)
    assert train("warm") == cold
    assert len(decoded) <= first - 32
    for k, file in enumerate(cache.iterdir()):
        file.write_bytes([b"", bytes(file.stat().st_size), file.read_bytes()[:-40]][k % 3])
    assert train("damaged") == cold
    monkeypatch.setenv("XDG_CACHE_HOME", str(photos / "a/0.jpg"))
    assert train("unwritable") == cold
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "unused"))
    monkeypatch.setenv("MIXWELL_CACHE_GB", "0")
    assert train("off") == cold
    assert not (tmp_path / "unused").exists()


def test_only_an_edited_file_is_read_again(tmp_path, decoded):
    root = write_classes(tmp_path / "d", "ab", 4, suffix=".bmp")
    time.sleep(0.06)
    path = root / "a/0.bmp"
    before, stat = scan(open_dataset(root), ALONE).data.splits["train"].digests, (path).stat()
    Image.new("RGB", (16, 16), "red").save(path)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    decoded.clear()
    after = scan(open_dataset(root), ALONE).data.splits["train"].digests
    assert len(decoded) == 1
    assert after == [tensor_digest(mw.read_image(path)), *before[1:]] != before


def test_a_large_image_has_the_digest_of_its_pixels(photos):
    path = photos / "a/0.jpg"
    Image.effect_noise((1500, 1100), 50).save(path)
    assert scan(open_dataset(photos), ALONE).data.splits["train"].digests[0] == tensor_digest(mw.read_image(path))


def test_it_is_bounded_and_old_entries_make_room(tmp_path):
    def fill(keys):
        cache = Cache(tmp_path, 1e6)
        for key in keys:
            assert (cache.array(key, lambda key=key: np.full((100, 100, 3), key, np.uint8)) == key).all()
        assert 8e5 < sum(file.stat().st_size for file in tmp_path.iterdir()) <= 1e6
        return [key for key in range(200) if cache.get(key)]

    assert fill(range(100))[:20] == list(range(20))
    for file in tmp_path.iterdir():
        os.utime(file, (0, 0))
    assert min(fill(range(100, 200))) == 100


def test_loading_ahead_keeps_the_order_and_the_errors():
    assert list(prefetch_map(lambda k: time.sleep(0.002 * (k % 3)) or k, range(20), 3)) == list(range(20))
    with pytest.raises(ZeroDivisionError):
        list(prefetch_map(lambda k: 1 / k, [2, 1, 0], 2))


def test_a_script_with_no_main_guard_works_without_fork(photos, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import multiprocessing, mixwell\n"
        "multiprocessing.set_start_method('spawn')\n"
        f"print(mixwell.train({str(photos)!r}, out={str(tmp_path / 'run')!r}, workers=2, **{PHOTOS!r})['kind'])"
    )
    assert python(script).split() == ["run"]
