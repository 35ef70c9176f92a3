import pytest
import torch
from helpers import noise

import mixwell as mw


def test_holes_hit_all_four_borders_equally(backend):
    holes = mw.Cutout(size=5)(torch.ones(20_000, 1, 12, 12))[:, 0] == 0
    borders = holes[:, 0], holes[:, -1], holes[:, :, 0], holes[:, :, -1]
    assert [border.any(1).float().mean() for border in borders] == pytest.approx([3 / 12] * 4, abs=0.012)
    assert holes.sum((1, 2)).min() == 9
    assert holes.sum((1, 2)).max() == 25
    assert len(holes.unique(dim=0)) == 144


def test_options(backend):
    out = mw.Cutout(size=(1, 3), holes=2, fill=(1, 2, 3))(torch.zeros(500, 3, 9, 9, dtype=torch.uint8))
    assert out.amax((0, 2, 3)).tolist() == [1, 2, 3]
    assert out[:, 0].sum((1, 2)).max() == 6
    has_hole = (mw.Cutout(p=0.3)(torch.ones(5000, 1, 8, 8)) == 0).any(3).any(2)
    assert has_hole.float().mean() == pytest.approx(0.3, abs=0.02)
    assert (mw.Cutout()(torch.ones(500, 1, 8, 20)) == 0).sum((1, 2, 3)).max() == 16


def test_one_image_and_clips(backend):
    image = noise(3, 8, 8, low=1)
    before, holes = image.clone(), mw.Cutout(size=4)(image) == 0
    assert holes.any()
    assert (holes == holes[0]).all()
    assert torch.equal(image, before)
    clips = mw.Cutout(size=4)(torch.ones(3, 5, 3, 8, 8))
    assert (clips == clips[:, :1]).all()
    assert (clips == 0).any()


def test_masks():
    images, masks = torch.ones(4, 3, 8, 8), torch.zeros(4, 8, 8, dtype=torch.long)
    assert mw.Cutout()(images, masks)[1] is masks
    out, ignored = mw.Cutout(mask_fill=-100)(images, masks)
    assert torch.equal(ignored, (out[:, 0] == 0) * -100)
    assert not masks.any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": -1}, "size"),
        ({"size": 0.5}, "whole number"),
        ({"fill": 0.5}, "integers from 0 to 255"),
        ({"fill": (1, 2)}, "3 channels"),
        ({"mask_fill": 255}, "no mask"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mw.Cutout(**options)(noise(2, 3, 4, 4))
