"""int8 files, and exported files as models."""

import json
import shutil
import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from helpers import TINY, tinted, to_pil, write_classes
from onnx import numpy_helper
from torch import nn

import mixwell as mw
from mixwell.data.batches import EvalLoader
from mixwell.distributed import Runtime
from mixwell.evaluation.fidelity import measure_fidelity
from mixwell.experiments.export_images import find_export_images
from mixwell.experiments.int8 import write_int8
from mixwell.models.quantizer import Quantizer
from mixwell.progress import Progress
from mixwell.runs import RunDir
from mixwell.task import MULTICLASS

SCORING = {"corruptions": ["contrast"], "samples": 4}


def network(classes):
    first = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()]
    depthwise = [nn.Conv2d(8, 8, 3, groups=8), nn.ReLU(), nn.Conv2d(8, 32, 1), nn.ReLU()]
    return nn.Sequential(*first, *depthwise, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, classes))


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A run on unbalanced classes, so that it has offsets and a decision rule; its data; and its two files."""
    root = tmp_path_factory.mktemp("exported")
    data = write_classes(root / "data", count=10)
    for index in range(10, 24):
        to_pil(tinted(0, index)).save(data / f"a/{index}.png")
    mw.train(data, model=network, out=root / "run", **TINY | {"epochs": 12, "lr": 0.02, "precision": "fp32"})
    float_file = root / "float.onnx"

    def keep_float_file(classifier, file, *arguments):  # Converting the model is the slow part.
        shutil.copy(file, float_file)
        return write_int8(classifier, file, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mixwell.experiments.export.write_int8", keep_float_file)
        int8_file = mw.export(root / "run", model=network, int8=True, progress=False)
    return RunDir(root / "run"), data, float_file, int8_file


def test_a_file_alone_scores_and_predicts_as_its_run_does(exported, tmp_path):
    run_dir, data, float_file, _ = exported
    file, model = shutil.copy(float_file, tmp_path), mw.load(run_dir.path, model=network)
    ours, expected = mw.evaluate(file, data, **SCORING), mw.evaluate(model, data, **SCORING)
    assert ours.protocol["images"] == len(run_dir.read_splits()["test"].digests)
    for name in "balanced_accuracy", "nll", "corrupted_nll", "scaled_ece", "temperature", "majority_accuracy":
        assert getattr(ours, name) == pytest.approx(getattr(expected, name), abs=1e-4), name
    assert len(set(mw.load(file).decision_weights)) > 1
    for priors in None, "equal":
        ours, expected = (mw.predict(source, data / "b", priors=priors) for source in (file, model))
        assert [list(item.probabilities) for item in ours] == [list(item.probabilities) for item in expected]
        assert ours[0].probabilities == pytest.approx(expected[0].probabilities, abs=1e-4)


def test_a_file_of_an_earlier_release_keeps_its_calibration_and_says_what_it_cannot_know(exported, tmp_path):
    _, data, float_file, _ = exported
    earlier = onnx.load(float_file)
    onnx.helper.set_model_props(earlier, {p.key: p.value for p in earlier.metadata_props if p.key != "mixwell"})
    onnx.save(earlier, tmp_path / "earlier.onnx")
    [ours], [expected] = (mw.predict(file, data / "b/0.png") for file in (tmp_path / "earlier.onnx", float_file))
    assert ours.probabilities == pytest.approx(expected.probabilities, abs=1e-4)
    assert "does not record" in mw.evaluate(tmp_path / "earlier.onnx", data, corruptions=[]).protocol["notes"][0]


def test_other_files_are_refused(exported, tmp_path):
    _, data, float_file, _ = exported
    foreign = onnx.load(float_file)
    onnx.helper.set_model_props(foreign, {})
    onnx.save(foreign, tmp_path / "foreign.onnx")
    (tmp_path / "cut.onnx").write_bytes(float_file.read_bytes()[:900])
    for name, message in [
        ("foreign", "not one that mixwell"),
        ("cut", "nor an ONNX model"),
        ("no", "there is no file"),
    ]:
        with pytest.raises(ValueError, match=message):
            mw.evaluate(tmp_path / f"{name}.onnx", data)
    with pytest.raises(ValueError, match="only a run's folder"):
        mw.predict(float_file, data, min_accuracy=0.9)


def test_the_int8_file_cannot_saturate_and_is_in_the_report(exported):
    run_dir, data, float_file, int8_file = exported
    model = onnx.load(int8_file)
    tensors = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    weights = [tensor for tensor in tensors.values() if tensor.dtype == np.int8 and tensor.ndim > 1]
    assert len(weights) >= 2
    assert {int(np.abs(weight.astype(int)).max()) for weight in weights} == {64}
    zero_points = [tensors[node.input[2]] for node in model.graph.node if node.op_type == "QuantizeLinear"]
    assert {zero_point.dtype for zero_point in zero_points} == {np.dtype(np.uint8)}
    assert {entry.key: json.loads(entry.value) for entry in model.metadata_props}["classes"] == ["a", "b", "c"]
    assert str(run_dir.path.parent).encode() not in int8_file.read_bytes()

    labels = [[prediction.label for prediction in mw.predict(file, data)] for file in (int8_file, float_file)]
    assert labels[0] == labels[1]
    _, record = run_dir.read_model_files()
    assert (record.name, record.size_bytes) == ("model-int8.onnx", int8_file.stat().st_size)
    assert "On 4 validation images" in run_dir.report_path.read_text("utf-8")
    assert [file.name for file in run_dir.path.glob(".*")] == [".lock"]


def test_no_test_image_calibrates_or_judges_and_moved_data_is_asked_for(exported, tmp_path):
    run_dir, data, _, _ = exported
    splits = run_dir.read_splits()
    images = find_export_images(run_dir, shutil.copytree(data, tmp_path / "moved"), str(data), Runtime())
    assert set(images.calibration.images.digests) == set(splits["train"].digests)
    judged = {digest for loader in (*images.held_out, images.training) for digest in loader.images.digests}
    assert judged == {*splits["train"].digests, *splits["val"].digests}
    for wrong in tmp_path / "missing", write_classes(tmp_path / "other", count=2, seed=900):
        with pytest.raises(ValueError, match="say where they are with --data"):
            mw.export(run_dir.path, model=network, int8=True, data=wrong)


def test_training_images_are_corrupted_until_they_are_as_hard_as_validation_images(exported):
    images = find_export_images(exported[0], None, None, Runtime())
    assert images.validation_confidence == pytest.approx(exported[0].read_validation_outcomes().confidence.mean())
    for confidences, severity in ([0.95, 0.85], 2), ([0.99] * 5, 5):
        given = iter(confidences)
        harder = images._replace(validation_confidence=0.9).as_hard_as_new_images(lambda _, given=given: next(given))
        assert harder.severity == severity
    assert not torch.equal(list(harder.judged_batches())[-1], list(images.judged_batches())[-1])


def test_a_sensitive_layer_stays_in_float_or_else_the_export_is_refused(exported, tmp_path):
    """One channel of the first layer is made 10,000 times larger, which the next layer undoes in float32."""
    run_dir, _, float_file, _ = exported
    model = onnx.load(float_file)
    first, second, _ = (node for node in model.graph.node if node.op_type == "Conv")
    factors = {first.input[1]: 1e4, first.input[2]: 1e4, second.input[1]: 1e-4}
    for tensor in model.graph.initializer:
        if tensor.name in factors:
            values = numpy_helper.to_array(tensor).copy()
            values[:2] *= factors[tensor.name]
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    onnx.save(model, tmp_path / "float.onnx")
    images, classifier = find_export_images(run_dir, None, None, Runtime()), mw.load(float_file)
    arguments = classifier, tmp_path / "float.onnx", tmp_path / "int8.onnx", images

    with pytest.raises(ValueError, match="nothing was written"):
        write_int8(*arguments, -1, Progress(False))
    assert "layers stay in float32" in write_int8(*arguments, 0.01, Progress(False))
    [batch, *_] = images.judged_batches()
    assert torch.equal(mw.load(tmp_path / "int8.onnx")(batch).argmax(1), classifier(batch).argmax(1))


def test_calibration_keeps_no_images_and_rounding_shifts_no_channels_mean(exported, tmp_path):
    run_dir, _, float_file, _ = exported
    loader, peaks = find_export_images(run_dir, None, None, Runtime()).calibration, []
    for count in 32, 256:
        images = loader.images.subset(np.arange(count) % len(loader.images))
        (folder := tmp_path / str(count)).mkdir()
        tracemalloc.start()
        quantizer = Quantizer(float_file, EvalLoader(images, loader.prepare), folder, 1)
        quantizer.write(list(quantizer.layers)[:1], folder / "int8.onnx")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 224 * 3 * 16 * 16 * 4 / 2  # Half of what the further images alone would take.

    def first_layer(file):
        model = onnx.load(file)
        name = next(node for node in model.graph.node if node.op_type == "Conv").output[0]
        model.graph.output.append(onnx.ValueInfoProto(name=name))
        inputs = {"images": EvalLoader(images, loader.prepare).load(np.arange(256)).numpy() / np.float32(255)}
        return onnxruntime.InferenceSession(model.SerializeToString()).run([name], inputs)[0]

    errors = first_layer(folder / "int8.onnx") - first_layer(float_file)
    assert np.abs(errors.mean((0, 2, 3))).max() < errors.std() / 10


def test_the_loss_is_measured_on_enough_labels_and_else_expected_from_the_changes():
    original = torch.tensor([[0.55, 0.45], [0.9, 0.1]]).log().repeat(600, 1)
    copy, labels = original.clone(), np.arange(1200) // 600
    copy[0:48:2] = copy[0:48:2].flip(1)  # 24 close calls change.
    few = measure_fidelity(original, copy, labels[::100], MULTICLASS, 1, None)
    assert few.agreement == pytest.approx(0.98)
    assert few.loss == pytest.approx(0.02 * 0.1, rel=1e-3)
    assert "judged by agreement" in few.describe()
    assert measure_fidelity(original, copy, labels, MULTICLASS, 1, None).loss == pytest.approx(24 / 600 / 2)

    # Close calls that validation shows to have been right are not cheap.
    closely_right = torch.tensor([[0.51, 0.49], [0.1, 0.9]]).log().repeat(200, 1)
    changed = torch.cat([closely_right[:64].new_tensor([0.0, 1]).expand(64, 2), closely_right[64:]])
    assert 0.05 < measure_fidelity(closely_right, changed, np.arange(400) % 2, MULTICLASS, 1, None).loss < 32 / 400

    flat = original / 1000  # A model that is sure of nothing does not make a collapse look harmless.
    assert measure_fidelity(flat, -flat, labels[:0], MULTICLASS, 1, None).loss == pytest.approx(0.1)
