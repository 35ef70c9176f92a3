"""From the user's data to its final splits, in which no model is scored on what it has seen."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mixwell.config import DataSettings, LayoutSettings, Request
from mixwell.data.dataset import ImageDataset
from mixwell.data.grouping import find_links
from mixwell.data.open import open_dataset
from mixwell.data.prepare import PreparedData, restore_dataset, split_dataset
from mixwell.data.preprocessing import Preprocessing
from mixwell.data.scan import scan
from mixwell.distributed import Runtime
from mixwell.experiments.compatibility import USE_ANOTHER_FOLDER
from mixwell.experiments.stored import StoredRun
from mixwell.models.providers import Provider


def prepare_data(
    source: Any, request: Request, providers: Sequence[Provider | None], stored: StoredRun | None, runtime: Runtime
) -> PreparedData:
    """Open, check and split the data. An image that any of the models was trained on before is never scored."""
    settings = DataSettings.from_values(request)
    trained = [provider for provider in providers if provider is not None and provider.seen.digests]
    known_input = stored.setup.input if stored else next((provider.trained_input for provider in trained), None)
    decode_options = None if known_input is None else Preprocessing.of(known_input).decode_options
    scanned = scan(open_dataset(source, LayoutSettings.from_values(request)), runtime, decode_options)
    dataset = scanned.readable(settings.skip_unreadable)
    if stored:
        prepared = _restore_splits(dataset, stored, trained)
    else:
        images, _ = dataset.pooled()
        is_seen = np.any([provider.seen.contains(images) for provider in trained], axis=0) if trained else None
        prepared = split_dataset(scanned, find_links(images), settings, is_seen)
    if len(set(runtime.world.gather(prepared.summary.fingerprint))) > 1:
        raise ValueError("the ranks see different images: give every node the same data")
    return prepared


def _restore_splits(dataset: ImageDataset, stored: StoredRun, trained: Sequence[Provider]) -> PreparedData:
    prepared = restore_dataset(dataset, stored.setup.data, stored.splits)
    if prepared is None:
        raise ValueError(f"{stored.run_dir} holds a run on other images, labels or splits. {USE_ANOTHER_FOLDER}")
    held_out = [images for split, images in prepared.dataset.splits.items() if split != "train"]
    for provider in trained:
        if any(provider.seen.contains(images).any() for images in held_out):
            raise ValueError(
                f"{provider.name} was trained on images that {stored.run_dir} scores on. {USE_ANOTHER_FOLDER}"
            )
    return prepared
