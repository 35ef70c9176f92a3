"""The source for one table file that names image files."""

from mixwell.config import LayoutSettings
from mixwell.data.sources.base import DataInput
from mixwell.data.sources.image_files import ImageFiles
from mixwell.data.sources.listing import Listing
from mixwell.data.sources.table_formats import TABLE_SUFFIXES, read_table


def matches(data: DataInput) -> bool:
    """Return whether the input is a file with the suffix of a table."""
    return data.is_file and data.path.suffix.lower() in TABLE_SUFFIXES


def list_data(data: DataInput, layout: LayoutSettings) -> Listing:
    """List the table, and the images that lie with it."""
    images = ImageFiles(data.path, layout)
    table = read_table(data.path, images, is_explicit=True)
    return Listing(name=str(data.path), tables=[table] if table else [], files=images)
