"""What a comparison records about itself before it trains."""

import os
from collections.abc import Mapping

import msgspec

from mixwell.config import Request
from mixwell.experiments.lineup import Lineup, requested_methods, requested_models
from mixwell.experiments.robustness import Conditions, EvalSuite
from mixwell.runs.records import Plan, Setup


def comparison_setup(
    lineup: Lineup, request: Request, conditions: Conditions, suites: Mapping[str, EvalSuite]
) -> Setup:
    """Return the first model's setup, with the options and the definitions of every method."""
    models = list(lineup.models.values())
    first = models[0]
    runs = [
        lineup.runs[key].setup if key in lineup.runs else lineup.run_dir(key).read_setup() for key in lineup.members
    ]
    options = {name: values for run in runs for name, values in run.settings.options.items()}
    return msgspec.structs.replace(
        first.setup,
        kind="comparison",
        settings=first.settings.replace(options=options),
        definitions={name: definition for run in runs for name, definition in run.definitions.items()},
        plan=_plan(lineup, request, conditions),
        members=lineup.members,
        model_sources={
            model.name: None if model.setup.has_custom_network else model.settings.model for model in models
        },
        suite_keys={name: suite.key for name, suite in suites.items()},
    )


def _plan(lineup: Lineup, request: Request, conditions: Conditions) -> Plan:
    models = requested_models(request)
    return Plan(
        methods=[method.name for method in requested_methods(request)],
        seeds=request.get("seeds", 1),
        models=None if models is None else list(models),
        baseline_only=lineup.baseline_only,
        corruptions=None if conditions.corruptions is None else list(conditions.corruptions),
        shifted={
            name: os.fspath(source) if isinstance(source, str | os.PathLike) else None
            for name, source in conditions.shifted.items()
        },
        samples=conditions.samples,
    )
