"""A trained network, with everything that is needed to use it."""

import copy
import functools
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from mixwell.checks import Array
from mixwell.data.preprocessing import Preprocessing
from mixwell.data.seen import SeenImages
from mixwell.files import PathLike
from mixwell.models.build import restore_network
from mixwell.models.providers import NetworkConfig, stored_provider
from mixwell.models.seen_images import read_seen_images
from mixwell.nn.logits import read_logits
from mixwell.nn.modules import SelfNormalising
from mixwell.runs import RunDir, open_model_run
from mixwell.runs.records import ClassPriors, Results
from mixwell.runs.run_dir import MAX_STORED_LOGITS
from mixwell.runs.scores import EQUAL_PRIORS, OperatingPoint, Protocol
from mixwell.task import MULTICLASS, TASKS, stored_labels
from mixwell.task.operating_points import parse_requirements, with_operating_points
from mixwell.task.priors import class_shares


class Classifier(SelfNormalising):
    """Maps `(N, 3, H, W)` images, as floats in [0, 1] or as uint8, to `(N, K)` logits. It normalises them itself.

    `mw.load` returns one.

    Attributes:
        network: The bare network, which takes normalised input.
        classes: The name of each logit.
        class_index: The logit that each name stands for. Add names to it to score data whose classes are named
            differently.
        temperature: `(logits / temperature).softmax(1)` are calibrated probabilities, or for a multi-label model
            `(logits / temperature).sigmoid()`. `decide` gives the prediction.
        input_size: The height and the width of its input.
        priors: How common those probabilities take the classes to be: "equal", or as in the "training data".
        run: The folder that it was loaded from, or None for an exported file.
    """

    mean: Tensor
    std: Tensor
    logit_offsets: Tensor | None

    def __init__(
        self,
        network: nn.Module,
        classes: Sequence[str],
        preprocessing: Preprocessing,
        mean: Sequence[float],
        std: Sequence[float],
        results: Results | None = None,
    ) -> None:
        super().__init__()
        self.network, self.classes, self.preprocessing = network, list(classes), preprocessing
        self.class_index = {name: index for index, name in enumerate(classes)}
        self.results = results
        self.run = None if results is None else Path(results.folder)
        self.task = MULTICLASS if results is None else TASKS[results.data.task]
        self.input_size = preprocessing.shape
        self.fitted_temperature = None if results is None else results.runs[0].temperature
        self.temperature: float = self.fitted_temperature or 1.0
        self.priors = None if results is None else results.runs[0].protocol.get("priors")
        self.class_priors = None if results is None else results.runs[0].class_priors
        self.protocol = Protocol(overlapping_operations=None) if results is None else _trained_protocol(results)
        self.scoring_notes: list[str] = []
        self.batch_size: int | None = None  # That of each device in training, which is the default for scoring.
        if results is not None:
            self.batch_size = results.settings.scoring_batch_size // results.runs[0].protocol.get("ranks", 1)
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(-1, 1, 1))
        offsets = None if results is None else results.runs[0].logit_offsets
        self.register_buffer("logit_offsets", None if offsets is None else torch.tensor(offsets), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Classify a batch.

        Args:
            images: `(N, 3, H, W)` at the model's input size, as floats in [0, 1] or as uint8.

        Returns:
            `(N, K)` logits, before temperature scaling.
        """
        if images.dtype == torch.uint8:
            images = images / 255
        logits = read_logits(self.network(((images - self.mean) / self.std).contiguous()))
        if logits.shape[1] != len(self.classes):
            logits = self.task.expand_logits(logits)
        return logits if self.logit_offsets is None else logits + self.logit_offsets

    def decide(self, logits: Tensor) -> Tensor:
        """Apply the run's decision rule, which its reported accuracy is for.

        After training on unbalanced classes, the rule favours the rare ones. Otherwise it is `logits.argmax(1)`,
        unless there is an operating point. A multi-label model has a threshold for each label.

        Args:
            logits: `(N, K)` logits from this model.

        Returns:
            The `(N,)` indices of the predicted classes, or for a multi-label model `(N, K)` bools.
        """
        return self.task.decide(logits, self.decision_offsets)

    @property
    def decision_offsets(self) -> list[float] | None:
        """What that rule adds to the logits, if anything."""
        return self.class_priors.decision_offsets(self.fitted_temperature) if self.class_priors else None

    @property
    def decision_weights(self) -> list[float]:
        """The same rule for probabilities: the predicted class has the largest product of probability and weight."""
        priors = self.class_priors
        return priors.decision_weights if priors and priors.decision_weights else [1.0] * len(self.classes)

    @property
    def operating_points(self) -> list[OperatingPoint]:
        """Those that the rule was chosen for."""
        return self.class_priors.operating_points if self.class_priors else []

    def at_operating_point(self, operating_point: str | Sequence[str] | None) -> Self:
        """Choose another decision rule on the run's validation images. No weights and no files change.

        Args:
            operating_point: A class and the recall, specificity or precision that it should reach, such as
                "defect:recall=0.95". For a multi-label model it may be a list, and no class means every label.

        Returns:
            A model with that rule, which shares this one's network. For None, it is this model.
        """
        if operating_point is None:
            return self
        requirements = parse_requirements(operating_point, self.classes, self.task)
        run_dir = self.require_validation("an operating point")
        log_odds = run_dir.read_validation_outcomes().log_odds
        if log_odds is None:
            raise ValueError(
                f"an operating point needs the probabilities of the validation images, and {run_dir} does not hold "
                "them. Run its train or compare command again, which adds them without training, unless they number "
                f"over {MAX_STORED_LOGITS:,}"
            )
        labels = stored_labels(run_dir.read_setup().data, run_dir.read_splits_as_used()["val"])
        other, priors = copy.copy(self), self.class_priors or ClassPriors(shares=[])
        other.class_priors = with_operating_points(priors, requirements, log_odds, labels, self.task)
        return other

    def require_validation(self, purpose: str) -> RunDir:
        """Return the run's folder, or raise an error that names the `purpose` if it has no validation outcomes."""
        if self.run is None:
            raise ValueError(f"{purpose} needs the predictions on validation images, which only a run's folder holds")
        if not RunDir(self.run).has_validation_outcomes:
            raise ValueError(
                f"{purpose} needs the model's predictions on validation images, and this run holds none. If it had a "
                "validation split, run its train or compare command again, which adds them without training"
            )
        return RunDir(self.run)

    @functools.cached_property
    def training_shares(self) -> list[float] | None:
        """Each class's share of the training images, or None if that is not recorded."""
        labels = None if self.run is None else RunDir(self.run).read_splits_as_used()["train"].labels
        if labels is None:
            return None
        return class_shares(
            self.task.class_counts(self.task.from_json(labels, len(self.classes)), len(self.classes))
        ).tolist()

    def require_training_shares(self) -> Array:
        """Return `training_shares`, or raise an error that says how to get them."""
        if self.training_shares is None:
            raise ValueError(
                "this needs the class shares of the model's training images, and its run does not record them. Run its "
                "train or compare command again, which adds them without training, and then any export"
            )
        return np.array(self.training_shares)

    def assumed_shares(self) -> Array:
        """Return how common its probabilities take each class to be."""
        if self.priors == EQUAL_PRIORS:
            return np.full(len(self.classes), 1 / len(self.classes))
        return self.require_training_shares()

    @property
    def result(self) -> dict[str, Any]:
        """The run's entry in its `results.json`."""
        return {} if self.results is None else msgspec.to_builtins(self.results.runs[0])

    def preprocess(self, image: Any) -> Tensor:
        """Decode, resize and crop one image as the run's test images were.

        Args:
            image: A path, a PIL image, an HWC array or a CHW tensor, of any size.

        Returns:
            `(3, H, W)` floats in [0, 1], at the model's input size.
        """
        return self.preprocessing(image) / 255

    @functools.cached_property
    def seen(self) -> SeenImages:
        """The images that this model was trained or tuned on."""
        return SeenImages() if self.run is None else read_seen_images(RunDir(self.run))


def _trained_protocol(results: Results) -> Protocol:
    """Return the part of a run's protocol that holds for its scores on any data."""
    trained = results.runs[0].protocol
    return Protocol(
        overlapping_operations=trained["overlapping_operations"],
        resembles=trained["resembles"],
        priors=trained["priors"],
    )


def load_run(run: PathLike, model: Any = None) -> Classifier:
    """Load the model of a finished run, or the one that a comparison recommends. `model` is as for `load`."""
    run_dir = open_model_run(run)
    results = run_dir.read_results()
    settings, provider = results.settings, stored_provider(results, model)
    config = NetworkConfig.of(settings, results.data.classes)
    network = restore_network(provider, config, run_dir)
    given = provider.architecture(config) if results.has_custom_network else None
    if given and results.network and given.config != results.network.config:
        # This is no error, because versions of torch print the same layers differently.
        warnings.warn(f"the layers of {provider.name} are not those that {run_dir} was trained with", stacklevel=2)
    preprocessing = Preprocessing.of(results.input)
    return Classifier(network, results.data.classes, preprocessing, settings.mean, settings.std, results).eval()
