"""Export a run as one ONNX file that needs no mixwell."""

import json
import logging
import tempfile
import warnings
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from mixwell.files import PathLike
from mixwell.models.classifier import Classifier, load
from mixwell.runs import open_model_run

_TOLERANCE = 1e-3  # Relative to the largest logit.
_MAX_FILE_BYTES = 1900 << 20  # A protocol buffer holds under 2 GiB.


class _WithProbabilities(nn.Module):
    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.model(images)
        return logits, self.model.task.probabilities(logits, self.model.temperature)


def export(run: PathLike, out: PathLike | None = None, *, model: Any = None) -> Path:
    """Export a run's model to ONNX. The file is written only if onnxruntime gives the same logits as torch.

    Its input, `images`, is float32 `(N, 3, H, W)` RGB in [0, 1]. Its outputs are `logits` and calibrated
    `probabilities`. Its metadata holds `classes`, `preprocess`, `priors`, `decision_weights` and `license` as JSON.
    Weights of about 2 GB or more go into a second file, `<out>.data`.

    Args:
        run: A run's folder, or a comparison's for its recommended model.
        out: A new file. By default, `model.onnx` in the run's folder.
        model: Your own network, as for `load`.

    Returns:
        The path of the file.
    """
    try:
        import onnxruntime  # noqa: F401
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise ValueError(
            'export needs the ONNX packages: install mixwell with its extra, pip install ".[export]"'
        ) from error
    classifier = load(run, model=model)
    path = open_model_run(run).onnx_path if out is None else Path(out)
    if out is not None and path.exists():
        raise ValueError(f"{path} exists. Remove it, or choose another name")
    module = _WithProbabilities(classifier.to(memory_format=torch.contiguous_format)).eval()
    images = torch.rand(3, 3, *classifier.preprocessing.shape, generator=torch.Generator().manual_seed(0))

    program = _trace(module, images[:2].clone())
    metadata = {
        "classes": classifier.classes,
        "preprocess": msgspec.to_builtins(classifier.preprocessing),
        "priors": classifier.priors,
        "decision_weights": classifier.decision_weights,
        "license": classifier.results.weights_license if classifier.results else None,
    }
    program.model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})

    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
        is_large = sum(tensor.nbytes for tensor in classifier.state_dict().values()) > _MAX_FILE_BYTES
        program.save(Path(folder, path.name), external_data=is_large)
        _check_logits(Path(folder, path.name), classifier, images)
        for file in sorted(Path(folder).iterdir(), reverse=True):  # The weights first.
            file.replace(path.with_name(file.name))
    return path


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
                input_names=["images"],
                output_names=["logits", "probabilities"],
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
    import onnxruntime

    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    for batch in (images, images[:1]):
        with torch.no_grad():
            expected = classifier(batch).numpy()
        difference = np.abs(session.run(["logits"], {"images": batch.numpy()})[0] - expected).max()
        if not difference <= _TOLERANCE * max(np.abs(expected).max(), 1):
            raise ValueError(f"onnxruntime's logits differ from torch's by {difference:.3g}, so nothing was written")
