"""Fit what turns a trained network's logits into calibrated probabilities, and into decisions."""

import dataclasses
from typing import NamedTuple

import numpy as np
import torch

from mixwell.checks import Array
from mixwell.data.batches import EvalLoader
from mixwell.data.folds import is_class_learnt
from mixwell.distributed import Runtime
from mixwell.evaluation.evaluator import EvalModel, tune_temperature
from mixwell.evaluation.predictor import map_batches
from mixwell.evaluation.priors import PriorCorrection, class_shares, fit_prior_correction
from mixwell.runs.records import ClassPriors
from mixwell.runs.scores import EQUAL_PRIORS, TRAINING_PRIORS
from mixwell.training.spec import ModelSpec

PRIORS_IN_PROTOCOL = {"data": TRAINING_PRIORS, "equal": EQUAL_PRIORS}
_MAX_KEPT_LOGITS = 1 << 24


class Calibration(NamedTuple):
    """A run's temperature, which is None without validation images, and its priors, which earlier formats lack."""

    temperature: float | None
    priors: ClassPriors | None


def calibrate(model: ModelSpec, validated: EvalModel | None, runtime: Runtime) -> Calibration:
    """Fit the priors that the settings ask for. `validated` classifies the validation images, if there are any.

    With `balance`, the network has learnt the logits of equally common classes, and the decision keeps treating them
    so. Dividing each probability by its class's prior does that, and gives the highest expected balanced accuracy.
    """
    settings = model.settings
    data_shares = class_shares(model.train_class_counts)
    equal_shares = np.full_like(data_shares, 1 / len(data_shares))
    learnt = equal_shares if settings.balance else data_shares
    wanted = equal_shares if settings.priors == "equal" else data_shares

    if np.allclose(learnt, wanted):
        temperature = None
        if validated is not None:
            priors = PRIORS_IN_PROTOCOL[settings.priors]
            temperature = tune_temperature(*_rows_to_fit_on(model, validated), priors, runtime)
        return Calibration(temperature, ClassPriors(shares=wanted.tolist()))

    log_ratios = np.log(wanted / learnt)
    temperature, logit_offsets = None, log_ratios.tolist()
    if validated is not None:
        temperature, logit_offsets = _fit_on_validation(model, validated, log_ratios, wanted, runtime)
    decision_weights = (learnt / wanted).tolist() if settings.balance else None
    return Calibration(
        temperature,
        ClassPriors(shares=wanted.tolist(), logit_offsets=logit_offsets, decision_weights=decision_weights),
    )


def _fit_on_validation(
    model: ModelSpec, validated: EvalModel, log_ratios: Array, priors: Array, runtime: Runtime
) -> PriorCorrection:
    validated, loader = _rows_to_fit_on(model, validated, _MAX_KEPT_LOGITS // len(priors))

    def batch_logits(index: int, images: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
        return validated.logits(validated.encode(images), loader.rows(index))

    logits, labels = torch.cat(map_batches(loader, batch_logits, runtime)), torch.from_numpy(loader.images.labels)
    return fit_prior_correction(loader.images.task, logits, labels, log_ratios, priors)


def _rows_to_fit_on(model: ModelSpec, validated: EvalModel, limit: int | None = None) -> tuple[EvalModel, EvalLoader]:
    """Return at most `limit` validation images, and what classifies them.

    A fold's model that never saw some class is wrong about it in a way that the final model is not.
    """
    images, out_of_fold = model.scored_splits["val"], validated.out_of_fold
    if out_of_fold is not None:
        is_learnt = is_class_learnt(images)
        images = images.subset(np.flatnonzero(is_learnt)) if is_learnt.any() else images
    images = images.sample(limit, seed=0)
    if out_of_fold is not None:
        validated = dataclasses.replace(validated, out_of_fold=out_of_fold._replace(folds=images.folds))
    return validated, EvalLoader(images, model.preprocessing)
