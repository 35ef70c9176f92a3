import math

import pytest
import torch
from scipy.spatial.distance import jensenshannon

import mixwell as mw


def test_against_scipy():
    a, b = torch.randn(2, 5, 7).double()
    assert mw.js_divergence(a, b).item() == pytest.approx(
        (jensenshannon(a.softmax(1), b.softmax(1), axis=1) ** 2).mean()
    )


def test_gradients_flow_through_every_view():
    assert torch.autograd.gradcheck(mw.js_divergence, [torch.randn(2, 3).double().requires_grad_() for _ in range(3)])


@pytest.mark.parametrize(
    ("logits", "expected"),
    [
        (torch.tensor([[20.0, 0]] * 3).half(), 0),
        (torch.tensor([[120.0, 0]] * 3), 0),
        (torch.tensor([[1.0, -math.inf]] * 3), 0),
        (torch.eye(3) * 400 - 200, math.log(3)),
    ],
)
def test_confident_predictions_have_finite_gradients(logits, expected):
    loss = mw.js_divergence(*logits.requires_grad_()[:, None])
    loss.backward()
    assert loss.item() == pytest.approx(expected, abs=1e-6)
    assert logits.grad.isfinite().all()


@pytest.mark.parametrize("views", [[torch.zeros(2, 3)], [torch.zeros(2, 3), torch.zeros(1, 3)], [torch.zeros(3)] * 2])
def test_bad_shapes(views):
    with pytest.raises(ValueError, match="two or more"):
        mw.js_divergence(*views)


def test_multi_label_and_single_logits_use_sigmoids():
    confident = torch.full((2, 3), 50.0)
    assert mw.js_divergence(confident, -confident, multi_label=True).item() == pytest.approx(math.log(2))
    assert mw.js_divergence(confident[:, :1], -confident[:, :1]).item() == pytest.approx(math.log(2))
