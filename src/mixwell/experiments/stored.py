"""What a folder remembers. Defaults may change between releases, but a folder keeps its settings and its split."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from mixwell.config import NotStored, Request, Scope
from mixwell.evaluation.conditions import are_built_in
from mixwell.experiments.compatibility import check_kind
from mixwell.models.providers import is_import_path
from mixwell.runs import ComparisonDir, RunDir
from mixwell.runs.data_records import Members
from mixwell.runs.records import Setup


class StoredRun(NamedTuple):
    """An earlier run that new work in its folder, or beside it in a comparison, has to agree with.

    Attributes:
        run_dir: Its folder.
        setup: Its settings, input and data.
        splits: Its splits.
        remembered: The settings that the new work takes from it, unless the user gives them.
        is_same_model: Whether the new work is on the same model.
    """

    run_dir: RunDir
    setup: Setup
    splits: dict[str, Members]
    remembered: Request
    is_same_model: bool


def find_stored_run(run_dir: RunDir) -> StoredRun | None:
    """Return the run in this folder; or, if the folder is new and lies in a comparison, one of that comparison's."""
    if run_dir.has_work:
        setup = check_kind(run_dir)
        return StoredRun(run_dir, setup, run_dir.read_splits(), _without_timed_steps(settings_request(setup)), True)
    comparison = ComparisonDir.around(run_dir)
    return None if comparison is None else find_neighbour(comparison, comparison.runs_of_same_model(run_dir))


def find_neighbour(comparison: ComparisonDir, same_model: Sequence[RunDir]) -> StoredRun | None:
    """Return a run of the same model, or else of any model. The options of all the comparison's methods are kept."""
    setups = {run_dir: check_kind(run_dir) for run_dir in comparison.started_runs()}
    if not setups:
        return None
    run_dir = same_model[0] if same_model else next(iter(setups))
    remembered = _without_timed_steps(settings_request(setups[run_dir])).without("method", "seed")
    if not same_model:
        remembered = remembered.select(lambda setting: setting.scope is Scope.SHARED)
    options = {name: values for setup in setups.values() for name, values in setup.settings.options.items()}
    remembered = Request({**remembered, "options": options})
    return StoredRun(run_dir, setups[run_dir], run_dir.read_splits(), remembered, bool(same_model))


def settings_request(setup: Setup) -> Request:
    """Return the request that would train a stored run again."""
    values = {name: value for name, value in setup.settings.to_dict().items() if value is not None}
    return Request(values | {"method": stored_methods(setup, [setup.settings.method]), "model": stored_model(setup)})


def plan_request(setup: Setup) -> Request:
    """Return the methods, models, seeds and test conditions of a stored comparison. A run has none."""
    plan = setup.plan
    if plan is None:
        return Request()
    values: dict[str, Any] = {
        "methods": stored_methods(setup, plan.methods),
        "seeds": plan.seeds,
        "samples": plan.samples,
    }
    values |= {"seed": setup.settings.seed, "corruptions": plan.corruptions, "shifted": plan.shifted}
    if plan.models is not None:
        values["models"] = {name: model_source(setup, name) for name in plan.models}
    for name in plan.corruptions or ():
        if not are_built_in([name]):
            values["corruptions"] = _defined_in_python(f"the corruption {name!r}", "corruptions=")
    for name, path in plan.shifted.items():
        if path is None:
            values["shifted"] = _defined_in_python(f"the shifted data {name!r}", "shifted=")
    return Request({name: value for name, value in values.items() if value is not None})


def remembered_plan(setup: Setup) -> Request:
    """Return the same for a comparison in its own folder. There, each model is looked up in its own runs."""
    request = plan_request(setup)
    return Request({**request, "models": dict.fromkeys(request["models"])}) if "models" in request else request


def stored_methods(setup: Setup, names: Sequence[str]) -> dict[str, str] | NotStored:
    """Return the text that defines each of these methods."""
    methods = {}
    for name in names:
        definition = setup.definitions.get(name)
        if definition is None:
            methods[name] = name
        elif definition.text is None:
            return _defined_in_python(f"the method {name!r}, {definition.description},", "it")
        else:
            methods[name] = definition.text
    return methods


def stored_model(setup: Setup) -> str | NotStored:
    """Return a run's model by name, unless using that would run code that the folder names."""
    name = setup.settings.model
    return _custom_network(name) if setup.has_custom_network or is_import_path(name) else name


def model_source(comparison: Setup, name: str) -> str | NotStored:
    """Return the text that defines one of a comparison's models, with the same exception."""
    source = comparison.model_sources.get(name)
    return _custom_network(name) if source is None or is_import_path(source) else source


def _custom_network(name: str) -> NotStored:
    return NotStored(f"the stored settings are for a network of your own, {name}: pass that model again")


def _defined_in_python(what: str, argument: str) -> NotStored:
    return NotStored(f"{what} was defined in Python, and a folder cannot store it: pass {argument} again")


def _without_timed_steps(request: Request) -> Request:
    """A timed run stores the steps that its clock gave. New work follows its own clock."""
    return request.without("steps") if "minutes" in request else request
