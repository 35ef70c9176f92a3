"""From the user's data and settings to a `Job` for each model."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from mixwell.config import DataSettings, LayoutSettings
from mixwell.data import summary as account
from mixwell.data.dataset import ImageDataset
from mixwell.data.grouping import find_links
from mixwell.data.loader import TrainLoader, class_quotas
from mixwell.data.open import open_dataset
from mixwell.data.prepare import PreparedData, restore_dataset, split_dataset
from mixwell.data.preprocessing import Preprocessing
from mixwell.data.scan import scan
from mixwell.distributed import Runtime
from mixwell.methods.parsing import Term
from mixwell.models.classifier import Classifier
from mixwell.models.providers import Provider, default_model, provider_for
from mixwell.models.providers.custom import Custom
from mixwell.models.providers.started import Started
from mixwell.runs.settings import Settings
from mixwell.training.defaults import resolve, typical_side
from mixwell.training.job import Job
from mixwell.training.resuming import ADVICE, Stored, model_named_in


def prepare(source: Any, asked: Settings, model: Any, stored: Stored | None, runtime: Runtime) -> Job:
    """One job. Earlier work in its folder keeps its own split and choices."""
    own = stored if stored and stored.is_same_model else None
    provider = choose_provider(model, asked, own)  # A misspelt name fails before any image is read.
    prepared = prepare_data(source, asked, [provider], stored, runtime)
    job = make_job(
        prepared, own.fill(asked) if own else stored.fill_data(asked) if stored else asked, provider, own, runtime
    )
    announce([job], stored)
    return job


def choose_provider(model: Any, asked: Settings, stored: Stored | None) -> Provider | None:
    """That of the model that was given, or else of the folder's. None leaves the choice to the data."""
    if isinstance(model, Classifier) and model.run:  # A loaded run is an earlier run, with all that it has seen.
        if asked.weights:
            raise ValueError("give a loaded run or weights, not both")
        base = Custom(model.network) if model.is_custom else provider_for(model.run).bare
        tensors = {key: value.cpu() for key, value in model.network.state_dict().items()}  # They may have been changed.
        return Started(base, model.run, None if model.is_custom else str(model.run), tensors)
    if model is None and stored is not None:
        model = model_named_in(stored.setup)
    return (
        None
        if model is None
        else provider_for(model, asked.weights or (stored and stored.setup.settings.weights) or None)
    )


def prepare_data(
    source: Any, asked: Settings, providers: Sequence[Provider | None], stored: Stored | None, runtime: Runtime
) -> PreparedData:
    """Open, check and split. What any of the models has been trained on before is never scored."""
    settings, known = stored.fill(asked) if stored else asked, [own for own in providers if own and own.seen.digests]
    earlier = stored.setup.input if stored else known[0].earlier_input if known else None
    found = scan(
        open_dataset(source, LayoutSettings.from_values(settings.to_dict())),
        runtime,
        Preprocessing.of(earlier).decode_options if earlier else None,
    )
    listed = found.readable(settings.skip_unreadable)
    if stored:
        prepared = _restored(listed, stored)
        scored = [images for name, images in prepared.dataset.splits.items() if name != "train"]
        if leaking := [own.name for own in known if any(own.seen.contains(images).any() for images in scored)]:
            raise ValueError(f"{leaking[0]} was trained on images that {stored.folder} scores on. {ADVICE}")
    else:
        pool = listed.pooled()[0]
        seen = np.any([own.seen.contains(pool) for own in known], axis=0) if known else None
        prepared = split_dataset(found, find_links(pool), DataSettings.from_values(settings.to_dict()), seen)
    if len(set(runtime.world.gather(prepared.summary.fingerprint))) > 1:
        raise ValueError("the ranks see different images: give every node the same data")
    return prepared


def make_job(
    prepared: PreparedData,
    asked: Settings,
    provider: Provider | None,
    stored: Stored | None,
    runtime: Runtime,
    *,
    comparing: bool = False,
) -> Job:
    """Choose the model if that is open, and whatever else is open for it. `stored` is earlier work with this model."""
    data, summary = prepared
    provider = provider or provider_for(default_model(typical_side(data), asked, comparing=comparing), asked.weights)
    settings, preprocessing, why_flip = resolve(asked, provider, data, runtime.world.size)
    if stored and (settings.model, settings.image_size) == (
        stored.setup.settings.model,
        stored.setup.settings.image_size,
    ):
        preprocessing = Preprocessing.of(stored.setup.input)
    if not stored or "Input" not in summary.understood:
        said = account.describe_input(preprocessing, bool(settings.flip), why_flip)
        summary = msgspec.structs.replace(summary, understood=summary.understood | {"Input": said})
    train = data.splits["train"]
    batches = TrainLoader(
        train,
        preprocessing,
        size=settings.batch_size or 0,
        seed=settings.seed,
        flip=bool(settings.flip),
        alternate_flip=bool(settings.alternate_flip),
        max_shift=settings.max_shift or 0,
        min_area=None if settings.inputs_repeat else settings.min_crop_area,
        world=runtime.world,
        quotas=class_quotas(train.labels, len(data.classes)) if settings.balance else None,
        device=runtime.device if runtime.device.type == "cuda" else None,
    )
    architecture = provider.architecture(settings, data.classes)
    return Job(data, summary, settings, provider, architecture, preprocessing, batches, runtime)


def announce(jobs: Sequence[Job], stored: Stored | None) -> None:
    """Say what was understood, before anything is trained."""
    runtime = jobs[0].runtime
    runtime.progress.log("\n".join(account.summary_lines(jobs[0].summary)))
    if stored:
        options = "".join(f" It has the options {Term(name, own)}." for name, own in stored.options.items())
        runtime.progress.log(f"The split, and any setting that was not given, are those of {stored.folder}.{options}")
    for job in jobs:
        where = f"on {runtime.device}" + f" × {runtime.world.size} ranks" * (runtime.world.size > 1)
        notes = job.provider.notes(job.settings, job.data.classes)
        runtime.progress.log(" ".join([f"Model: {job.settings.model}; {job.settings.start}, {where}.", *notes]))


def _restored(listed: ImageDataset, stored: Stored) -> PreparedData:
    prepared = restore_dataset(listed, stored.setup.data, stored.splits)
    if prepared is None:
        raise ValueError(f"{stored.folder} holds a run on other images, labels or splits. {ADVICE}")
    return prepared
