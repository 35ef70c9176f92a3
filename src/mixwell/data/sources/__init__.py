"""Sources list data. They never decide which column or folder level is the path, label, split or group.

A source is a module with the two functions of `Source`: `matches` says whether it reads the user's input, and
`list_data` returns a `Listing` of tables and image files. `mixwell.data.schema` interprets that listing.

To add a source, write one file in this package and add one line to `SOURCES`.

The other modules here are shared by the sources: `base` and `listing` define what a source takes and returns, `tree`,
`masks` and `image_files` find images on disk, `table_formats` parses tables, and `shards` sorts shards into splits.
"""

from mixwell.config import LayoutSettings
from mixwell.data.sources import datasets, digits, folder, hub, parquet, table_file, webdataset
from mixwell.data.sources.base import DataInput, Source
from mixwell.data.sources.listing import Listing

SOURCES: list[Source] = [
    datasets,
    parquet,
    webdataset,
    folder,
    table_file,
    digits,
    hub,
]
"""Every source. The first one that matches the input lists it."""


def list_data(data: DataInput, layout: LayoutSettings) -> Listing:
    """List what the user gave as data, with the first source that matches it."""
    for source in SOURCES:
        if source.matches(data):
            return source.list_data(data, layout)
    if data.is_file:
        raise ValueError(
            f"{data.name} is not a folder, a table (CSV, TSV or JSON lines), a Parquet file or a WebDataset shard. "
            "If it is an archive, unpack it first."
        )
    raise ValueError(
        f"There is no file or folder {data.name!r}. To read from the Hugging Face hub, give a name like 'owner/name'."
    )
