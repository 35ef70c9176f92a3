"""From whatever the user names as data to one index of samples."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mixwell.config import LayoutSettings
from mixwell.data.dataset import ImageDataset, ImageSet, index
from mixwell.data.decode import is_image_file
from mixwell.data.sources.datasets import read_datasets, read_digits
from mixwell.data.sources.folders import read_classes
from mixwell.data.sources.hub import HUB_NAMES, read_hub
from mixwell.data.sources.listing import NONE, Listing
from mixwell.data.sources.local import read_table_file, read_tree
from mixwell.data.sources.parquet import read_parquet
from mixwell.data.sources.shards import by_split, refuse_gaps
from mixwell.data.sources.tables import SUFFIXES
from mixwell.data.sources.tree import walk
from mixwell.data.sources.webdataset import read_webdataset

_SHARDS = {".parquet": read_parquet, ".tar": read_webdataset}


def open_dataset(source: Any, layout: LayoutSettings = LayoutSettings()) -> ImageDataset:  # noqa: B008 (a tuple)
    """A folder, table or shard; "digits" or None; a name on the hub; a Dataset, or a dict of them by split."""
    if source is None or isinstance(source, str | os.PathLike):
        return index(_list_named("digits" if source is None else source, layout))
    _refuse_columns(layout, "a Dataset")
    return index(read_datasets(source, dataset_name(source)))


def open_class_folders(folder: Path) -> ImageSet:
    """List `folder/<class>/**/<image>`, with nothing inferred."""
    return index(read_classes(folder)).splits["train"]


def find_image_files(folder: Path) -> list[Path]:
    """Return the image files in a folder at any depth, sorted."""
    return list(filter(is_image_file, walk(folder)))


def dataset_name(source: Any) -> str:
    """What `open_dataset` will call it."""
    if source is None or isinstance(source, str | os.PathLike):
        return os.fspath("digits" if source is None else source)
    return type(next(iter(source.values()), None) if isinstance(source, Mapping) else source).__name__


def _list_named(source: str | os.PathLike[str], layout: LayoutSettings) -> Listing:
    name = os.fspath(source)
    path = Path(name).expanduser()
    if path.is_dir():
        files = walk(path)
        for suffix, read in _SHARDS.items():
            if shards := [file for file in files if file.name.lower().endswith(suffix) and file.stem != "metadata"]:
                has_pictures = any(file.parent != path and is_image_file(file) for file in files)
                # A tar beside pictures is the archive that they came from.
                if not has_pictures or (suffix != ".tar" and any(by_split(shards, path))):
                    refuse_gaps(shards)
                    return read(shards, path, name, layout)
        return read_tree(path, files, layout)
    if path.is_file():
        if path.suffix.lower() in _SHARDS and path.stem != "metadata":
            return _SHARDS[path.suffix.lower()]([path], path.parent, name, layout)
        if path.suffix.lower() in SUFFIXES:
            return read_table_file(path, layout)
        raise ValueError(
            f"{name} is not a folder, a table (CSV, TSV or JSON lines) or a Parquet or WebDataset shard. Unpack "
            "an archive first"
        )
    if name == "digits":
        _refuse_columns(layout, "the digits")
        return read_digits()
    # A mistyped path must not be sent to the hub as a name.
    looks_remote = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+)?", name) and not path.parent.exists()
    if isinstance(source, str) and (name in HUB_NAMES or (looks_remote and path.suffix not in (*SUFFIXES, *_SHARDS))):
        return read_hub(name, layout)
    raise ValueError(f"there is no file or folder {name!r}. On the Hugging Face hub, names are such as 'owner/name'")


def _refuse_columns(layout: LayoutSettings, source: str) -> None:
    if given := [
        name for name, value in layout.to_dict().items() if name.endswith("_column") and value not in (None, NONE)
    ]:
        raise ValueError(f"{given[0]} is for a table, and there is none in {source}")
