"""A run as one ONNX file that needs no mixwell."""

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

_TOLERANCE = 1e-3  # Relative to the largest logit.
_LARGEST_FILE = 1900 << 20  # A protocol buffer holds under 2 GiB.


class _WithProbabilities(nn.Module):
    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.model(images)
        return logits, (logits / self.model.temperature).softmax(1)


def export(run: PathLike, out: PathLike | None = None, *, model: Any = None) -> Path:
    """Write `out`, by default `model.onnx` in the run's folder, once onnxruntime agrees with torch on it.

    The input `images` is float32 `(N, 3, H, W)` RGB in [0, 1]. The outputs are `logits` and calibrated
    `probabilities`. The metadata holds `classes` and `preprocess` as JSON. Weights of about 2 GB or more go in a
    second file, `<out>.data`. `model` is as for `load`.
    """
    try:
        import onnxruntime  # noqa: F401
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise ValueError(
            'export needs the ONNX packages: install mixwell with its extra, pip install ".[export]"'
        ) from error
    model = load(run, model=model)
    path = Path(model.run or run, "model.onnx") if out is None else Path(out)
    if out is not None and path.exists():
        raise ValueError(f"{path} exists. Remove it, or choose another name")
    wrapped = _WithProbabilities(model.to(memory_format=torch.contiguous_format)).eval()
    size = model.preprocessing.shape
    images = torch.rand(3, 3, *size, generator=torch.Generator().manual_seed(0))

    logger = logging.getLogger("torch.onnx")
    level = logger.level
    with warnings.catch_warnings(action="ignore"):  # The exporter's remarks on its own internals.
        logger.setLevel(logging.ERROR)
        try:
            program = torch.onnx.export(
                wrapped,
                (images[:2].clone(),),
                input_names=["images"],
                output_names=["logits", "probabilities"],
                dynamic_shapes=({0: "batch"},),
                verbose=False,
            )
        finally:
            logger.setLevel(level)
    assert program is not None
    graph = program.model.graph
    parts: tuple[Any, ...] = (
        graph,
        *graph.all_nodes(),
        *graph.inputs,
        *graph.initializers.values(),
        *(v for n in graph.all_nodes() for v in n.outputs),
    )
    for part in parts:
        part.metadata_props.clear()  # Stack traces, which name the folders of this machine.
    about = {"classes": model.classes, "preprocess": msgspec.to_builtins(model.preprocessing)}
    program.model.metadata_props.update({key: json.dumps(value) for key, value in about.items()})

    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
        is_large = sum(tensor.nbytes for tensor in model.state_dict().values()) > _LARGEST_FILE
        program.save(Path(folder, path.name), external_data=is_large)
        _check(Path(folder, path.name), wrapped, images)
        for file in sorted(Path(folder).iterdir(), reverse=True):  # The weights first.
            file.replace(path.with_name(file.name))
    return path


def _check(file: Path, model: nn.Module, images: Tensor) -> None:
    import onnxruntime

    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    for batch in images, images[:1]:
        with torch.no_grad():
            wanted = model(batch)[0].numpy()
        gap = np.abs(session.run(["logits"], {"images": batch.numpy()})[0] - wanted).max()
        if not gap <= _TOLERANCE * max(np.abs(wanted).max(), 1):
            raise ValueError(f"onnxruntime's logits differ from torch's by {gap:.3g}, so nothing was written")
