"""What a folder remembers. Defaults may change between releases, but a folder keeps its settings and its split."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from mixwell.config import ComparisonSettings, NotStored, Request, Scope, Settings
from mixwell.evaluation.conditions import are_built_in
from mixwell.experiments.compatibility import check_kind
from mixwell.models.providers import is_import_path
from mixwell.runs import ComparisonDir, RunDir
from mixwell.runs.data_records import SplitRecord
from mixwell.runs.records import ComparedModel, Setup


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
    splits: dict[str, SplitRecord]
    remembered: Request
    is_same_model: bool


def find_stored_run(run_dir: RunDir) -> StoredRun | None:
    """Return the run in this folder; or, if the folder is new and lies in a comparison, one of that comparison's."""
    if run_dir.has_work:
        setup = check_kind(run_dir)
        return StoredRun(run_dir, setup, run_dir.read_splits(), _without_timed_steps(settings_request(setup)), True)
    comparison = ComparisonDir.around(run_dir)
    return None if comparison is None else find_neighbour(comparison, comparison.model_of(run_dir))


def find_neighbour(comparison: ComparisonDir, model: str | None) -> StoredRun | None:
    """Return a started run of this model, or else of any model, with what the comparison remembers for this one.

    `model` is None for the first model. A model that is new to the folder gets only the shared settings.
    """
    setups = {run_dir: check_kind(run_dir) for run_dir in comparison.started_runs()}
    if not setups:
        return None
    same_model = comparison.runs_of_model(model)
    run_dir = same_model[0] if same_model else next(iter(setups))
    recorded = comparison.read_setup() if comparison.has_setup else None
    remembered = model_request(comparison, model, recorded)
    if remembered is None:
        remembered = settings_request(recorded or setups[run_dir]).select(lambda setting: setting.scope is Scope.SHARED)
    options = dict(recorded.settings.options) if recorded else {}
    for setup in setups.values():
        options |= setup.settings.options
    remembered = Request({**_without_timed_steps(remembered).without("method", "seed"), "options": options})
    return StoredRun(run_dir, setups[run_dir], run_dir.read_splits(), remembered, bool(same_model))


def model_request(comparison: ComparisonDir, model: str | None, setup: Setup | None) -> Request | None:
    """Return one model's settings as the comparison's `setup` records them, or else as its runs do, or else None."""
    record = setup.compared_model(model) if setup else None
    if record is not None and record.settings is not None:
        return Request({**_values_of(record.settings), "model": model_source(record, record.settings.model)})
    started = comparison.runs_of_model(model)
    if started:
        return settings_request(started[0].read_setup())
    if setup is None or record is None:
        return None
    shared = settings_request(setup).select(lambda setting: setting.scope is Scope.SHARED)
    return Request({**shared, "model": model_source(record, str(model))})


def settings_request(setup: Setup) -> Request:
    """Return the request that would train a stored run again."""
    method = stored_methods(setup, [setup.settings.method])
    is_code = setup.has_custom_network or is_import_path(setup.settings.model)
    model = _custom_network(setup.settings.model) if is_code else setup.settings.model
    return Request({**_values_of(setup.settings), "method": method, "model": model})


def plan_request(setup: Setup) -> Request:
    """Return the methods, models, seeds and test conditions of a stored comparison. A run has none."""
    plan = setup.plan
    if plan is None:
        return Request()
    values = _values_of(ComparisonSettings.from_values(plan.to_dict()))
    values |= {"seed": setup.settings.seed, "methods": stored_methods(setup, plan.methods)}
    if plan.models is not None:
        values["models"] = {name: model_source(setup.compared_models[name], name) for name in plan.models}
    for name in plan.corruptions or ():
        if not are_built_in([name]):
            values["corruptions"] = _defined_in_python(f"the corruption {name!r}", "corruptions=")
    for name, path in plan.shifted.items():
        if path is None:
            values["shifted"] = _defined_in_python(f"the shifted data {name!r}", "shifted=")
    return Request(values)


def stored_method(setup: Setup, name: str) -> str | NotStored:
    """Return the text that defines a method."""
    definition = setup.definitions.get(name)
    if definition is None:
        return name
    return definition.text or _defined_in_python(f"the method {name!r}, {definition.description},", "it")


def stored_methods(setup: Setup, names: Sequence[str]) -> dict[str, str] | NotStored:
    """Return the text that defines each of these methods, unless one of them has none."""
    methods = {}
    for name in names:
        text = stored_method(setup, name)
        if isinstance(text, NotStored):
            return text
        methods[name] = text
    return methods


def model_source(record: ComparedModel, name: str) -> str | NotStored:
    """Return the text that defines one of a comparison's models, unless using it would run code."""
    return _custom_network(name) if record.source is None or is_import_path(record.source) else record.source


def _values_of(settings: Settings | ComparisonSettings) -> dict[str, Any]:
    return {name: value for name, value in settings.to_dict().items() if value is not None}


def _custom_network(name: str) -> NotStored:
    return NotStored(f"the stored settings are for a network of your own, {name}: pass that model again")


def _defined_in_python(what: str, argument: str) -> NotStored:
    return NotStored(f"{what} was defined in Python, and a folder cannot store it: pass {argument} again")


def _without_timed_steps(request: Request) -> Request:
    """Drop the steps that a timed run's clock gave, since new work follows its own clock."""
    return request.without("steps") if "minutes" in request else request
