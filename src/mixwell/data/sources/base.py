"""The interface of a source, and the input that it is offered."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from mixwell.config import LayoutSettings
from mixwell.data.sources.listing import Listing
from mixwell.data.sources.tree import walk

DEFAULT_DATA = "digits"


class DataInput:
    """What the user gave as data. All sources share one instance, so a folder is walked only once.

    Attributes:
        value: A path, a name or a Python object. None has been replaced by the name of the default data.
        in_python: Whether the value is a Python object rather than a path or a name.
    """

    def __init__(self, given: Any) -> None:
        self.value = DEFAULT_DATA if given is None else given
        self.in_python = not isinstance(self.value, str | os.PathLike)

    @property
    def name(self) -> str:
        """The path or name as it was typed, or the name of a Dataset's type."""
        if not self.in_python:
            return os.fspath(self.value)
        if isinstance(self.value, Mapping):
            return type(next(iter(self.value.values()), None)).__name__
        return type(self.value).__name__

    @property
    def path(self) -> Path:
        """The name as a path, which need not exist."""
        return Path(self.name).expanduser()

    @property
    def is_file(self) -> bool:
        """Whether the input names an existing file."""
        return not self.in_python and self.path.is_file()

    @property
    def is_folder(self) -> bool:
        """Whether the input names an existing folder."""
        return not self.in_python and self.path.is_dir()

    @functools.cached_property
    def files(self) -> list[Path]:
        """The files in the folder at any depth, or an empty list if the input is not a folder."""
        return walk(self.path) if self.is_folder else []


class Source(Protocol):
    """The functions that the module of a source defines."""

    def matches(self, data: DataInput) -> bool:
        """Return whether this source reads the input."""

    def list_data(self, data: DataInput, layout: LayoutSettings) -> Listing:
        """List the input. Of the `layout`, a source uses only the settings that say which files to list."""
