"""The source for the 1,797 handwritten digits that ship with scikit-learn."""

import torch
from torch.nn.functional import interpolate

from mixwell.config import LayoutSettings
from mixwell.data.sources.base import DataInput
from mixwell.data.sources.listing import Column, ColumnType, Listing, Table

_NAME = "digits"
_SIDE = 32
_MAX_VALUE = 16


def matches(data: DataInput) -> bool:
    """Return whether the input is the name of the digits."""
    return not data.in_python and data.name == _NAME and not data.is_file


def list_data(data: DataInput, layout: LayoutSettings) -> Listing:
    """List the digits, enlarged from 8 to 32 px."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    enlarged = interpolate(torch.from_numpy(digits.images)[:, None] * (255 / _MAX_VALUE), size=_SIDE, mode="bilinear")
    # Each has its own memory, since pickling a view stores all that it is a view of.
    images = [image.clone().expand(3, -1, -1) for image in enlarged.round().to(torch.uint8)]
    columns = [
        Column("image", images, ColumnType.IMAGE),
        Column("label", [str(label) for label in digits.target], ColumnType.TEXT),
    ]
    table = Table(name=_NAME, columns=columns, num_rows=len(images), locate=lambda row: f"digit {row}")
    return Listing(
        name=_NAME, tables=[table], defaults={"epochs": 5}, label_origin="scikit-learn", has_named_columns=False
    )
