"""One run of a comparison, as its folder describes it once it has been scored."""

import dataclasses
from dataclasses import dataclass

import msgspec
import numpy as np

from mixwell.runs import ComparisonDir, RunDir, RunKey
from mixwell.runs.records import MethodTraits, Results, RunResult, Setup
from mixwell.runs.scores import Predictions, Robustness


@dataclass(frozen=True)
class ScoredRun:
    """A finished run.

    Attributes:
        name: What the runs of its model and method are called together.
        run_dir: Its folder.
        results: Its results, with its scores on the comparison's corrupted and shifted images.
        traits: What is known of its method.
        clean: For each split that is held out, its outcome on each clean image.
        robustness: For each of those splits, its results on corrupted and shifted images.
    """

    name: str
    run_dir: RunDir
    results: Results
    traits: MethodTraits
    clean: dict[str, Predictions]
    robustness: dict[str, Robustness]

    @property
    def result(self) -> RunResult:
        """Its scores and its history."""
        return self.results.runs[0]

    def with_result(self, result: RunResult) -> "ScoredRun":
        """Return a copy with other scores."""
        results = msgspec.structs.replace(self.results, runs=[result, *self.results.runs[1:]])
        return dataclasses.replace(self, results=results)

    def fold_results(self) -> list[RunResult]:
        """Return the folds that the user asked for, each with its images' accuracy under the reported corruptions."""
        folds = self.results.runs[1:]
        if not folds:
            return []
        validation, fold_of = self.robustness["val"], np.array(self.run_dir.read_splits_as_used()["val"].folds)
        is_reported = np.isin(
            (validation.corruptions or {})["names"], (self.robustness["test"].corruptions or {})["averaged"]
        )
        results = []
        for fold in folds:
            cells = np.ix_(fold_of == fold.fold, is_reported)
            accuracy = float(
                validation.num_correct[cells].astype(float).sum() / max(validation.num_scored[cells].sum(), 1)
            )
            results.append(
                msgspec.structs.replace(
                    fold, model=self.result.model, corrupted_accuracy=accuracy, mean_corruption_error=1 - accuracy
                )
            )
        return results

    def resembles(self, corruption: str) -> bool:
        """Return whether its method trains on something like this corruption."""
        return corruption in (self.result.protocol["resembles"] or ())


def read_scored_run(folder: ComparisonDir, setup: Setup, key: RunKey) -> ScoredRun:
    """Read one member of a comparison, with its scores on the images that the comparison's setup names."""
    run_dir, suite_key = folder.run_dir(key, setup.first_model), setup.compared_models[key.model].suite_key or ""
    run_dir.check_weights()
    results = run_dir.read_results() if run_dir.has_robustness(suite_key) else None
    if results is None or results.traits is None:
        raise ValueError(f"{folder} has not finished: run the same command again to resume it")
    robustness = run_dir.read_robustness(suite_key)
    clean = {"test": run_dir.read_test_outcomes()._replace(log_odds=None)}
    result = msgspec.structs.replace(results.runs[0].with_robustness(robustness["test"]), model=key.model)
    if "val" in robustness:
        clean["val"] = run_dir.read_validation_outcomes()._replace(log_odds=None)
        result = msgspec.structs.replace(
            result,
            val_corrupted_accuracy=robustness["val"].scores["corrupted_accuracy"],
            protocol=result.protocol | {"val_corruptions": robustness["val"].corruptions},
        )
    name = key.candidate(setup.first_model)
    return ScoredRun(name, run_dir, results, results.traits, clean, robustness).with_result(result)
