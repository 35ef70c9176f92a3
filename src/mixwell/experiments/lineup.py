"""Prepare the data, the models and the runs of a comparison."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from mixwell.config import NotStored, Request, Scope, merge
from mixwell.data.prepare import PreparedData
from mixwell.distributed import Runtime
from mixwell.experiments.compatibility import check_compatible
from mixwell.experiments.members import MethodAndSeed, PlannedModel, all_methods, cross, plan_models, requested_methods
from mixwell.experiments.prepare import announce, prepare_model, prepare_run, requested_provider
from mixwell.experiments.prepare_data import prepare_data
from mixwell.experiments.request import settings_by_model
from mixwell.experiments.stored import StoredRun, find_neighbour
from mixwell.experiments.teacher import prepare_teaching, requested_teacher
from mixwell.methods.cached import needs_network
from mixwell.methods.registry import BASELINE
from mixwell.methods.spec import MethodSpec
from mixwell.models.providers import DEFAULT_FINE_TUNED_MODEL, DEFAULT_FROZEN_MODEL, Provider
from mixwell.runs import ComparisonDir, RunDir, RunKey
from mixwell.runs.records import Setup
from mixwell.text import join_words
from mixwell.training.spec import ModelSpec, RunSpec
from mixwell.training.teaching import Teaching


@dataclass(frozen=True)
class Lineup:
    """The models and the runs of a comparison.

    Attributes:
        folder: The comparison's folder.
        models: Every model by name. The first one's runs go by their method alone.
        members: Every run that is reported, in order.
        runs: The members that can be trained. The others are finished, and their method was a Python object.
        baseline_only: The models that do not get the methods that the others get.
        training_runtime: The ranks that train each run together.
        dropped: For each model, the methods that get one cached view only.
    """

    folder: ComparisonDir
    models: dict[str, ModelSpec]
    members: list[RunKey]
    runs: dict[RunKey, RunSpec]
    baseline_only: list[str]
    training_runtime: Runtime
    dropped: dict[str, list[str]] = field(default_factory=dict)

    def drop(self, model: str, methods: Sequence[str]) -> None:
        """Give these methods of a model no more than one cached view, with any seed."""
        for key, run in self.runs.items():
            if key.model == model and key.method in methods:
                self.runs[key] = dataclasses.replace(run, is_dropped=True)
        if methods:
            self.dropped.setdefault(model, []).extend(methods)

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
            check_compatible(run_dir, setup, same_code, runs_method=False)


class _ModelRequest(NamedTuple):
    """A planned model with everything that was asked for it, or that the folder remembers for it."""

    planned: PlannedModel
    request: Request
    provider: Provider | None
    stored: StoredRun | None


def make_lineup(
    data: Any,
    request: Request,
    methods: list[MethodSpec],
    folder: ComparisonDir,
    stored: Setup | None,
    runtime: Runtime,
) -> Lineup:
    """Prepare the data, every model and every run. `stored` is the folder's earlier comparison."""
    planned = plan_models(request, methods, folder, stored)
    # Whole runs need no gradient traffic, so the ranks share each run only if half of them would otherwise be idle.
    shares_runs = runtime.world.size >= 2 * sum(len(model.runs) for model in planned)
    training_runtime = runtime if shares_runs else runtime.single_process()

    requests = [_model_request(model, request, folder, is_first=model is planned[0]) for model in planned]
    first = requests[0]
    teacher = requested_teacher(first.request)
    providers = [model.provider for model in requests]
    prepared = prepare_data(data, first.request, providers, first.stored, runtime, teacher, comparing=True)
    teaching = prepare_teaching(prepared, [model.request for model in requests], teacher, first.stored, runtime)
    models = [_prepare(model, prepared, teaching, training_runtime) for model in requests]

    if stored is None and all(model.settings.views for model in models):  # More methods are cheap enough there.
        methods = requested_methods(request, stored, on_cached_views=True)
        planned = plan_models(request, methods, folder, stored)
    methods_by_name = all_methods(methods, stored)
    baseline_only = list(stored.plan.baseline_only) if stored and stored.plan else []

    def add_runs_on(name: str, runs: list[MethodAndSeed]) -> None:
        """Give a model more runs. If it is new, it joins with its own defaults, and gets no other methods."""
        if name not in [model.name for model in models]:
            planned.append(PlannedModel(name=name, model=name, runs=[], is_requested=False))
            added = _model_request(planned[-1], request, folder, is_first=False)
            models.append(_prepare(added, prepared, teaching, training_runtime))
            baseline_only.append(name)
        index = [model.name for model in models].index(name)
        planned[index] = dataclasses.replace(planned[index], runs=list(dict.fromkeys([*planned[index].runs, *runs])))

    if first.stored is None and _adds_frozen_model(request, models[0]):
        add_runs_on(DEFAULT_FROZEN_MODEL, cross([BASELINE], request.get("seed", 0), request.get("seeds", 1)))
    on_network = _methods_that_need_the_network(methods_by_name, models)
    moved = _take_runs_off_cached_views(on_network, models, planned) if stored else []
    if moved:
        names = join_words(list(dict.fromkeys(run.method for run in moved)))
        runtime.progress.log(
            f"Cached views cannot serve {names}, so {DEFAULT_FINE_TUNED_MODEL} is fine-tuned for that."
        )
        add_runs_on(DEFAULT_FINE_TUNED_MODEL, [*(MethodAndSeed(BASELINE, run.seed) for run in moved), *moved])
    announce(models, first.stored, training_runtime)

    shared_methods = methods_by_name.keys() - {BASELINE, *on_network}
    has_methods = {model.name for model in planned if any(run.method in shared_methods for run in model.runs)}
    baseline_only = [name for name in baseline_only if name not in has_methods]
    lineup = Lineup(folder, {model.name: model for model in models}, [], {}, baseline_only, training_runtime)
    for model, planned_model in zip(models, planned, strict=True):
        _add_runs(lineup, model, planned_model, methods_by_name)
    if stored and stored.plan:
        for name, dropped in stored.plan.dropped.items():
            lineup.drop(name, dropped)
    return lineup


def _methods_that_need_the_network(
    methods: Mapping[str, MethodSpec | NotStored], models: Sequence[ModelSpec]
) -> set[str]:
    """Return the methods that cannot train on cached views, if any of the models is trained on those."""
    options = next((model.settings.options for model in models if model.settings.views), None)
    if options is None:
        return set()
    specs = [method for method in methods.values() if not isinstance(method, NotStored)]
    return {method.name for method in specs if needs_network(method.build(options))}


def _take_runs_off_cached_views(
    methods: set[str], models: Sequence[ModelSpec], planned: list[PlannedModel]
) -> list[MethodAndSeed]:
    """Remove the runs of these methods from the models that are trained on cached views, and return them."""
    taken = []
    for index, model in enumerate(models):
        if model.settings.views:
            taken += [run for run in planned[index].runs if run.method in methods]
            kept = [run for run in planned[index].runs if run.method not in methods]
            planned[index] = dataclasses.replace(planned[index], runs=kept)
    return taken


def _model_request(planned: PlannedModel, request: Request, folder: ComparisonDir, *, is_first: bool) -> _ModelRequest:
    stored = find_neighbour(folder, None if is_first else planned.name)
    configured: Mapping[str, Any] = settings_by_model(request).get(planned.name or "", {})
    request = request.without("model", "models")
    if not planned.is_requested:
        request = request.select(lambda setting: setting.scope is Scope.SHARED)
    given = {} if planned.model is None else {"model": planned.model}
    request = merge(stored.remembered if stored else {}, configured, request, given)
    return _ModelRequest(planned, request, requested_provider(request), stored)


def _prepare(model: _ModelRequest, data: PreparedData, teaching: Teaching | None, runtime: Runtime) -> ModelSpec:
    name = model.planned.name
    return prepare_model(
        data, model.request, model.provider, model.stored, runtime, name=name, comparing=True, teaching=teaching
    )


def _adds_frozen_model(request: Request, first: ModelSpec) -> bool:
    """Return whether this is the default comparison on photographs, where the backbone matters more than any method."""
    chooses_methods = bool(request.keys() & {"method", "methods", "config", "recipe"})
    chooses_model = bool(request.without("views").select(lambda setting: setting.scope is Scope.MODEL))
    return not chooses_methods and not chooses_model and first.settings.model == DEFAULT_FINE_TUNED_MODEL


def _add_runs(
    lineup: Lineup, model: ModelSpec, planned: PlannedModel, methods: Mapping[str, MethodSpec | NotStored]
) -> None:
    progress, first_model = lineup.training_runtime.progress, next(iter(lineup.models))
    by_method: dict[str, RunSpec] = {}
    for name, seed in planned.runs:
        key, method = RunKey(model=model.name, method=name, seed=seed), methods[name]
        lineup.members.append(key)
        if isinstance(method, NotStored):
            if not lineup.run_dir(key).is_complete:
                raise ValueError(method.message)
            continue
        if name not in by_method:
            by_method[name] = prepare_run(model, method, progress, first_model)
        lineup.runs[key] = dataclasses.replace(by_method[name], seed=seed)
