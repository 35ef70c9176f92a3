"""The Triton back end. The interpreter and the compiler each accept things that the other rejects, so both run."""

import json

import numpy as np
import pytest
import torch
from backend_cases import TRANSFORMS, assert_same_bytes, check_backend
from helpers import ROOT, noise, python, seeded

import mixwell as mw

triton = pytest.importorskip("triton")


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
    from mixwell import kernels
    from mixwell.kernels import gpu

    def fail(*_):
        raise RuntimeError("Failed to find C compiler")

    images = noise(2, 3, 8, 8)
    expected = mw.AugMix()(images, generator=seeded())
    monkeypatch.setattr(gpu, "_INTERPRETED", True)
    monkeypatch.setattr(gpu, "augment", fail)
    monkeypatch.setattr(kernels, "_default_backend", lambda _: "triton")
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
