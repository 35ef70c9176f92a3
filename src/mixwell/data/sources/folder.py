"""The source for a folder tree of image files, with any tables that lie among them."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from mixwell.config import LayoutSettings
from mixwell.data.layout import NONE, join_names, require_paths
from mixwell.data.questions import Answer, LayoutError
from mixwell.data.sources.base import DataInput
from mixwell.data.sources.image_files import ImageFiles
from mixwell.data.sources.listing import Listing
from mixwell.data.sources.table_formats import is_named_for_labels, may_be_table, read_table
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
        images.table_files = require_paths(layout.table, data.path, "table")
    is_explicit = layout.table is not None and len(images.table_files) == 1
    tables, errors = [], {}
    for file in images.table_files:
        try:
            table = read_table(file, images, is_explicit=is_explicit)
        except ValueError as error:
            if layout.table is not None:
                raise
            if is_named_for_labels(file) or images.are_mentioned_in(file):
                errors[file] = error
            continue
        if table is not None:
            tables.append(table)
    if errors:
        answers = [_leave_out(list(errors), images, data.path)] if tables else []
        answers.append(Answer("no table holds the labels", {"table": NONE}))
        raise LayoutError(str(next(iter(errors.values()))), answers)
    notes = []
    if images.masks:
        notes.append(
            f"Left out {count_of(len(images.masks), 'segmentation mask')}, such as {min(images.masks)}. "
            "Pass --keep-masks to keep them."
        )
    return Listing(name=str(data.path), tables=tables, files=images, notes=notes)


def _leave_out(damaged: Sequence[Path], images: ImageFiles, folder: Path) -> Answer:
    left_out = [*images.excluded, *damaged]
    names = [(file.relative_to(folder) if file.is_relative_to(folder) else file).as_posix() for file in left_out]
    return Answer("the other tables are enough", {"exclude": join_names(names)})


def _find_table_files(files: Sequence[Path]) -> list[Path]:
    candidates = list(filter(may_be_table, files))
    counts = Counter((file.parent, file.suffix) for file in candidates)
    return [file for file in candidates if counts[file.parent, file.suffix] <= MAX_TABLES_PER_FOLDER]
