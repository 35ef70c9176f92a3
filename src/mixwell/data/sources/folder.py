"""The source for a folder tree of image files, with any tables that lie among them."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from mixwell.config import LayoutSettings
from mixwell.data.layout import NONE, find_path, require_path, split_names
from mixwell.data.sources.base import DataInput
from mixwell.data.sources.image_files import ImageFiles
from mixwell.data.sources.listing import Listing
from mixwell.data.sources.table_formats import METADATA_STEM, TABLE_SUFFIXES, read_table
from mixwell.text import count_of

MAX_TABLES_PER_FOLDER = 50
"""More files of one type in a folder are one for each image, such as captions or boxes, and are not read as tables."""


def matches(data: DataInput) -> bool:
    """Return whether the input is a folder."""
    return data.is_folder


def list_data(data: DataInput, layout: LayoutSettings) -> Listing:
    """List the images, and the tables that the `table` setting names or else all that may name images."""
    images = ImageFiles(data.path, layout, data.files)
    if layout.table is None:
        images.table_files = _find_table_files(images.other_files)
    else:
        images.table_files = _named_table_files(layout.table, data.path)
    is_explicit = layout.table is not None and len(images.table_files) == 1
    tables = []
    for file in images.table_files:
        try:
            table = read_table(file, images, is_explicit=is_explicit)
        except ValueError:
            if layout.table is not None or images.are_mentioned_in(file):
                raise
            continue  # The file has nothing to do with the images.
        if table is not None:
            tables.append(table)
    notes = []
    if images.masks:
        notes.append(
            f"Left out {count_of(len(images.masks), 'segmentation mask')}, such as {min(images.masks)}. "
            "Pass --keep-masks to keep them."
        )
    return Listing(name=str(data.path), tables=tables, files=images, notes=notes)


def _named_table_files(setting: str, folder: Path) -> list[Path]:
    if setting == NONE:
        return []
    names = [setting] if find_path(setting, folder) else split_names(setting)
    return [require_path(name, folder, "table") for name in names]


def _find_table_files(files: Sequence[Path]) -> list[Path]:
    candidates = list(filter(_may_be_table, files))
    counts = Counter((file.parent, file.suffix) for file in candidates)
    return [file for file in candidates if counts[file.parent, file.suffix] <= MAX_TABLES_PER_FOLDER]


def _may_be_table(file: Path) -> bool:
    if file.suffix.lower() == ".parquet":
        return file.stem == METADATA_STEM
    return file.suffix.lower() in TABLE_SUFFIXES and "submission" not in file.stem.lower()
