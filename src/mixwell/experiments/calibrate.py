"""Fit what turns a trained network's logits into calibrated probabilities, and into decisions."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import torch

from mixwell.data.batches import EvalLoader
from mixwell.data.folds import is_class_learnt
from mixwell.distributed import Runtime
from mixwell.evaluation.evaluator import EvalModel, predict_logits
from mixwell.runs.records import ClassPriors
from mixwell.runs.run_dir import MAX_STORED_LOGITS
from mixwell.runs.scores import EQUAL_PRIORS, TRAINING_PRIORS
from mixwell.task.base import FittedCalibration, LabelledLogits
from mixwell.task.operating_points import Requirement, with_operating_points
from mixwell.task.temperature import shrunk_temperature
from mixwell.training.spec import ModelSpec

PRIORS_IN_PROTOCOL = {"data": TRAINING_PRIORS, "equal": EQUAL_PRIORS}


def calibrate(model: ModelSpec, validated: EvalModel | None, runtime: Runtime) -> FittedCalibration:
    """Fit the priors and the operating points of the settings. `validated` classifies any validation images."""
    task, settings = model.dataset.task, model.settings

    def fit(validation: LabelledLogits | None) -> FittedCalibration:
        equal_priors = settings.priors == "equal"
        return task.calibrate(validation, model.train_class_counts, balance=settings.balance, equal_priors=equal_priors)

    if validated is None:
        return fit(None)
    images = model.scored_splits["val"]
    sample = images.sample(MAX_STORED_LOGITS // len(model.dataset.classes), seed=0)
    is_learnt = np.ones(len(sample), bool)
    if validated.out_of_fold is not None:
        validated = dataclasses.replace(validated, out_of_fold=validated.out_of_fold._replace(folds=sample.folds))
        # A fold's model that never saw some class is wrong about it in a way that the final model is not.
        is_learnt = is_class_learnt(sample) if is_class_learnt(sample).any() else is_learnt
    logits, labels = predict_logits(validated, EvalLoader(sample, model.preprocessing), runtime)
    temperature, priors = fit(LabelledLogits(logits[is_learnt], labels[is_learnt]))
    if priors is not None and model.requirements:
        log_odds = task.log_odds(logits + torch.tensor(priors.logit_offsets or 0.0), temperature or 1).float()
        priors = with_operating_points(priors, model.requirements, log_odds.numpy(), sample.labels, task)
    return FittedCalibration(temperature, priors)


def recalibrate(
    model: EvalModel,
    validation: EvalLoader,
    requirements: Sequence[Requirement],
    runtime: Runtime,
    *,
    has_own_rule: bool,
) -> EvalModel:
    """Fit a temperature for a model that is only being scored, a decision rule if it has none, and operating points."""
    task, images = model.predictor.task, validation.images.sample(MAX_STORED_LOGITS // model.num_classes, seed=0)
    logits = predict_logits(model, EvalLoader(images, validation.prepare), runtime)
    temperature = shrunk_temperature(task, *logits, equal_priors=model.protocol.get("priors") == EQUAL_PRIORS)
    offsets, points = model.decision_offsets, list(model.operating_points)
    if not has_own_rule:
        offsets = task.fit_decision_offsets(logits)
    if requirements:
        weights = None if offsets is None else np.exp(np.array(offsets) / temperature).tolist()
        priors = ClassPriors(shares=[], decision_weights=weights, operating_points=points)
        log_odds = task.log_odds(logits.logits, temperature).numpy()
        priors = with_operating_points(priors, requirements, log_odds, images.labels, task)
        offsets, points = priors.decision_offsets(temperature), priors.operating_points
    return dataclasses.replace(model, temperature=temperature, decision_offsets=offsets, operating_points=points)
