"""Fit what turns a trained network's logits into calibrated probabilities, and into decisions."""

from typing import NamedTuple

import numpy as np
import torch

from mixwell.checks import Array
from mixwell.data.loader import EvalLoader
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
            temperature = tune_temperature(validated, model.eval_loader("val"), priors, runtime)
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
    validation = model.scored_splits["val"]
    rows = np.sort(np.random.default_rng(0).permutation(len(validation))[: _MAX_KEPT_LOGITS // len(priors)])
    loader = EvalLoader(validation.subset(rows), model.preprocessing)

    def batch_logits(index: int, images: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
        return validated.logits(validated.encode(images), rows[loader.rows(index)])

    logits, labels = torch.cat(map_batches(loader, batch_logits, runtime)), torch.from_numpy(loader.images.labels)
    return fit_prior_correction(validation.task, logits, labels, log_ratios, priors)
