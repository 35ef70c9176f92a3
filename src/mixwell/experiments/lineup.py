"""Decide which runs a comparison trains, and which of its earlier runs it keeps."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from mixwell.config import NotStored, Request, Scope, merge
from mixwell.distributed import Runtime
from mixwell.experiments.compatibility import check_compatible
from mixwell.experiments.prepare import announce, prepare_data, prepare_model, prepare_run, requested_provider
from mixwell.experiments.stored import StoredRun, find_neighbour, model_source, stored_methods, stored_model
from mixwell.methods.registry import DEFAULT_METHODS
from mixwell.methods.spec import BASELINE_SPEC, MethodSpec, parse_method, parse_methods
from mixwell.models.providers import DEFAULT_FINE_TUNED_MODEL, DEFAULT_FROZEN_MODEL, Provider
from mixwell.runs import ComparisonDir, RunDir, RunKey
from mixwell.runs.records import Setup
from mixwell.text import split_commas
from mixwell.training.spec import ModelSpec, RunSpec
from mixwell.transforms.callables import callable_name


@dataclass(frozen=True)
class Lineup:
    """The models and the runs of a comparison.

    Attributes:
        folder: The comparison's folder.
        models: Every model by name. The first one's runs go by their method alone.
        members: Every run that is reported, in order.
        runs: The members that can be trained. The others are finished, and their method was a Python object.
        baseline_only: The models that are trained with no method.
        training_runtime: The ranks that train each run together.
    """

    folder: ComparisonDir
    models: dict[str, ModelSpec]
    members: list[RunKey]
    runs: dict[RunKey, RunSpec]
    baseline_only: list[str]
    training_runtime: Runtime

    def run_dir(self, key: RunKey) -> RunDir:
        """Return a member's folder."""
        return self.folder.run_dir(key, next(iter(self.models)))

    def run_dirs_of(self, model: ModelSpec) -> list[RunDir]:
        """Return the folders of one model's members."""
        return [self.run_dir(key) for key in self.members if key.model == model.name]

    def check_run_dirs(self, same_code: bool) -> None:
        """Raise if any member's folder holds other work."""
        for key in self.members:
            run_dir = self.run_dir(key)
            if key in self.runs:
                check_compatible(run_dir, self.runs[key].setup, same_code)
                continue
            # Its method is neither given nor run, so only its model and its settings have to agree.
            stored, model = run_dir.read_setup(), self.models[key.model]
            settings = model.settings.replace(method=key.method, seed=key.seed, options=stored.settings.options)
            setup = msgspec.structs.replace(model.setup, settings=settings, definitions=stored.definitions)
            check_compatible(run_dir, setup, same_code or not setup.has_custom_network)


class _ModelRequest(NamedTuple):
    """One model before the data is read. `name` is None if it goes by the name of its provider."""

    name: str | None
    request: Request
    provider: Provider | None
    stored: StoredRun | None


def requested_methods(request: Request) -> list[MethodSpec]:
    """Return the `methods`; or else the baseline and the one `method`; or else the default ones."""
    if "methods" in request:
        return parse_methods(request.get_object("methods"))
    method = parse_method(request.get_object("method"))
    if method.text == BASELINE_SPEC.text:
        return parse_methods(DEFAULT_METHODS)
    return parse_methods({BASELINE_SPEC.name: BASELINE_SPEC.given, method.name: method.given})


def requested_models(request: Request) -> dict[str, Any] | None:
    """Return the `models` by name, from text with commas, a list or a dict. Return None if there is no such setting."""
    models = request.get("models")
    if models is None:
        return None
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


def make_lineup(
    data: Any,
    request: Request,
    methods: Sequence[MethodSpec],
    folder: ComparisonDir,
    stored: Setup | None,
    runtime: Runtime,
) -> Lineup:
    """Prepare the data and every model, and list the runs. `stored` is the folder's earlier comparison."""
    requested: Mapping[Any, Any] | None = requested_models(request)
    if requested is None:
        requested = {_name_among_stored(request.get("model"), stored): request.get("model")}
    num_seeds = request.get("seeds", 1)
    # Whole runs need no gradient traffic, so the ranks share each run only if half of them would otherwise be idle.
    shares_runs = runtime.world.size >= 2 * len(requested) * len(methods) * num_seeds
    training_runtime = runtime if shares_runs else runtime.single_process()

    finished = [key for key in stored.members if folder.run_dir(key, stored.first_model).is_finished] if stored else []
    baseline_only = (
        [name for name in stored.plan.baseline_only if name not in requested] if stored and stored.plan else []
    )
    names = _model_names(list(requested), [*baseline_only, *(key.model for key in finished)], stored)
    model_requests = [
        _model_request(name, requested.get(name), request, folder, stored, is_first=name == names[0]) for name in names
    ]

    first = model_requests[0]
    providers = [model_request.provider for model_request in model_requests]
    prepared = prepare_data(data, first.request, providers, first.stored, runtime)

    def prepare(model: _ModelRequest) -> ModelSpec:
        return prepare_model(
            prepared, model.request, model.provider, model.stored, training_runtime, name=model.name, comparing=True
        )

    models = [prepare(model_request) for model_request in model_requests]
    methods_by_model = {model.name: methods for model, name in zip(models, names, strict=True) if name in requested}
    if first.stored is None and _adds_frozen_model(request, models[0]):
        baseline_only = [DEFAULT_FROZEN_MODEL]
        frozen = _model_request(DEFAULT_FROZEN_MODEL, DEFAULT_FROZEN_MODEL, request, folder, None, is_first=False)
        models.append(prepare(frozen))
    methods_by_model |= {name: [BASELINE_SPEC] for name in baseline_only}
    announce(models, first.stored, training_runtime)

    lineup = Lineup(folder, {model.name: model for model in models}, [], {}, baseline_only, training_runtime)
    if len(lineup.models) < len(models):
        raise ValueError(f"two models in {folder} would be called {models[0].name!r}: give models a dict of names")
    for model in models:
        is_first = model is models[0]
        stored_name = stored.first_model if stored and is_first else model.name
        kept = [msgspec.structs.replace(key, model=model.name) for key in finished if key.model == stored_name]
        _add_runs(lineup, model, methods_by_model.get(model.name, []), num_seeds, kept)
    return lineup


def _name_among_stored(model: Any, stored: Setup | None) -> str | None:
    """A lone `model` has no name of its own, unless it is one that the folder already knows by that name."""
    return model if stored and isinstance(model, str) and model in stored.model_sources else None


def _model_names(requested: list[str | None], kept: list[str], stored: Setup | None) -> list[str | None]:
    """Order the models so that the folder's first one stays first.

    A first requested model with a new name takes that place, since one model may be spelt in several ways. If it is
    another model, its settings show that, and it is refused.
    """
    if stored is None:
        return requested
    is_renamed = stored.first_model not in requested and requested[0] not in stored.model_sources
    first = requested[0] if is_renamed else stored.first_model
    return list(dict.fromkeys([first, *requested, *(name for name in kept if name != stored.first_model)]))


def _model_request(
    name: str | None, model: Any, request: Request, folder: ComparisonDir, comparison: Setup | None, *, is_first: bool
) -> _ModelRequest:
    """Add what the folder remembers for this model. Without `model`, that includes the model itself."""
    stored = find_neighbour(folder, folder.runs_of_model(None if is_first else name))
    request = request.without("model", "models")
    if model is None and name is not None and comparison is not None:
        model = stored_model(stored.setup) if stored and stored.is_same_model else model_source(comparison, name)
    request = merge(stored.remembered if stored else {}, request, {} if model is None else {"model": model})
    return _ModelRequest(name, request, requested_provider(request), stored)


def _adds_frozen_model(request: Request, first: ModelSpec) -> bool:
    """On photographs the backbone matters more than any method, so a default comparison shows the best one too."""
    is_customised = request.keys() & {"method", "methods", "config", "recipe"} or request.select(
        lambda setting: setting.scope is Scope.MODEL
    )
    return not is_customised and first.settings.model == DEFAULT_FINE_TUNED_MODEL


def _add_runs(
    lineup: Lineup, model: ModelSpec, methods: Sequence[MethodSpec], num_seeds: int, kept: Sequence[RunKey]
) -> None:
    """Add one model's requested and kept runs. The first seed's come first, for an early look at every method."""
    progress, first_model = lineup.training_runtime.progress, next(iter(lineup.models))
    by_method = {method.name: prepare_run(model, method, progress, first_model) for method in methods}
    seeds = range(model.settings.seed, model.settings.seed + num_seeds)
    keys = [RunKey(model=model.name, method=name, seed=seed) for seed in seeds for name in by_method]

    extra = [key for key in kept if key not in keys]
    for key in extra:
        if key.method in by_method:
            continue
        setup = lineup.run_dir(key).read_setup()
        text = stored_methods(setup, [key.method])
        if not isinstance(text, NotStored):
            by_method[key.method] = prepare_run(model, parse_method(text), progress, first_model)
        elif setup.traits is None:  # An earlier release did not store what the verdict needs to know of it.
            raise ValueError(text.message)
    if extra:
        method_order = list(dict.fromkeys(key.method for key in [*kept, *keys]))
        keys = sorted([*keys, *extra], key=lambda key: (key.seed, method_order.index(key.method)))

    lineup.members.extend(keys)
    for key in keys:
        if key.method in by_method:
            lineup.runs[key] = dataclasses.replace(by_method[key.method], seed=key.seed)
