"""Find a student's teacher and unlabelled images, and make the teacher ready before the student is trained."""

import dataclasses
import hashlib
import os
from collections.abc import Sequence
from typing import Any, cast

import msgspec
import numpy as np

from mixwell.config import SETTINGS, DataSettings, Request, merge
from mixwell.data.fingerprints import fingerprint
from mixwell.data.prepare import PreparedData
from mixwell.data.unlabeled import open_unlabeled
from mixwell.distributed import Runtime
from mixwell.experiments.compatibility import USE_ANOTHER_FOLDER
from mixwell.experiments.prepare import default_method, prepare_model, prepare_run, requested_provider
from mixwell.experiments.run import train_run
from mixwell.experiments.run_report import write_run_report
from mixwell.experiments.stored import StoredRun, find_stored_run
from mixwell.methods.spec import parse_method
from mixwell.methods.teacher import match_classes
from mixwell.models.classifier import Classifier, load_run
from mixwell.runs import RunDir, open_model_run
from mixwell.runs.records import TeachingRecord
from mixwell.runs.scores import EQUAL_PRIORS, TeacherScores
from mixwell.training.spec import ModelSpec, RunSpec, precision_of
from mixwell.training.teaching import Teaching, teacher_fingerprint

_TEACHER_SETTINGS = ("teacher_temperature", "teacher_weight", "same_views")


def requested_teacher(request: Request) -> Classifier | None:
    """Load the teacher that the user named, if any."""
    teacher: Any = request.get("teacher")
    if not request.has_teacher:
        for name in _TEACHER_SETTINGS:
            if request.get(name, SETTINGS[name].default) != SETTINGS[name].default:
                raise ValueError(f"{name} has no effect without a teacher: give --teacher or --unlabeled too")
    if teacher is None or (isinstance(teacher, Classifier) and teacher.results is not None):
        return teacher
    if not isinstance(teacher, str | os.PathLike):
        raise TypeError(
            f"teacher must be a run's folder, or a run that mw.load has loaded, got {type(teacher).__name__}. Only a "
            "run records which images it was trained on. To teach with any other network, use Objective"
        )
    try:
        run_dir = open_model_run(teacher)
    except ValueError as error:
        raise ValueError(f"--teacher must name a finished run or comparison, but {error}") from error
    if run_dir.read_setup().has_custom_network:
        raise ValueError(
            f"the teacher's network is your own, and mixwell never runs code that a folder names. In Python, pass "
            f"teacher=mw.load({os.fspath(teacher)!r}, model=...)"
        )
    return load_run(run_dir.path)


def prepare_teaching(
    data: PreparedData,
    requests: Sequence[Request],
    teacher: Classifier | None,
    stored: StoredRun | None,
    runtime: Runtime,
) -> Teaching | None:
    """Check the teacher and read the unlabelled images. There is a request for each student, and all share these."""
    request, dataset = requests[0], data.dataset
    if not request.has_teacher:
        return None
    cross_validates = any("folds" in request or request.get("cross_validate") for request in requests)
    if teacher is None and cross_validates:
        raise ValueError(
            "the default teacher is trained on every training image, so no fold could validate its student. Leave out "
            "--folds and --cross-validate, or give a --teacher that was trained on other images"
        )
    record, descriptions = TeachingRecord(), {"Teacher": "the default model, trained on the train split first"}
    if teacher is not None:
        assert teacher.results is not None
        match_classes(teacher.classes, dataset.classes)
        if teacher.task is not dataset.task:
            raise ValueError(f"the teacher's run is {teacher.task.name}, but this data is {dataset.task.name}")
        if teacher.priors != EQUAL_PRIORS and teacher.training_shares is None:
            raise ValueError(
                f"the teacher, {teacher.run}, is from an earlier release and does not record the shares of its "
                "classes. Run its train or compare command again, which adds them without training"
            )
        record = TeachingRecord(teacher_fingerprint=teacher_fingerprint(teacher))
        descriptions["Teacher"] = f"{teacher.results.settings.model}, from an earlier run"
        stored_fingerprint = stored.setup.teaching.teacher_fingerprint if stored and stored.setup.teaching else None
        if stored and stored_fingerprint != record.teacher_fingerprint:  # Its split was not made for this teacher.
            raise ValueError(f"{stored.run_dir} holds a run that did not have this teacher. {USE_ANOTHER_FOLDER}")

    images = None
    if "unlabeled" in request:
        held_out = {split: images for split, images in dataset.splits.items() if split != "train" or cross_validates}
        settings = DataSettings.from_values(request)
        images, descriptions["Unlabelled"] = open_unlabeled(request["unlabeled"], dataset, held_out, settings, runtime)
        digest = hashlib.sha256("".join(images.digests).encode()).hexdigest()[:16]
        record = msgspec.structs.replace(record, unlabeled_images=len(images), unlabeled_fingerprint=digest)
        if len(set(runtime.world.gather(digest))) > 1:
            raise ValueError("the ranks see different unlabelled images: give every node the same data")
    return Teaching(record=record, descriptions=descriptions, unlabeled=images, teacher=teacher)


def default_teacher_run(student: ModelSpec, run_dir: RunDir, runtime: Runtime) -> RunSpec | None:
    """Describe the run that `train` would make by default, on the student's train split alone.

    Return None if the student has no teacher, or has been given one.
    """
    if student.teaching is None or student.teaching.teacher is not None:
        return None
    splits = {split: student.dataset.splits[split] for split in ("train", "test")}
    dataset = dataclasses.replace(student.dataset, splits=splits, has_own_val=False)
    counts = {split: len(images) for split, images in splits.items()}
    understood = {
        heading: text
        for heading, text in student.data_summary.understood.items()
        if heading not in student.teaching.descriptions
    }
    understood["Splits"] = f"{counts['train']:,} train, {counts['test']:,} test (those of its student)"
    summary = msgspec.structs.replace(
        student.data_summary, fingerprint=fingerprint(dataset), counts=counts, understood=understood
    )

    stored = runtime.world.rank_zero(lambda: find_stored_run(run_dir))
    data_settings = DataSettings.from_values(student.settings.to_dict()).replace(val_fraction=None)
    shared = {**data_settings.to_dict(), "precision": student.settings.precision}
    # Mirroring or shifting may change the label, and then the teacher must not learn that it does not.
    if not student.settings.flip:
        shared["flip"] = False
    if not student.settings.max_shift:
        shared["max_shift"] = 0
    request = merge(stored.remembered if stored else {}, Request.parse(shared))
    model = prepare_model(PreparedData(dataset, summary), request, requested_provider(request), stored, runtime)
    method = parse_method(request["method"]) if stored else default_method(model)
    return dataclasses.replace(prepare_run(model, method, runtime.progress), label_prefix="teacher, ")


def ready_teacher(student: ModelSpec, default_run: RunSpec | None, run_dir: RunDir, runtime: Runtime) -> None:
    """Train the default teacher in `run_dir` if there is no other. Then compute the outputs that are stored."""
    teaching, settings = student.teaching, student.settings
    if teaching is None:
        return
    if default_run is not None:
        results = train_run(default_run, run_dir, runtime)
        runtime.world.rank_zero(lambda: write_run_report(default_run, run_dir, results))
        teaching.teacher = runtime.world.rank_zero(lambda: load_run(run_dir.path))
    teaching.scores = runtime.world.rank_zero(lambda: _scores_on_test_images(teaching.teacher, student))
    if not settings.same_views:
        images = teaching.with_unlabeled(student.train_loader.images)
        teaching.compute_logits(images, precision_of(settings, runtime.device), runtime)


def _scores_on_test_images(teacher: Classifier | None, student: ModelSpec) -> TeacherScores | None:
    """Read the teacher's predictions from its folder, if the student's test images were all among its own."""
    if teacher is None or teacher.run is None or not RunDir(teacher.run).is_complete:
        return None
    run_dir, test = RunDir(teacher.run), student.scored_splits["test"]
    rows = {digest: row for row, digest in enumerate(run_dir.read_splits_as_used()["test"].digests)}
    if not rows.keys() >= set(test.digests):
        return None
    outcomes, task = run_dir.read_test_outcomes(), test.task
    shared = [rows[digest] for digest in test.digests]
    labels = test.remap_classes(teacher.class_index, teacher.classes, "The teacher").labels
    correct = task.is_correct(outcomes.predicted[shared], labels).astype(float)
    if outcomes.log_odds is None and task.is_multi_label:  # There were too many to store.
        return None
    credit = task.credit(correct, None if outcomes.log_odds is None else outcomes.log_odds[shared], labels)
    score = float(np.average(credit, weights=task.balanced_weights(labels)))
    return cast(TeacherScores, {"accuracy": float(correct.mean()), task.score_field: score})
