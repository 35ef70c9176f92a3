"""A run from start to end, and everything that can interrupt it."""

import copy
import csv
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
import timm
import torch
from helpers import TINY, noise, same_tensors, tinted, write_classes
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mixwell as mw
from mixwell.runs import RunDir
from mixwell.training.learner import Learner


def weights(run):
    return RunDir(run).read_weights()


def fail_at(monkeypatch, step, action):
    original = Learner.step

    def failing(self, images, labels, number, progress):
        if number == step:
            action(self)
        return original(self, images, labels, number, progress)

    monkeypatch.setattr(Learner, "step", failing)


def interrupt(_):
    raise KeyboardInterrupt


def test_a_run_learns_and_opens(run, folder):
    [entry], model = json.loads((run / "results.json").read_text())["runs"], mw.load(run)
    assert entry["accuracy"] == 1
    assert len(entry["history"]) == 6
    assert not model.training
    assert model.classes == ["<b>bold", "=sum(1)", "猫"]
    assert model.temperature == entry["temperature"]
    assert model(model.preprocess(tinted(2, 1, (40, 90)))[None]).argmax() == 2
    assert {path.name for path in run.glob("[!.]*")} == {
        "model-files.json",
        "settings.json",
        "splits.json",
        "model.safetensors",
        "results.json",
        "predictions.csv",
        "validation.safetensors",
        "report.html",
        "gallery.json",
        "test.safetensors",
        "seen.safetensors",
    }
    assert not any("aux" in name for name in weights(run))


def test_stored_settings_repeat_the_run(run, folder, tmp_path):
    state = torch.get_rng_state()
    mw.train(
        shutil.copytree(folder, tmp_path / "moved"),
        config=run / "settings.json",
        out=tmp_path / "again",
        progress=False,
        device="cpu",
    )
    assert same_tensors(weights(run), weights(tmp_path / "again"))
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "augmax+cutmix", "mix_off_epochs": 1, "ema": 0.9, "clip_grad": 1},
        {"method": "mixup", "model": "test_resnet", "pretrained": False, "image_size": 72, "precision": "fp32"},
    ],
)
def test_ctrl_c_changes_nothing(folder, tmp_path, monkeypatch, settings):
    settings = TINY | {"epochs": 3} | settings
    mw.train(folder, out=tmp_path / "whole", **settings, workers=0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        fail_at(patch, 4, interrupt)
        mw.train(folder, out=tmp_path / "broken", **settings, workers=0)
    with pytest.raises(ValueError, match="has not finished"):
        mw.load(tmp_path / "broken")
    fail_at(monkeypatch, 0, interrupt)  # It must not start again.
    mw.train(folder, out=tmp_path / "broken", **settings, workers=1)
    assert same_tensors(weights(tmp_path / "whole"), weights(tmp_path / "broken"))


@pytest.fixture(scope="module")
def uninterrupted_weights(folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "whole"
    mw.train(folder, out=out, **TINY)
    return weights(out)


@pytest.mark.parametrize("full_at", range(13))
def test_a_full_disk_at_any_write(folder, tmp_path, monkeypatch, uninterrupted_weights, full_at):
    writes = iter(range(99))

    def sync(_):
        if next(writes) == full_at:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises(OSError, match=r"cannot write .*No space left"):
        mw.train(folder, out=tmp_path / "broken", **TINY)
    mw.train(folder, out=tmp_path / "broken", **TINY)
    assert same_tensors(uninterrupted_weights, weights(tmp_path / "broken"))


def test_a_second_process_is_refused_and_kill_9_loses_nothing(folder, tmp_path):
    settings, out = {"model": "small", "epochs": 8, "image_size": 72, "device": "cpu"}, tmp_path / "killed"
    # It hangs in its second epoch, with a worker alive that must not keep the folder locked.
    script = (
        "import time, mixwell as mw; from mixwell.training.learner import Learner as L; step = L.step\n"
        f"L.step = lambda s, x, y, n, p: (print(flush=True), time.sleep(200)) if n == 1 else step(s, x, y, n, p)\n"
        f"mw.train({str(folder)!r}, out={str(out)!r}, workers=1, progress=False, **{settings})"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"\n"
            with pytest.raises(ValueError, match="another process"):
                mw.train(folder, out=out, progress=False, **settings)
        finally:
            process.send_signal(signal.SIGKILL)
    for path in out, tmp_path / "whole":
        mw.train(folder, out=path, progress=False, **settings)
    assert same_tensors(weights(out), weights(tmp_path / "whole"))


def test_nothing_is_overwritten(folder, tmp_path):
    mw.train(folder, out=(out := tmp_path / "run"), **TINY)
    before = {path: path.read_bytes() for path in out.glob("[!.]*")}
    with pytest.raises(ValueError, match="epochs is 2 there and 3 here"):
        mw.train(folder, out=out, **TINY | {"epochs": 3})
    with pytest.raises(ValueError, match="other images"):
        mw.train(write_classes(tmp_path / "other"), out=out, **TINY)
    with pytest.raises(ValueError, match="not a mixwell run"):
        mw.train(folder, out=tmp_path / "other", **TINY)
    with pytest.raises(ValueError, match="holds a run, not a comparison"):
        mw.compare(folder, out=out, **TINY)
    mw.train(folder, out=out, **TINY)
    assert before == {path: path.read_bytes() for path in out.glob("[!.]*")}


def test_nan_stops_and_keeps_the_last_good_checkpoint(folder, tmp_path, monkeypatch):
    fail_at(monkeypatch, 4, lambda learner: learner.network.head.bias.data.fill_(torch.nan))
    with pytest.raises(FloatingPointError, match="checkpoint of epoch 1 is kept"):
        mw.train(folder, out=tmp_path, **TINY)
    tensors, history = RunDir(tmp_path).read_checkpoint()
    assert len(history) == 1
    assert all(tensor.isfinite().all() for tensor in tensors.values())


def test_a_timed_run_fits_its_schedule_and_repeats(folder, tmp_path, monkeypatch):
    clock, original = [0.0], Learner.step

    def step(self, *arguments):  # Steps slow down as the run goes on, as AugMax's do.
        clock[0] += 1 + arguments[3]
        return original(self, *arguments)

    monkeypatch.setattr(Learner, "step", step)
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    timed = TINY | {"epochs": None, "minutes": 1}
    results = mw.train(folder, out=tmp_path / "timed", **timed)
    steps = results["settings"]["steps"]
    assert results["runs"][0]["train_seconds"] == pytest.approx(60, abs=1.5)
    assert len(steps) == 10
    assert steps[0] > steps[-1]
    assert mw.train(folder, out=tmp_path / "timed", **timed) == results
    monkeypatch.undo()
    mw.train(folder, out=tmp_path / "again", config=tmp_path / "timed/settings.json", progress=False, device="cpu")
    assert same_tensors(weights(tmp_path / "timed"), weights(tmp_path / "again"))


def test_a_dataset_with_no_validation(tmp_path):
    results = mw.train([(tinted(i % 2, i)[:1], i % 2) for i in range(30)], out=tmp_path, val_fraction=0, **TINY)
    assert results["data"]["counts"] == {"train": 24, "test": 6}
    assert "temperature" not in results["runs"][0]
    assert mw.load(tmp_path).classes == ["0", "1"]
    assert mw.load(tmp_path).temperature == 1


def test_a_run_that_kept_nothing_frees_its_folder(folder, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        fail_at(patch, 0, interrupt)
        mw.train(folder, out=tmp_path / "run", **TINY)
    assert mw.train(folder, out=tmp_path / "run", lr=0.01, **TINY)["settings"]["lr"] == 0.01
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert mw.train(folder, out=moved, lr=0.01, **TINY)["folder"] == str(moved)


def test_rare_classes_are_learnt_by_default(tmp_path):
    def faint(label, seed):
        image = noise(3, 16, 16, seed=seed, high=200)
        image[0] += 14 * label
        return image, label

    data = {
        name: [faint(int(i % every == 0), start + i) for i in range(count)]
        for name, start, count, every in (("train", 0, 400, 20), ("val", 500, 200, 20), ("test", 1000, 100, 2))
    }
    shared = TINY | {"batch_size": 32, "lr": 0.02, "epochs": 3, "label_smoothing": 0.1}
    [entry], [plain] = (mw.train(data, out=tmp_path / str(b), balance=b, **shared)["runs"] for b in (None, False))
    assert min(entry["recall"]) > 0.5 > plain["recall"][1]
    assert entry["protocol"]["priors"] == "training data"
    assert "The predicted class favours rare classes" in (tmp_path / "None/report.html").read_text("utf-8")


def test_balanced_data_is_not_adjusted(run):
    assert json.loads((run / "settings.json").read_text())["settings"]["balance"] is False


def test_every_test_image_has_its_prediction(run):
    rows = list(csv.DictReader((run / "predictions.csv").read_text("utf-8").splitlines()))
    assert len(rows) == 9
    assert {row["label"] for row in rows} == {"'=sum(1)", "<b>bold", "猫"}
    for row, prediction in zip(rows, mw.predict(run, [row["image"] for row in rows]), strict=True):
        assert row["predicted"].lstrip("'") == prediction.label
        assert float(row["confidence"]) == pytest.approx(prediction.probabilities[prediction.label], abs=1e-4)


def test_fine_tuning_starts_from_the_pretrained_weights_with_a_new_head(folder, tmp_path, monkeypatch):
    create, pretrained = timm.create_model, timm.create_model("test_resnet", num_classes=3)

    def fetch(name, **arguments):
        return copy.deepcopy(pretrained) if arguments["pretrained"] else create(name, **arguments)

    monkeypatch.setattr(timm, "create_model", fetch)
    mw.train(folder, model="test_resnet", out=tmp_path, **TINY | {"lr": 1e-9, "image_size": 32})
    network = mw.load(tmp_path).network
    torch.testing.assert_close(network.layer2[0].conv1.weight, pretrained.layer2[0].conv1.weight)
    assert (network.fc.weight - pretrained.fc.weight).abs().max() > 0.01


class Watch(mw.Callback):
    def __init__(self):
        self.biases, self.norms = [], []

    def on_step(self, run, step):
        self.biases.append(run.network.head.bias.detach().clone())
        self.norms.append(torch.cat([p.grad.flatten() for p in run.network.parameters()]).norm().item())


def test_the_average_of_the_weights_is_kept_and_gradients_are_clipped(folder, tmp_path):
    mw.train(folder, out=tmp_path, ema=0.2, clip_grad=0.5, callbacks=[watch := Watch()], **TINY)
    average = 0
    for kept, bias in zip([0, 1 / 10, 2 / 11, 0.2, 0.2, 0.2], watch.biases, strict=True):
        average = kept * average + (1 - kept) * bias
    torch.testing.assert_close(weights(tmp_path)["head.bias"], average)
    assert max(watch.norms) == pytest.approx(0.5, abs=1e-3)


def test_tensorboard_logs(folder, tmp_path):
    [entry] = mw.train(folder, out=tmp_path, callbacks=[mw.TensorBoard(every=2)], **TINY)["runs"]
    logs = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.step for event in logs.Scalars("step/learning_rate")] == [2, 4, 6]
    assert [event.value for event in logs.Scalars("epoch/loss")] == pytest.approx(
        [epoch["loss"] for epoch in entry["history"]]
    )
