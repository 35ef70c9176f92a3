import json

import numpy as np
import pytest
import torch
from helpers import noise, photo, seeded

import mixwell as mw
from mixwell import functional as F

IMAGES = photo(20, 28).expand(48, -1, -1, -1)


def test_each_image_gets_either_prime_or_augmix(backend):
    robust = mw.Robust()
    plan = robust.draw(IMAGES.shape, generator=seeded())
    uses_prime = torch.from_numpy(plan.prime.ops.any((1, 2)))
    assert np.array_equal(plan.augmix.ops.any((1, 2)), ~uses_prime)
    expected = torch.where(uses_prime.view(-1, 1, 1, 1), F.prime(IMAGES, plan.prime), F.augmix(IMAGES, plan.augmix))
    assert torch.equal(robust(IMAGES, generator=seeded()), expected)
    assert torch.equal(robust(IMAGES, plan=F.RobustPlan(**json.loads(json.dumps(plan.to_dict())))), expected)


@pytest.mark.parametrize("probability", [0.25, 2 / 3, 1])
def test_the_probability_of_prime(probability):
    plan = mw.Robust(prime=probability).draw((4000, 3, 8, 8), generator=seeded())
    assert plan.prime.ops.any((1, 2)).mean() == pytest.approx(probability, abs=0.025)


def test_a_changed_setting_takes_effect():
    robust = mw.Robust(prime=0)
    robust.severity, robust.depth = 9, 2
    expected = mw.AugMix(severity=9, depth=2, width=1, all_ops=True)(IMAGES, generator=seeded())
    assert torch.equal(robust(IMAGES, generator=seeded()), expected)
    assert "severity=9" in repr(robust)
    with pytest.raises(ValueError, match="no effect with prime=0"):
        mw.Robust(prime=0, strength=1)


def test_strength_scales_the_colour_maps_and_filters():
    weak, full = (mw.Robust(strength=strength).draw((200, 3, 8, 8), generator=seeded()).prime for strength in (0.5, 1))
    assert np.allclose(2 * weak.values[weak.ops > 1][:, :4], full.values[full.ops > 1][:, :4], atol=1e-6)


@pytest.mark.parametrize("shape", [(3, 9, 70), (2, 1, 66, 66), (2, 2, 3, 8, 8)])
def test_floats_and_normalisation_agree_with_bytes(shape):
    images = noise(*shape)
    expected = mw.Robust()(images, generator=seeded()) / 255
    torch.testing.assert_close(mw.Robust()(images / 255, generator=seeded()), expected)
    torch.testing.assert_close(mw.Robust(mean=0.5, std=0.25)(images, generator=seeded()), (expected - 0.5) / 0.25)


def test_the_given_operations_are_the_only_ones():
    assert len(mw.Robust().ops) == 13
    assert set(mw.Robust(ops=["rotate"]).draw((99, 3, 8, 8)).augmix.ops.flat) == {F.Op.IDENTITY, F.Op.ROTATE}
    assert len(mw.Robust(ops=["rotate"], all_ops=True).ops) == 5


@pytest.mark.parametrize("make", [mw.AugMix, mw.AugMax, mw.Robust])
@pytest.mark.parametrize("all_ops", [False, True])
def test_setting_all_ops_later_takes_effect(make, all_ops):
    transform = make(all_ops=not all_ops)
    transform.all_ops = all_ops
    assert transform.all_ops is all_ops
    expected = make(all_ops=all_ops).draw(IMAGES.shape, generator=seeded())
    assert transform.draw(IMAGES.shape, generator=seeded()) == expected
