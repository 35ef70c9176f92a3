"""The transforms that cut regions, on channels-last batches and on signals."""

import tracemalloc

import numpy as np
import pytest
import torch
from helpers import seeded, small_net

import mixwell as mw
from mixwell import functional as f
from mixwell.transforms import fmix

TARGETS = torch.eye(2)


@pytest.mark.parametrize("shape", [(2, 16, 20, 3), (2, 16, 16, 1), (2, 16, 16, 4), (2, 3, 16, 16, 3)])
def test_channels_last_is_refused(shape):
    images, size = torch.rand(shape), shape[-2:]
    boxes = f.BoxPlan([1, 0], [[0, 0, 1, 1]] * 2, size)
    rarely_cutmix = mw.OneOf([mw.Mixup(), mw.CutMix()], weights=[1, 0])
    for transform in mw.CutMix(), mw.FMix(), mw.ResizeMix(), mw.Cutout(), rarely_cutmix:
        for call in transform, mw.Objective(small_net(2), transform):
            with pytest.raises(ValueError, match="channels are last"):
                call(images, TARGETS)
    for function, plan in (
        (f.cutmix, boxes),
        (f.resizemix, boxes),
        (f.fmix, f.MaskPlan([1, 0], np.ones((1, *size), bool))),
        (f.cutout, f.CutoutPlan([[[0, 0, 1, 1]]] * 2)),
    ):
        with pytest.raises(ValueError, match="channels are last"):
            function(images, plan)
    assert mw.Mixup()(images, TARGETS)[0].shape == shape


@pytest.mark.parametrize("shape", [(2, 512, 4, 4), (2, 64, 3, 3), (2, 3, 16, 3), (2, 13, 16, 16)])
def test_small_feature_maps_and_many_channels_are_accepted(shape):
    for transform in mw.CutMix(), mw.FMix(), mw.Cutout():
        assert transform(torch.rand(shape), TARGETS)[0].shape == shape


@pytest.mark.parametrize("shape", [(1, 500), (2, 500), (3, 500), (500, 1), (3, 1, 500)])
@pytest.mark.parametrize(
    "mixer", [mw.CutMix(alpha=1e9), mw.CutMix(side_range=(0.25, 0.5)), mw.ResizeMix(scale=(0.25, 0.5))]
)
def test_a_span_of_a_signal_is_cut(mixer, shape):
    signals = torch.stack([torch.zeros(shape), torch.ones(shape)])
    for seed in range(4):
        mixed, targets = mixer(signals, TARGETS, generator=seeded(seed))
        channels = mixed[0].movedim(shape.index(500), -1).reshape(-1, 500).round()
        span = channels[0].nonzero()
        assert (channels == channels[0]).all()
        assert 124 <= len(span) == span.max() - span.min() + 1 <= 250
        assert targets[0, 1] == pytest.approx(len(span) / 500)


def test_cutout_erases_a_span_of_a_signal():
    erased = (mw.Cutout()(torch.ones(50, 1, 1, 500)) == 0).sum((1, 2, 3))
    assert erased.min() >= 125
    assert erased.max() == 250


def test_cutmix_warns_where_it_could_never_cut():
    with pytest.warns(UserWarning, match="too small"):
        mw.CutMix()(torch.rand(2, 512, 1, 1), TARGETS)


@pytest.mark.parametrize("size", [(1, 16_000), (16_000, 1), (4, 4000)])
@pytest.mark.parametrize("decay_power", [0, 2, 3])
def test_fmix_needs_memory_in_proportion_to_the_pixels(size, decay_power):
    tracemalloc.start()
    try:
        mw.FMix(decay_power=decay_power).draw((2, 1, *size))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 20e6


@pytest.mark.parametrize("size", [(1, 300), (301, 2), (5, 200)])
@pytest.mark.parametrize("decay_power", [1, 2.5])
def test_fmix_gives_the_same_masks_by_fft(size, decay_power, monkeypatch):
    mixer = mw.FMix(decay_power=decay_power, per_sample=True)
    by_matrices = mixer.draw((6, *size), generator=seeded())
    monkeypatch.setattr(fmix, "_MAX_MATRIX_SIZE", 0)
    monkeypatch.delattr(fmix, "_wave_matrices")
    assert mixer.draw((6, *size), generator=seeded()) == by_matrices
