"""The settings that were asked for, and how those from several places are merged."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from mixwell import checks
from mixwell.config.declaration import Setting
from mixwell.config.settings import SETTINGS
from mixwell.pixels import check_mean_std

_ALTERNATIVES = [{"epochs", "minutes", "steps"}, {"model", "models"}, {"method", "methods"}]
"""A setting replaces every earlier one in its set, as `--minutes` replaces a recipe's epochs."""
_TEACHING = frozenset({"teacher", "unlabeled"})


@dataclass(frozen=True)
class NotStored:
    """Stands for a Python object, or for code, that a folder was trained with. `message` asks the user for it."""

    message: str


class Request(Mapping[str, Any]):
    """Checked settings by name. Any that is absent is left for mixwell to choose."""

    def __init__(self, values: Mapping[str, Any] | None = None) -> None:
        self._values = dict(values or {})

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> "Request":
        """Check the names and values that a user gave. A value of None counts as not given."""
        for name in values:
            if name not in SETTINGS:
                raise ValueError(f"unknown setting {name!r}.{checks.did_you_mean(name, SETTINGS)}")
        return cls({name: SETTINGS[name].parse(value) for name, value in values.items() if value is not None})

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Request({self._values})"

    @property
    def has_teacher(self) -> bool:
        """Whether a student is to be trained, by the teacher that is given or by the default one."""
        return not _TEACHING.isdisjoint(self)

    def select(self, keep: Callable[[Setting], bool]) -> "Request":
        """Return the settings whose declaration `keep` accepts."""
        return Request({name: value for name, value in self.items() if keep(SETTINGS[name])})

    def without(self, *names: str) -> "Request":
        """Return the other settings."""
        return self.select(lambda setting: setting.name not in names)

    def get_object(self, name: str) -> Any:
        """Return a setting that may be a Python object, or None. Raise if a folder names one that was not given."""
        value = self.get(name)
        if isinstance(value, NotStored):
            raise ValueError(value.message)
        return value


def merge(*layers: Mapping[str, Any]) -> Request:
    """Merge settings, of which the later override the earlier.

    The order is always: the defaults for the model and data, the folder's stored settings, the recipe, the settings
    file, and the flags or keywords. A method's options are merged one by one.
    """
    merged: dict[str, Any] = {}
    for layer in layers:
        for alternatives in _ALTERNATIVES:
            if alternatives & layer.keys():
                merged = {name: value for name, value in merged.items() if name not in alternatives}
        options = dict(merged.get("options", {}))
        for method, method_options in layer.get("options", {}).items():
            options[method] = options.get(method, {}) | method_options
        merged |= layer
        if options:
            merged["options"] = options
    for name in _TEACHING:
        if merged.get(name) == "none":  # It drops what a settings file gives.
            del merged[name]
    _check_combination(merged)
    return Request(merged)


def _check_combination(values: Mapping[str, Any]) -> None:
    for length in ("minutes", "steps"):
        if "epochs" in values and length in values:
            raise ValueError(f"give epochs or {length}, not both")
    if bool(values.get("milestones")) != (values.get("schedule") == "step"):
        raise ValueError('milestones and schedule = "step" go together')
    if values.get("views") and values.keys() & _TEACHING:
        raise ValueError("a student cannot be trained on cached views: give views or a teacher, not both")
    check_mean_std(values.get("mean"), values.get("std"))
