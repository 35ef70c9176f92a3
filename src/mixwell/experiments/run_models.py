"""The models that score a run's splits: its own, or with cross-validation those of its folds."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from mixwell.distributed import Runtime
from mixwell.evaluation.evaluator import EvalModel, OutOfFold
from mixwell.experiments.calibrate import calibrate
from mixwell.models.encoder import Encoder, HeadPredictor
from mixwell.runs import RunDir
from mixwell.runs.scores import Protocol
from mixwell.task.base import FittedCalibration
from mixwell.training.spec import ModelSpec


class RunModels(NamedTuple):
    """A run's models.

    Attributes:
        final: The model that the run stores.
        by_split: What classifies each scored split.
        fast_encoder: On cached views, the backbone in the precision of training.
    """

    final: EvalModel
    by_split: dict[str, EvalModel]
    fast_encoder: Encoder | None = None

    @classmethod
    def of(
        cls, model: ModelSpec, final: EvalModel, folds: Sequence[EvalModel] = (), fast_encoder: Encoder | None = None
    ) -> "RunModels":
        """Give each scored split the final model, or the folds' models if the final one has been trained on it."""
        by_split = {
            split: out_of_fold_model(model, folds) if model.is_out_of_fold(split) else final
            for split in model.scored_splits
        }
        return cls(final, by_split, fast_encoder)

    def calibrated(self, model: ModelSpec, calibration: FittedCalibration, protocol: Protocol) -> "RunModels":
        """Return them with the run's calibration. Out-of-fold scores that are reported get none that was fitted."""
        by_split = {}
        for split, eval_model in self.by_split.items():
            is_fitted_on_it = split == "test" and model.is_out_of_fold(split)
            applied = calibrate(model, None, Runtime()) if is_fitted_on_it else calibration
            by_split[split] = _with_calibration(eval_model, applied, protocol)
        return self._replace(final=_with_calibration(self.final, calibration, protocol), by_split=by_split)

    def for_corrupted(self, split: str) -> EvalModel:
        """Return what classifies a split's corrupted images, which are too many for a backbone in float32."""
        return dataclasses.replace(self.by_split[split], encoder=self.fast_encoder)


def out_of_fold_model(model: ModelSpec, folds: Sequence[EvalModel]) -> EvalModel:
    """Join the folds' models into one that classifies the training images, each by the model that left it out."""
    out_of_fold = OutOfFold([fold.predictor for fold in folds], model.train_loader.images.folds)
    return dataclasses.replace(folds[0], out_of_fold=out_of_fold)


def restore_models(model: ModelSpec, run_dir: RunDir, runtime: Runtime) -> RunModels:
    """Load the weights of a run and of its folds, with no calibration."""
    fold_dirs = [run_dir.fold_dir(fold) for fold in range(model.num_folds)]
    num_classes = len(model.dataset.classes)
    if not model.settings.views:
        networks = [model.restore_network(folder).to(runtime.device) for folder in (run_dir, *fold_dirs)]
        predictors = [model.predictor(model.with_cached_features(network), runtime) for network in networks]
        final, *folds = (EvalModel(predictor, num_classes) for predictor in predictors)
        return RunModels.of(model, final, folds)

    network = model.restore_network(run_dir)
    encoders = model.encoders(network, runtime.device)

    def current_head(encoder: Encoder) -> EvalModel:
        head = copy.deepcopy(model.head(network)).cpu()
        return EvalModel(HeadPredictor(head, model.dataset.task), num_classes, encoder=encoder)

    final, folds = current_head(encoders.exact), []
    for folder in fold_dirs:
        network.load_state_dict(folder.read_own_weights(), strict=False)  # A fold stores only its head.
        folds.append(current_head(encoders.fast))
    return RunModels.of(model, final, folds, encoders.fast)


def restore_calibrated_models(model: ModelSpec, run_dir: RunDir, runtime: Runtime) -> RunModels:
    """Load a finished run's models, with its calibration and its protocol."""
    result = run_dir.read_results().runs[0]
    calibration = FittedCalibration(result.temperature, result.class_priors)
    return restore_models(model, run_dir, runtime).calibrated(model, calibration, result.protocol)


def _with_calibration(eval_model: EvalModel, calibration: FittedCalibration, protocol: Protocol) -> EvalModel:
    temperature, priors = calibration
    return dataclasses.replace(
        eval_model,
        temperature=temperature,
        protocol=protocol,
        logit_offsets=priors.logit_offsets if priors else None,
        decision_offsets=priors.decision_offsets(temperature) if priors else None,
        operating_points=priors.operating_points if priors else (),
    )
