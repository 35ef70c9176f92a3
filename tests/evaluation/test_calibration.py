import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import mixwell as mw


def predictions(confidences, right):
    """Two-class logits that predict class 0."""
    p = torch.tensor(confidences, dtype=torch.float64)
    return torch.stack([p, 1 - p], dim=1).log(), 1 - torch.tensor(right)


def test_a_confidence_of_one_has_a_bin():
    assert mw.calibration(*predictions([0.92, 1.0], [1, 0]), bins=10).ece == pytest.approx(0.46)


def test_the_last_rms_bin_counts():
    scores = mw.calibration(*predictions([0.5] * 100 + [0.9] * 100, [1] * 50 + [0] * 150))
    assert scores.rms_calibration_error == pytest.approx(0.636, abs=5e-4)
    assert mw.calibration(*predictions([0.8] * 4, [1, 1, 0, 0])).rms_calibration_error == pytest.approx(0.3)


def test_the_order_of_equal_confidences_does_not_matter():
    assert mw.calibration(*predictions([0.75] * 400, [1] * 300 + [0] * 100)).rms_calibration_error == pytest.approx(0)


def test_against_scikit_learn():
    logits, labels = torch.randn(200, 4).double(), torch.randint(4, (200,))
    scores, p = mw.calibration(logits, labels), logits.softmax(1).numpy()
    assert scores.nll == pytest.approx(metrics.log_loss(labels, p))
    assert scores.brier == pytest.approx(metrics.brier_score_loss(labels, p))
    assert scores.accuracy == metrics.accuracy_score(labels, p.argmax(1))


def test_temperature():
    logits = torch.tensor([[2.0, 0]] * 4)
    assert mw.fit_temperature(logits, torch.tensor([0, 0, 0, 1])) == pytest.approx(1.820, abs=1e-3)
    assert mw.fit_temperature(logits, torch.zeros(4).long()) == 1


@given(st.integers(0, 999), st.floats(0.01, 100))
def test_temperature_never_worsens_nll(seed, scale):
    generator = torch.Generator().manual_seed(seed)
    logits, labels = (torch.randn(9, 3, generator=generator) * scale, torch.randint(3, (9,), generator=generator))
    assert (
        mw.calibration(logits, labels, temperature=mw.fit_temperature(logits, labels)).nll
        <= mw.calibration(logits, labels).nll
    )


def test_bad_input():
    with pytest.raises(ValueError, match="NaN"):
        mw.calibration(torch.tensor([[0.0, torch.nan]]), torch.tensor([0]))
    with pytest.raises(ValueError, match="between 0 and 1"):
        mw.calibration(torch.zeros(1, 2), torch.tensor([2]))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_probabilities_give_the_values_of_their_logits(dtype):
    logits = 2 * torch.randn(500, 5, dtype=dtype)
    labels = (logits / 2).softmax(1).multinomial(1)[:, 0]
    for outputs in logits.softmax(1), logits.log_softmax(1):
        assert mw.calibration(outputs, labels).ece == pytest.approx(mw.calibration(logits, labels).ece, abs=1e-5)
        assert mw.fit_temperature(outputs, labels) == pytest.approx(mw.fit_temperature(logits, labels), rel=1e-3)


def test_one_logit_stands_for_two():
    logit = 2 * torch.randn(300)
    labels = torch.bernoulli((logit / 2).sigmoid())
    both = torch.stack([torch.zeros(300), logit], dim=1), labels.long()
    for arguments in (logit, labels.long()), (logit[:, None], labels[:, None]), (logit[:, None], labels.bool()):
        assert mw.calibration(*arguments) == mw.calibration(*both)
        assert mw.fit_temperature(*arguments) == mw.fit_temperature(*both)


@pytest.mark.parametrize("shape", [(50,), (50, 1), (50, 4)])
def test_the_outputs_of_a_sigmoid_are_refused(shape):
    for function in mw.calibration, mw.fit_temperature:
        with pytest.raises(ValueError, match="seem to be probabilities"):
            function(torch.randn(shape).sigmoid(), torch.randint(2, (50,)))
