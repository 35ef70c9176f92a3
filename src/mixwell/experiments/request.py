"""Read what the user asked for: a recipe, a settings file, and the keywords or flags."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mixwell import checks
from mixwell.config import RUN_SETTINGS, SETTINGS, Command, Request, Scope, merge
from mixwell.experiments.stored import plan_request, settings_request
from mixwell.methods.registry import METHODS
from mixwell.runs.records import Setup
from mixwell.runs.storage import read_record
from mixwell.training.recipes import RECIPES


def read_request(keywords: Mapping[str, Any], command: Command, data: Any) -> Request:
    """Merge the recipe, the settings file and the keywords, of which the later override the earlier."""
    given = _parse(keywords)
    for name in given:
        if command not in SETTINGS[name].commands:
            raise ValueError(f"{name} is a setting of {SETTINGS[name].commands[0]}, not of {command}")
    if "model" in given and "models" in given:
        raise ValueError("give model or models, not both")
    file = _read_file(Path(given["config"]), given, data) if "config" in given else Request()
    recipe_name = given.get("recipe", file.get("recipe"))
    recipe = {} if recipe_name is None else RECIPES[checks.choice("recipe", recipe_name, RECIPES)]
    return merge(Request.parse(recipe), file.select(lambda setting: command in setting.commands), given)


def _parse(values: Mapping[str, Any]) -> Request:
    for name in values.keys() & METHODS.keys():
        raise ValueError(f"unknown setting {name!r}. Options of {name} go under [options.{name}].")
    return Request.parse(values)


def _read_file(path: Path, given: Request, data: Any) -> Request:
    """Read a TOML file or a stored `settings.json`, without the settings that `given` makes obsolete."""
    if path.suffix == ".json":
        setup = read_record(path, Setup)
        if data is None and setup.data.name != "digits":  # No data means the digits, which cannot be intended.
            raise ValueError(
                f"{path} holds the settings of a run on {setup.data.name}, but not its images: name the data too"
            )
        file, changed = (
            Request({**settings_request(setup), **plan_request(setup)}),
            _changes(given, setup.settings.to_dict()),
        )
        if "model" in changed and isinstance(given["model"], str):
            file = file.select(lambda setting: setting.scope is not Scope.MODEL)
    else:
        try:
            values = tomllib.loads(path.read_bytes().decode("utf-8-sig"))
        except ValueError as error:
            raise ValueError(f"{path} is not valid TOML in UTF-8: {error}") from error
        file = _parse(values)
        changed = _changes(given, file)
    if "minutes" in file and changed - {"seed"}:  # The stored steps would no longer fill the minutes.
        file = file.without("steps")
    return file


def _changes(given: Request, file: Mapping[str, Any]) -> set[str]:
    """Return the names of the settings of a run that are given with another value than the file's."""
    return {name for name in given.keys() & RUN_SETTINGS.keys() if repr(given[name]) != repr(file.get(name))}
