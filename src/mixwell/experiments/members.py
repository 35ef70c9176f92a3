"""Decide which runs a comparison has: those that a command asks for, and those that its folder holds already."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from mixwell.config import NotStored, Request
from mixwell.experiments.stored import stored_method
from mixwell.methods.registry import BASELINE, DEFAULT_FOR_STUDENTS, DEFAULT_METHODS, DEFAULT_ON_CACHED_VIEWS
from mixwell.methods.spec import BASELINE_SPEC, MethodSpec, parse_method, parse_methods
from mixwell.models.lookup import find_provider
from mixwell.models.providers import is_import_path
from mixwell.runs import ComparisonDir
from mixwell.runs.records import Setup
from mixwell.text import split_commas
from mixwell.transforms.callables import callable_name


class MethodAndSeed(NamedTuple):
    """One run of a model."""

    method: str
    seed: int


@dataclass(frozen=True, kw_only=True)
class PlannedModel:
    """One model of a comparison, before the data is read.

    Attributes:
        name: What the results call it, or None if that is to be the name of its provider.
        model: The model as the user gave it, or None for the folder's own or the default.
        runs: Its runs, in the order in which they are trained and reported.
        is_requested: Whether the command is about this model. If not, it is only kept, with its own settings.
    """

    name: str | None
    model: Any = None
    runs: list[MethodAndSeed]
    is_requested: bool = True


def requested_methods(request: Request, stored: Setup | None, *, on_cached_views: bool = False) -> list[MethodSpec]:
    """Return the `methods`, or the baseline and the one `method`. Without either, a new folder gets the defaults."""
    if "methods" in request:
        texts = {name: definition.text for name, definition in stored.definitions.items()} if stored else {}
        return parse_methods(request.get_object("methods"), known_names=texts)
    method = parse_method(request.get_object("method"))
    if method.text != BASELINE:
        return parse_methods({BASELINE: BASELINE, method.name: method.given})
    if stored:
        return []
    if request.has_teacher:
        return parse_methods(DEFAULT_FOR_STUDENTS)
    return parse_methods(DEFAULT_ON_CACHED_VIEWS if on_cached_views else DEFAULT_METHODS)


def all_methods(requested: list[MethodSpec], stored: Setup | None) -> dict[str, MethodSpec | NotStored]:
    """Return every method by name. A name means one method on all models, so a requested one replaces the folder's."""
    methods: dict[str, MethodSpec | NotStored] = {BASELINE: BASELINE_SPEC}
    if stored is not None:
        for key in stored.members:
            text = stored_method(stored, key.method)
            methods[key.method] = text if isinstance(text, NotStored) else MethodSpec.of(text, key.method)
    return methods | {method.name: method for method in requested}


def plan_models(
    request: Request, methods: list[MethodSpec], folder: ComparisonDir, stored: Setup | None
) -> list[PlannedModel]:
    """List the models with their runs. The folder's first model stays first."""
    method_names = [method.name for method in methods]
    if stored is None or stored.plan is None:
        runs = cross(method_names, request.get("seed", 0), request.get("seeds", 1))
        if "models" not in request:
            return [PlannedModel(name=None, model=request.get("model"), runs=runs)]
        return [PlannedModel(name=name, model=model, runs=runs) for name, model in _named_models(request).items()]

    requested = _requested_in_folder(request, stored)
    names = {_new_name_of_first(requested, stored): stored.first_model}  # From each name to the one in the folder.
    names |= {name: name for name in [*stored.compared_models, *requested] if name not in (*names, stored.first_model)}
    asks_for_runs = bool(methods) or "seeds" in request
    first_seed, num_seeds = request.get("seed", 0), request.get("seeds", stored.plan.seeds)

    planned = []
    for name, stored_name in names.items():
        members = [key for key in stored.members if key.model == stored_name]
        finished = [key for key in members if folder.run_dir(key, stored.first_model).is_finished]
        is_baseline_only = name in stored.plan.baseline_only and name not in requested
        if name not in requested and not is_baseline_only:
            wanted = []
        elif members and not asks_for_runs:  # The last command is repeated, or resumed.
            wanted = [MethodAndSeed(key.method, key.seed) for key in members]
        else:
            wanted_methods = method_names or stored.plan.methods
            if is_baseline_only:  # It may also hold the methods that cannot train on cached views.
                own_methods = [] if method_names else [key.method for key in members]
                wanted_methods = list(dict.fromkeys([BASELINE, *own_methods]))
            wanted = cross(wanted_methods, first_seed, num_seeds)
        runs = _with_kept_runs(wanted, [MethodAndSeed(key.method, key.seed) for key in finished])
        if runs or stored_name == stored.first_model:
            is_requested = name in requested or is_baseline_only
            planned.append(PlannedModel(name=name, model=requested.get(name), runs=runs, is_requested=is_requested))
    return planned


def cross(methods: list[str], first_seed: int, num_seeds: int) -> list[MethodAndSeed]:
    """Return a run for each method and seed. The first seed's come first, for an early look at every method."""
    return [MethodAndSeed(method, seed) for seed in range(first_seed, first_seed + num_seeds) for method in methods]


def _with_kept_runs(wanted: list[MethodAndSeed], finished: list[MethodAndSeed]) -> list[MethodAndSeed]:
    if set(finished) <= set(wanted):
        return wanted
    method_order = list(dict.fromkeys(run.method for run in [*finished, *wanted]))
    return sorted({*finished, *wanted}, key=lambda run: (run.seed, method_order.index(run.method)))


def _named_models(request: Request) -> dict[str, Any]:
    """Return the `models` by name, from text with commas, a list or a dict."""
    models = request["models"]
    if isinstance(models, Mapping):
        by_name = {str(name): model for name, model in models.items()}
    else:
        models = split_commas(models) if isinstance(models, str) else list(models)
        by_name = {_default_name(model): model for model in models}
    if not by_name or len(by_name) < len(models):
        raise ValueError("models must be one or more with different names: give a dict with a name for each")
    return by_name


def _default_name(model: Any) -> str:
    return os.fspath(model) if isinstance(model, str | os.PathLike) else callable_name(model)


def _requested_in_folder(request: Request, stored: Setup) -> dict[str, Any]:
    """Return the requested models by name. One that is given by a name which the folder knows is None."""
    if "models" in request:
        requested = _named_models(request)
    elif "model" in request:
        name = _default_name(request["model"])
        requested = {name if name in stored.compared_models else stored.first_model: request["model"]}
    else:
        baseline_only = stored.plan.baseline_only if stored.plan else []
        return {name: None for name in stored.compared_models if name not in baseline_only}
    for name, model in requested.items():
        is_only_a_name = isinstance(model, str) and model == name and not is_import_path(name)
        if is_only_a_name and name in stored.compared_models:
            requested[name] = None
    return requested


def _new_name_of_first(requested: Mapping[str, Any], stored: Setup) -> str:
    """Return the name under which the folder's first model is requested, as resnet18 stands for resnet18.a1_in1k."""
    if stored.first_model in requested:
        return stored.first_model
    for name, model in requested.items():
        is_new = name not in stored.compared_models and not isinstance(model, NotStored)
        if is_new and find_provider(model, None).name == stored.settings.model:
            return name
    return stored.first_model
