"""The report shows the right images under the right words, and can be rebuilt from its folder alone."""

import base64
import csv
import html
import io
import json
import re
import shutil

import numpy as np
import pytest
import torch
from helpers import TINY, from_pil, tinted, to_pil
from PIL import Image

import mixwell as mw
from mixwell.report.mistakes import most_confident_mistakes, suspected_label_errors
from mixwell.runs.scores import Predictions
from mixwell.task import MULTICLASS

CLASSES = ["red", "green", "blue"]
MISLABELLED = {"red/wrong-0.png": "green", "green/wrong-1.png": "blue", "blue/wrong-2.png": "red"}


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    """A comparison on images whose colour is their class, with three test images under the wrong label."""
    root = tmp_path_factory.mktemp("galleries")
    files = {f"train/{name}/{i}.png": name for name in CLASSES for i in range(16)}
    files |= {f"test/{name}/{i}.png": name for name in CLASSES for i in range(3)}
    files |= {f"test/{path}": colour for path, colour in MISLABELLED.items()}
    for seed, (path, colour) in enumerate(files.items()):
        (root / "data" / path).parent.mkdir(parents=True, exist_ok=True)
        to_pil(tinted(CLASSES.index(colour), seed)).save(root / "data" / path)
    methods = {"none": "none", "inverted": mw.Augmentation(torch.bitwise_not), "mixup": "mixup"}
    settings = TINY | {"epochs": 6, "corruptions": ["contrast"], "samples": 2}
    mw.compare(root / "data", methods={"none": "none", "mixup": "mixup"}, out=root / "agreeing", **settings)
    mw.compare(root / "data", methods=methods, out=root / "examples", **settings | {"epochs": 1})
    return root


def figures(folder, heading):
    """Return the image and the caption of each figure between a heading of the page and the next."""
    page = (folder / "report.html").read_text("utf-8")
    section = re.split(r"<h[23]>", re.split(rf"<h[23]>{heading}</h[23]>", page)[1])[0]
    return [
        (from_pil(Image.open(io.BytesIO(base64.b64decode(content)))), html.unescape(caption))
        for content, caption in re.findall(r'(?s)<figure><img[^>]*base64,([^"]+)".*?<figcaption>(.*?)</fig', section)
    ]


@pytest.mark.parametrize("heading", ["The most confident mistakes", "Suspected label errors"])
def test_each_mistake_is_shown_with_its_own_file_and_labels(compared, heading):
    shown = {}
    for image, caption in figures(compared / "agreeing", heading):
        label, predicted, name = re.search(r"(?s)<b>(\w+)</b>.*<b>(\w+)</b>.*<i>(.*)</i>", caption).groups()
        assert torch.equal(image, mw.read_image(compared / "data/test" / name))
        assert name.startswith(f"{label}/")
        shown[name] = predicted
    assert shown == MISLABELLED


def test_mistakes_are_those_of_the_recommended_run_in_order_of_confidence(compared):
    run = json.loads((compared / "agreeing/results.json").read_text())["verdict"]["run"]
    rows = csv.DictReader((compared / "agreeing" / run / "predictions.csv").read_text().splitlines())
    wrong = sorted((row for row in rows if row["correct"] == "0"), key=lambda row: -float(row["confidence"]))
    captions = [caption for _, caption in figures(compared / "agreeing", "The most confident mistakes")]
    for row, caption in zip(wrong, captions, strict=True):
        assert f"{float(row['confidence']):.0%}<i>{row['label']}/{row['image'].rpartition('/')[2]}" in caption


def test_each_method_is_shown_on_the_same_training_images(compared):
    training = [mw.read_image(path) for path in (compared / "data/train").glob("*/*")]
    plain, inverted, mixed = (figures(compared / "examples", name) for name in ("none", "inverted", "mixup"))
    assert {caption for _, caption in plain} == set(CLASSES)
    for (image, caption), (negative, same_caption) in zip(plain, inverted, strict=True):
        assert any(torch.equal(image, original) for original in training)
        assert caption == same_caption == CLASSES[image.float().mean((1, 2)).argmax()]
        assert torch.equal(negative, ~image)
    assert any("+" in caption for _, caption in mixed)
    for image, caption in mixed:  # A class adds 100 to its own channel, over noise with a mean of 70.
        for share, name in re.findall(r"(\d+)% (\w+)", caption):
            assert image[CLASSES.index(name)].float().mean() - 70 == pytest.approx(int(share), abs=8)


def test_rare_classes_are_not_crowded_out_of_the_mistakes():
    labels = np.array([0] * 30 + [1] * 3)
    predictions = Predictions(1 - labels, np.linspace(0.99, 0.5, 33), np.arange(33) == 32)
    assert most_confident_mistakes(predictions, labels).tolist() == [*range(16), 30, 31]


def test_a_label_is_suspected_only_if_all_runs_make_the_same_mistake():
    first = Predictions(np.array([1, 1, 0, 2]), np.array([0.5, 0.9, 0.9, 0.9]), np.array([False, False, True, False]))
    second = first._replace(predicted=np.array([1, 2, 0, 2]))
    assert suspected_label_errors([first, second], MULTICLASS).tolist() == [3, 0]
    unsure = [run._replace(confidence=run.confidence / 4) for run in (first, second)]
    assert suspected_label_errors(unsure, MULTICLASS).tolist() == []
    assert suspected_label_errors([first], MULTICLASS).tolist() == []


def test_a_report_is_rebuilt_without_the_data_or_the_users_code(compared, tmp_path, monkeypatch):
    folder = shutil.copytree(compared / "examples", tmp_path / "examples")
    outputs = ["report.html", "results.csv", "results.md", "results.tex", "results.json"]
    before = {name: (folder / name).read_text("utf-8").replace(str(compared), str(tmp_path)) for name in outputs}
    for name in outputs:
        (folder / name).unlink()
    monkeypatch.setattr(Image, "open", lambda *_, **__: pytest.fail("an image was read"))
    monkeypatch.setattr(torch.nn.Module, "__call__", lambda *_, **__: pytest.fail("a model was run"))
    assert mw.rebuild_report(folder) == json.loads((folder / "results.json").read_text())
    assert {
        name: (folder / name).read_text("utf-8").replace(str(compared), str(tmp_path)) for name in outputs
    } == before


def test_a_single_run_and_an_unfinished_comparison(compared, run, tmp_path):
    folder = shutil.copytree(run, tmp_path / run.name)
    (folder / "report.html").unlink()
    mw.rebuild_report(folder)
    assert (folder / "report.html").read_bytes() == (run / "report.html").read_bytes()
    folder = shutil.copytree(compared / "agreeing", tmp_path / "comparison")
    shutil.rmtree(folder / "mixup")
    with pytest.raises(ValueError, match="has not finished"):
        mw.rebuild_report(folder)


def test_the_first_screen_gives_the_selected_method_and_its_score(compared):
    results = json.loads((compared / "agreeing/results.json").read_text("utf-8"))
    [selected] = [row for row in results["methods"] if row["method"] == results["verdict"]["method"]]
    page = (compared / "agreeing/report.html").read_text("utf-8")
    first_screen = page[: page.index("<h2>")]
    assert f"Balanced accuracy is {selected['balanced_accuracy']:.1%} on 12 test images" in first_screen
    assert "3 suspected label errors" in first_screen
    assert "mixwell predict" in first_screen
