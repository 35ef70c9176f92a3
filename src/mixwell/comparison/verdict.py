"""From scored runs to a table of methods, and to what can honestly be said of them."""

import re
from collections import defaultdict
from statistics import fmean
from typing import Any

import numpy as np

from mixwell.checks import Array
from mixwell.comparison.scoring import ScoredRun
from mixwell.evaluation.corruptions import BENCHMARK
from mixwell.evaluation.scores import Baseline
from mixwell.evaluation.uncertainty import Estimate, balanced, holm
from mixwell.methods.table import split_name

SEEDS_FOR_A_WINNER = 3
_SIGNIFICANT = 0.05
_REGULARISERS = {"mixup", "cutout", "cutmix", "resizemix"}
_ONE_VIEW, _THREE_VIEWS = {"robust", "augmix-nojs"}, {"augmix", "augmax", "augmax-released"}
_OVERFITTING = 0.05  # Training accuracy this far above validation accuracy.
_AVERAGED = (
    *("accuracy", "corrupted_accuracy", "mean_corruption_error", "mce", "relative_mce"),
    *("ece", "rms_calibration_error", "nll", "brier"),
    *("corrupted_ece", "corrupted_rms_calibration_error", "corrupted_nll", "corrupted_brier"),
    *("temperature", "scaled_ece", "scaled_corrupted_ece", "val_accuracy", "val_corrupted_accuracy"),
    *("train_seconds", "steps"),
)


def summarise(runs: list[ScoredRun], rows: Array, minutes: float | None) -> dict[str, Any]:
    """The `runs`, `methods` and `verdict` of a comparison. `rows` are the test images that were corrupted."""
    by_method: dict[str, list[ScoredRun]] = defaultdict(list)
    for run in runs:
        by_method[run.entry["method"]].append(run)
    if "none" in by_method:
        for own in by_method.values():
            for run, plain in zip(own, by_method["none"], strict=True):  # Each against the plain run of its seed.
                ours, theirs = (Baseline.of("none", r.entry["accuracy"], r.entry["errors"]) for r in (run, plain))
                run.entry.update(theirs.ratios(ours, list(BENCHMARK)))
                run.entry["protocol"]["baseline"] = "none"
    table, scores = [], {}
    for method, own in by_method.items():
        clean, corrupted = np.stack([run.clean for run in own]), np.stack([run.corrupted for run in own])
        scores[method] = balanced(clean, corrupted, rows)
        row: dict[str, Any] = {"method": method, "seeds": len(own)}
        for key in _AVERAGED:
            values = [run.entry.get(key) for run in own]
            row[key] = None if None in values else fmean(values)  # type: ignore[arg-type]
        row["accuracy_interval"] = Estimate.of(clean).interval()
        row["corrupted_accuracy_interval"] = Estimate.of(corrupted).interval()
        table.append(row)
    entries = [run.entry for run in runs]
    verdict = judge(table, scores)
    verdict["cautions"] = cautions(entries) + time_cautions(table, minutes)
    own_runs = [entry for entry in entries if entry["method"] == verdict["method"]]
    verdict["run"] = f"{verdict['method']}/seed-{max(own_runs, key=_validation)['seed']}" if own_runs else None
    return {"runs": entries, "methods": table, "verdict": verdict}


def _validation(row: dict[str, Any]) -> float:
    return (row["val_accuracy"] + row["val_corrupted_accuracy"]) / 2


def _listed(names: list[str]) -> str:
    """Names as prose, in which "none wins" would say the opposite of what it means."""
    names = ["the plain run" if name == "none" else name for name in names]
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def judge(table: list[dict[str, Any]], scores: dict[str, Array]) -> dict[str, Any]:
    """Choose on validation images, then test that choice against every other method on test images.

    The measure is the mean of clean and corrupted accuracy. `scores` has it for each seed and test image.
    """
    if table[0]["val_accuracy"] is None:
        detail = "Choosing on test images would flatter the choice. Run again with a validation split."
        return {
            "kind": "unchosen",
            "method": None,
            "headline": "No method is recommended.",
            "detail": detail,
            "gaps": [],
        }
    best = max(table, key=_validation)
    name, seeds = best["method"], best["seeds"]
    estimates = {other: Estimate.of(scores[name] - own) for other, own in scores.items() if other != name}
    adjusted = holm([estimate.p_value for estimate in estimates.values()])
    gaps: list[dict[str, Any]] = [
        {"against": other, "gap": estimate.value, "interval": estimate.interval(-1, 1), "p_value": p}
        for (other, estimate), p in zip(estimates.items(), adjusted, strict=True)
    ]
    ties = [gap["against"] for gap in gaps if gap["p_value"] >= _SIGNIFICANT]
    above = [gap["against"] for gap in gaps if gap["gap"] < 0 and gap["against"] not in ties]
    leads = all(gap["gap"] > 0 for gap in gaps)

    chosen = _listed([name])
    detail = (
        f"Chosen on validation images, {chosen} scores {best['accuracy']:.1%} on clean test images "
        f"and {best['corrupted_accuracy']:.1%} on corrupted ones"
    )
    if plain := next((row for row in table if row["method"] == "none" and row is not best), None):
        detail += (
            f", against {plain['accuracy']:.1%} and {plain['corrupted_accuracy']:.1%} with no method, "
            f"for {best['train_seconds'] / plain['train_seconds']:.1f}× the training time"
        )
    more = f"To find out, run the same command with --seeds {max(SEEDS_FOR_A_WINNER, seeds + 2)}"
    if not gaps:
        kind, headline, advice = "alone", f"Only {chosen} was trained.", "Name more --methods to compare it."
    elif above:
        kind, headline = (
            "unsettled",
            f"{chosen} is ahead in this run on validation images, but {_listed(above)} did better on test.",
        )
        advice = f"No method is a clear choice. {more}."
    elif leads and seeds < SEEDS_FOR_A_WINNER:
        kind, headline = "ahead", f"{chosen} is ahead in this run."
        close = f"Its lead over {_listed(ties)} is within the noise. " if ties else ""
        advice = f"{close}{'One seed' if seeds == 1 else 'Two seeds'} cannot show that a lead will hold. {more}."
    elif ties:
        kind, headline = "tie", f"{_listed([name, *ties])} tie{' in this run' if seeds < SEEDS_FOR_A_WINNER else ''}."
        advice = f"The gap on test images is within the noise. {more} and --samples all."
    else:
        kind, headline = "winner", f"{chosen} wins."
        advice = f"Its lead over every other method holds across {seeds} seeds, allowing for the number of methods."
    headline = re.sub("^the ", "The ", headline)
    return {"kind": kind, "method": name, "headline": headline, "detail": f"{detail}. {advice}", "gaps": gaps}


def cautions(entries: list[dict[str, Any]]) -> list[str]:
    """What makes this comparison unfair to some method, or too kind to it."""
    notes = []
    curves = [entry["history"] for entry in entries if entry["method"] == "none" and entry["val_accuracy"] is not None]
    regularisers = list(dict.fromkeys(e["method"] for e in entries if _REGULARISERS & set(split_name(e["method"]))))
    if curves and regularisers:
        train, val = (fmean(curve[-1][key] for curve in curves) for key in ("train_accuracy", "val_accuracy"))
        improving = all(curve[-1]["val_loss"] <= curve[(len(curve) - 1) // 2]["val_loss"] for curve in curves)
        if improving and train - val < _OVERFITTING and train < 0.995:
            notes.append(
                f"These runs are too short to be fair to {_listed(regularisers)}, which work by holding back "
                f"overfitting. The plain run had not begun to overfit: its validation loss was still falling, at "
                f"{train:.1%} training and {val:.1%} validation accuracy. Train for longer before ruling them out."
            )
    for key in "device", "threads", "ranks", "precision":
        if len(values := sorted({str(entry["protocol"][key]) for entry in entries})) > 1:
            notes.append(f"The runs differ in {key} ({_listed(values)}), so their times cannot be compared.")
    overlaps = {e["method"]: ops for e in entries if (ops := e["protocol"]["overlapping_operations"])}
    notes += [
        f"{method} trained with {_listed(ops)}, which resemble test corruptions and flatter its corrupted scores."
        for method, ops in overlaps.items()
    ]
    return notes


def time_cautions(table: list[dict[str, Any]], minutes: float | None) -> list[str]:
    """Where methods had unequal time, and it matters to the verdict."""
    if minutes:
        off = [row["method"] for row in table if abs(row["train_seconds"] / 60 / minutes - 1) > 0.1]
        return [f"Times were not equal: {_listed(off)} missed the budget by over a tenth."] if off else []
    cheap, costly = (
        [row["method"] for row in table if kind & set(split_name(row["method"]))] for kind in (_ONE_VIEW, _THREE_VIEWS)
    )
    if not cheap or not costly:
        return []
    return [
        f"Equal epochs are unfair to {_listed(cheap)}, whose steps cost far less than those of {_listed(costly)}. "
        "Compare them with --minutes."
    ]
