"""The multi-class task against scikit-learn."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.dummy import DummyClassifier
from sklearn.utils.class_weight import compute_sample_weight

import mixwell as mw
from mixwell.task import MULTICLASS


@given(st.integers(0, 999), st.integers(2, 6))
def test_metrics_are_scikit_learns(seed, num_classes):
    generator = torch.Generator().manual_seed(seed)
    logits, labels = torch.randn(60, num_classes, generator=generator), torch.arange(60) ** 2 // 7 % num_classes
    outcomes, labels = MULTICLASS.outcomes(logits, labels), labels.numpy()
    scores, predicted = MULTICLASS.metrics(outcomes, labels, num_classes), logits.argmax(1).numpy()
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(labels, predicted))
    assert scores["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(labels, predicted))
    assert scores["confusion"] == metrics.confusion_matrix(labels, predicted, labels=range(num_classes)).tolist()
    assert MULTICLASS.balanced_weights(labels) == pytest.approx(compute_sample_weight("balanced", labels))


def test_the_majority_class_is_that_of_the_training_split():
    train, test = np.array([0, 1, 1, 1, 2]), np.array([0, 0, 0, 1, 2])
    predicted = DummyClassifier(strategy="most_frequent").fit(train, train).predict(test)
    assert MULTICLASS.majority_metrics(test, MULTICLASS.class_counts(train)) == pytest.approx(
        {
            "majority_accuracy": metrics.accuracy_score(test, predicted),
            "majority_balanced_accuracy": metrics.balanced_accuracy_score(test, predicted),
        }
    )


@pytest.mark.parametrize("num_classes", [2, 5])
def test_auroc_and_average_precision_are_scikit_learns(num_classes):
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, num_classes))
    images, labels = torch.randint(256, (90, 3, 4, 4), dtype=torch.uint8), torch.arange(90) ** 2 % 7 % num_classes
    scores = mw.evaluate(network, list(zip(images, labels, strict=True)), corruptions=[])
    present = labels.unique()
    truth, probabilities = labels[:, None] == present, network(images / 255).softmax(1).detach()
    assert scores.auroc == pytest.approx(metrics.roc_auc_score(truth, probabilities[:, present]))
    expected = metrics.average_precision_score(truth, probabilities[:, present])
    assert scores.mean_average_precision == pytest.approx(expected)


def test_log_odds_rank_images_whose_probability_rounds_to_one():
    logits = torch.tensor([[0.0, 97], [0, 98], [0, 990]])
    assert MULTICLASS.log_odds(logits)[:, 1].tolist() == pytest.approx([97, 98, 990])
