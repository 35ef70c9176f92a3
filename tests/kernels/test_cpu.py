"""The Numba back end gives the same bytes as the torch back end, on any CPU, thread count and worker process."""

import ctypes
import mmap
import sys
import threading

import numba
import numpy as np
import pytest
import torch
from backend_cases import PIPELINES, TRANSFORMS, assert_same_bytes, check_backend
from helpers import ROOT, noise, python, seeded
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import mixwell as mw
from mixwell.kernels.cpu import chains, jit, memory
from mixwell.rng import make_rng

SHAPES = st.tuples(st.integers(0, 6), st.integers(1, 4), st.integers(1, 70), st.integers(1, 70))
LAYOUTS = st.sampled_from(
    [lambda x: x, lambda x: x.contiguous(memory_format=torch.channels_last), lambda x: x[..., ::2]]
)


def test_the_shared_cases():
    check_backend("numba", "cpu")


@given(st.sampled_from(TRANSFORMS), SHAPES, LAYOUTS, st.integers(0, 999))
def test_chains_equal_torch(transform, shape, layout, seed):
    assert_same_bytes("numba", transform, layout(noise(*shape, seed=seed)), seed)


@pytest.mark.parametrize("pipeline", PIPELINES)
@given(shape=SHAPES, layout=LAYOUTS, seed=st.integers(0, 999))
def test_pipelines_equal_torch(pipeline, shape, layout, seed):
    images = layout(noise(shape[0], 1 if shape[1] < 2 else 3, *shape[2:], seed=seed))
    assert_same_bytes("numba", pipeline, images, seed)


@pytest.mark.parametrize("pipeline", PIPELINES[:-1])
@given(shape=SHAPES, layout=LAYOUTS, seed=st.integers(0, 999))
def test_pipelines_on_floats_are_close_to_torch(pipeline, shape, layout, seed):
    images = layout(noise(shape[0], 1 if shape[1] < 2 else 3, *shape[2:], seed=seed) / 255)
    with mw.use_backend("torch"):
        expected = pipeline(images, generator=seeded(seed))
    torch.testing.assert_close(pipeline(images, generator=seeded(seed)), expected, rtol=0, atol=2e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="it protects a page of memory")
@pytest.mark.parametrize("shape", [(1, 1, 3), (9, 70, 3), (70, 9, 1), (33, 31, 3)])
def test_kernels_do_not_read_past_the_end_of_an_image(shape):
    """The image ends where a page begins that cannot be read, so a stray read would end the process."""
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + mmap.PAGESIZE), mmap.PAGESIZE, 0) == 0
    image = pages[mmap.PAGESIZE - np.prod(shape) : mmap.PAGESIZE].reshape(shape)
    image[:] = noise(*shape).numpy()
    for pipeline in [*PIPELINES, mw.Resize((40, 50)), mw.GaussianBlur(5), mw.RandomHorizontalFlip(1)]:
        assert np.array_equal(pipeline(image, generator=seeded()), pipeline(image.copy(), generator=seeded()))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.bfloat16, torch.float64])
@given(shape=SHAPES, layout=LAYOUTS, seed=st.integers(0, 999))
def test_mixers_equal_torch(dtype, shape, layout, seed):
    images, labels = layout(noise(*shape, seed=seed).to(dtype)), torch.arange(shape[0])
    options = {"num_classes": 6, "per_sample": True, "p": 0.8}
    for transform in (
        mw.Mixup(**options),
        mw.CutMix(**options),
        mw.FMix(**options),
        mw.Cutout(holes=2, fill=list(range(shape[1]))),
    ):
        assert_same_bytes("numba", lambda x, generator, t=transform: t(x, labels, generator=generator)[0], images, seed)


@given(shape=SHAPES, layout=LAYOUTS, per_sample=st.booleans(), seed=st.integers(0, 999))
def test_resizemix_equals_torch(shape, layout, per_sample, seed):
    mixer, labels = mw.ResizeMix(num_classes=6, per_sample=per_sample, p=0.8), torch.arange(shape[0])
    assert_same_bytes(
        "numba", lambda x, generator: mixer(x, labels, generator=generator)[0], layout(noise(*shape)), seed
    )


def test_kernels_stay_inside_their_scratch(monkeypatch):
    guards, allocate = [], memory.aligned_bytes

    def guarded(count, padding=0):
        block = allocate(count + 2048, padding)
        block[:] = 171
        guards.extend([block[:1024], block[-1024:]])
        return block[1024:-1024]

    def exact_scratch(shape, dtype):
        return np.ndarray(shape, dtype, guarded(np.prod(shape) * dtype.itemsize))

    monkeypatch.setattr(memory, "aligned_bytes", guarded)
    monkeypatch.setattr(memory, "scratch", lambda name, shape, dtype: exact_scratch(shape, dtype))
    monkeypatch.setattr(memory, "output", exact_scratch)
    monkeypatch.setattr(chains, "_thread_cache", threading.local())
    for shape in (30, 3, 1, 1), (30, 3, 5, 1100), (30, 1, 33, 31):
        for transform in [*TRANSFORMS, *PIPELINES]:
            transform(noise(*shape))
        for transform in PIPELINES:
            transform(noise(*shape).contiguous(memory_format=torch.channels_last) / 255)
    assert guards
    assert all((guard == 171).all() for guard in guards)


def test_thread_count_changes_nothing():
    images, labels, results = noise(15, 3, 400, 400), torch.arange(15), []
    try:
        for threads in 1, 3:
            torch.set_num_threads(threads)
            methods = mw.AugMix(), mw.Mixup(num_classes=15), mw.CutMix(num_classes=15, per_sample=True)
            results.append(torch.stack([method(images, labels, generator=seeded())[0] for method in methods]))
    finally:
        torch.set_num_threads(1)
    assert torch.equal(*results)


def test_calls_from_several_threads():
    images, got = noise(32, 3, 64, 64), {}

    def augment(seed):
        got[seed] = mw.AugMix()(images, generator=seeded(seed))

    threads = [threading.Thread(target=augment, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert all(torch.equal(got[seed], mw.AugMix()(images, generator=seeded(seed))) for seed in range(4))


@pytest.mark.parametrize(("context", "persistent"), [("fork", False), ("fork", True), ("spawn", True)])
def test_workers_never_repeat_each_other(context, persistent):
    try:
        torch.set_num_threads(2)
        mw.AugMix()(noise(8, 3, 200, 200))  # The pool is running when the workers are forked.
    finally:
        torch.set_num_threads(1)
    loader = DataLoader(
        [noise(3, 24, 24)] * 8,
        2,
        num_workers=2,
        collate_fn=mw.AugMix(),
        multiprocessing_context=context,
        persistent_workers=persistent,
    )
    assert len({image.numpy().tobytes() for _ in range(2) for batch in loader for image in batch}) == 16


def test_a_cpu_without_vector_extensions(tmp_path):
    script, tests = ROOT / "tests/backend_cases.py", str(ROOT / "tests")
    assert "same" in python(script, "numba", NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path), PYTHONPATH=tests)


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() != "AVX512", reason="the other tests cover this CPU")
def test_the_filter_with_avx2_alone(tmp_path):
    cpu = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert "same" in python(ROOT / "tests/backend_cases.py", "filter", **cpu, PYTHONPATH=str(ROOT / "tests"))


def test_compiles_where_nothing_can_be_cached(monkeypatch):
    def refuse(*_):
        raise OSError("read-only")

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", refuse)

    @jit.kernel
    def first(values):
        return values[0]

    assert first(np.array([7])) == 7
    assert first.stats.cache_path is None


def test_import_loads_no_heavy_dependency():
    heavy = ["numba", "triton", "PIL", "timm", "torchvision", "scipy", "matplotlib", "pyarrow", "torch._dynamo"]
    assert python("-c", f"import sys, mixwell; print([m for m in {heavy} if m in sys.modules])").strip() == "[]"


def test_unknown_back_end():
    with pytest.raises(ValueError, match="Did you mean 'numba'"), mw.use_backend("nunba"):
        pass


@pytest.mark.parametrize("seed", [0, 1, 2**32 - 1, 2**32, 0x123456789ABCDEF, 2**63 - 2])
def test_fast_seeding_matches_numpy(seed):
    assert make_rng(seed).bit_generator.state == np.random.default_rng(seed).bit_generator.state
