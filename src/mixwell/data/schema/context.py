"""What the interpretation of a table needs to know about the data around it."""

import os
from typing import NamedTuple

from mixwell.config import LayoutSettings
from mixwell.data.layout import suggest_command
from mixwell.data.sources.image_files import ImageFiles
from mixwell.data.sources.listing import Table
from mixwell.text import quote_some


class DatasetContext(NamedTuple):
    """The image files of a data set, and the settings that the user gave for it."""

    files: ImageFiles
    layout: LayoutSettings

    def suggest(self, **changes: object) -> str:
        """Return a command that reads the data with some settings changed."""
        return suggest_command(self.layout, self.files.data_path, **changes)

    def table_error(self, table: Table, problem: str, **changes: object) -> ValueError:
        """Return an error that states a problem, lists what was found, and ends with a command to try."""
        found = f"Its columns are {quote_some(table.column_names, 12)}"
        folders = dict.fromkeys(path.parent for path in self.files.paths)
        if folders:
            names = [os.path.relpath(folder, table.file.parent) for folder in folders]
            found += f", and there are images in {quote_some(names)}"
        return ValueError(f"{problem} {found}. Try: {self.suggest(**changes)}")
