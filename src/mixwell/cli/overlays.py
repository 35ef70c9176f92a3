"""Write a heat map over each image, for `mixwell predict --explain`."""

import io
import os
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from mixwell.files import write_bytes
from mixwell.models.classifier import Classifier
from mixwell.models.explain import check_explainable, iterate_explanations
from mixwell.models.inputs import GivenImage
from mixwell.models.predict import Prediction
from mixwell.progress import Progress
from mixwell.report.overlay import overlay
from mixwell.runs.keys import folder_name
from mixwell.text import count_of

_MIN_SIDE, _MAX_SIDE = 256, 1024


def check_overlay_folder(classifier: Classifier, folder: Path) -> None:
    """Raise unless this model's heat maps can be written there, with nothing overwritten."""
    check_explainable(classifier)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ValueError(f"--explain must name a new or empty folder, and {folder} is neither")


def write_overlays(classifier: Classifier, predictions: Sequence[Prediction], folder: Path, progress: Progress) -> None:
    """Write `<file>.<class>.jpg` for each predicted class, in the images' own tree of folders.

    An image with no predicted label gets the map of its most probable one.
    """
    wanted = [
        (Path(os.path.abspath(prediction.path or "")), label)  # noqa: PTH100 (links keep their own names)
        for prediction in predictions
        for label in prediction.labels or list(prediction.probabilities)[:1]
    ]
    if not wanted:
        return
    root = os.path.commonpath([path.parent for path, _ in wanted])
    images = [GivenImage(str(path), str(path)) for path, _ in wanted]
    explanations = iterate_explanations(classifier, images, classes=[label for _, label in wanted])
    with progress.bar("Drawing heat maps", len(wanted)) as advance:
        for (path, label), explanation in zip(wanted, explanations, strict=True):
            image, content = explanation.image, io.BytesIO()
            scale = min(max(max(image.size), _MIN_SIDE), _MAX_SIDE) / max(image.size)
            size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
            overlay(image.resize(size, Image.Resampling.BICUBIC), explanation.heat_map).save(
                content, "JPEG", quality=90
            )
            file = folder / path.parent.relative_to(root) / f"{path.name}.{folder_name(label)}.jpg"
            file.parent.mkdir(parents=True, exist_ok=True)
            write_bytes(file, content.getvalue())
            advance(1)
    progress.log(f"Wrote {count_of(len(wanted), 'heat map')} to {folder}.")
