import numpy as np
import pytest
import torch
from helpers import from_pil, photo, to_pil
from scipy import stats
from torchvision.transforms import v2

import mixwell as mw
from mixwell.functional import ChainPlan, Op

PAIRS = [(mw.RandAugment(num_ops=1, magnitude=m), v2.RandAugment(), [m]) for m in (0, 9, 30)]
PAIRS.append((mw.TrivialAugment(), v2.TrivialAugmentWide(), list(range(31))))


def to_mixwell_units(op, magnitude):
    if op == Op.SOLARIZE:
        return np.ceil(round(255 * magnitude, 3))
    if Op.COLOR <= op <= Op.SHARPNESS:
        return 1 + magnitude
    return -int(magnitude) if op >= Op.TRANSLATE_X else magnitude


@pytest.mark.parametrize(("transform", "reference", "bins"), PAIRS)
def test_operations_and_magnitudes_match_torchvision(transform, reference, bins):
    image, plan = photo(), transform.draw((40_000, 3, 48, 64))
    assert stats.chisquare(np.bincount(plan.ops.ravel())).pvalue > 0.001
    for name, (strengths, signed) in reference._AUGMENTATION_SPACE.items():
        [op] = [op for op in Op if op.name.replace("_", "") == name.upper()]
        table = strengths(31, 48, 64)
        signs = (1, -1) if signed else (1,)
        levels = [0.0] if table is None else [sign * float(table[b]) for b in bins for sign in signs]
        expected = np.unique(np.round([to_mixwell_units(op, level) for level in levels], 5))
        assert np.unique(plan.magnitudes[plan.ops == op].round(5)) == pytest.approx(expected, abs=1e-4), name

        level = levels[len(levels) * 2 // 3]
        expected = from_pil(
            reference._apply_image_or_video_transform(
                to_pil(image), name, level, v2.InterpolationMode.NEAREST, reference._fill
            )
        )
        actual = transform(image, plan=ChainPlan([[[op]]], [[[to_mixwell_units(op, level)]]]))
        assert ((actual.int() - expected).abs() > 1).float().mean() < 0.04, name  # Ties in nearest sampling.


def test_operations_can_be_limited():
    plan = mw.TrivialAugment(ops=["identity", "shear_x"]).draw((99, 3, 8, 8))
    assert set(plan.ops.ravel()) == {Op.IDENTITY, Op.SHEAR_X}
    assert torch.equal(mw.RandAugment(num_ops=0)(photo()), photo())
