"""From whatever the user names as data to one index of samples."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mixwell.data.images import is_picture
from mixwell.data.index import Data, index
from mixwell.data.sources.datasets import read_datasets, read_digits
from mixwell.data.sources.hub import HUB_NAMES, read_hub
from mixwell.data.sources.listing import NONE, Layout, Listing
from mixwell.data.sources.local import read_table_file, read_tree
from mixwell.data.sources.parquet import by_split, read_parquet
from mixwell.data.sources.tables import SUFFIXES
from mixwell.data.sources.tree import walk


def open_data(source: Any, layout: Layout = Layout()) -> Data:  # noqa: B008 (a tuple)
    """A folder, table or Parquet file; "digits" or None; a name on the hub; a Dataset, or a dict of them by split."""
    if source is None or isinstance(source, str | os.PathLike):
        return index(_list_named("digits" if source is None else source, layout))
    _refuse_columns(layout, "a Dataset")
    return index(read_datasets(source, name_of_data(source)))


def name_of_data(source: Any) -> str:
    """What `open_data` will call it."""
    if source is None or isinstance(source, str | os.PathLike):
        return os.fspath("digits" if source is None else source)
    return type(next(iter(source.values()), None) if isinstance(source, Mapping) else source).__name__


def _list_named(source: str | os.PathLike[str], layout: Layout) -> Listing:
    name = os.fspath(source)
    path = Path(name).expanduser()
    if path.is_dir():
        files = walk(path)
        parquet = [file for file in files if file.suffix.lower() == ".parquet" and file.stem != "metadata"]
        pictures = (file for file in files if file.parent != path and is_picture(file))
        if parquet and (any(by_split(parquet, path)) or not any(pictures)):
            return read_parquet(parquet, path, name, layout)
        return read_tree(path, files, layout)
    if path.is_file():
        if path.suffix.lower() == ".parquet":
            return read_parquet([path], path.parent, name, layout)
        if path.suffix.lower() in SUFFIXES:
            return read_table_file(path, layout)
        raise ValueError(
            f"{name} is not a folder, a table (CSV, TSV or JSON lines) or a Parquet file. Unpack an archive first"
        )
    if name == "digits":
        _refuse_columns(layout, "the digits")
        return read_digits()
    # A mistyped path must not be sent to the hub as a name.
    looks_remote = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not path.parent.exists()
    if isinstance(source, str) and (name in HUB_NAMES or (looks_remote and path.suffix not in (*SUFFIXES, ".parquet"))):
        return read_hub(name, layout)
    raise ValueError(f"there is no file or folder {name!r}. On the Hugging Face hub, names are such as 'owner/name'")


def _refuse_columns(layout: Layout, source: str) -> None:
    if given := [
        name for name, value in layout._asdict().items() if name.endswith("_column") and value not in (None, NONE)
    ]:
        raise ValueError(f"{given[0]} is for a table, and there is none in {source}")
