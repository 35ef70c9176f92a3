"""What is there for GPUs, as far as a CPU can show it."""

import functools

import pytest
import torch
from helpers import TINY, noise, small_net
from torch.utils._python_dispatch import TorchDispatchMode

import mixwell as mw
from mixwell.devices import choose_device, widen_single_columns
from mixwell.experiments.compare import assign_runs


def test_fp16_resumes_with_its_loss_scale(folder, tmp_path):
    class Stop(mw.Callback):
        def on_epoch(self, run, epoch):
            raise KeyboardInterrupt

    train = functools.partial(mw.train, folder, model=small_net, precision="fp16", clip_grad=1.0, lr=0.05, **TINY)
    with pytest.raises(KeyboardInterrupt):
        train(out=tmp_path / "broken", callbacks=[Stop()])
    [resumed], [whole] = (train(out=tmp_path / name)["runs"] for name in ("broken", "whole"))
    assert resumed["nll"] == whole["nll"]
    assert whole["protocol"]["precision"] == "fp16"
    assert whole["history"][1]["loss"] < whole["history"][0]["loss"]


def test_a_compiled_run_is_the_same_run(folder, tmp_path, monkeypatch):
    graphs = []
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=lambda g, _: graphs.append(g) or g))
    plain, compiled = (
        mw.train(folder, method="afa", compile=flag, out=tmp_path / str(flag), **TINY) for flag in (False, True)
    )
    assert graphs
    assert compiled["runs"][0]["nll"] == pytest.approx(plain["runs"][0]["nll"], rel=1e-4)


def test_float32_is_not_tf32(folder, tmp_path):
    seen = set()

    class Watching(torch.nn.Sequential):
        def forward(self, images):
            seen.update([(torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark)] * (len(images) > 2))
            return super().forward(images)

    mw.train(folder, model=Watching(*small_net()), precision="fp32", out=tmp_path, **TINY)
    assert seen == {(False, True), (False, False)}
    assert torch.backends.cudnn.allow_tf32
    assert not torch.backends.cudnn.benchmark


@pytest.mark.parametrize(("tau", "most"), [(3, 6), (None, 1)])
def test_the_search_waits_at_most_once_a_step(tau, most):
    waits = []

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            masks = [item for part in arguments if isinstance(part, list) for item in part if torch.is_tensor(item)]
            is_wait = function.__name__.startswith(("nonzero", "_local_scalar")) or any(
                mask.dtype == torch.bool for mask in masks
            )
            waits.extend([function] * is_wait)
            return function(*arguments, **(keywords or {}))

    search, model, images = mw.AugMax(tau=tau), small_net(), noise(9, 3, 8, 8)
    plan = search.draw(images.shape)
    with Counting():
        search(model, images, torch.eye(3).repeat(3, 1), plan=plan)
    assert len(waits) <= most  # One checks the labels.


@pytest.mark.parametrize("shape", [(1, 1), (4, 1), (2, 2)])
@pytest.mark.parametrize(("kernel", "stride", "dilation"), [(3, 2, 1), (7, 2, 1), (3, 3, 2), (1, 2, 1), (3, 1, 1)])
def test_bf16_gradients_of_narrow_feature_maps(shape, kernel, stride, dilation):
    layer = torch.nn.Conv2d(48, 96, kernel, stride, dilation * (kernel // 2), dilation)
    features = torch.randn(8, 48, *shape)
    expected = layer(features)
    [expected_gradient] = torch.autograd.grad(expected.sum(), layer.weight)
    widen_single_columns(layer)
    torch.testing.assert_close(layer(features), expected)
    for _ in range(4):
        for size in 1_000, 20_000, 40_000, 100_000:
            torch.full((size,), torch.nan)  # It is freed, and may be the next uninitialised memory.
        with torch.autocast("cpu", torch.bfloat16):
            total = layer(features).float().sum()
        torch.testing.assert_close(torch.autograd.grad(total, layer.weight)[0], expected_gradient, atol=0.2, rtol=0.02)


def test_mps_is_chosen_where_there_is_no_cuda(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda _: torch.device("mps"))
    assert choose_device(None).type == "mps"


def test_runs_are_assigned_by_their_cost():
    assert assign_runs({"a": 1, "b": 1, "c": 3, "d": 6, "e": 1}, 2) == {"d": 0, "c": 1, "a": 1, "b": 1, "e": 1}
