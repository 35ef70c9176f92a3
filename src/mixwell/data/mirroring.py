"""Whether a mirror image keeps its label, judged from the data."""

import numpy as np
import torch
from torch.nn.functional import interpolate, normalize

from mixwell.data.dataset import ImageSet

_SIDE = 12
_ASKED, _KNOWN = 2000, 10_000
_DROP_OVERALL, _DROP_IN_A_CLASS = 0.25, 0.5
_SURE = 3  # Standard errors.


def mirroring_test(images: ImageSet) -> tuple[bool, float, float]:
    """Whether to mirror; and how often an image's nearest neighbour has its label, as it is and mirrored.

    If left and right carry the label, as in letters, a mirror image falls among other classes. Lighting from one side
    costs a little too, so only a large drop counts, overall or in one class. Copies are not neighbours.
    """
    rows = np.lexsort((images.labels, np.array(images.digests)))[:_KNOWN]  # In an order that the pixels alone decide.
    small = interpolate(torch.from_numpy(images.thumbnails[rows])[:, None].float(), _SIDE, mode="area")
    small -= small.mean((2, 3), keepdim=True)
    known, labels, clusters = normalize(small.flatten(1)), images.labels[rows], torch.from_numpy(images.clusters[rows])
    found = []
    for asked in small[:_ASKED], small[:_ASKED].flip(3):
        likeness = (normalize(asked.flatten(1)) @ known.T).masked_fill_(clusters[:_ASKED, None] == clusters, -2)
        found.append(labels[likeness.argmax(1).numpy()] == labels[:_ASKED])
    lost = found[0].astype(float) - found[1]
    parts = [
        (lost, _DROP_OVERALL),
        *((lost[labels[:_ASKED] == k], _DROP_IN_A_CLASS) for k in np.unique(labels[:_ASKED])),
    ]
    matters = any(own.mean() > drop and own.sum() > _SURE * np.sqrt(own @ own) for own, drop in parts)
    return not matters, float(found[0].mean()), float(found[1].mean())
