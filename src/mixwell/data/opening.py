"""From whatever the user names as data to splits that share one list of classes."""

import dataclasses
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mixwell.data.images import is_picture
from mixwell.data.index import SPLITS, Data, split_named
from mixwell.data.sources.datasets import HUB_NAMES, read_dataset, read_digits, read_hub
from mixwell.data.sources.folders import read_folders, walk
from mixwell.data.sources.parquet import by_split, read_parquet
from mixwell.data.sources.table import read_table


def open_data(source: Any) -> Data:
    """A folder, CSV or Parquet file; "digits" or None; a name on the hub; a Dataset, or a dict of them by split."""
    if source is None or isinstance(source, str | os.PathLike):
        data = _open_named("digits" if source is None else source)
    else:
        given = source if isinstance(source, Mapping) else {"train": source}
        splits = {split_named(str(key)) or "": read_dataset(dataset) for key, dataset in given.items()}
        if "" in splits or len(splits) != len(given) or not splits:
            raise ValueError(f"a dict of Datasets has the keys train, val and test, got {list(given)}")
        data = Data(name_of_data(source), splits)
    return _aligned(data)


def name_of_data(source: Any) -> str:
    """What `open_data` will call it."""
    if source is None or isinstance(source, str | os.PathLike):
        return os.fspath("digits" if source is None else source)
    return type(next(iter(source.values()), None) if isinstance(source, Mapping) else source).__name__


def _open_named(source: str | os.PathLike[str]) -> Data:
    name = os.fspath(source)
    path = Path(name).expanduser()
    if path.is_dir():
        tables = [file for file in walk(path) if file.suffix.lower() == ".parquet"]
        pictures = (file for file in walk(path) if file.parent != path and is_picture(file))
        if tables and (any(by_split(tables, path)) or not any(pictures)):
            return read_parquet(tables, path, name)
        return read_folders(path)
    if path.is_file():
        if path.suffix.lower() == ".parquet":
            return read_parquet([path], path.parent, name)
        if path.suffix.lower() in (".csv", ".tsv", ".txt"):
            return read_table(path)
        raise ValueError(f"{name} is not a folder, a CSV file or a Parquet file. Unpack an archive first")
    if name == "digits":
        return read_digits()
    # A mistyped path must not be sent to the hub as a name.
    looks_remote = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not path.parent.exists()
    if isinstance(source, str) and (name in HUB_NAMES or (looks_remote and path.suffix not in (".csv", ".parquet"))):
        return read_hub(name)
    raise ValueError(f"there is no file or folder {name!r}. On the Hugging Face hub, names are such as 'owner/name'")


def _aligned(data: Data) -> Data:
    """Give all splits the first one's classes, matched by name."""
    splits = {name: data.splits[name] for name in SPLITS if name in data.splits}
    first, *rest = splits
    classes = splits[first].classes
    for name in rest:
        own = splits[name].classes
        if classes is None or own is None or own == classes:
            if classes is not None and splits[name].labels.max() >= len(classes):
                raise ValueError(f"the {name} split has labels beyond the {len(classes)} classes of {first}")
            splits[name] = dataclasses.replace(splits[name], classes=classes)
        else:
            index = {label: k for k, label in enumerate(classes)}
            splits[name] = splits[name].relabelled(index, classes, f"unlike {name}, the {first} split")
    return dataclasses.replace(data, splits=splits)
