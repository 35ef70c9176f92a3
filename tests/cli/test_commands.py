import csv
import json
import re
import shlex
import shutil

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from helpers import SAMPLE_IMAGES, write_classes
from PIL import Image

import mixwell as mw
from mixwell.runs.keys import folder_name


def test_compare_on_the_digits(command):
    out, err = command(
        "compare", "--methods", "none,cutout(size=4,holes=2)", "--epochs", 1, "--samples", 5, "--image-size", 16
    )
    assert out.splitlines()[-1] == "Report: runs/compare-digits/report.html"
    assert "\x1b" not in out + err
    assert "will take about" in err
    assert "not mirrored" in err
    assert "cutout(holes=2,size=4)" in out
    assert mw.load("runs/compare-digits").result["accuracy"] > 0.5


def test_train_and_evaluate(command, folder, tmp_path):
    assert "Run: runs/mixup" in command("train", folder, "--method", "Mixup", "--epochs", 1).out
    out = command("evaluate", "runs/mixup", folder, "--corruptions", "fog", "--out", "scores.json").out
    assert "Partial" in out
    assert "mCE" not in out
    assert json.loads((tmp_path / "scores.json").read_text())["accuracy"] == mw.load("runs/mixup").result["accuracy"]
    assert "exists" in command("evaluate", "runs/mixup", folder, "--out", "scores.json", status=1).err


def test_evaluate_a_timm_model_through_a_class_map(command, tmp_path, monkeypatch):
    model = timm.create_model("test_resnet")
    model.fc.bias.data[985] = 1e3  # It always says daisy.
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: model)
    data, clean = write_classes(tmp_path / "d", ["flower", "n01440764"], 2), ["--corruptions", "none"]
    assert "--class-map" in command("evaluate", "test_resnet", data, *clean, status=1).err
    (tmp_path / "map.json").write_text('{"flower": "n11939491"}')
    assert "50.0" in command("evaluate", "test_resnet", data, "--class-map", "map.json", *clean).out


def test_predict(command, run, folder):
    model, file = mw.load(run), folder / "猫" / "0.png"
    wanted = (model(model.preprocess(file)[None]) / model.temperature).softmax(1).max().item()
    [entry] = json.loads(command("predict", run, file, "--format", "json", "--top", 9).out)
    assert (entry["label"], len(entry["probabilities"])) == ("猫", 3)
    assert entry["probability"] == pytest.approx(wanted)
    rows = list(csv.DictReader(command("predict", run, folder, "--format", "csv").out.splitlines()))
    assert len(rows) == 42
    assert {row["label"] for row in rows} == {"'=sum(1)", "<b>bold", "猫"}


def test_names_stay_text_in_a_terminal(command, run, tmp_path):
    shutil.copy(SAMPLE_IMAGES / "cat.jpg", tmp_path / "[red]\x1b[2J.jpg")
    (tmp_path / "bad.jpg").write_text("no")
    assert "bad.jpg" in command("predict", run, ".", status=1).err
    out, err = command("predict", run, ".", "--skip-unreadable")
    assert r"[red]\x1b[2J.jpg" in out
    assert "Skipped" in err


def test_export_needs_no_mixwell(command, run, folder, tmp_path):
    assert "ms for one image on one thread" in command("export", run, "--out", "m.onnx").out
    session, images, model = onnxruntime.InferenceSession("m.onnx"), torch.rand(5, 3, 16, 16), mw.load(run)
    [probabilities] = session.run(["probabilities"], {"images": images.numpy()})
    torch.testing.assert_close(
        torch.from_numpy(probabilities), (model(images) / model.temperature).softmax(1), atol=1e-4, rtol=0
    )
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == model.classes
    content = (tmp_path / "m.onnx").read_bytes()
    assert b".aux." not in content
    assert b"site-packages" not in content

    as_csv = [folder, "--format", "csv"]
    labels = [re.sub(r",[\d.e-]+\s", " ", command("predict", source, *as_csv).out) for source in (run, "m.onnx")]
    assert labels[0] == labels[1]
    assert "9 test images" in command("evaluate", "m.onnx", folder, "--corruptions", "none").out
    assert "nor an ONNX model" in command("evaluate", run / "report.html", folder, status=1).err


def test_preview_never_overwrites(command):
    command("preview", "--size", 32)
    command("preview", SAMPLE_IMAGES / "coffee.jpg", "--corruptions", "--size", 32)
    assert Image.open("preview.png").size != Image.open("preview-2.png").size
    assert "exists" in command("preview", "--out", "preview.png", status=1).err


@pytest.mark.parametrize("name", ["compare", "train", "evaluate", "predict", "report", "export", "preview", "check"])
def test_help_is_grouped_and_ends_with_an_example(command, name):
    out = command(name, "--help").out
    assert out.splitlines()[-1].startswith(f"  mixwell {name} ")
    assert "Options:" not in out
    if name in ("compare", "train"):
        assert out.index("Data:") < out.index("Model:") < out.index("--lr") < out.index("Output:") < out.index("--out")


def test_debugging_shows_the_traceback(command, monkeypatch):
    monkeypatch.setenv("MIXWELL_DEBUG", "1")
    with pytest.raises(ValueError, match="no file or folder"):
        command("train", "nowhere")


def test_check(command, tmp_path):
    write_classes(tmp_path / "train", "ab", 3)
    assert "Leaks between splits: none" in command("check", ".").out
    write_classes(tmp_path / "test", "a", 1)
    shutil.copy("train/b/0.png", "train/b/copy.png")
    (tmp_path / "train/a/x.heic").write_text("no")
    out = command("check", ".", status=1).out
    assert "train/a/0.png = test/a/0.png" in out
    assert "train/b/0.png = train/b/copy.png" in out
    assert "x.heic" in out


@pytest.mark.parametrize(
    "arguments",
    [
        ["train", "nowhere"],
        ["compare", "--methods", "mixpu"],
        ["train", "--epochs", 0],
        ["export", "."],
        ["train", "--device", "tpu7"],
        ["train", "--device", "xpu"],
        ["train", "--model", "test_vit", "--image-size", 8],
        ["compare", "--samples", "many"],
    ],
)
def test_bad_input_is_one_line(command, arguments):
    err = command(*arguments, status=1).err
    assert err.startswith("error: ")
    assert err.count("\n") == 1


def test_train_then_score_on_a_released_benchmark(command, folder, tmp_path):
    (tmp_path / "C").mkdir()
    np.save("C/labels.npy", np.zeros(10, np.uint8))
    np.save("C/fog.npy", np.zeros((10, 16, 16, 3), np.uint8))
    assert "read from C" in command("train", folder, "--epochs", 1, "--released", "C").out
    assert json.loads((tmp_path / "runs/none/scores-C.json").read_text())["protocol"]["corruptions"]["images"] == 2


def test_report(command, run, tmp_path):
    shutil.copytree(run, "run")
    (tmp_path / "run/report.html").unlink()
    assert "Balanced accuracy: 100.0%" in command("report", "run").out
    assert (tmp_path / "run/report.html").exists()


def test_the_flags_that_check_prints_read_the_data_in_the_same_way(command, tmp_path):
    write_classes(tmp_path / "d", ["x"], 12)
    rows = [f"x/{i}.png,{'AB'[i % 2]},p{i // 2},{'test' if i > 7 else 'train'}" for i in range(12)]
    (tmp_path / "d/labels.csv").write_text("\n".join(["file,diagnosis,patient_id,split", *rows]))
    inferred = command("check", "d").out
    flags = shlex.split(re.search(r"Flags: +(.*)", inferred)[1])
    assert {"--label-column", "--split-column", "--group-column"} <= set(flags)
    assert command("check", "d", *flags).out == inferred


def test_predict_writes_an_overlay_for_each_image_and_overwrites_nothing(command, run, tmp_path):
    write_classes(tmp_path / "new", "ab", count=1, size=(16, 32))
    labels = [prediction.label for prediction in mw.predict(run, tmp_path / "new")]
    command("predict", run, "new", "--explain", "maps")
    files = sorted((tmp_path / "maps").rglob("*.jpg"))
    assert [file.relative_to(tmp_path / "maps").as_posix() for file in files] == [
        f"{folder}/0.png.{folder_name(label)}.jpg" for folder, label in zip("ab", labels, strict=True)
    ]
    assert Image.open(files[0]).size == (256, 128)
    assert "new or empty folder" in command("predict", run, "new", "--explain", "maps", status=1).err
