"""The settings that say how the data is laid out."""

import functools
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta

from mixwell.config.base import BaseSettings, Count, normalise_names
from mixwell.config.declaration import Section, declared_in, setting

# The fingerprint of the data covers what these settings change.
_layout = functools.partial(setting, Section.DATA, changes_result=False)


@dataclass(frozen=True, kw_only=True)
class LayoutSettings(BaseSettings):
    """What the user says about the layout of the data. The schema step infers whatever is None."""

    table: str | None = _layout(
        "The table of labels to read in a folder, or 'none' to take the labels from folder names.",
        None,
        metavar="FILE",
    )
    images: str | None = _layout("The folder that holds the images which the table names.", None, metavar="DIR")
    path_column: str | None = _layout("The column that holds the images or their paths.", None, metavar="NAME")
    label_column: str | None = _layout("The column that holds the labels.", None, metavar="NAME")
    split_column: str | None = _layout("The column that holds train, val and test, or 'none'.", None, metavar="NAME")
    group_column: str | None = _layout(
        "The column of patients, videos or other groups whose images must stay in one split; 'outer-folders' for "
        "the folders above the classes; or 'none'.",
        None,
        metavar="NAME",
    )
    class_level: Count | None = _layout(
        "The folder level that names the classes: 1 for the outer folders, 2 for those inside them.", None
    )
    label_pattern: str | None = _layout(
        "Take the labels from file names: a regular expression whose one group is the class, such as `^(.+)_`.",
        None,
        metavar="REGEX",
    )
    exclude: str | None = _layout(
        "Folders or files to leave out of the data, separated by commas.", None, metavar="PATHS"
    )
    keep_masks: bool = _layout("Treat files such as x_mask.png beside x.png as images too.", False)
    na_classes: list[str] = _layout(
        "Labels such as NA or null that are real classes. Otherwise they mean that the label is missing.",
        [],
        normalise=normalise_names,
        metavar="NAMES",
    )
    exact_labels: bool = _layout(
        "Make each distinct label one class, even if labels differ only in case or look like several tags.", False
    )
    multi_label: bool = _layout(
        "An image may have any number of labels, or none. By default, only if the data plainly shows that.", False
    )
    # It is here because it changes how a column of folds is read, also when a run's data is opened again.
    folds: Annotated[int, Meta(ge=2, le=100)] | None = setting(
        Section.DATA,
        "Cross-validate with this many folds, and then train on all of them. A fold column of the data gives the "
        "folds. Otherwise they are stratified, and keep groups and near-duplicates together.",
        None,
        metavar="K",
    )

    def given(self) -> dict[str, Any]:
        """Return those of the `LAYOUT_SETTINGS` that differ from their defaults."""
        defaults = LayoutSettings().to_dict()
        return {name: getattr(self, name) for name in LAYOUT_SETTINGS if getattr(self, name) != defaults[name]}

    def to_flags(self) -> list[str]:
        """Return the command-line arguments that give these settings."""
        arguments = []
        for name, value in self.given().items():
            flag = LAYOUT_SETTINGS[name].flag
            text = ",".join(value) if isinstance(value, list) else str(value)
            if value is True:
                arguments.append(flag)
            elif text.startswith("-"):
                arguments.append(f"{flag}={text}")
            else:
                arguments += [flag, text]
        if self.folds:
            arguments += ["--folds", str(self.folds)]
        return arguments


LAYOUT_SETTINGS = {name: declared for name, declared in declared_in(LayoutSettings).items() if name != "folds"}
"""The settings that every command which reads data takes. `evaluate` takes `folds` from the run."""
