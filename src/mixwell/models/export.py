"""Convert a model to one ONNX file that needs no mixwell."""

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mixwell.models.classifier import Classifier
from mixwell.models.onnx_file import INPUT, LOGITS, PROBABILITIES, Metadata, Provenance, open_session, pack_digests

_TOLERANCE = 1e-3  # Relative to the largest logit.
_MAX_FILE_BYTES = 1900 << 20  # A protocol buffer holds under 2 GiB.


class _WithProbabilities(nn.Module):
    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.model(images)
        return logits, self.model.task.probabilities(logits, self.model.temperature)


def write_onnx(classifier: Classifier, path: Path) -> None:
    """Write a run's model in float32, and raise unless ONNX Runtime gives the same logits as torch.

    Weights of about 2 GB or more go into a second file, `<path>.data`.
    """
    module = _WithProbabilities(classifier.to(memory_format=torch.contiguous_format)).eval()
    images = torch.rand(3, 3, *classifier.input_size, generator=torch.Generator().manual_seed(0))
    program = _trace(module, images[:2].clone())
    program.model.metadata_props.update(_metadata(classifier).to_properties())
    program.save(path, external_data=is_too_large_for_one_file(classifier))
    _check_logits(path, classifier, images)


def is_too_large_for_one_file(classifier: Classifier) -> bool:
    """Return whether the weights need a file of their own."""
    return sum(tensor.nbytes for tensor in classifier.state_dict().values()) > _MAX_FILE_BYTES


def _metadata(classifier: Classifier) -> Metadata:
    return Metadata(
        classes=classifier.classes,
        preprocess=classifier.preprocessing,
        task=classifier.task.name,
        thresholds=classifier.task.thresholds(classifier.decision_weights),
        priors=classifier.priors,
        decision_weights=classifier.decision_weights,
        license=classifier.results.weights_license if classifier.results else None,
        mixwell=Provenance(
            temperature=classifier.fitted_temperature,
            class_priors=classifier.class_priors,
            training_shares=classifier.training_shares,
            protocol=classifier.protocol,
            seen=pack_digests(classifier.seen.digests),
            test=pack_digests(classifier.seen.test_digests),
        ),
    )


def _trace(module: nn.Module, images: Tensor) -> Any:
    """Convert a module to an ONNX program, without the exporter's remarks on its own internals."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(
                module,
                (images,),
                input_names=[INPUT],
                output_names=[LOGITS, PROBABILITIES],
                dynamic_shapes=({0: "batch"},),
                verbose=False,
            )
    finally:
        logger.setLevel(level)
    graph = program.model.graph
    node_outputs = [value for node in graph.all_nodes() for value in node.outputs]
    for part in (graph, *graph.all_nodes(), *graph.inputs, *graph.initializers.values(), *node_outputs):
        part.metadata_props.clear()  # They hold stack traces, which name the user's folders.
    return program


def _check_logits(file: Path, classifier: Classifier, images: Tensor) -> None:
    session = open_session(file, torch.get_num_threads())
    for batch in (images, images[:1]):
        with torch.no_grad():
            expected = classifier(batch).numpy()
        difference = np.abs(session.run([LOGITS], {INPUT: batch.numpy()})[0] - expected).max()
        if not difference <= _TOLERANCE * max(np.abs(expected).max(), 1):
            raise ValueError(f"onnxruntime's logits differ from torch's by {difference:.3g}, so nothing was written")
