"""How an image becomes the network's input."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import TINY, from_pil, noise, photo, to_pil
from torchvision.transforms import v2

import mixwell as mw
from mixwell.data.preprocessing import Preprocessing


@pytest.mark.parametrize("size", [(300, 451), (451, 300), (100, 100)])
def test_preprocessing_is_resize_and_centre_crop(size):
    image = to_pil(photo(*size))
    wanted = from_pil(v2.CenterCrop(224)(v2.Resize(256, v2.InterpolationMode.BICUBIC)(image)))
    assert (Preprocessing(224, 0.875)(image).int() - wanted).abs().max() <= 2


def strip(seed, shape=(16, 64)):
    image = noise(3, *shape, seed=seed, high=100)
    if seed % 2:
        (image[:, :, :3] if seed % 4 == 1 else image[:, :, -3:]).fill_(255)
    return image, seed % 2


def test_strips_are_seen_whole_from_training_to_onnx(tmp_path):
    results = mw.train([strip(i) for i in range(120)], out=tmp_path, epochs=4, lr=0.02, batch_size=8, progress=False)
    assert results["settings"]["image_size"] == [16, 64]
    assert results["runs"][0]["accuracy"] == 1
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
    crops = [preprocessing.random_crop(100, 400, 0.35, draws) for draws in np.random.default_rng(0).random((20, 4))]
    assert {(left, right) for _, left, _, right in crops} == {(0, 400)}
    assert min(bottom - top for top, _, bottom, _ in crops) >= 87
    assert preprocessing(image)[:, :, [0, -1]].min() > 200


@pytest.mark.parametrize(("given", "size"), [("16x32", [16, 32]), ((16, 32), [16, 32]), ("24", 24), ([24, 24], 24)])
def test_a_size_in_any_spelling(folder, tmp_path, given, size):
    assert mw.train(folder, out=tmp_path, **TINY | {"image_size": given, "epochs": 1})["input"]["size"] == size
