"""Judge from the data whether an image keeps its label when it is mirrored."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, normalize

from mixwell.checks import Array
from mixwell.data.dataset import ImageSet

MAX_OVERALL_DROP = 0.25
MAX_CLASS_DROP = 0.5
"""Mirroring may lower the nearest-neighbour accuracy by this much in one class, and by `MAX_OVERALL_DROP` overall."""
_MIN_STANDARD_ERRORS = 3
_SIDE = 12
_MAX_QUERIES = 2000
_MAX_REFERENCES = 10_000


def mirroring_test(images: ImageSet) -> tuple[bool, float, float]:
    """Compare the accuracy of a nearest-neighbour classifier on thumbnails as they are and mirrored.

    If left and right carry the label, as in letters, a mirrored image falls among other classes. Lighting from one side
    costs a little accuracy too, so only a large drop counts. Images of one cluster are not each other's neighbours.

    Returns:
        Whether training may mirror the images, the accuracy without mirroring, and the accuracy with it.
    """
    rows = np.lexsort((images.strata, np.array(images.digests)))[:_MAX_REFERENCES]  # The pixels decide this order.
    thumbnails = interpolate(torch.from_numpy(images.thumbnails[rows])[:, None].float(), _SIDE, mode="area")
    thumbnails -= thumbnails.mean((2, 3), keepdim=True)
    references, strata = normalize(thumbnails.flatten(1)), images.strata[rows]
    clusters = torch.from_numpy(images.clusters[rows])
    queries, query_strata = thumbnails[:_MAX_QUERIES], strata[:_MAX_QUERIES]

    def is_correct(queries: Tensor) -> Array:
        similarity = normalize(queries.flatten(1)) @ references.T
        similarity.masked_fill_(clusters[:_MAX_QUERIES, None] == clusters, -2)
        return strata[similarity.argmax(1).numpy()] == query_strata

    plain, mirrored = is_correct(queries), is_correct(queries.flip(3))
    drops = plain.astype(float) - mirrored
    drops_by_class = (drops[query_strata == stratum] for stratum in np.unique(query_strata))
    changes_labels = _is_large_drop(drops, MAX_OVERALL_DROP) or any(
        _is_large_drop(class_drops, MAX_CLASS_DROP) for class_drops in drops_by_class
    )
    return not changes_labels, float(plain.mean()), float(mirrored.mean())


def _is_large_drop(drops: Array, limit: float) -> bool:
    """Return whether the mean of the drops, each -1, 0 or 1, is above the limit and significantly above 0."""
    return drops.mean() > limit and drops.sum() > _MIN_STANDARD_ERRORS * np.sqrt(drops @ drops)
