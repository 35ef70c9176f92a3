"""What the classes of settings share."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

from msgspec import Meta

from mixwell.text import split_commas

Count = Annotated[int, Meta(ge=1)]
Whole = Annotated[int, Meta(ge=0)]
Positive = Annotated[float, Meta(gt=0)]
Fraction = Annotated[float, Meta(ge=0, lt=1)]


def normalise_names(names: Any) -> Any:
    """Read a string of names with commas as a list."""
    return split_commas(names) if isinstance(names, str) else names


@dataclass(frozen=True, kw_only=True)
class BaseSettings:
    """A frozen record of settings."""

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        """Take this class's fields from `values`, and ignore the other keys."""
        names = [field.name for field in dataclasses.fields(cls)]
        return cls(**{name: values[name] for name in names if values.get(name) is not None})

    def to_dict(self) -> dict[str, Any]:
        """Return the fields by name."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed. They are not checked."""
        return dataclasses.replace(self, **changes)
