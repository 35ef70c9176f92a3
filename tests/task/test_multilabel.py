"""Multi-label scores against scikit-learn, and the thresholds, splits and losses of independent labels."""

import numpy as np
import pytest
import torch
from helpers import noise, seeded, small_net
from sklearn import metrics
from torch import nn

import mixwell as mw
from mixwell.data.dataset import ImageSet
from mixwell.data.split import hold_out
from mixwell.methods.registry import METHODS
from mixwell.models.networks import NETWORKS
from mixwell.task import MULTILABEL
from mixwell.task.base import LabelledLogits

NAN = float("nan")


class Lookup(nn.Module):
    """Gives each image the logits of the row that its first pixels spell."""

    def __init__(self, logits):
        super().__init__()
        self.logits = logits

    def forward(self, images):
        pixels = (images[:, :2, 0, 0] * 255).round().long()
        return self.logits[pixels[:, 0] * 256 + pixels[:, 1]]


def numbered(labels, start=0):
    images = [noise(3, 4, 4, seed=row) for row in range(start, start + len(labels))]
    for row, image in enumerate(images, start):
        image[0, 0, 0], image[1, 0, 0] = divmod(row, 256)
    return list(zip(images, labels, strict=True))


def simulated(count, num_labels=5, seed=0):
    logits = 2 * torch.randn(count, num_labels, generator=seeded(seed)) - 2
    return logits, torch.bernoulli(logits.sigmoid(), generator=seeded(seed + 1))


@pytest.mark.parametrize("batch_size", [7, 125])
def test_scores_are_scikit_learns(batch_size):
    logits, labels = simulated(300)
    scores = mw.evaluate(Lookup(logits), numbered(labels), corruptions=[], batch_size=batch_size)
    assert scores.mean_average_precision == pytest.approx(metrics.average_precision_score(labels, logits))
    assert scores.auroc == pytest.approx(metrics.roc_auc_score(labels, logits))
    assert scores.macro_f1 == pytest.approx(metrics.f1_score(labels, logits > 0, average="macro"))
    assert scores.accuracy == pytest.approx(metrics.accuracy_score(labels, logits > 0))
    assert scores.recall == pytest.approx(metrics.recall_score(labels, logits > 0, average=None))
    assert scores.nll == pytest.approx(metrics.log_loss(labels.flatten(), logits.double().sigmoid().flatten()))
    assert scores.brier == pytest.approx(metrics.brier_score_loss(labels.flatten(), logits.sigmoid().flatten()))
    assert scores.ece == pytest.approx(np.mean(scores.per_class.ece))
    assert scores.balanced_accuracy is None


def test_saturated_sigmoids_rank_and_a_label_with_no_positive_is_left_out():
    logits = torch.tensor([[-1.0, 97, 0], [0, 98, 0], [1, 99, 0]])
    scores = mw.evaluate(Lookup(logits), numbered(torch.tensor([[1.0, 0, 0], [0, 1, 0], [1, 1, 0]])), corruptions=[])
    assert scores.per_class.average_precision == [pytest.approx(5 / 6), 1, None]
    assert scores.mean_average_precision == pytest.approx(11 / 12)
    assert scores.unscored("abc") == ["c"]


def test_an_unknown_label_enters_no_score():
    logits, labels = simulated(200)
    labels[::3, 1] = NAN
    first, second = (
        mw.evaluate(Lookup(torch.where(labels.isnan(), value, logits)), numbered(labels), corruptions=[]).to_dict()
        for value in (-9.0, 9.0)
    )
    assert first == second
    known = ~labels[:, 1].isnan()
    expected = metrics.average_precision_score(labels[known, 1], logits[known, 1])
    assert first["per_class"]["average_precision"][1] == pytest.approx(expected)


def test_a_model_that_ends_in_a_sigmoid_is_scored_by_its_logits():
    network, data = small_net(5).eval(), numbered(simulated(40)[1])
    plain, squashed = (mw.evaluate(m, data, corruptions=[]) for m in (network, nn.Sequential(network, nn.Sigmoid())))
    assert squashed.nll == pytest.approx(plain.nll, rel=1e-4)


def test_calibration_undoes_a_scale_and_an_offset_for_each_label():
    logits, labels = simulated(20_000, 3)
    distorted = 3 * logits + torch.tensor([2.0, 0, -3])
    temperature, priors = MULTILABEL.calibrate(
        LabelledLogits(distorted, labels), None, balance=False, equal_priors=False
    )
    assert temperature == pytest.approx(3, rel=0.05)
    assert priors.logit_offsets == pytest.approx([-2, 0, 3], abs=0.3)
    thresholds = MULTILABEL.thresholds(priors.decision_weights)
    best_f1 = max(metrics.f1_score(labels[:, 0], logits[:, 0] > cut) for cut in np.linspace(-2, 1, 7))
    assert metrics.f1_score(labels[:, 0], logits[:, 0].sigmoid() > thresholds[0]) > best_f1 - 0.005


def test_thresholds_come_from_validation_alone_and_are_neutral_without_a_positive():
    logits, labels = simulated(600)
    labels[300:, 4] = 0
    validation = numbered(labels[300:], start=300)
    scores = mw.evaluate(Lookup(logits - 3), numbered(labels[:300]), validation=validation, corruptions=[])
    unfitted = mw.evaluate(Lookup(logits - 3), numbered(labels[:300]), corruptions=[])
    assert scores.per_class.f1[0] > unfitted.per_class.f1[0] + 0.2
    assert scores.per_class.f1[4] == unfitted.per_class.f1[4]


def image_set(labels, clusters):
    names = [f"{row:016x}" for row in range(len(labels))]
    return ImageSet(names, names, np.array(labels, np.float16), None, digests=names, clusters=clusters, task=MULTILABEL)


@pytest.mark.parametrize("seed", range(5))
def test_a_rare_label_reaches_each_split_and_groups_stay_whole(seed):
    labels = np.c_[simulated(300, 4, seed)[1].numpy(), np.isin(np.arange(300), [0, 100, 200])]
    images = image_set(labels, np.arange(300) // 3)
    is_test = hold_out(images, 0.2, seed)
    is_val = hold_out(images.subset(np.flatnonzero(~is_test)), 0.1, seed)
    assert [labels[is_test, 4].sum(), labels[~is_test][is_val, 4].sum()] == [1, 1]
    assert set(is_test.reshape(-1, 3).sum(1)) == {0, 3}
    assert labels[is_test, :4].sum(0) / labels[:, :4].sum(0) == pytest.approx([0.2] * 4, abs=0.08)


def test_a_label_that_only_occurs_beside_rarer_ones_keeps_a_training_image():
    labels = np.array([[1, 0, 1], [1, 0, 0], [0, 1, 1], [0, 1, 0]] + [[0, 0, 0]] * 6)
    for seed in range(20):
        assert labels[~hold_out(image_set(labels, np.arange(10)), 0.5, seed)].any(0).all()


def test_stored_labels_come_back_whole():
    labels = np.array([[1, 0, NAN], [0, 0, 0], [NAN, 1, 1]], np.float16)
    np.testing.assert_array_equal(MULTILABEL.from_json(MULTILABEL.to_json(labels), 3), labels)


def test_mixing_and_smoothing_treat_each_label_alone():
    labels = torch.tensor([[1.0, 0, 1, 0], [0, 0, 1, 1], [0, 0, 0, 0]])
    plan = mw.functional.MixupPlan(np.array([1, 0, 2]), np.array([0.7, 1, 1]))
    assert mw.functional.mix_targets(labels, plan)[0].tolist() == pytest.approx([0.7, 0, 1, 0.3])
    _, of_mixer = mw.Mixup(p=0, label_smoothing=0.2)(noise(3, 3, 8, 8), labels)
    step = mw.Objective(small_net(4), "none", multi_label=True, label_smoothing=0.2)(noise(3, 3, 8, 8), labels)
    torch.testing.assert_close(of_mixer, 0.1 + 0.8 * labels)
    torch.testing.assert_close(step.targets, 0.1 + 0.8 * labels)


def test_only_an_image_that_is_mixed_takes_its_partners_unknown_labels(backend):
    plan = mw.functional.MixupPlan(np.array([1, 0, 0]), np.array([0.7, 0.7, 1]))
    targets = mw.functional.mix_targets(torch.tensor([[NAN, 1], [1, 0], [1, 1]]), plan, multi_label=True)
    assert targets.isnan().tolist() == [[True, False], [True, False], [False, False]]


@pytest.mark.parametrize("method", METHODS)
def test_every_method_trains_on_independent_labels_and_an_unknown_one_gives_no_gradient(method):
    network = NETWORKS["small"](3)
    labels = torch.tensor([[1, NAN, 1], [0, NAN, 0], [1, NAN, 0], [0, NAN, 1]])
    step = mw.Objective(network, method, multi_label=True, label_smoothing=0.1)(noise(4, 3, 16, 16), labels)
    step.loss.backward()
    *_, bias = network.parameters()
    assert step.loss.isfinite()
    assert (bias.grad != 0).tolist() == [True, False, True]
