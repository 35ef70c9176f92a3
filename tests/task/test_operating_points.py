import numpy as np
import pytest
import torch

from mixwell.runs.records import ClassPriors
from mixwell.task import MULTICLASS, MULTILABEL
from mixwell.task.operating_points import parse_requirements, with_operating_points


def sample(rng, count, num_classes):
    labels = np.arange(count) % num_classes
    return torch.from_numpy(rng.normal(size=(count, num_classes)) + 1.5 * np.eye(num_classes)[labels]), labels


def choose(text, logits, labels):
    requirements = parse_requirements(text, list("abc"[: logits.shape[1]]), MULTICLASS)
    log_odds = MULTICLASS.log_odds(logits).numpy()
    return with_operating_points(ClassPriors(shares=[]), requirements, log_odds, labels, MULTICLASS)


@pytest.mark.parametrize("num_classes", [2, 3])
@pytest.mark.parametrize("metric", ["recall", "specificity", "precision"])
def test_new_images_reach_the_target_on_average(metric, num_classes):
    rng, achieved = np.random.default_rng(0), []
    logits, labels = sample(rng, 6000, num_classes)
    for _ in range(60):
        priors = choose(f"b:{metric}=90%", *sample(rng, 300, num_classes))
        is_predicted = (MULTICLASS.decide(logits, priors.decision_offsets(1)) == 1).numpy()
        counted = {"recall": labels == 1, "specificity": labels != 1, "precision": is_predicted}[metric]
        achieved.append(np.mean((is_predicted == (labels == 1))[counted]))
    assert 0.885 < np.mean(achieved) < 0.93


def test_with_two_classes_the_threshold_is_a_probability():
    logits, labels = sample(np.random.default_rng(0), 200, 2)
    priors = choose("b:recall=0.95", logits, labels)
    [point] = priors.operating_points
    is_predicted = MULTICLASS.decide(logits, priors.decision_offsets(1)) == 1
    assert torch.equal(is_predicted, logits.softmax(1)[:, 1] > point.threshold)
    assert is_predicted[labels == 1].double().mean().item() == point.validation_value >= 0.95


def test_no_positive_is_given_up_for_nothing_and_too_few_get_a_note():
    labels = np.arange(20) % 2
    [point] = choose("b:recall=0.95", 9 * torch.eye(2)[labels] + torch.rand(20, 2), labels).operating_points
    assert point.validation_value == 1
    assert 0.2 < point.threshold < 0.8
    assert "cannot support a recall of 0.95" in point.note


def test_without_a_class_it_means_every_label():
    requirements = parse_requirements(["recall=0.9", "x:y:precision=0.8"], ["a", "x:y"], MULTILABEL)
    assert [(each.label, each.metric) for each in requirements] == [("a", "recall"), ("x:y", "precision")]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("recall=0.9", "is a class and its recall"),
        ("b:f1=0.9", "is a class and its recall"),
        ("b:recall=95", "is a fraction"),
        ("z:recall=0.9", "the class of an operating point"),
        (["a:recall=0.9", "b:recall=0.9"], "only one operating point"),
    ],
)
def test_bad_requests(given, message):
    with pytest.raises(ValueError, match=message):
        parse_requirements(given, ["a", "b"], MULTICLASS)
