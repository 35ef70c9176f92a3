"""Train one method with one seed, score it, and store it."""

import dataclasses
from contextlib import ExitStack
from pathlib import Path

import msgspec
import torch
from torch import nn

from mixwell.distributed import World
from mixwell.evaluation.predictor import Predictor
from mixwell.evaluation.scoring import Scored, Subject, TestSet, score, tune_temperature
from mixwell.models.building import restore_network
from mixwell.models.stored import write_seen
from mixwell.nn.dual_norm import single_norm
from mixwell.rng import fork_global_rngs
from mixwell.runs import store
from mixwell.runs.data_records import Members
from mixwell.runs.predictions import write_predictions
from mixwell.runs.records import Epoch, Results, RunResult, fields_of
from mixwell.runs.scores import EQUAL_PRIORS, TRAINING_PRIORS, Protocol
from mixwell.runs.store import CHECKPOINT, PREDICTIONS, RESULTS, SEEN, SETTINGS, SPLITS, VALIDATION, WEIGHTS
from mixwell.training.job import Job
from mixwell.training.learner import precision_of
from mixwell.training.loop import fit
from mixwell.training.resuming import claim

_OF_THE_TRAINING = (
    "overlapping_operations",
    "resembles",
    "priors",
    "device",
    "threads",
    "ranks",
    "precision",
    "dual_norms",
)


def train_run(job: Job, folder: Path) -> Results:
    """Bring the run in `folder` to its end. Rank 0 alone touches the folder."""
    runtime = job.runtime
    with ExitStack() as stack:
        stack.enter_context(fork_global_rngs(runtime.device))

        def start() -> Results | None:
            stack.enter_context(claim(folder, job.setup()))
            if (folder / RESULTS).exists():
                (folder / CHECKPOINT).unlink(missing_ok=True)
                results = msgspec.structs.replace(
                    store.read(folder / RESULTS, Results), folder=str(folder)
                )  # If moved.
                return results if (folder / PREDICTIONS).exists() else _score_again(job, folder, results.runs[0])
            splits = {
                name: Members(list(own.names), list(own.digests), own.clusters.tolist())
                for name, own in job.data.splits.items()
            }
            store.write(folder / SPLITS, splits, indent=None)
            return None

        if (finished := runtime.world.rank_zero(start)) is not None:
            runtime.progress.log(f"{job.label}: finished already.")
            return finished
        learner, history = fit(job, folder)
        network, protocol = single_norm(learner.scored), _protocol(job)
        runtime.world.rank_zero(lambda: store.write_tensors(folder / WEIGHTS, network.state_dict()))
        predictor, temperature = _predictor(job, network), None
        if "val" in job.data.splits:
            temperature = tune_temperature(predictor, job.scoring("val"), protocol["priors"], runtime)
        subject = Subject(predictor, len(job.data.classes), temperature, protocol)
        scored = {split: score([subject], test_set(job, split), runtime)[0] for split in held_out(job)}

        def finish() -> Results:
            results = record(job, folder, history, scored)
            (folder / CHECKPOINT).unlink()
            return results

        return runtime.world.rank_zero(finish)


def _score_again(job: Job, folder: Path, result: RunResult) -> Results:
    """Give a finished run the files and scores that it lacks. Those that it has stay as they are."""
    alone = dataclasses.replace(job.runtime, world=World())  # Only rank 0 can see the weights.
    subject = subject_of(job, folder, result)
    scored = {split: score([subject], test_set(job, split), alone)[0] for split in held_out(job)}
    return record(job, folder, result.history, scored, kept=result)


def held_out(job: Job) -> list[str]:
    """The splits that are scored."""
    return [split for split in job.data.splits if split != "train"]


def test_set(job: Job, split: str) -> TestSet:
    """The clean images of a split."""
    return TestSet(job.scoring(split), Protocol(data=job.data.name), commonest=int(job.class_counts.argmax()))


def subject_of(job: Job, folder: Path, result: RunResult) -> Subject:
    """A finished run, to be scored again."""
    network = restore_network(job.provider, job.settings, job.data.classes, folder).to(job.runtime.device)
    protocol: Protocol = {key: value for key, value in result.protocol.items() if key in _OF_THE_TRAINING}  # type: ignore[assignment]
    return Subject(_predictor(job, network), len(job.data.classes), result.temperature, protocol)


def record(
    job: Job, folder: Path, history: list[Epoch], scored: dict[str, Scored], kept: RunResult | None = None
) -> Results:
    """Store what scoring found. `results.json` comes last, since it marks the run as finished."""
    setup, test, val = job.setup(), scored["test"], scored.get("val")
    if job.settings.minutes:
        setup = msgspec.structs.replace(setup, settings=job.settings.replace(steps=[epoch.steps for epoch in history]))
    store.write(folder / SETTINGS, setup)
    if not (folder / SEEN).exists():
        write_seen(folder, job.seen)
    images = job.data.splits["test"]
    write_predictions(
        folder / PREDICTIONS, images.names, images.labels, test.predicted, test.confidence, job.data.classes
    )
    if val is not None:
        correct = val.predicted == job.data.splits["val"].labels
        store.write_tensors(
            folder / VALIDATION, {"confidence": torch.tensor(val.confidence), "correct": torch.tensor(correct)}
        )
    result = RunResult(
        **fields_of(test.scores),
        method=job.settings.method,
        model=job.model,
        seed=job.settings.seed,
        val_accuracy=val and val.scores.accuracy,
        val_corrupted_accuracy=val and val.scores.corrupted_accuracy,
        train_seconds=sum(epoch.seconds for epoch in history),
        steps=sum(epoch.steps for epoch in history),
        history=history,
    )
    result = msgspec.structs.replace(result, **fields_of(kept)) if kept else result
    results = Results(**fields_of(setup), folder=str(folder), runs=[result])
    store.write(folder / RESULTS, results)
    return results


def _predictor(job: Job, network: nn.Module) -> Predictor:
    return Predictor(job.remembering(network), job.settings.mean, job.settings.std, job.runtime.device)


def _protocol(job: Job) -> Protocol:
    device, resembles = job.runtime.device, job.method.resembles
    dual = Protocol(dual_norms=not job.without_dual_norms) if job.method.needs_dual_norm else Protocol()
    return dual | Protocol(
        overlapping_operations=list(resembles or ()),
        resembles=None if resembles is None else list(dict.fromkeys(c for own in resembles.values() for c in own)),
        priors=EQUAL_PRIORS if job.settings.balance else TRAINING_PRIORS,
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        threads=torch.get_num_threads(),
        ranks=job.runtime.world.size,
        precision=precision_of(job.settings, device),
    )
