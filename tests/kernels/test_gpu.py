"""The Triton back end, and what only a real GPU can show.

The interpreter and the compiler each accept things that the other rejects, so both run.
"""

import copy
import json

import numpy as np
import pytest
import torch
from backend_cases import PIPELINES, TRANSFORMS, assert_same_bytes, check_backend
from helpers import ROOT, TINY, noise, python, seeded, small_net, tinted
from torch import nn

import mixwell as mw
from mixwell.evaluation.predictor import Predictor

triton = pytest.importorskip("triton")
CUDA = torch.device("cuda", 0)


@pytest.mark.skipif(
    triton.__version__.startswith("3.6") and np.lib.NumpyVersion(np.__version__) >= "2.4.0",
    reason="this Triton's interpreter cannot loop under this NumPy",
)
def test_same_bytes_in_the_interpreter():
    script = ROOT / "tests/backend_cases.py"
    assert "same" in python(script, "triton", TRITON_INTERPRET="1", PYTHONPATH=str(ROOT / "tests"))


@pytest.mark.parametrize("capability", [80, 90])
def test_compiles_with_no_spills(capability):
    from mixwell.kernels.gpu.chains import OPTIONS

    builds = json.loads(python(ROOT / "tests/kernels/triton_compile.py", capability))
    assert len(builds) == 12
    for build in builds:
        assert build["STACK"] == 0, build
        assert build["LOCAL"] == 0, build
        assert not build["fused"], build
        if build["kernel"] == "augment_kernel":  # `augment` counts on one program for each multiprocessor.
            assert 65536 // (build["REG"] * 32 * OPTIONS["num_warps"]) == 1, build


def test_cpu_tensors_are_rejected_outside_the_interpreter():
    with mw.use_backend("triton"), pytest.raises(ValueError, match="TRITON_INTERPRET=1"):
        mw.AugMix()(noise(1, 3, 4, 4))


def test_first_use_catches_wrong_kernels(monkeypatch):
    from mixwell.kernels import gpu, reference

    monkeypatch.setattr(gpu, "_INTERPRETED", True)
    monkeypatch.setattr(gpu, "augment", lambda *arguments: reference.augment(*arguments[:4]).flip(3))
    with mw.use_backend("triton"), pytest.raises(RuntimeError, match="different results"):
        mw.AugMix()(noise(1, 3, 4, 4))


def test_without_a_compiler_the_torch_back_end_takes_over(monkeypatch):
    from mixwell.kernels import backends, gpu

    def fail(*_):
        raise RuntimeError("Failed to find C compiler")

    images = noise(2, 3, 8, 8)
    expected = mw.AugMix()(images, generator=seeded())
    monkeypatch.setattr(gpu, "_INTERPRETED", True)
    monkeypatch.setattr(gpu, "augment", fail)
    monkeypatch.setattr(backends, "_default_backend", lambda _: "triton")
    with pytest.warns(UserWarning, match="C compiler.*torch back end"):
        assert torch.equal(mw.AugMix()(images, generator=seeded()), expected)


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["triton", "torch"])
def test_same_bytes_on_a_gpu(name):
    check_backend(name, "cuda")


@pytest.mark.cuda
@pytest.mark.parametrize("shape", [(2000, 3, 32, 32), (64, 3, 224, 224)])
def test_no_races_on_a_full_gpu(shape):
    for seed, transform in enumerate(TRANSFORMS):
        assert_same_bytes("triton", transform, noise(*shape).cuda(), seed)


@pytest.mark.cuda
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_pipelines_on_a_gpu(pipeline):
    assert_same_bytes("triton", pipeline, noise(32, 3, 120, 161).cuda())


@pytest.mark.cuda
def test_the_loader_on_a_gpu(folder):
    steps = [mw.RandomResizedCrop(24), mw.AugMix(mean=0.5, std=0.25), mw.RandomErasing(), mw.CutMix(num_classes=3)]
    on_gpu, on_cpu = (mw.Loader(folder, steps, batch_size=5, seed=0, device=device) for device in ("cuda", "cpu"))
    for batch, expected in zip(list(on_gpu), on_cpu, strict=True):
        assert all(tensor.is_cuda for tensor in batch)
        torch.testing.assert_close(batch, expected, check_device=False)


@pytest.mark.cuda
def test_uint8_input_never_synchronises():
    images, transform = noise(8, 3, 32, 32).cuda(), mw.AugMix(mean=0.5, std=0.5)
    expected = transform(images, generator=seeded())
    torch.cuda.set_sync_debug_mode("error")
    try:
        got = transform(images, generator=seeded())
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.equal(got, expected)


@pytest.mark.cuda
@pytest.mark.parametrize(
    "method",
    [
        "mixup",
        "cutout",
        "cutmix",
        "resizemix",
        "trivialaugment+augmix",
        "augmax",
        "prime+afa",
        "pixmix+fmix",
        "noisymix",
    ],
)
def test_training_on_a_gpu(folder, tmp_path, method):
    results = mw.train(
        folder, out=tmp_path / "run", method=method, epochs=8, batch_size=8, device="cuda", progress=False
    )
    assert results["runs"][0]["accuracy"] > 0.6


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("bad", [-0.5, 2, torch.nan])
def test_floats_are_checked_on_a_gpu(dtype, bad):
    images = (noise(4, 3, 16, 16) / 255).to(dtype)
    transform, on_gpu = mw.AugMix(), images.to(CUDA, copy=True)
    torch.testing.assert_close(transform(on_gpu, generator=seeded()).cpu(), transform(images, generator=seeded()))
    on_gpu[2, 1, 3, 4] = bad
    with pytest.raises(ValueError, match=r"must lie in \[0, 1\]"):
        transform(on_gpu)


@pytest.mark.cuda
def test_scoring_halves_its_batch_when_a_gpu_runs_out_of_memory():
    model = nn.Sequential(nn.Upsample(scale_factor=32), *small_net()).to(CUDA)  # 15 MB or more for each image.
    images = noise(256, 3, 16, 16)
    expected = Predictor(model, 0.5, 0.25, CUDA, batch_size=8)(images)
    predictor = Predictor(model, 0.5, 0.25, CUDA)
    torch.cuda.empty_cache()
    limit = torch.cuda.memory_reserved(CUDA) + 2**30
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.get_device_properties(CUDA).total_memory, CUDA)
    try:
        logits = predictor(images)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, CUDA)
    assert 8 <= predictor.batch_size <= 64
    torch.testing.assert_close(logits, expected)


@pytest.mark.cuda
def test_scoring_does_not_use_tf32_even_if_it_is_allowed():
    if torch.cuda.get_device_capability(CUDA) < (8, 0):
        pytest.skip("this GPU has no TF32")
    model = nn.Sequential(nn.Conv2d(3, 64, 3), nn.Conv2d(64, 64, 3), nn.Flatten(), nn.Linear(64 * 4 * 4, 64))
    images = noise(256, 3, 8, 8)
    exact = copy.deepcopy(model).double()(images.double() / 255)
    model.to(CUDA)
    torch.set_float32_matmul_precision("high")
    try:
        scored = Predictor(model, None, None, CUDA)(images)
        afterwards = model(images.to(CUDA) / 255).cpu()
    finally:
        torch.set_float32_matmul_precision("highest")
    assert (scored - exact).abs().max() < 5e-6 < (afterwards - exact).abs().max()


@pytest.mark.cuda
def test_rare_classes_are_scored_on_a_gpu_as_on_the_cpu(tmp_path):
    labels = [0, 0, 0, 0, 0, 0, 1, 2] * 5
    data = {
        split: [(tinted(label, first_seed + index), label) for index, label in enumerate(labels)]
        for split, first_seed in [("train", 0), ("val", 100), ("test", 200)]
    }
    [result] = mw.train(data, model=small_net, out=tmp_path, **TINY | {"device": str(CUDA)})["runs"]
    assert result["class_priors"]
    for device in "cpu", CUDA:
        scores = mw.evaluate(mw.load(tmp_path, model=small_net).to(device), data["test"], corruptions=[])
        assert scores.confusion == result["confusion"]
        assert scores.scaled_nll == pytest.approx(result["scaled_nll"], rel=1e-3, abs=1e-5)


@pytest.mark.cuda
@pytest.mark.parametrize("settings", [{"views": 2, "lr": 0.05}, {"folds": 2}], ids=["cached views", "fine-tuned folds"])
def test_cross_validation_on_a_gpu_agrees_with_evaluate(settings, folder, tmp_path):
    scoring = {"corruptions": ["fog"], "samples": "all"}
    results = mw.compare(
        folder, methods="cutmix,maxup", epochs=4, batch_size=8, device="cuda", out=tmp_path, **settings | scoring
    )
    stored, again = results["runs"][1], mw.evaluate(mw.load(tmp_path / "maxup/seed-0"), folder, **scoring)
    assert again.nll == pytest.approx(stored["nll"], abs=1e-3)
    assert again.corrupted_nll == pytest.approx(stored["corrupted_nll"], rel=0.1, abs=0.02)
