"""Read what the user asked for: a recipe, a settings file, and the keywords or flags."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mixwell import checks
from mixwell.config import RUN_SETTINGS, SETTINGS, Command, Request, Scope, merge
from mixwell.data.open import dataset_name
from mixwell.experiments.stored import model_request, plan_request, settings_request
from mixwell.methods.registry import METHODS
from mixwell.models.providers import short_run_settings
from mixwell.runs import ComparisonDir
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
    if given.get("views") and given.get("freeze", True) is not True:
        raise ValueError("cached views need the whole backbone frozen: give views or train the backbone, not both")
    if "folds" in given and given.get("cross_validate") is False:
        raise ValueError("folds asks for cross-validation, so leave out cross_validate=False (--no-cross-validate)")
    file = _read_file(Path(given["config"]), given, command, data) if "config" in given else Request()
    recipe_name = given.get("recipe", file.get("recipe"))
    recipe = {} if recipe_name is None else RECIPES[checks.choice("recipe", recipe_name, RECIPES)]
    return merge(Request.parse(recipe), file.select(lambda setting: command in setting.commands), given)


def settings_by_model(request: Request) -> dict[str, Request]:
    """Return the settings that a stored `--config` file has for each model alone, if several models are compared."""
    path = Path(request.get("config", ""))
    if path.suffix != ".json" or "models" not in request:
        return {}
    setup = read_record(path, Setup)
    by_model = {setup.first_model: settings_request(setup)}
    for name in list(setup.compared_models)[1:]:
        by_model[name] = model_request(ComparisonDir(path.parent), name, setup) or by_model[setup.first_model]
    if request.get("epochs", setup.settings.epochs) != setup.settings.epochs:
        by_model = {name: _without_short_run_defaults(stored, stored["model"]) for name, stored in by_model.items()}
    return {
        name: settings.without("model", "steps").select(lambda setting: setting.scope is not Scope.SHARED)
        for name, settings in by_model.items()
    }


def _parse(values: Mapping[str, Any]) -> Request:
    misplaced = [name for name in values if name in METHODS]
    if misplaced:
        raise ValueError(f"unknown setting {misplaced[0]!r}. Its options go under [options.{misplaced[0]}].")
    return Request.parse(values)


def _read_file(path: Path, given: Request, command: Command, data: Any) -> Request:
    """Read a TOML file or a stored `settings.json`, without the settings that `given` makes obsolete."""
    if not path.is_file():
        raise FileNotFoundError(f"config must be a TOML file or a run's settings.json, but {path} is not a file")
    if path.suffix == ".json":
        setup = read_record(path, Setup)
        if data is None and setup.data.name != dataset_name(None):
            raise ValueError(
                f"{path} holds the settings of a run on {setup.data.name}, but not its images: name the data too"
            )
        changed = _changes(given, setup.settings.to_dict())
        file = _stored_settings(setup, given, command, changes_model="model" in changed)
        if "epochs" in changed:
            file = _without_short_run_defaults(file, setup.settings.model)
    else:
        try:
            values = tomllib.loads(path.read_bytes().decode("utf-8-sig"))
        except ValueError as error:
            raise ValueError(f"{path} is not valid TOML in UTF-8: {error}") from error
        file = _parse(values)
        changed = _changes(given, file)
    if "crop" in changed and "crop" in file:  # Its training crops went with its own choice.
        file = file.without("min_crop_area")
    if "minutes" in file and changed - {"seed"}:  # The stored steps would no longer fill the minutes.
        file = file.without("steps")
    return file


def _stored_settings(setup: Setup, given: Request, command: Command, changes_model: bool) -> Request:
    """Return a folder's settings, without those that suit only a model which they might not be applied to."""
    settings, plan = settings_request(setup), plan_request(setup)
    if setup.traits and setup.traits.views:  # A comparison may have dropped the method after one view.
        settings = Request({**settings, "views": setup.traits.views})
    if command is Command.COMPARE and "models" in plan and "model" not in given:
        settings = settings.select(lambda setting: setting.scope is Scope.SHARED)  # See `settings_by_model`.
    elif "models" in given or (changes_model and isinstance(given["model"], str)):
        settings = settings.select(lambda setting: setting.scope is not Scope.MODEL)
    return Request({**settings, **plan})


def _without_short_run_defaults(settings: Request, model: Any) -> Request:
    """Leave out what the model takes by default only in a short run, so that a longer run gets its own defaults."""
    return settings.without(*(name for name, value in short_run_settings(model).items() if settings.get(name) == value))


def _changes(given: Request, file: Mapping[str, Any]) -> set[str]:
    """Return the names of the settings of a run that are given with another value than the file's."""
    return {name for name in given.keys() & RUN_SETTINGS.keys() if repr(given[name]) != repr(file.get(name))}
