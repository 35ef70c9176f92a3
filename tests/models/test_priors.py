"""Probabilities are calibrated for the data's class shares, and the decision favours rare classes."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import to_pil
from torch import nn

import mixwell as mw
from mixwell.task import MULTICLASS
from mixwell.task.priors import fit_prior_correction


def draw(num_common, num_rare, seed):
    """Grey levels with a standard deviation of 20, whose means differ by 30 between the classes."""
    rng, labels = np.random.default_rng(seed), np.repeat([0, 1], [num_common, num_rare])
    levels = rng.normal(110 + 30 * labels, 20)[:, None, None, None] + rng.normal(0, 4, (len(labels), 3, 8, 8))
    return torch.from_numpy(levels.clip(0, 255).astype(np.uint8)), torch.from_numpy(labels)


def network(classes):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, classes))


def train(out, **settings):
    data = {
        split: [(image, ("common", "rare")[label]) for image, label in zip(*draw(19 * count, count, seed), strict=True)]
        for split, count, seed in [("train", 30, 0), ("val", 30, 1), ("test", 10, 2)]
    }
    return mw.train(
        data, model=network, out=out, epochs=2, lr=0.05, flip=False, max_shift=0, progress=False, **settings
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return mw.load(train(tmp_path_factory.mktemp("rare") / "run")["folder"], model=network)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("new")
    images, _ = draw(30, 30, 4)
    for index, image in enumerate(images):
        to_pil(image).save(folder / f"{index:02}.png")
    return folder, images


def rare_probabilities(predictions):
    return np.array([prediction.probabilities["rare"] for prediction in predictions])


def test_probabilities_are_calibrated_for_the_shares_of_the_data(model):
    images, labels = draw(3800, 200, 3)
    logits = model(images).detach()
    probabilities = (logits / model.temperature).softmax(1)
    assert model.priors == "training data"
    assert probabilities[:, 1].sum() == pytest.approx(200, rel=0.15)
    assert mw.calibration(probabilities, labels).ece < 0.02
    assert model.decide(logits)[labels == 1].float().mean() > 0.65  # Bayes' rule finds 77%.
    assert logits.argmax(1)[labels == 1].float().mean() < 0.3


def test_evaluate_applies_the_decision_rule_that_the_run_was_scored_with(model):
    scores = mw.evaluate(model, list(zip(*draw(190, 10, 2), strict=True)), corruptions=[])
    assert scores.confusion == model.result["confusion"]
    assert scores.scaled_nll == pytest.approx(model.result["scaled_nll"], rel=1e-4)


def test_predict_and_onnx_agree(model, files):
    folder, images = files
    predictions = mw.predict(model, folder)
    session = onnxruntime.InferenceSession(mw.export(model.run, model=network))
    [probabilities] = session.run(["probabilities"], {"images": (images / 255).numpy()})
    weights = json.loads(session.get_modelmeta().custom_metadata_map["decision_weights"])
    labels = [model.classes[index] for index in (probabilities * weights).argmax(1)]
    assert rare_probabilities(predictions) == pytest.approx(probabilities[:, 1], abs=1e-5)
    assert [prediction.label for prediction in predictions] == labels
    assert [prediction.label for prediction in mw.predict(model, folder, top=1)] == labels
    assert labels.count("rare") > (probabilities[:, 1] > 0.5).sum()


@pytest.mark.parametrize(
    ("priors", "odds"), [("equal", 1), ("data", 1 / 19), ({"rare": 3, "common": 1}, 3), ([0.8, 0.2], 0.25), ([1, 0], 0)]
)
def test_other_priors_follow_bayes_rule(model, files, priors, odds):
    before = rare_probabilities(mw.predict(model, files[0]))
    expected_odds = before / (1 - before) * 19 * odds
    predictions = mw.predict(model, files[0], priors=priors)
    assert rare_probabilities(predictions) == pytest.approx(expected_odds / (1 + expected_odds))
    assert [prediction.label == "rare" for prediction in predictions] == (expected_odds > 1).tolist()


@pytest.mark.parametrize("priors", ["uniform", [1], [-1, 2], [0, 0], {"rare": 1}, {"rare": 1, "comon": 1}])
def test_bad_priors_are_refused(model, files, priors):
    with pytest.raises(ValueError, match="priors"):
        mw.predict(model, files[0], priors=priors)


@pytest.mark.parametrize("balance", [True, False])
def test_a_run_can_be_calibrated_for_equal_priors(tmp_path, balance):
    model = mw.load(train(tmp_path / "run", priors="equal", balance=balance)["folder"], model=network)
    probabilities = (model(draw(1000, 1000, 3)[0]).detach() / model.temperature).softmax(1)
    assert model.priors == "equal"
    assert probabilities[:, 1].mean() == pytest.approx(0.5, abs=0.07)


def test_the_fit_finds_the_temperature_and_the_strength():
    priors = np.array([0.7, 0.25, 0.05])
    log_ratios = np.log(3 * priors)
    logits = 4 * torch.randn(20_000, 3)
    true = (logits / 2 + 0.5 * torch.from_numpy(log_ratios)).softmax(1)
    fit = fit_prior_correction(MULTICLASS, logits, true.multinomial(1)[:, 0], log_ratios, true.mean(0).numpy())
    assert fit.temperature == pytest.approx(2, rel=0.05)
    assert fit.logit_offsets == pytest.approx(log_ratios, abs=0.12)


def test_a_wrapped_run_keeps_its_rule_or_warns(model):
    images, labels = draw(570, 30, 0)
    data = list(zip(*draw(190, 10, 2), strict=True))
    assert mw.evaluate(nn.DataParallel(model), data, corruptions=[]).confusion == model.result["confusion"]
    with pytest.warns(UserWarning, match="not applied"):
        scores = mw.evaluate(nn.Sequential(model), [*data, *zip(images[:5], labels[:5], strict=True)], corruptions=[])
    assert scores.protocol["images"] <= len(data)


def test_the_majority_class_is_that_of_training(model):
    assert mw.evaluate(model, list(zip(*draw(10, 30, 5), strict=True)), corruptions=[]).majority_accuracy == 0.25
