"""Convert layers of an ONNX file to int8 with ONNX Runtime's static quantiser.

Activations are uint8, with one range for each tensor. Weights are int8, with one scale for each output channel, and
stay within ±64: on x86 CPUs without VNNI, sums of larger ones saturate in 16 bits.
"""

import math
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mixwell.checks import Array
from mixwell.data.batches import EvalLoader
from mixwell.models.onnx_file import INPUT, open_session, to_input

if TYPE_CHECKING:
    from onnx import ModelProto

_MAX_WEIGHT = 64
_CALIBRATION_BATCH_SIZE = 8
_MATRIX_PRODUCTS = ("Gemm", "MatMul")
_LAYERS = ("Conv", *_MATRIX_PRODUCTS)
_BETWEEN_CONVOLUTIONS = ("Relu", "Clip", "Add", "MaxPool")


class Quantizer:
    """Writes versions of one float file, in which any choice of layers is int8. It calibrates only once.

    Args:
        float_file: The file that `write_onnx` wrote.
        calibration: The images whose activations set the ranges. Only a few are in memory at a time.
        folder: Where it may keep files while it is in use.
        threads: The number of threads to run the model with.

    Attributes:
        layers: The number of weights in each convolution and linear layer, by name and from the input to the output.
    """

    def __init__(self, float_file: Path, calibration: EvalLoader, folder: Path, threads: int) -> None:
        import onnx
        from onnxruntime import quantization

        self._calibration = calibration.with_batch_size(_CALIBRATION_BATCH_SIZE)
        self._folded_file, self._ranges_file = folder / "folded.onnx", folder / "ranges.json"
        self._scratch_file = folder / "scratch.onnx"
        self._metadata = {entry.key: entry.value for entry in onnx.load(float_file).metadata_props}
        # This folds constants, so that a linear layer's transposed weight becomes a weight again.
        quantization.quant_pre_process(float_file, self._folded_file, skip_symbolic_shape=True)
        model = onnx.load(self._folded_file)
        sizes = {tensor.name: math.prod(tensor.dims) for tensor in model.graph.initializer}
        self.layers = {
            node.name: sizes[node.input[1]]
            for node in model.graph.node
            if node.op_type in _LAYERS and node.input[1] in sizes
        }
        self._input_means = self._measure_input_means(model, threads)

    def write(self, layers: Collection[str], path: Path) -> None:
        """Write the model with these layers in int8, and all others in float32."""
        import onnx
        from onnxruntime import quantization

        model = onnx.load(self._folded_file)
        _correct_biases(model, layers, self._input_means)
        onnx.save(model, self._scratch_file)
        quantization.quantize_static(
            self._scratch_file,
            path,
            _CalibrationReader(self._batches()),
            op_types_to_quantize=[*_LAYERS, *_BETWEEN_CONVOLUTIONS],
            nodes_to_quantize=_with_operations_between(model, layers),
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            calibration_cache_path=self._ranges_file,
            extra_options={
                "CalibMovingAverage": True,  # The mean of the batches' extremes is not stretched by one outlier.
                "OpTypesToExcludeOutputQuantization": list(_MATRIX_PRODUCTS),  # So logits are not rounded into ties.
            },
        )
        quantized = onnx.load(path)
        onnx.helper.set_model_props(quantized, self._metadata)  # The quantiser adds entries, which are not JSON.
        onnx.save(quantized, path)

    def _batches(self) -> Iterator[dict[str, Array]]:
        for number in range(len(self._calibration)):
            images, _ = self._calibration[number]
            yield {INPUT: to_input(images)}

    def _measure_input_means(self, model: "ModelProto", threads: int) -> dict[str, Array]:
        """Return the mean of each channel of each convolution's input, by the name of that tensor."""
        import onnx

        names = list(dict.fromkeys(node.input[0] for node in model.graph.node if node.op_type == "Conv"))
        if not names:
            return {}
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        onnx.save(model, self._scratch_file)
        session = open_session(self._scratch_file, threads)
        totals: dict[str, Any] = dict.fromkeys(names, 0.0)
        for batch in self._batches():
            for name, values in zip(names, session.run(names, batch), strict=True):
                totals[name] += values.reshape(*values.shape[:2], -1).mean((0, 2)) * len(batch[INPUT])
        return {name: total / len(self._calibration.images) for name, total in totals.items()}


class _CalibrationReader:
    """The form in which the quantiser takes its batches."""

    def __init__(self, batches: Iterator[dict[str, Array]]) -> None:
        self._batches = batches

    def get_next(self) -> dict[str, Array] | None:
        return next(self._batches, None)


def _correct_biases(model: "ModelProto", layers: Collection[str], input_means: dict[str, Array]) -> None:
    """Subtract from each convolution's bias what rounding its weights will add on average (Nagel et al. 2019)."""
    from onnx import numpy_helper

    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    inputs = [name for node in model.graph.node for name in node.input]
    for node in model.graph.node:
        has_bias = len(node.input) > 2 and node.input[2] in tensors
        if node.op_type != "Conv" or node.name not in layers or not has_bias or inputs.count(node.input[2]) > 1:
            continue
        weight, bias = (numpy_helper.to_array(tensors[name]) for name in node.input[1:])
        weight = weight.reshape(*weight.shape[:2], -1)  # Output channels, input channels of a group, positions.
        scales = np.maximum(np.abs(weight).max((1, 2), keepdims=True), 1e-12) / _MAX_WEIGHT
        errors = (np.round(weight / scales) * scales - weight).sum(2)
        means_by_group = input_means[node.input[0]].reshape(-1, weight.shape[1])
        means = np.repeat(means_by_group, len(weight) // len(means_by_group), axis=0)
        corrected = (bias - (errors * means).sum(1)).astype(bias.dtype)
        tensors[node.input[2]].CopyFrom(numpy_helper.from_array(corrected, node.input[2]))


def _with_operations_between(model: "ModelProto", layers: Collection[str]) -> list[str]:
    """Add the activations and residual sums that follow int8 convolutions, so that data stays int8 between them.

    Those of a transformer stay in float32, since a few of their channels are far larger than the rest.
    """
    nodes, int8_tensors = [], set[str]()
    for node in model.graph.node:
        follows_int8 = node.op_type in _BETWEEN_CONVOLUTIONS and not int8_tensors.isdisjoint(node.input)
        if node.name in layers or follows_int8:
            nodes.append(node.name)
            if node.op_type not in _MATRIX_PRODUCTS:
                int8_tensors.update(node.output)
    return nodes
