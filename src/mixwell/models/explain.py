"""Heat maps for a run's model, on images of any size."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mixwell import checks
from mixwell.data.decode import read_rgb
from mixwell.data.preprocessing import Box, Preprocessing
from mixwell.data.words import to_nfc
from mixwell.devices import choose_device
from mixwell.evaluation.predictor import Predictor
from mixwell.files import PathLike
from mixwell.models.classifier import Classifier
from mixwell.models.heat_maps import BATCH_SIZE, heat_maps, scale_to_peak
from mixwell.models.inputs import GivenImage, list_images
from mixwell.models.lookup import load
from mixwell.models.onnx_classifier import OnnxClassifier


class Explanation(NamedTuple):
    """One image as it was given and upright in RGB, its `(H, W)` map at that size, and the class that is explained."""

    given: GivenImage
    image: Image.Image
    heat_map: Tensor
    class_index: int


def explain(
    run: PathLike | Classifier,
    images: Any,
    *,
    model: Any = None,
    classes: str | Sequence[str] | None = None,
    batch_size: int | None = None,
    device: str | None = None,
) -> Tensor:
    """Show where in each image a run's model finds its evidence for a class.

    Args:
        run: A run's folder, a comparison's for its recommended model, or what `load` returned for one.
        images: A file, a folder, a PIL image, an HWC array, a CHW tensor, a batch, or a list of those.
        model: Your own network, as for `load`.
        classes: The name of the class to explain in all images, or a name for each. By default, the predicted class,
            or the most probable label of a multi-label model.
        batch_size: The most images in one pass, by default 4. It does not change the maps.
        device: The device on which to load a folder's model. By default, CUDA or MPS where present.

    Returns:
        `(N, H, W)` float32 maps in [0, 1] on the CPU, each scaled to a peak of 1. A map covers the whole upright image,
        and is 0 where the model's crop left the image out. If all the images have one size, the maps have that size.
        Otherwise they have the model's input size, and resizing a map to its image aligns the two.
    """
    listed = list_images(images)
    classifier = run if isinstance(run, Classifier) else load(run, model=model).to(choose_device(device))
    check_explainable(classifier)
    preprocessing = classifier.preprocessing
    input_maps, sizes = [], []
    for given, input_map, _ in _explain_inputs(classifier, listed, classes, batch_size):
        image, _ = read_rgb(given.image, preprocessing.decode_options)
        input_maps.append(input_map)
        sizes.append((image.height, image.width))
    shape = sizes[0] if len(set(sizes)) == 1 else classifier.input_size
    maps = torch.empty(len(listed), *shape, dtype=torch.float32, device="cpu")
    for index, (input_map, size) in enumerate(zip(input_maps, sizes, strict=True)):
        maps[index] = _cover_image(input_map, preprocessing, size, shape)
    return maps


def iterate_explanations(
    classifier: Classifier,
    images: Sequence[GivenImage],
    *,
    classes: str | Sequence[str] | None = None,
    batch_size: int | None = None,
) -> Iterator[Explanation]:
    """Explain images in order, with only one at a time decoded at its full size. The options are those of `explain`."""
    check_explainable(classifier)
    preprocessing = classifier.preprocessing
    for given, input_map, class_index in _explain_inputs(classifier, images, classes, batch_size):
        image, _ = read_rgb(given.image, preprocessing.decode_options)
        size = image.height, image.width
        yield Explanation(given, image, _cover_image(input_map, preprocessing, size, size), class_index)


def check_explainable(classifier: Classifier) -> None:
    """Raise if the model is an exported file."""
    if isinstance(classifier, OnnxClassifier):
        raise ValueError(
            "heat maps need gradients, which an exported file does not have: give the folder of the run that it was "
            "exported from"
        )


def _explain_inputs(
    classifier: Classifier, images: Sequence[GivenImage], classes: str | Sequence[str] | None, batch_size: int | None
) -> Iterator[tuple[GivenImage, Tensor, int]]:
    """Yield each image, the map over the network's input, and the class that it is for."""
    batch_size = BATCH_SIZE if batch_size is None else checks.integer("batch_size", batch_size, 1)
    requested = None if classes is None else _class_indices(classifier, classes, len(images))
    exclusive = not classifier.task.is_multi_label
    for start in range(0, len(images), batch_size):
        rows = slice(start, start + batch_size)
        pixels = torch.stack([classifier.preprocessing(given.image) for given in images[rows]])
        indices = _predicted_classes(classifier, pixels) if requested is None else requested[rows]
        maps = heat_maps(classifier, pixels / 255, indices, exclusive=exclusive, batch_size=batch_size)
        yield from zip(images[rows], maps, indices.tolist(), strict=True)


def _predicted_classes(classifier: Classifier, pixels: Tensor) -> Tensor:
    """Return the `(N,)` classes that `predict` gives first for uint8 inputs, or the most probable if it gives none."""
    logits = Predictor(classifier, None, None, classifier.mean.device, classifier.task)(pixels).double()
    indices = []
    for row, label in zip(logits.tolist(), classifier.decide(logits), strict=True):
        indices.append(max(classifier.task.class_indices(label) or range(len(row)), key=row.__getitem__))
    return torch.tensor(indices)


def _class_indices(classifier: Classifier, classes: str | Sequence[str], num_images: int) -> Tensor:
    """Return the `(N,)` indices of one class name for all images, or of a name for each."""
    is_one_class = isinstance(classes, str) or not isinstance(classes, Iterable)
    names = [classes] * num_images if is_one_class else list(classes)
    if len(names) != num_images:
        raise ValueError(f"classes must be one name, or a name for each of the {num_images} images, got {len(names)}")
    known = {to_nfc(name): index for name, index in classifier.class_index.items()}
    indices = []
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"classes must be names such as {classifier.classes[0]!r}, got {name!r}")
        if to_nfc(name) not in known:
            raise ValueError(f"the model has no class {name!r}.{checks.did_you_mean(name, known)}")
        indices.append(known[to_nfc(name)])
    return torch.tensor(indices)


def _cover_image(
    input_map: Tensor, preprocessing: Preprocessing, image_size: tuple[int, int], shape: tuple[int, int]
) -> Tensor:
    """Turn a map over the network's input into one of this `shape` over the whole image. Sizes are (height, width)."""
    height, width = shape
    extent = _image_edges(preprocessing, *image_size)
    covering = Image.fromarray(input_map.numpy()).transform(
        (width, height), Image.Transform.EXTENT, extent, Image.Resampling.BILINEAR
    )
    return scale_to_peak(torch.from_numpy(np.array(covering)))


def _image_edges(preprocessing: Preprocessing, height: int, width: int) -> Box:
    """Return where an image's edges lie in the pixels of the network's input: outside if cropped, inside if padded."""
    input_height, input_width = preprocessing.shape
    if preprocessing.sees_whole(height, width):
        return 0, 0, input_width, input_height
    scaled_side = math.floor(max(preprocessing.shape) / preprocessing.crop)
    edges = []
    for length in (width, height):
        if preprocessing.mode == "squash":
            scaled_length = scaled_side
        elif preprocessing.mode == "border":
            scaled_length = max(round(length * scaled_side / max(height, width)), 1)
        else:
            scaled_length = length * scaled_side // min(height, width)
        excess = scaled_length - input_height
        start = -round(excess / 2) if excess >= 0 else -excess // 2
        edges.append((start, start + scaled_length))
    (left, right), (top, bottom) = edges
    return left, top, right, bottom
