"""What an exported file says about itself in its metadata, and the sessions that run it."""

import base64
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import Struct
from torch import Tensor

from mixwell.checks import Array
from mixwell.data.seen import SeenImages
from mixwell.runs.data_records import Input
from mixwell.runs.records import ClassPriors
from mixwell.runs.scores import Protocol
from mixwell.task import MULTICLASS, TASKS

INPUT, LOGITS, PROBABILITIES = "images", "logits", "probabilities"
_DIGEST_BYTES = 8


class Provenance(Struct, frozen=True, kw_only=True):
    """What `evaluate` and `predict` need of the run besides its network.

    It has no perceptual hashes and no groups, since those would give away what the training images show.

    Attributes:
        temperature: The temperature that is inside `probabilities`, or None if none was fitted.
        class_priors: How the probabilities and decisions allow for how common each class is.
        training_shares: Each class's share of the training images, if the run records it.
        protocol: What the training resembles, and which priors the probabilities assume.
        seen: The hashes of the pixels of the images that the model was trained or tuned on, in Base64.
        test: The same for the run's test images.
    """

    temperature: float | None
    class_priors: ClassPriors | None
    training_shares: list[float] | None
    protocol: Protocol
    seen: str
    test: str

    @property
    def seen_images(self) -> SeenImages:
        """The images that must not be scored."""
        return SeenImages(_unpack_digests(self.seen), test_digests=_unpack_digests(self.test))


class Metadata(Struct, frozen=True, kw_only=True):
    """The metadata of an export, each field as JSON. docs/shipping.md describes it. Earlier exports lack some."""

    classes: list[str]
    preprocess: Input
    task: str = MULTICLASS.name
    priors: str | None = None
    decision_weights: list[float] | None = None
    thresholds: list[float] | None = None
    license: str | None = None
    mixwell: Provenance | None = None

    def to_properties(self) -> dict[str, str]:
        """Return the fields as ONNX stores them."""
        return {name: json.dumps(value) for name, value in msgspec.to_builtins(self).items()}

    @classmethod
    def of_session(cls, session: Any, path: Path) -> Self:
        """Read the metadata. Raise unless the session's file is one of our exports."""
        problem = f"{path} is an ONNX model, but not one that mixwell export wrote"
        inputs = [value.name for value in session.get_inputs()]
        outputs = {value.name for value in session.get_outputs()}
        if inputs != [INPUT] or not outputs >= {LOGITS, PROBABILITIES}:
            raise ValueError(f"{problem}: it must take {INPUT!r}, and give {LOGITS!r} and {PROBABILITIES!r}")
        properties = session.get_modelmeta().custom_metadata_map
        try:
            fields = {name: json.loads(properties[name]) for name in cls.__struct_fields__ if name in properties}
            metadata = msgspec.convert(fields, cls)
        except (json.JSONDecodeError, msgspec.ValidationError) as error:
            raise ValueError(f"{problem}: its metadata does not give its classes and its input ({error})") from error
        if metadata.task not in TASKS:
            raise ValueError(f"{path} is for the task {metadata.task!r}, which this release lacks: upgrade mixwell")
        return metadata


def require_onnx_packages() -> None:
    """Raise unless the `export` extra is installed."""
    try:
        import onnxruntime  # noqa: F401
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise ValueError(
            'ONNX files need the ONNX packages: install mixwell with its extra, pip install ".[export]"'
        ) from error


def open_session(path: Path, threads: int) -> Any:
    """Open a file on the CPU, with ONNX Runtime's default optimisations."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors share no base class.
        reason = " ".join(str(error).split())[:300]
        raise ValueError(f"{path} is neither a run's folder nor an ONNX model that can be run: {reason}") from error


def to_input(images: Tensor) -> Array:
    """Return a uint8 batch as a file's input."""
    return (images / 255).contiguous().numpy()


def pack_digests(digests: Collection[str]) -> str:
    """Return the digests of some images in the form that `Provenance` holds."""
    return base64.b64encode(bytes.fromhex("".join(sorted(digests)))).decode()


def _unpack_digests(text: str) -> frozenset[str]:
    return frozenset(base64.b64decode(text).hex(" ", _DIGEST_BYTES).split())
