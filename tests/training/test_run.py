"""A run from start to end, and everything that can interrupt it."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch
from helpers import ROOT, TINY, same_tensors, tinted, write_classes

import mixwell as mw
from mixwell.results import store
from mixwell.training.learner import Learner
from mixwell.training.settings import gather


def weights(run):
    return store.read_tensors(run / "model.safetensors")[0]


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
    assert entry["accuracy"] == 1 and len(entry["history"]) == 6 and not model.training
    assert model.classes == ["<b>bold", "=sum(1)", "猫"] and model.temperature == entry["temperature"]
    assert model(model.preprocess(tinted(2, 1, (40, 90)))[None]).argmax() == 2
    assert {path.name for path in run.glob("[!.]*")} - {"model.onnx"} == {
        "settings.json",
        "splits.json",
        "model.safetensors",
        "results.json",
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
    assert same_tensors(weights(run), weights(tmp_path / "again")) and torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "augmax+cutmix", "mix_off_epochs": 1},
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


@pytest.mark.parametrize("full_at", range(6))
def test_a_full_disk_at_any_write(folder, tmp_path, monkeypatch, full_at):
    mw.train(folder, out=tmp_path / "whole", **TINY)
    writes = iter(range(99))

    def sync(_):
        if next(writes) == full_at:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises(OSError, match=r"cannot write .*No space left"):
        mw.train(folder, out=tmp_path / "broken", **TINY)
    mw.train(folder, out=tmp_path / "broken", **TINY)
    assert same_tensors(weights(tmp_path / "whole"), weights(tmp_path / "broken"))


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
    tensors, history = store.read_tensors(tmp_path / "checkpoint.safetensors")
    assert len(history) == 1 and all(tensor.isfinite().all() for tensor in tensors.values())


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
    assert (
        results["runs"][0]["train_seconds"] == pytest.approx(60, abs=1.5) and len(steps) == 10 and steps[0] > steps[-1]
    )
    assert mw.train(folder, out=tmp_path / "timed", **timed) == results
    monkeypatch.undo()
    mw.train(folder, out=tmp_path / "again", config=tmp_path / "timed/settings.json", progress=False, device="cpu")
    assert same_tensors(weights(tmp_path / "timed"), weights(tmp_path / "again"))


def test_a_dataset_with_no_validation(tmp_path):
    results = mw.train([(tinted(i % 2, i)[:1], i % 2) for i in range(30)], out=tmp_path, val_fraction=0, **TINY)
    assert results["data"]["counts"] == {"train": 24, "test": 6} and "temperature" not in results["runs"][0]
    assert mw.load(tmp_path).classes == ["0", "1"] and mw.load(tmp_path).temperature == 1


def test_a_run_of_format_1_opens():
    """Never regenerate this folder: it stands for what users have stored."""
    stored = ROOT / "tests/stored/format-1/finished"
    model, wanted = mw.load(stored), json.loads((stored / "expected-logits.json").read_text())
    assert (
        model.classes == ["a", "b", "c"] and model.temperature == model.result["temperature"] and len(model.seen) == 33
    )
    images = (torch.arange(2 * 3 * 16 * 16) * 37 % 256).view(2, 3, 16, 16) / 255
    torch.testing.assert_close(model(images), torch.tensor(wanted), atol=1e-3, rtol=1e-3)


def test_a_later_format_is_refused(run, tmp_path):
    file = shutil.copytree(run, tmp_path / "run") / "settings.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 2}))
    with pytest.raises(ValueError, match="upgrade mixwell"):
        mw.load(tmp_path / "run")


def test_a_run_that_kept_nothing_frees_its_folder(folder, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        fail_at(patch, 0, interrupt)
        mw.train(folder, out=tmp_path / "run", **TINY)
    assert mw.train(folder, out=tmp_path / "run", lr=0.01, **TINY)["settings"]["lr"] == 0.01
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert mw.train(folder, out=moved, lr=0.01, **TINY)["folder"] == str(moved)


def test_stored_choices_do_not_carry_over_to_another_model(run):
    settings = gather({"model": "resnet50"}, run / "settings.json", None)
    assert (settings.method, settings.epochs, settings.lr, settings.pretrained) == ("augmax", 6, None, None)
