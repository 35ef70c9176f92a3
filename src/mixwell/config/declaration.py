"""How a setting is declared, and how a value is checked against its declaration."""

import dataclasses
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Any

import msgspec
from msgspec import inspect as types

from mixwell import checks

AUTO: Any = object()
"""The default of a setting whose value depends on the model and the data."""
_PYTHON_TYPES: dict[Any, Any] = {
    types.BoolType: bool,
    types.IntType: int,
    types.FloatType: int | float,
    types.StrType: str,
    types.LiteralType: str,
    types.ListType: list,
    types.DictType: dict,
}


class Section(StrEnum):
    """The heading under which `--help` and the reference list a setting."""

    DATA = "Data"
    MODEL = "Model"
    TRAINING = "Training"
    DISTILLATION = "Distillation"
    OPTIMIZER = "Optimizer"
    SCORING = "Scoring"
    OUTPUT = "Output"
    MACHINE = "Machine"


class Command(StrEnum):
    """The commands that take settings."""

    TRAIN = "train"
    COMPARE = "compare"


class Scope(Enum):
    """How far a stored value carries over to another model."""

    SHARED = auto()
    """Every model in a folder gets the same value."""
    SCHEDULE = auto()
    """A model that is added to a folder gets its own default. `--config` passes the value on to any model."""
    MODEL = auto()
    """The value suits one model only, and is never passed on to another."""


@dataclass(frozen=True, kw_only=True)
class Setting:
    """The declaration of one setting.

    Attributes:
        help: What the setting does. `{methods}`, `{groups}`, `{networks}` and `{recipes}` stand for lists of names.
        python_help: What else the keyword accepts, which `--help` leaves out.
        section: The heading under which it is listed.
        scope: How far a stored value carries over to another model.
        changes_result: Whether a folder that was trained with another value must be refused.
        takes_objects: Whether Python objects are accepted besides `type`. The code that uses them checks them.
        normalise: Converts the other accepted spellings of a value to `type`.
        has_flag: Whether the command line offers the setting.
        flag_type: The type of the flag, if it is not the setting's type.
        parse_flag: Converts the flag's text, if the keyword does not take that.
        metavar: What `--help` shows for the flag's value.
        commands: The commands that take the setting.
        name: The name of the keyword, and with dashes of the flag.
        type: The type of a stored value, with its limits.
        default: The fixed default, or `AUTO`.
    """

    help: str
    python_help: str = ""
    section: Section
    scope: Scope = Scope.SHARED
    changes_result: bool = True
    takes_objects: bool = False
    normalise: Callable[[Any], Any] | None = None
    has_flag: bool = True
    flag_type: Any = None
    parse_flag: Callable[[Any], Any] | None = None
    metavar: str | None = None
    commands: tuple[Command, ...] = tuple(Command)
    name: str = ""
    type: Any = None
    default: Any = AUTO

    @property
    def flag(self) -> str:
        """The setting's name on the command line."""
        return "--" + self.name.replace("_", "-")

    def parse(self, value: Any) -> Any:
        """Check a value that a user gave, and return it as JSON would store it."""
        if self.takes_objects:
            return value
        value = _to_builtins(self.name, value)
        if self.normalise is not None:
            value = self.normalise(value)
        try:
            return msgspec.convert(value, self.type)
        except msgspec.ValidationError as error:
            wanted = types.type_info(self.type)
            suggestion = checks.did_you_mean(value, choices(wanted))
            message = f"{self.name} must be {describe_type(wanted)}, got {value!r}.{suggestion}"
            has_right_type = any(isinstance(value, _PYTHON_TYPES[type(member)]) for member in alternatives(wanted))
            raise (ValueError if has_right_type else TypeError)(message) from error


def setting(section: Section, help: str, default: Any = AUTO, **declaration: Any) -> Any:
    """Declare a field of a settings class. The keyword arguments are the attributes of `Setting`."""
    metadata = {"setting": Setting(section=section, help=help, default=default, **declaration)}
    if default is AUTO:
        return dataclasses.field(metadata=metadata)
    if isinstance(default, list | dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def declared_in(settings_class: Any) -> dict[str, Setting]:
    """Return the declarations of a settings class, by name."""
    return {
        field.name: dataclasses.replace(field.metadata["setting"], name=field.name, type=field.type)
        for field in dataclasses.fields(settings_class)
    }


def alternatives(wanted: types.Type) -> list[types.Type]:
    """Return the members of a union other than None, or the type itself."""
    members = wanted.types if isinstance(wanted, types.UnionType) else [wanted]
    return [member for member in members if not isinstance(member, types.NoneType)]


def choices(wanted: types.Type) -> list[str]:
    """Return the fixed words that a type accepts."""
    literals = [member for member in alternatives(wanted) if isinstance(member, types.LiteralType)]
    return [str(value) for literal in literals for value in literal.values]


def describe_type(wanted: types.Type) -> str:
    """Describe a type and its limits in words, as in "a whole number, at least 1"."""
    match wanted:
        case types.UnionType():
            return " or ".join(describe_type(member) for member in alternatives(wanted))
        case types.IntType() | types.FloatType():
            noun = "a whole number" if isinstance(wanted, types.IntType) else "a number"
            bounds = {"at least": wanted.ge, "above": wanted.gt, "at most": wanted.le, "under": wanted.lt}
            limits = " and ".join(f"{words} {bound:g}" for words, bound in bounds.items() if bound is not None)
            return f"{noun}, {limits}" if limits else noun
        case types.LiteralType():
            return f"one of {', '.join(choices(wanted))}" if len(wanted.values) > 1 else repr(wanted.values[0])
        case types.ListType(max_length=2):
            return "a height and a width, such as 64x256"
        case types.ListType():
            return f"a list in which each is {describe_type(wanted.item_type)}"
        case types.DictType():
            return "a table for each method, such as [options.mixup]"
        case types.BoolType():
            return "True or False"
    return "a name"


def _to_builtins(name: str, value: Any) -> Any:
    """Convert paths, arrays and tuples, so that a given value equals the same value read from JSON."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _to_builtins(name, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_builtins(name, item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{name} must be finite, got {value}")
    return value
