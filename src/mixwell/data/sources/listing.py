"""What every source gives, and what the user may say about how to read one."""

import shlex
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mixwell.config import LayoutSettings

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


def suggest_command(layout: LayoutSettings, data: object, **more: object) -> str:
    """Return a command that reads `data` with these settings and some `more`, for an error to suggest."""
    return shlex.join(["mixwell", "check", str(data), *layout.replace(**more).to_flags()])
