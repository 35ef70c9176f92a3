"""From the user's data and settings to a `Job`."""

from typing import Any

import msgspec

from mixwell.data.batches import TrainingBatches, class_quotas
from mixwell.data.index import Data
from mixwell.data.opening import open_data
from mixwell.data.preprocessing import Preprocessing
from mixwell.data.scan import scan
from mixwell.data.splitting import complete, fingerprint, restore
from mixwell.models.providers import default_model, provider_for
from mixwell.results.records import DataSummary
from mixwell.results.settings import Settings
from mixwell.training.defaults import resolve, typical_side
from mixwell.training.job import Job
from mixwell.training.resuming import ADVICE, Stored
from mixwell.world import Runtime


def prepare(source: Any, asked: Settings, stored: Stored | None, runtime: Runtime) -> Job:
    """Open, check and split the data, and make the open choices. Earlier work keeps its own split and choices."""
    settings = stored.fill(asked) if stored else asked
    provider = settings.model and provider_for(settings.model)  # A misspelt name fails before the images are read.
    data, summary = _split_data(source, settings, stored, runtime)
    provider = provider or provider_for(default_model(typical_side(data)))
    settings, preprocessing = resolve(settings, provider, data, runtime.world.size)
    if stored and (settings.model, settings.image_size) == (stored.setup.settings.model, stored.setup.input.size):
        preprocessing = Preprocessing(**msgspec.structs.asdict(stored.setup.input))

    say, world = runtime.progress.note, runtime.world
    counts = ", ".join(f"{count:,} {name}" for name, count in summary.counts.items())
    some = ", ".join(data.classes[:5]) + (", …" if len(data.classes) > 5 else "")
    say(f"Data: {data.name}, {len(data.classes)} classes ({some}); {counts}.")
    for note in summary.notes:
        say(f"  {note}")
    if stored:
        say(f"The split, and any setting that was not given, are those of {stored.folder}.")
    say(
        f"Model: {settings.model}{', chosen for the image size' if asked.model is None and not stored else ''}; "
        f"{'pretrained' if settings.pretrained else 'from scratch'}, {preprocessing.size} px, on {runtime.device}"
        f"{f' × {world.size} ranks' if world.size > 1 else ''}."
    )
    batches = TrainingBatches(
        data.splits["train"],
        preprocessing,
        size=settings.batch_size or 0,
        seed=settings.seed,
        flip=bool(settings.flip),
        min_area=settings.min_crop_area,
        world=world,
        quotas=class_quotas(data.splits["train"].labels, len(data.classes)) if settings.balance else None,
    )
    return Job(data, summary, settings, provider, preprocessing, batches, runtime)


def _split_data(source: Any, settings: Settings, stored: Stored | None, runtime: Runtime) -> tuple[Data, DataSummary]:
    found = scan(open_data(source), runtime.progress)
    data = found.readable(settings.skip_unreadable)
    if stored:
        again = restore(data, stored.setup.data.classes, {name: own.digests for name, own in stored.splits.items()})
        if again is None or fingerprint(again) != stored.setup.data.fingerprint:
            raise ValueError(f"{stored.folder} holds a run on other images, labels or splits. {ADVICE}")
        return again, msgspec.structs.replace(stored.setup.data, name=data.name)
    data = complete(data, settings.val_fraction, settings.test_fraction, settings.split_seed)
    if disputed := [group for group in found.copies() if len({label for *_, label in group}) > 1]:
        data.notes.append(f"Pictures under more than one label: {len(disputed)}, such as {disputed[0][0][1]}.")
    summary = DataSummary(
        name=data.name,
        fingerprint=fingerprint(data),
        classes=data.classes,
        counts={name: len(images) for name, images in data.splits.items()},
        skipped=len(found.unreadable),
        notes=data.notes,
    )
    if len(set(runtime.world.gather(summary.fingerprint))) > 1:
        raise ValueError("the ranks see different images: give every node the same data")
    return data, summary
