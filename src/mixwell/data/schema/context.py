"""What the interpretation of a table or a folder needs to know about the data around it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from mixwell.config import LayoutSettings
from mixwell.data.layout import join_names
from mixwell.data.questions import Answer
from mixwell.data.sources.image_files import ImageFiles


class DatasetContext(NamedTuple):
    """The image files of a data set, and the settings that the user gave for it."""

    files: ImageFiles
    layout: LayoutSettings

    def setting_for(self, path: Path) -> str:
        """Return a path as a setting spells it, which is relative to the data if it lies inside it."""
        is_inside = path.is_relative_to(self.files.data_folder) and path != self.files.data_folder
        return path.relative_to(self.files.data_folder).as_posix() if is_inside else str(path)

    def only(self, folder: Path, condition: str, **changes: Any) -> Answer:
        """Return the answer that reads only the images in one folder."""
        if self.files.images_folder or self.layout.exclude:  # The paths in these settings are relative to the data.
            return Answer(condition, {"images": self.setting_for(folder), **changes})
        return Answer(condition, changes, data=folder)

    def without(self, paths: Iterable[Path], condition: str, **changes: Any) -> Answer:
        """Return the answer that leaves out some more folders or files."""
        names = [self.setting_for(path) for path in (*self.files.excluded, *paths)]
        return Answer(condition, {"exclude": join_names(names) if names else None, **changes})
