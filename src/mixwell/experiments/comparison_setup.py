"""What a comparison records about itself before it trains."""

import os
from collections.abc import Mapping
from typing import Any

import msgspec

from mixwell.config import Request
from mixwell.experiments.lineup import Lineup
from mixwell.experiments.robustness import Conditions, EvalSuite
from mixwell.runs.records import ComparedModel, MethodDefinition, Plan, Setup


def comparison_setup(
    lineup: Lineup, request: Request, conditions: Conditions, suites: Mapping[str, EvalSuite], stored: Setup | None
) -> Setup:
    """Return the first model's setup, with every model's settings and every method's options and definition."""
    options: dict[str, dict[str, Any]] = {}
    definitions: dict[str, MethodDefinition] = {}
    for key in lineup.members:
        run = lineup.runs[key].setup if key in lineup.runs else lineup.run_dir(key).read_setup()
        options |= run.settings.options
        definitions |= run.definitions
    compared_models = {
        name: ComparedModel(
            source=None if model.setup.has_custom_network else model.settings.model,
            settings=model.settings.replace(options={}),
            suite_key=suites[name].key,
        )
        for name, model in lineup.models.items()
    }
    first = next(iter(lineup.models.values()))
    return msgspec.structs.replace(
        first.setup,
        kind="comparison",
        settings=first.settings.replace(options=options),
        definitions=definitions,
        plan=_plan(lineup, request, conditions, stored.plan if stored else None),
        members=lineup.members,
        compared_models=compared_models,
    )


def _plan(lineup: Lineup, request: Request, conditions: Conditions, earlier: Plan | None) -> Plan:
    """Return the comparison's settings, with names in place of the objects that they may hold."""
    models = [name for name in lineup.models if name not in lineup.baseline_only]
    has_named_models = "models" in request or len(models) > 1 or bool(earlier and earlier.models)
    shifted = {
        name: os.fspath(source) if isinstance(source, str | os.PathLike) else None
        for name, source in conditions.shifted.items()
    }
    names = {
        "methods": list(dict.fromkeys(key.method for key in lineup.members if key.model in models)),
        "models": models if has_named_models else None,
        "baseline_only": lineup.baseline_only,
        "dropped": lineup.dropped,
        "corruptions": None if conditions.corruptions is None else list(conditions.corruptions),
        "shifted": shifted,
    }
    return Plan.from_values({"seeds": earlier.seeds if earlier else None, **request, **names})
