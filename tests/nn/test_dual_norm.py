import copy

import pytest
import timm
import torch
from helpers import same_tensors, small_net
from timm.layers import BatchNormAct2d
from torch import nn
from torch.nn.functional import batch_norm, instance_norm

import mixwell as mw


def test_each_branch_has_separate_running_statistics():
    norm = mw.dual_norm(nn.BatchNorm2d(2, momentum=1.0))
    norm(torch.randn(64, 2, 8, 8))
    with mw.auxiliary(norm):
        norm(torch.randn(64, 2, 8, 8) + 10)
    assert norm.main.running_mean.tolist() == pytest.approx([0, 0], abs=0.1)
    assert norm.aux.running_mean.tolist() == pytest.approx([10, 10], abs=0.1)


@pytest.mark.parametrize("name", ["test_efficientnet", "test_resnet", "test_convnext"])
def test_conversion_changes_no_output_and_can_be_undone(name):
    model, images = timm.create_model(name), torch.randn(2, 3, 64, 64)
    model(images + 1)
    expected, state = model.eval()(images), copy.deepcopy(model.state_dict())
    mw.dual_norm(mw.dual_norm(model))
    with mw.auxiliary(model):
        assert torch.equal(model(images), expected)
    assert torch.equal(model(images), expected)
    assert same_tensors(mw.single_norm(model).state_dict(), state)


@pytest.mark.parametrize("norm_class", [nn.BatchNorm2d, BatchNormAct2d])
def test_dubin_on_five_channels(norm_class):
    model, x = mw.dual_norm(nn.Sequential(norm_class(5)), instance=["0"]), torch.randn(4, 5, 3, 3)
    expected = torch.cat([instance_norm(x[:, :2]), batch_norm(x[:, 2:], None, None, training=True)], dim=1)
    torch.testing.assert_close(model(x), expected.relu() if norm_class is BatchNormAct2d else expected)
    before = model.eval()(x)
    assert torch.equal(mw.single_norm(model)(x), before)
    assert not any("aux" in key for key in model.state_dict())


def test_dubin_errors_name_the_layer():
    with pytest.raises(ValueError, match="layer '1' got a 1×1"):
        mw.dual_norm(small_net(), instance=["1"])(torch.rand(2, 3, 3, 3))
    with pytest.raises(ValueError, match="'0', which matches no unconverted BatchNorm"):
        mw.dual_norm(small_net(), instance=["0"])


def test_a_shared_layer_stays_shared():
    norm = nn.BatchNorm1d(2)
    model = mw.dual_norm(nn.Sequential(norm, nn.ReLU(), norm))
    assert model[0] is model[2]
    assert model[0].main is norm
