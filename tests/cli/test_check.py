"""What `check` prints, and its exit status."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from helpers import scene, write_classes

import mixwell as mw


def test_near_duplicates_under_different_labels_come_first(command, tmp_path):
    for index in range(24):
        folder = tmp_path / "d" / ("benign", "malignant")[index % 2]
        folder.mkdir(parents=True, exist_ok=True)
        scene(index).save(folder / f"{index}.png")
    scene(0).save("d/malignant/copy.png")
    scene(2).save("d/malignant/recompressed.jpg", quality=70)
    scene(5).resize((64, 48)).save("d/benign/smaller.png")
    scene(4).save("d/benign/harmless.jpg")
    out = command("check", "d", status=1).out
    assert "Found 3 images under more than one label" in out
    assert out[out.index("Label conflicts") :].splitlines() == [
        "Label conflicts: 3",
        "  benign / malignant: d/benign/0.png = d/malignant/copy.png",
        "  benign / malignant: d/benign/2.png ≈ d/malignant/recompressed.jpg",
        "  benign / malignant: d/benign/smaller.png ≈ d/malignant/5.png",
        "Leaks between splits: none",
        "Unreadable files: none",
        "Copies and near-duplicates within a split: 1",
        "  d/benign/4.png ≈ d/benign/harmless.jpg",
        "Check failed: the data has label conflicts.",
    ]


def test_long_lists_go_to_a_file(command, tmp_path, monkeypatch):
    write_classes(tmp_path / "d", "ab", 15)
    for index in range(15):
        shutil.copy(f"d/a/{index}.png", f"d/a/{index}b.png")
    for index in range(12):
        Path(f"d/b/bad{index}.png").write_text("no")
    files = set(tmp_path.rglob("*"))
    piped = command("check", "d", status=1).out
    assert (piped.count("Cannot read"), piped.count(" = ")) == (12, 10)
    assert "and 5 more" in piped
    saved = Path(piped.partition("Full lists: ")[2].splitlines()[0]).read_text("utf-8")
    assert (saved.count("Cannot read"), saved.count(" = ")) == (12, 15)
    assert set(tmp_path.rglob("*")) == files

    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert command("check", "d", status=1).out.count("Cannot read") == 10
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "d/a/0.png"))  # No folder can be made there.
    unsaved = command("check", "d", status=1).out
    assert (unsaved.count("Cannot read"), unsaved.count(" = ")) == (12, 15)


@pytest.mark.parametrize(("folder", "classes", "count"), [("d", "a", 6), ("d", "ab", 1), ("d/test", "ab", 6)])
def test_data_that_cannot_be_trained_on_fails(command, tmp_path, folder, classes, count):
    write_classes(tmp_path / folder, classes, count)
    out = command("check", "d", status=1).out
    assert "It cannot be trained on: " in out
    assert out.splitlines()[-1].startswith("Check failed: the data cannot be trained on")


def test_a_shared_patient_fails(command, tmp_path):
    write_classes(tmp_path / "d/train", ["a/patient_1", "b/patient_2", "a/patient_3", "b/patient_4"], 3)
    write_classes(tmp_path / "d/test", ["a/patient_1", "b/patient_5"], 2, seed=100)
    for flags in [], ["--keep-leaks"]:
        out = command("check", "d", *flags, status=1).out
        assert "Leaks between splits: 1\n  The group patient_1 has images in train (3) and test (2)" in out
    assert "Leaks between splits: none" in command("check", "d", "--group-column", "none").out


def test_a_right_to_left_override_is_escaped_everywhere_but_in_json(command, tmp_path):
    override, persian = "\u202e", "گربه\u200cها"
    data, hidden = f"da{override}ta", f"cat{override}god"
    write_classes(tmp_path / data, [f"{hidden}/patient_1{override}", persian, hidden], 7)
    shutil.copy(f"{data}/{hidden}/0.png", f"{data}/{persian}/x{override}gnp.png")
    printed = [
        command("check", data, status=1),
        command("train", data, "--out", "run", "--epochs", 1, "--image-size", 16, "--method", "none"),
        command("predict", "run", data),
        command("predict", "run", data, "--format", "csv"),
    ]
    texts = [each.out + each.err for each in printed]
    texts += [Path("run", name).read_text("utf-8") for name in ("report.html", "predictions.csv")]
    for text in texts:
        assert override not in text
        assert r"cat\u202egod" in text
        assert persian in text
    as_json = command("predict", "run", data, "--format", "json").out
    assert override not in as_json
    assert hidden in json.loads(as_json)[0]["path"]
    assert hidden in json.loads(Path("run/results.json").read_text("utf-8"))["data"]["classes"]


def test_the_function_prints_as_the_command_does(command, tmp_path):
    write_classes(tmp_path / "d", ["a", "猫"], 8)
    shutil.copy("d/a/0.png", "d/猫/copy.png")
    assert command("check", "d", "--folds", 2, status=1).out == f"{mw.check('d', folds=2)}\n"
