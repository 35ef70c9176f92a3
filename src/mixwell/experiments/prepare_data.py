"""From the user's data to its final splits, in which no model is scored on what it has seen."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from mixwell.config import DataSettings, LayoutSettings, Request
from mixwell.data.dataset import ImageDataset, concatenate
from mixwell.data.grouping import find_links
from mixwell.data.layout import named_columns
from mixwell.data.open import open_dataset, reopen_dataset
from mixwell.data.prepare import PreparedData, restore_dataset, split_dataset
from mixwell.data.preprocessing import Preprocessing
from mixwell.data.scan import ScanResult, scan
from mixwell.data.seen import NEW_GROUPS_ADVICE, NO_GROUPS_NOTE, Overlap, SeenImages, open_with_group_columns
from mixwell.distributed import Runtime
from mixwell.experiments.compatibility import USE_ANOTHER_FOLDER
from mixwell.experiments.stored import StoredRun
from mixwell.experiments.teacher_splits import find_teacher_splits, with_teacher_note
from mixwell.files import shell_command
from mixwell.models.classifier import Classifier
from mixwell.models.providers import Provider


def prepare_data(
    source: Any,
    request: Request,
    providers: Sequence[Provider | None],
    stored: StoredRun | None,
    runtime: Runtime,
    teacher: Classifier | None = None,
    comparing: bool = False,
) -> PreparedData:
    """Open, check and split the data. No image or group that a model or its teacher was trained on is scored."""
    settings = DataSettings.from_values(request)
    trained = [provider for provider in providers if provider is not None and provider.seen.digests]
    known_input = stored.setup.input if stored else next((provider.trained_input for provider in trained), None)
    known_input = known_input or (teacher.preprocessing if teacher else None)
    decode_options = None if known_input is None else Preprocessing.of(known_input).decode_options
    seen_by_models = functools.reduce(SeenImages.union, [provider.seen for provider in trained], SeenImages())
    seen = seen_by_models.union(teacher.seen) if teacher else seen_by_models
    listed = _open(source, LayoutSettings.from_values(request), seen, stored)
    scanned = scan(listed, runtime, decode_options)
    dataset = scanned.readable(settings.skip_unreadable)
    if stored:
        prepared = restore_dataset(dataset, stored.setup.data, stored.splits)
        if prepared is None:
            raise _other_data_error(dataset, stored)
        for provider in trained:
            is_split_made_for_it = stored.is_same_model and provider is providers[0]
            if not is_split_made_for_it:
                _check_held_out_unseen(prepared.dataset, provider, stored, settings.new_groups)
    else:
        images, _ = dataset.pooled()
        links = find_links(images)
        overlap = seen.overlap(images, links, new_groups=settings.new_groups)
        if overlap.group_members.any():
            scanned = _with_note(scanned, _describe_known_groups(dataset, overlap))
        elif seen.groups and not dataset.schema.groups and not settings.new_groups:
            scanned = _with_note(scanned, NO_GROUPS_NOTE)
        teacher_splits = None
        if teacher:
            teacher_splits = find_teacher_splits(teacher, seen_by_models, images, links, settings, comparing)
        prepared = split_dataset(scanned, links, settings, overlap.is_seen, teacher_splits)
        if teacher and overlap.is_seen.any():
            prepared = with_teacher_note(prepared, settings)
    if len(set(runtime.world.gather(prepared.summary.fingerprint))) > 1:
        raise ValueError("the ranks see different images: give every node the same data")
    return prepared


def _open(source: Any, layout: LayoutSettings, seen: SeenImages, stored: StoredRun | None) -> ImageDataset:
    """Open the data, with the columns of groups that the stored run read, or else that the models' own runs did."""
    if stored is None:
        return open_with_group_columns(functools.partial(open_dataset, source), layout, seen.group_columns)
    summary = stored.setup.data
    columns = named_columns(summary.schema.layout.group_column) if summary.schema else []
    return open_with_group_columns(functools.partial(reopen_dataset, source, stored=summary), layout, columns)


def _other_data_error(dataset: ImageDataset, stored: StoredRun) -> ValueError:
    message = f"{stored.run_dir} holds a run on other images, labels or splits."
    schema = stored.setup.data.schema
    flags = schema.layout.to_flags() if schema else []
    if flags and flags != dataset.schema.layout.to_flags():
        message += f" That run read its data with {shell_command(flags)}. If the data is the same, pass those flags."
    return ValueError(f"{message} {USE_ANOTHER_FOLDER}")


def _with_note(scanned: ScanResult, note: str) -> ScanResult:
    return dataclasses.replace(scanned, data=dataclasses.replace(scanned.data, notes=[*scanned.data.notes, note]))


def _describe_known_groups(data: ImageDataset, overlap: Overlap) -> str:
    """Say that images of known groups are not held out. Raise an error if the data has no others."""
    members = overlap.describe_groups(data)
    if overlap.is_seen.all():
        raise ValueError(
            f"No image in {data.name} can be held out for testing: it has {members}, and no other new image. "
            f"Add images of other groups. {NEW_GROUPS_ADVICE}"
        )
    return f"Kept {members}, out of val and test. {NEW_GROUPS_ADVICE}"


def _check_held_out_unseen(dataset: ImageDataset, provider: Provider, stored: StoredRun, new_groups: bool) -> None:
    """Raise an error if a model that joins a stored split has seen any image of its folds, val or test."""
    has_folds = bool(stored.setup.settings.folds)
    images = concatenate([images for split, images in dataset.splits.items() if split != "train" or has_folds])
    overlap = provider.seen.overlap(images, find_links(images), new_groups=new_groups)
    if overlap.is_seen.any():
        what = "images" if overlap.copies.any() else "groups"
        raise ValueError(f"{provider.name} was trained on {what} that {stored.run_dir} scores on. {USE_ANOTHER_FOLDER}")
