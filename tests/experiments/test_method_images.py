"""No image that a model is scored on is blended into its training."""

import pytest
from helpers import TINY, scene
from torchvision.transforms import v2

import mixwell as mw

SMALL = TINY | {"model": "small", "epochs": 1}


def write_scenes(root, first, count=12, size=(96, 72), suffix=".png"):
    for index in range(first, first + count):
        (root / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        scene(index).resize(size).save(root / "ab"[index % 2] / f"{index}{suffix}")
    return root


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("data") / "photos", 0, 24)


def test_the_data_and_copies_of_it_are_refused_as_pictures(photos, tmp_path):
    smaller = write_scenes(tmp_path / "smaller", 0, 24, (64, 48), ".jpg")
    as_text = f"pixmix(pictures={str(photos)!r})+mixup"
    for method in [as_text, [mw.PixMix(pictures=smaller)], mw.Augmentation(mw.PixMix(pictures=photos), consistency=1)]:
        with pytest.raises(ValueError, match=r"would blend \d+ val images? into training"):
            mw.compare(photos, methods={"blend": method}, out=tmp_path / "out", **SMALL)
    assert not (tmp_path / "out").exists()


def test_pictures_are_never_scored(photos, tmp_path):
    pictures = write_scenes(tmp_path / "night", 100)
    method = mw.PixMix(pictures=pictures)
    with pytest.raises(ValueError, match="would blend 12 night images"):
        mw.compare(photos, methods=[method], shifted=[pictures], out=tmp_path / "out", **SMALL)
    mw.train(photos, method=method, out=tmp_path / "run", **SMALL)
    with pytest.raises(ValueError, match="trained or tuned on"):
        mw.evaluate(mw.load(tmp_path / "run"), pictures, corruptions=[])


def test_pictures_are_found_inside_pipelines_and_functions(photos, tmp_path):
    pixmix = mw.PixMix(pictures=photos)
    for method in v2.Compose([v2.RandomApply([pixmix], p=0.01)]), lambda image: pixmix(image):
        with pytest.raises(ValueError, match="would blend"):
            mw.train(photos, method=method, out=tmp_path / "out", **SMALL)
