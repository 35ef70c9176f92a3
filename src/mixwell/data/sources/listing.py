"""What every source gives, and what the user may say about how to read one."""

import shlex
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

NONE = "none"
"""As the value of a setting that names a table or a column: there is none."""


class Sample(NamedTuple):
    """`image` is a path, encoded bytes or pixels, or a function that fetches one. `name` says where it came from.

    `label` is a class's name, or its index where classes have no names. Samples of one `group` stay in one split.
    """

    image: Any
    name: str
    label: str | int
    split: str | None = None
    group: str | None = None


@dataclass
class Listing:
    """A source's samples, and in words where their labels, splits and groups came from.

    `classes` gives the order of the classes, if the source has one. `defaults` are settings that suit this data.
    """

    name: str
    samples: list[Sample]
    labels_from: str
    splits_from: str = ""
    groups_from: str = ""
    classes: list[str] | None = None
    notes: list[str] = field(default_factory=list)
    defaults: dict[str, Any] = field(default_factory=dict)


class Layout(NamedTuple):
    """The settings that say how data is laid out. What is None is worked out from the data."""

    table: str | None = None
    images: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    class_level: int | None = None
    keep_masks: bool | None = None

    @classmethod
    def of(cls, settings: object) -> Self:
        """From the fields of the same names."""
        return cls(*(getattr(settings, name) for name in cls._fields))

    def over(self, usual: "Layout") -> "Layout":
        """With `usual` wherever this leaves the choice open."""
        return Layout._make(old if new is None else new for old, new in zip(usual, self, strict=True))

    def command(self, data: object, **more: object) -> str:
        """A command that reads `data` with these settings and some `more`, for an error to suggest."""
        words = ["mixwell", "check", str(data)]
        for name, value in (self._asdict() | more).items():
            if value not in (None, False):
                words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
        return shlex.join(words)
