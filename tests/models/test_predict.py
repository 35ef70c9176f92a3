import contextlib

import numpy as np
import pytest
import torch
from helpers import TINY, tinted, to_pil
from PIL import Image
from scipy import stats

import mixwell as mw
from mixwell.models.threshold import fit_threshold


def test_the_threshold_is_the_lowest_that_the_evidence_supports():
    confidence = np.linspace(1, 0.5, 1000)
    correct = np.random.default_rng(0).random(1000) < confidence**0.5
    least, answered = fit_threshold(confidence, correct, 0.9)

    def bound(count):
        return stats.binomtest(int(correct[:count].sum()), count, alternative="greater").proportion_ci().low

    count = round(answered * 1000)
    assert least == confidence[count - 1]
    assert bound(count) >= 0.9 > bound(count + 250)
    assert count > 300


def test_a_threshold_is_seldom_lucky():
    rng, passed = np.random.default_rng(0), 0
    for _ in range(400):
        with contextlib.suppress(ValueError):
            passed += bool(fit_threshold(rng.random(2000), rng.random(2000) < 0.895, 0.9))
    assert passed <= 20


def test_too_little_evidence_is_refused():
    assert fit_threshold(np.ones(149), np.ones(149), 0.98).coverage == 1
    with pytest.raises(ValueError, match=r"too few .* at least 149"):
        fit_threshold(np.ones(148), np.ones(148), 0.98)
    with pytest.raises(ValueError, match="at no threshold"):
        fit_threshold(np.ones(500), np.arange(500) % 2, 0.9)
    with pytest.raises(ValueError, match="such as 0.98"):  # noqa: RUF043
        fit_threshold(np.ones(500), np.ones(500), 98)


def test_predict_marks_what_it_is_unsure_of(tmp_path, run, folder):
    data = {
        "train": [(tinted(i % 2, i), i % 2) for i in range(100)],
        "val": [(tinted(i % 2, -i), i % 2) for i in range(1, 41)],
    }
    data["test"] = [(tinted(i % 2, 500 + i), i % 2) for i in range(4)]
    mw.train(data, out=tmp_path / "run", **TINY | {"model": "small", "lr": 0.01})
    to_pil(tinted(0, -1 - 1)).save(tmp_path / "clear.png")
    to_pil(tinted(0, 7) // 2 + tinted(1, 7) // 2).save(tmp_path / "between.png")
    found = mw.predict(tmp_path / "run", [tmp_path / "clear.png", tmp_path / "between.png"], min_accuracy=0.9)
    assert [own.unsure for own in found] == [False, True]
    with pytest.raises(ValueError, match="3 validation images are too few"):
        mw.predict(run, folder, min_accuracy=0.9)


def test_images_in_memory_give_what_their_files_give(run, folder):
    files = sorted(folder.rglob("*.png"))[::14]
    pil_images = [Image.open(file) for file in files]
    arrays = np.stack([np.array(image) for image in pil_images])
    tensors = torch.from_numpy(arrays).permute(0, 3, 1, 2)
    model = mw.load(run)
    expected = mw.predict(model, files)
    for images in pil_images, arrays, list(arrays), tensors, tensors / 255, [files[0].read_bytes(), *tensors[1:]]:
        assert mw.predict(model, images) == [prediction._replace(path=None) for prediction in expected]
    for image in pil_images[0], arrays[0], tensors[0]:
        assert [prediction.labels for prediction in mw.predict(model, image)] == [[expected[0].label]]
    with pytest.raises(ValueError, match=r"image 0 cannot be read: .*normalised"):
        mw.predict(model, (tensors / 255 - 0.5) / 0.2)
    with pytest.raises(TypeError, match="without their labels"):
        mw.predict(model, [(tensors[0], 1)])
