"""Export a run as one ONNX file that needs no mixwell, in float32 or in int8."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from mixwell import checks
from mixwell.distributed import Runtime
from mixwell.experiments.export_images import find_export_images
from mixwell.experiments.int8 import write_int8
from mixwell.files import PathLike, check_new_file
from mixwell.models.classifier import Classifier, load_run
from mixwell.models.export import is_too_large_for_one_file, write_onnx
from mixwell.models.latency import median_seconds
from mixwell.models.onnx_file import INPUT, open_session, require_onnx_packages
from mixwell.progress import Progress
from mixwell.report.write import write_report
from mixwell.runs import RunDir, open_folder, open_model_run
from mixwell.runs.records import ModelFile
from mixwell.task.operating_points import describe_operating_points
from mixwell.text import format_latency, format_size

DEFAULT_MAX_LOSS = 0.01


class Exported(NamedTuple):
    """A file that was written, and some sentences on its size, its latency and what it loses."""

    path: Path
    summary: str


def export(
    run: PathLike,
    out: PathLike | None = None,
    *,
    model: Any = None,
    operating_point: str | Sequence[str] | None = None,
    int8: bool = False,
    max_loss: float | None = None,
    data: Any = None,
    unlabeled: PathLike | None = None,
    progress: bool = True,
) -> Path:
    """Export a run's model to ONNX. The file is written only if ONNX Runtime gives the same results as torch.

    Its input, `images`, is float32 `(N, 3, H, W)` RGB in [0, 1]. Its outputs are `logits` and calibrated
    `probabilities`. Its metadata holds `classes`, `preprocess`, `task`, `priors`, `decision_weights`, `thresholds` and
    `license` as JSON. Weights of about 2 GB or more go into a second file, `<out>.data`.

    Args:
        run: A run's folder, or a comparison's for its recommended model.
        out: A new file. By default `model.onnx`, or `model-int8.onnx`, in the run's folder, and the report then
            gives its size and latency.
        model: Your own network, as for `load`.
        operating_point: Decide at a threshold that gives a class a recall, specificity or precision on the run's
            validation images, such as "defect:recall=0.95". By default the run's own rule applies.
        int8: Quantise the weights and the activations to 8 bits, with ranges from the run's training images.
        max_loss: The most accuracy that int8 may lose, as a fraction. By default 0.01, which is one point.
            Sensitive layers stay in float32 to keep well under it, and if that is not enough, no file is written.
        data: For int8, the run's data, if it has moved or was a Python object.
        unlabeled: For int8, a folder of more images on which to compare the file with the float model. By default,
            the one that the run was taught on.
        progress: Print progress, the file's size and latency, and what it loses, to standard error.

    Returns:
        The path of the file.
    """
    log = Progress(progress)
    exported = export_run(
        run,
        out,
        model=model,
        operating_point=operating_point,
        int8=int8,
        max_loss=max_loss,
        data=data,
        unlabeled=unlabeled,
        progress=log,
    )
    log.log(exported.summary)
    return exported.path


def export_run(
    run: PathLike,
    out: PathLike | None,
    *,
    model: Any,
    operating_point: str | Sequence[str] | None,
    int8: bool,
    max_loss: float | None,
    data: Any,
    unlabeled: PathLike | None,
    progress: Progress,
) -> Exported:
    """Do what `export` does, and leave it to the caller to print the summary."""
    require_onnx_packages()
    if not checks.flag("int8", int8) and any(argument is not None for argument in (max_loss, data, unlabeled)):
        raise ValueError("max_loss, data and unlabeled apply only to int8: pass --int8 (int8=True) too")
    max_loss = DEFAULT_MAX_LOSS if max_loss is None else checks.number("max_loss", max_loss, 0)
    if max_loss >= 1:
        raise ValueError(f"max_loss is a fraction, such as 0.02 for two points, got {max_loss:g}")
    run_dir = open_model_run(run)
    path = run_dir.onnx_path(int8=int8) if out is None else Path(out)
    if out is not None:
        check_new_file(path)
    classifier = load_run(run_dir.path, model).at_operating_point(operating_point)
    if int8 and is_too_large_for_one_file(classifier):
        raise ValueError("int8 needs a model whose weights fit in one ONNX file, which holds under 2 GB")

    with (
        tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder,
        tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as scratch,
    ):
        written = Path(folder, path.name)
        if int8:
            unlabeled = None if unlabeled is None else os.fspath(unlabeled)
            images = find_export_images(run_dir, data, unlabeled, Runtime(progress=progress))
            float_file = Path(scratch, "float.onnx")
            write_onnx(classifier, float_file)
            note = write_int8(classifier, float_file, written, images, max_loss, progress)
            record = _measure(written, classifier, "int8", note)
            comparison = _compare_with_float(record, _measure(float_file, classifier, "float32"))
        else:
            write_onnx(classifier, written)
            record = _measure(written, classifier, "float32")
            comparison = "onnxruntime gives the same logits as torch."
        for file in sorted(Path(folder).iterdir(), reverse=True):  # The weights first.
            file.replace(path.with_name(file.name))

    note = " ".join(filter(None, [record.note, describe_operating_points(classifier.operating_points)]))
    record = msgspec.structs.replace(record, note=note)
    if out is None:
        _add_to_report(run, run_dir, record)
    size, latency = format_size(record.size_bytes), format_latency(record.seconds_per_image)
    sentences = [f"Wrote {path}: {size}, and {latency} for one image on one thread.", comparison, record.note]
    return Exported(path, "\n".join(filter(None, sentences)))


def _measure(path: Path, classifier: Classifier, precision: str, note: str = "") -> ModelFile:
    session = open_session(path, threads=1)
    inputs = {INPUT: np.random.default_rng(0).random((1, 3, *classifier.input_size), np.float32)}
    weights_file = path.with_name(f"{path.name}.data")
    return ModelFile(
        name=path.name,
        runtime="ONNX Runtime",
        precision=precision,
        size_bytes=sum(file.stat().st_size for file in (path, weights_file) if file.exists()),
        seconds_per_image=median_seconds(lambda: session.run(None, inputs)),
        note=note,
    )


def _compare_with_float(int8: ModelFile, float32: ModelFile) -> str:
    size, latency = format_size(float32.size_bytes), format_latency(float32.seconds_per_image)
    sentence = f"In float32 it has {size} and takes {latency}"
    if int8.seconds_per_image >= float32.seconds_per_image:
        return f"{sentence}, so int8 is no faster on this machine."
    return f"{sentence}."


def _add_to_report(given: PathLike, run_dir: RunDir, record: ModelFile) -> None:
    run_dir.record_model_file(record)
    folder = open_folder(given)
    if folder.report_path.exists() and folder.read_gallery() is not None:  # An earlier format's page stays as it is.
        write_report(folder, folder.read_results())
