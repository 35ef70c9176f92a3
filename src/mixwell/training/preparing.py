"""From the user's data and settings to a `Job`."""

from typing import Any

import msgspec

from mixwell.data.batches import TrainingBatches, class_quotas
from mixwell.data.grouping import Links, find_links
from mixwell.data.index import Data
from mixwell.data.opening import open_data
from mixwell.data.preprocessing import Preprocessing
from mixwell.data.scan import Scan, scan
from mixwell.data.sources.listing import Layout
from mixwell.data.splitting import complete, fingerprint, restore, source_fingerprint
from mixwell.models.providers import Provider, default_model, provider_for
from mixwell.results.records import DataSummary
from mixwell.results.settings import Settings
from mixwell.training import account
from mixwell.training.defaults import resolve, typical_side
from mixwell.training.job import Job
from mixwell.training.resuming import ADVICE, Stored
from mixwell.world import Runtime


def prepare(source: Any, asked: Settings, stored: Stored | None, runtime: Runtime) -> Job:
    """Open, check and split the data, and make the open choices. Earlier work keeps its own split and choices."""
    settings = stored.fill(asked) if stored else asked
    provider = provider_for(settings.model) if settings.model else None  # A misspelt name fails before any reading.
    reading = Preprocessing.of(stored.setup.input).reading if stored else None
    found = scan(open_data(source, Layout.of(settings)), runtime.progress, reading)
    if stored:
        data, summary = _restored(found, settings, stored)
    else:
        data, summary = split(found, find_links(found.readable(settings.skip_unreadable).pooled()[0]), settings)
    if len(set(runtime.world.gather(summary.fingerprint))) > 1:
        raise ValueError("the ranks see different images: give every node the same data")
    job = make_job(data, summary, settings, provider, stored, runtime)
    runtime.progress.note("\n".join(account.lines(job.summary)))
    if stored:
        runtime.progress.note(f"The split, and any setting that was not given, are those of {stored.folder}.")
    runtime.progress.note(
        f"Model: {job.settings.model}{', chosen for the image size' if settings.model is None else ''}; "
        f"{'pretrained' if job.settings.pretrained else 'from scratch'}, on {runtime.device}"
        f"{f' × {runtime.world.size} ranks' if runtime.world.size > 1 else ''}."
    )
    return job


def split(found: Scan, links: Links, settings: Settings) -> tuple[Data, DataSummary]:
    """The data in new splits."""
    listed = found.readable(settings.skip_unreadable)
    fractions = settings.val_fraction, settings.test_fraction
    data, origins = complete(listed, links, *fractions, settings.split_seed, keep_leaks=bool(settings.keep_leaks))
    return data, DataSummary(
        name=data.name,
        fingerprint=fingerprint(data),
        source_fingerprint=source_fingerprint(listed),
        classes=data.classes,
        counts={name: len(images) for name, images in data.splits.items()},
        skipped=len(found.unreadable),
        notes=[*data.notes, *account.doubts(listed, links)],
        understood=account.of_the_data(listed, links, data, origins),
    )


def make_job(
    data: Data,
    summary: DataSummary,
    asked: Settings,
    provider: Provider | None,
    stored: Stored | None,
    runtime: Runtime,
) -> Job:
    """Choose the model if that is open, and whatever else is open for it."""
    provider = provider or provider_for(default_model(typical_side(data)))
    settings, preprocessing, why_flip = resolve(asked, provider, data, runtime.world.size)
    if stored and (settings.model, settings.image_size) == (
        stored.setup.settings.model,
        stored.setup.settings.image_size,
    ):
        preprocessing = Preprocessing.of(stored.setup.input)
    understood = {"Input": account.of_the_input(preprocessing, bool(settings.flip), why_flip)} | summary.understood
    summary = msgspec.structs.replace(summary, understood=summary.understood | understood)
    train = data.splits["train"]
    batches = TrainingBatches(
        train,
        preprocessing,
        size=settings.batch_size or 0,
        seed=settings.seed,
        flip=bool(settings.flip),
        min_area=settings.min_crop_area,
        world=runtime.world,
        quotas=class_quotas(train.labels, len(data.classes)) if settings.balance else None,
    )
    return Job(data, summary, settings, provider, preprocessing, batches, runtime)


def _restored(found: Scan, settings: Settings, stored: Stored) -> tuple[Data, DataSummary]:
    listed, summary = found.readable(settings.skip_unreadable), stored.setup.data
    data = restore(listed, summary.classes, stored.splits, whole=summary.source_fingerprint is None)
    same_source = summary.source_fingerprint in (None, source_fingerprint(listed))
    if data is None or not same_source or fingerprint(data) != summary.fingerprint:
        raise ValueError(f"{stored.folder} holds a run on other images, labels or splits. {ADVICE}")
    return data, msgspec.structs.replace(summary, name=data.name)
