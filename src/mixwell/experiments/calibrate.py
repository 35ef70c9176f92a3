"""Fit what turns a trained network's logits into calibrated probabilities, and into decisions."""

import numpy as np
import torch

from mixwell.checks import Array
from mixwell.data.loader import EvalLoader
from mixwell.distributed import Runtime
from mixwell.evaluation.evaluator import tune_temperature
from mixwell.evaluation.predictor import Predictor, map_batches
from mixwell.evaluation.priors import PriorCorrection, class_shares, fit_prior_correction
from mixwell.runs.records import ClassPriors
from mixwell.runs.scores import EQUAL_PRIORS, TRAINING_PRIORS
from mixwell.training.spec import ModelSpec

PRIORS_IN_PROTOCOL = {"data": TRAINING_PRIORS, "equal": EQUAL_PRIORS}
_MAX_KEPT_LOGITS = 1 << 24


def calibrate(model: ModelSpec, predictor: Predictor, runtime: Runtime) -> tuple[float | None, ClassPriors]:
    """Return the temperature, which is None without validation images, and the priors that the settings ask for.

    With `balance`, the network has learnt the logits of equally common classes, and the decision keeps treating them
    so. Dividing each probability by its class's prior does that, and gives the highest expected balanced accuracy.
    """
    settings, has_validation = model.settings, "val" in model.dataset.splits
    data_shares = class_shares(model.train_class_counts)
    equal_shares = np.full_like(data_shares, 1 / len(data_shares))
    learnt = equal_shares if settings.balance else data_shares
    wanted = equal_shares if settings.priors == "equal" else data_shares

    if np.allclose(learnt, wanted):
        temperature = None
        if has_validation:
            priors = PRIORS_IN_PROTOCOL[settings.priors]
            temperature = tune_temperature(predictor, model.eval_loader("val"), priors, runtime)
        return temperature, ClassPriors(shares=wanted.tolist())

    log_ratios = np.log(wanted / learnt)
    temperature, logit_offsets = None, log_ratios.tolist()
    if has_validation:
        temperature, logit_offsets = _fit_on_validation(model, predictor, log_ratios, wanted, runtime)
    decision_weights = (learnt / wanted).tolist() if settings.balance else None
    return (
        temperature,
        ClassPriors(shares=wanted.tolist(), logit_offsets=logit_offsets, decision_weights=decision_weights),
    )


def _fit_on_validation(
    model: ModelSpec, predictor: Predictor, log_ratios: Array, priors: Array, runtime: Runtime
) -> PriorCorrection:
    images = model.dataset.splits["val"].sample(_MAX_KEPT_LOGITS // len(priors), seed=0)
    loader = EvalLoader(images, model.preprocessing)
    logits = torch.cat(map_batches(loader, lambda _, batch, __: predictor(batch), runtime))
    return fit_prior_correction(predictor.task, logits, torch.from_numpy(images.labels), log_ratios, priors)
