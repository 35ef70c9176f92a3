"""What a run folder records about its data."""

from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import astuple

from mixwell.config import LayoutSettings, Size, shape_of


class Input(Struct, frozen=True):
    """How an image becomes the network's input. `Preprocessing` and `DecodeOptions` describe the fields."""

    size: Size
    crop: float = 1.0
    interpolation: str = "bicubic"
    whole_from: float | None = None
    white: int = 65535
    color_managed: bool = True
    mode: Literal["center", "squash", "border"] = "center"
    fill: list[int] | None = None
    adaptive_background: bool = True

    @property
    def shape(self) -> tuple[int, int]:
        """The height and the width."""
        return shape_of(self.size)


class Schema(Struct, frozen=True, kw_only=True):
    """Which column or folder level of the data holds the path, the label, the split and the group.

    Attributes:
        layout: The settings that read the data in this way, with nothing left to infer.
        labels: Where the labels come from, in words.
        splits: Where the data's own splits come from, in words.
        groups: Where the groups come from, in words.
    """

    layout: LayoutSettings = field(default_factory=LayoutSettings)
    labels: str
    splits: str = ""
    groups: str = ""


class DataSummary(Struct, frozen=True, kw_only=True):
    """The data as it was split.

    Attributes:
        name: The path or name that the user gave, or the type of a Dataset.
        fingerprint: A hash of every image, label and split, in order.
        classes: The class names, in the order of the logits.
        counts: The number of images in each split.
        skipped: The number of unreadable images that were left out.
        notes: What the user should know about the data.
        problems: What is wrong with it, each in a few words. Folders before format 7 do not record that.
        source_fingerprint: A hash of the data as it was listed, before it was split.
        understood: How the data was read, in words under a few headings.
        schema: How the data was read. Folders before format 4 do not record it.
        task: The name of the kind of label.
        in_python: Whether the data was given as a Python object, so that no command can name it.
    """

    name: str
    fingerprint: str
    classes: list[str]
    counts: dict[str, int]
    skipped: int
    notes: list[str]
    problems: list[str] | None = None
    source_fingerprint: str | None = None
    understood: dict[str, str] = {}
    schema: Schema | None = None
    task: str = "multiclass"
    in_python: bool = False


class SplitRecord(Struct, frozen=True):
    """The images of one split, in order.

    Attributes:
        names: Where each image came from.
        digests: A hash of each image's pixels.
        clusters: A number that images share if they had to stay in one split.
        labels: Each image's label, in the form that its task encodes. Folders before format 4 do not record them.
        folds: Each image's fold, counted from 0, if the split is cross-validated.
    """

    names: list[str]
    digests: list[str]
    clusters: list[int] | None = None
    labels: list[Any] | None = None
    folds: list[int] | None = None

    def __add__(self, other: "SplitRecord") -> "SplitRecord":
        """Return the images of both splits. A property that either lacks is left out."""
        pairs = zip(astuple(self), astuple(other), strict=True)
        columns: list[Any] = [None if first is None or second is None else first + second for first, second in pairs]
        return SplitRecord(*columns)
