"""Settings from a recipe, a file and the arguments."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from mixwell import checks
from mixwell.files import PathLike
from mixwell.methods.registry import METHODS
from mixwell.runs import store
from mixwell.runs.records import Grid, Setup
from mixwell.runs.settings import KEYS, LENGTHS, OF_THE_MODEL, Settings
from mixwell.training.recipes import RECIPES
from mixwell.training.resuming import model_named_in

GRID_KEYS = Grid.__struct_fields__
"""What a file may say of a comparison, beside the settings of its runs."""


class Config(NamedTuple):
    """A TOML file's keys, or those of a stored `settings.json`, which then is `stored`."""

    values: dict[str, Any]
    stored: Setup | None = None

    @classmethod
    def read(cls, path: PathLike | None, data: Any) -> "Config":
        """No data means the digits, which nobody wants who passes the settings of a run on other images."""
        if path is None:
            return cls({})
        if (file := Path(path)).suffix != ".json":
            try:
                return cls(tomllib.loads(file.read_bytes().decode("utf-8-sig")))
            except ValueError as error:
                raise ValueError(f"{file} is not valid TOML in UTF-8: {error}") from error
        stored = store.read(file, Setup)
        if data is None and stored.data.name != "digits":
            raise ValueError(
                f"{file} holds the settings of a run on {stored.data.name}, but not its images: name the data too"
            )
        return cls(stored.settings.to_dict() | (msgspec.to_builtins(stored.grid) or {}), stored)

    def methods(self, names: Any) -> Any:
        """The file's own `method` or `methods`, with the stored text behind each name that a user gave."""
        if self.stored is None:
            return names
        found = {}
        for name in [names] if isinstance(names, str) else names:
            definition = self.stored.definitions.get(name)
            if definition and definition.text is None:
                raise ValueError(
                    f"the method {name!r} was defined in Python, as {definition.description}: pass it again"
                )
            found[name] = definition.text if definition else name
        return found


class Asked(NamedTuple):
    """The settings, and apart from them the `method` and the `model`, which need not be text."""

    settings: Settings
    method: Any
    model: Any


def gather(given: Mapping[str, Any], config: Config, recipe: str | None) -> Asked:
    """From a recipe, overridden by a file, overridden by the arguments that are not None."""
    from_file = dict(config.values)
    named = from_file.pop("recipe", None)
    given = {key: value for key, value in given.items() if value is not None}
    changed = {key for key, value in given.items() if repr(value) != repr(from_file.get(key))}
    dropped: tuple[str, ...] = GRID_KEYS
    if config.stored and "model" in changed and isinstance(given["model"], str):
        dropped += OF_THE_MODEL
    if from_file.get("minutes") and changed - {"seed"}:  # The stored steps would no longer fill the minutes.
        dropped += ("steps",)
    if config.stored and "model" not in given:
        model_named_in(config.stored)
    if "method" in from_file and "method" not in given:
        from_file["method"] = config.methods(from_file["method"])
    layers = [{key: value for key, value in from_file.items() if key not in dropped}, given]
    if recipe or named:
        layers.insert(0, RECIPES[checks.choice("recipe", recipe or named, RECIPES)])
    merged: dict[str, Any] = {}
    for layer in layers:
        for key in layer:
            if key not in KEYS:
                place = f" Options of {key} go under [options.{key}]." if key in METHODS else ""
                raise ValueError(f"unknown setting {key!r}.{place or checks.hint(key, [*KEYS, *GRID_KEYS])}")
        if layer.keys() & set(LENGTHS):  # A later length replaces an earlier one of any kind.
            merged |= dict.fromkeys(LENGTHS)
        before, options = merged.get("options", {}), Settings.parse({"options": layer.get("options", {})}).options
        merged |= {**layer, "options": before | {name: before.get(name, {}) | own for name, own in options.items()}}
    method, model = merged.pop("method", None), merged.pop("model", None)
    return Asked(Settings.parse(merged), method, model)
