"""A run as one ONNX file that needs no mixwell."""

import json
import logging
import warnings
from pathlib import Path

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from mixwell.files import PathLike, write_bytes
from mixwell.models.classifier import Classifier, load

_TOLERANCE = 1e-3  # Relative to the largest logit.


class _WithProbabilities(nn.Module):
    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.model(images)
        return logits, (logits / self.model.temperature).softmax(1)


def export(run: PathLike, out: PathLike | None = None) -> Path:
    """Write `out`, by default `model.onnx` in the run's folder, once onnxruntime agrees with torch on it.

    The input `images` is float32 `(N, 3, H, W)` RGB in [0, 1]. The outputs are `logits` and calibrated
    `probabilities`. The metadata holds `classes` and `preprocess` as JSON.
    """
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise ValueError(
            'export needs the ONNX packages: install mixwell with its extra, pip install ".[export]"'
        ) from error
    model = load(run)
    path = Path(model.run or run, "model.onnx") if out is None else Path(out)
    if out is not None and path.exists():
        raise ValueError(f"{path} exists. Remove it, or choose another name")
    wrapped, size = (
        _WithProbabilities(model.to(memory_format=torch.contiguous_format)).eval(),
        model.preprocessing.shape,
    )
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
    proto = program.model_proto
    for part in (proto.graph, *proto.graph.node, *proto.graph.input, *proto.graph.output, *proto.graph.value_info):
        part.ClearField("metadata_props")  # Stack traces, which name the folders of this machine.
    for key, value in {"classes": model.classes, "preprocess": msgspec.to_builtins(model.preprocessing)}.items():
        proto.metadata_props.add(key=key, value=json.dumps(value))
    content = proto.SerializeToString()

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    for batch in images, images[:1]:
        with torch.no_grad():
            wanted = model(batch).numpy()
        gap = np.abs(session.run(["logits"], {"images": batch.numpy()})[0] - wanted).max()
        if not gap <= _TOLERANCE * max(np.abs(wanted).max(), 1):
            raise ValueError(f"onnxruntime's logits differ from torch's by {gap:.3g}, so nothing was written")
    write_bytes(path, content)
    return path
