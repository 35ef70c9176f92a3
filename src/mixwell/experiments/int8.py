"""Find an int8 version of a model that keeps its accuracy."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mixwell.evaluation.fidelity import Fidelity, measure_fidelity
from mixwell.experiments.export_images import ExportImages
from mixwell.models.classifier import Classifier
from mixwell.models.onnx_file import INPUT, LOGITS, open_session, to_input
from mixwell.models.quantizer import Quantizer
from mixwell.progress import Progress

_MAX_BLOCKS = 12
_BATCHES_TO_RANK_BLOCKS = 2
_BATCHES_TO_SEE_A_COLLAPSE = 4
_COLLAPSE = 0.08  # A loss this far over the limit needs no more images to show it.
_COST_OF_A_FLOAT_BLOCK = 0.02  # As a share of the weights. Even a small block is slower in float32.
_AIM = 0.25  # Of the largest loss. The loss is an estimate, so some margin is worth a slightly larger file.
_FLOAT_SHARE_FOR_AIM = 0.15
_MAX_FLOAT_SHARE = 0.5  # Of the weights. With more, the file would be little smaller than the float one.


def write_int8(
    classifier: Classifier, float_file: Path, path: Path, images: ExportImages, max_loss: float, progress: Progress
) -> str:
    """Write a file that loses at most `max_loss` of accuracy, and return what it loses in words.

    All layers are tried first. Then blocks of neighbouring layers stay in float32, beginning with those whose rounding
    does the most harm for what it saves, until the loss is well under the limit or the file would grow too much.

    Args:
        classifier: The model.
        float_file: Its export in float32. Other files are written beside it.
        path: Where to write. It holds a failed attempt after an error.
        images: What to calibrate on, and what to judge by.
        max_loss: The largest loss of accuracy, as a fraction.
        progress: Where to say what is being tried.
    """
    progress.log(f"Calibrating on {len(images.calibration.images):,} training images.")
    quantizer = Quantizer(float_file, images.calibration, float_file.parent, torch.get_num_threads())
    if not quantizer.layers:
        raise ValueError("the model has no convolution or linear layer to convert to int8")

    def mean_confidence(batches: Iterable[Tensor]) -> float:
        logits = _logits(float_file, batches)
        offsets, predicted = classifier.decision_offsets, classifier.decide(logits)
        return float(classifier.task.outcomes(logits, predicted, classifier.temperature, offsets).confidence.mean())

    images = images.as_hard_as_new_images(mean_confidence)
    float_logits = _logits(float_file, images.judged_batches())

    def judge(batches: Iterable[Tensor]) -> Fidelity:
        logits = _logits(path, batches)
        original, labels = float_logits[: len(logits)], images.labels[: len(logits)]
        task, temperature = classifier.task, classifier.temperature
        return measure_fidelity(original, logits, labels, task, temperature, classifier.decision_offsets)

    def attempt(layers: Sequence[str]) -> Fidelity:
        quantizer.write(layers, path)
        fidelity = judge(itertools.islice(images.judged_batches(), _BATCHES_TO_SEE_A_COLLAPSE))
        if fidelity.loss < max_loss + _COLLAPSE:
            fidelity = judge(images.judged_batches())
        count = f"{len(layers)} of {len(quantizer.layers)} layers"
        progress.log(f"With {count} in int8, the loss is {100 * fidelity.loss:.1f} points.")
        return fidelity

    layers = list(quantizer.layers)
    best_layers, best = layers, attempt(layers)
    aim = _AIM * max_loss
    blocks = [] if best.loss <= aim else _blocks_by_harm(quantizer, images, float_logits, path, progress)
    for block in blocks:
        remaining = [layer for layer in layers if layer not in block]
        float_share = 1 - _count_weights(quantizer, remaining) / _count_weights(quantizer, quantizer.layers)
        if float_share > (_MAX_FLOAT_SHARE if best.loss > max_loss else _FLOAT_SHARE_FOR_AIM):
            continue
        layers, fidelity = remaining, attempt(remaining)
        if fidelity.loss < best.loss:
            best_layers, best = layers, fidelity
        if best.loss <= aim:
            break
    if best.loss > max_loss:
        raise ValueError(
            f"In int8, this model loses at least {100 * best.loss:.1f} points of accuracy, even with its most "
            f"sensitive layers in float32, so nothing was written. The limit is {100 * max_loss:g}. Export it without "
            "--int8, raise --max-loss, or train a small convolutional model with this run as its --teacher"
        )
    if blocks:  # Other versions have been written since the first attempt.
        quantizer.write(best_layers, path)
    return _describe(best, images, len(quantizer.layers) - len(best_layers), len(quantizer.layers))


def _describe(fidelity: Fidelity, images: ExportImages, num_float: int, num_layers: int) -> str:
    sentences = [fidelity.describe()]
    if images.training is not None and not fidelity.is_measured:
        sentences.append(
            f"{len(images.training.images):,} of those are corrupted training images. For a surer estimate, give new "
            "images with --unlabeled."
        )
    if num_float:
        sentences.append(f"{num_float} of its {num_layers} layers stay in float32.")
    return " ".join(sentences)


def _blocks_by_harm(
    quantizer: Quantizer, images: ExportImages, float_logits: Tensor, path: Path, progress: Progress
) -> list[list[str]]:
    """Convert each block alone, and sort the blocks by the squared error of the logits over their cost in float32."""
    num_blocks = min(_MAX_BLOCKS, len(quantizer.layers))
    blocks = [block.tolist() for block in np.array_split(list(quantizer.layers), num_blocks)]
    batches = list(itertools.islice(images.judged_batches(), _BATCHES_TO_RANK_BLOCKS))
    harms = []
    with progress.bar("Finding the sensitive layers", num_blocks) as advance:
        for block in blocks:
            quantizer.write(block, path)
            logits = _logits(path, batches)
            squared_error = (logits - float_logits[: len(logits)]).square().mean().nan_to_num(nan=np.inf).item()
            share = _count_weights(quantizer, block) / _count_weights(quantizer, quantizer.layers)
            harms.append(squared_error / (share + _COST_OF_A_FLOAT_BLOCK))
            advance(1)
    return [blocks[index] for index in np.argsort(harms)[::-1]]


def _count_weights(quantizer: Quantizer, layers: Iterable[str]) -> int:
    return sum(quantizer.layers[layer] for layer in layers)


def _logits(path: Path, batches: Iterable[Tensor]) -> Tensor:
    """Run the file as it was written, in a new session with the default optimisations."""
    session = open_session(path, torch.get_num_threads())
    return torch.cat([torch.from_numpy(session.run([LOGITS], {INPUT: to_input(batch)})[0]) for batch in batches])
