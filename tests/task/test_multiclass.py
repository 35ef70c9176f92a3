"""The multi-class task against scikit-learn."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.dummy import DummyClassifier
from sklearn.utils.class_weight import compute_sample_weight

from mixwell.task import MULTICLASS, find_task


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


def test_only_one_class_for_each_image_is_multiclass():
    assert find_task({1}) is MULTICLASS
    assert find_task({1, 2}) is None
