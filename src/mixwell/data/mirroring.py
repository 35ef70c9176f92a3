"""Look in the data for evidence that an image keeps its label when it is mirrored.

A quick classifier is fitted to images as they are, and then shown others both as they are and mirrored. If it cannot
tell two classes apart, they may be each other's mirror images, so that is no evidence.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, conv2d, normalize, one_hot, unfold

from mixwell.checks import Array
from mixwell.data.batches import EvalLoader
from mixwell.data.dataset import ImageSet, name_stratum
from mixwell.data.preprocessing import Preprocessing
from mixwell.pixels import SMALL_IMAGE_MAX_SIDE

MIN_PAIR_ACCURACY = 0.55
"""On mirrored images, any two classes must be told apart at least this well, by `_MIN_STANDARD_ERRORS`.

By their direction alone, no two classes may be told apart that well.
"""
_NEARLY_PERFECT = 0.98
_MIN_STANDARD_ERRORS = 2
_MAX_DROP_STANDARD_ERRORS = 3.5  # Many pairs are tested, and most of them have no real drop.
_MAX_PIXELS = 8000 * 32 * 32
_MAX_CLASSES = 200
_NUM_FILTERS, _PATCH_SIDE, _NUM_FOLDS = 64, 5, 4


class MirroringEvidence(NamedTuple):
    """Whether the data shows that mirroring keeps the labels, and the reason as a clause."""

    keeps_labels: bool
    reason: str


def mirroring_evidence(images: ImageSet, classes: Sequence[str], preprocessing: Preprocessing) -> MirroringEvidence:
    """Test the training images as the network will see them. Only small inputs can be tested in full detail."""
    height, width = preprocessing.shape
    num_strata = len(np.unique(images.strata))
    if min(height, width) > SMALL_IMAGE_MAX_SIDE or num_strata > _MAX_CLASSES:
        return MirroringEvidence(False, "nothing shows that mirroring keeps the labels")
    sample = _sample_by_class(images, max(_MAX_PIXELS // (height * width * num_strata), 1))
    present, strata = np.unique(sample.strata, return_inverse=True)
    names = [name_stratum(stratum, classes) for stratum in present]

    loader = EvalLoader(sample, preprocessing)
    pixels = torch.cat([loader[number][0] for number in range(len(loader))])
    clusters = np.unique(sample.clusters, return_inverse=True)[1]
    features, mirrored_features = _patch_features(pixels)
    is_pair = ~np.eye(num_strata, dtype=bool)

    plain, mirrored = _held_out_wins([features, mirrored_features], strata, clusters % _NUM_FOLDS)
    drop, drop_error = _mean_by_pair(plain - mirrored, strata)
    accuracy, error = _mean_by_pair(mirrored, strata)
    # Whatever mirroring keeps cancels in this difference, so it cannot hide a faint cue that mirroring reverses.
    [by_direction] = _held_out_wins([features - mirrored_features], strata, clusters % _NUM_FOLDS)
    direction_accuracy, direction_error = _mean_by_pair(by_direction, strata)
    direction_accuracy[accuracy >= _NEARLY_PERFECT] = 0.5  # Then nothing is left for the direction to add.
    tests = {
        "mirroring makes {!r} and {!r} harder to tell apart": _MAX_DROP_STANDARD_ERRORS * drop_error - drop,
        "left and right help to tell {!r} from {!r}": (
            MIN_PAIR_ACCURACY + _MIN_STANDARD_ERRORS * direction_error - direction_accuracy
        ),
        "a quick test cannot rule out that {!r} is a mirrored {!r}": (
            accuracy - _MIN_STANDARD_ERRORS * error - MIN_PAIR_ACCURACY
        ),
    }
    for reason, margins in tests.items():
        if margins[is_pair].min() < 0:
            first, second = np.argwhere(is_pair)[margins[is_pair].argmin()]
            return MirroringEvidence(False, reason.format(names[first], names[second]))
    return MirroringEvidence(True, "a quick test tells every two classes apart as well when they are mirrored")


def _sample_by_class(images: ImageSet, count: int) -> ImageSet:
    """Return at most `count` images of each class. The pixels decide which, and their order."""
    order = np.lexsort((images.strata, np.array(images.digests)))
    strata = images.strata[order]
    return images.subset(np.concatenate([order[strata == stratum][:count] for stratum in np.unique(strata)]))


def _mean_by_pair(values: Array, strata: Array) -> tuple[Array, Array]:
    """Average `(N, K)` values over the images of each two classes, weighted equally. Return the standard errors too."""
    by_class = [values[strata == stratum] for stratum in range(values.shape[1])]
    means = np.stack([rows.mean(0) for rows in by_class])
    variances = np.stack([rows.var(0) / len(rows) + 1 / len(rows) ** 2 for rows in by_class])
    return (means + means.T) / 2, np.sqrt(variances + variances.T) / 2


def _held_out_wins(versions: list[Tensor], strata: Array, folds: Array) -> Array:
    """Fit a ridge regression to the first version of the features, and try each version on the fold left out.

    Entry (v, i, k) is 1 if version v of image i scores higher for its own class than for class k, and otherwise 0.
    """
    features = (torch.stack(versions) - versions[0].mean(0)) / (versions[0].std(0) + 1e-4)
    targets = one_hot(torch.from_numpy(strata)).float()
    weights = len(targets) / targets.shape[1] / targets.sum(0)[strata]
    targets -= 1 / targets.shape[1]

    scores = np.zeros((len(versions), *targets.shape))
    penalty = torch.eye(features.shape[2]) * features.shape[2] / 10
    for fold in range(_NUM_FOLDS):
        is_fitted = folds != fold
        weighted = features[0, is_fitted].T * weights[is_fitted]
        coefficients = torch.linalg.solve(weighted @ features[0, is_fitted] + penalty, weighted @ targets[is_fitted])
        scores[:, ~is_fitted] = (features[:, ~is_fitted] @ coefficients).numpy()
    return (scores[:, np.arange(len(strata)), strata, None] > scores).astype(float)


def _patch_features(pixels: Tensor) -> tuple[Tensor, Tensor]:
    """Return features of the images as they are, and mirrored."""
    filters, biases = _patch_filters(pixels)
    return _features(pixels, filters, biases), _features(pixels.flip(3), filters, biases)


def _patch_filters(pixels: Tensor) -> tuple[Tensor, Tensor]:
    """Return whitened patches of the images as convolution filters (Coates et al. 2011), and their biases."""
    images = pixels[:: len(pixels) // 100 + 1] / 255
    patches = unfold(images, _PATCH_SIDE, stride=2).transpose(1, 2).flatten(0, 1)
    mean = patches.mean(0)
    eigenvalues, eigenvectors = torch.linalg.eigh((patches - mean).T.cov())
    whitening = eigenvectors / (eigenvalues + 1e-3).sqrt() @ eigenvectors.T
    whitened = (patches - mean) @ whitening
    # Unusual patches are preferred, so that a small mark on a plain ground gets its filters.
    chosen = torch.multinomial(
        whitened.square().sum(1) + 1e-6, _NUM_FILTERS, replacement=True, generator=torch.Generator().manual_seed(0)
    )
    filters = normalize(whitened[chosen]) @ whitening
    return filters.view(-1, 3, _PATCH_SIDE, _PATCH_SIDE), -(filters @ mean)


def _features(pixels: Tensor, filters: Tensor, biases: Tensor) -> Tensor:
    """Return each filter's positive and negative responses: their means by quadrant, and their maxima."""
    features = []
    for batch in pixels.split(64):
        images = (batch / 255).contiguous(memory_format=torch.channels_last)
        responses = conv2d(images, filters, biases, stride=2)
        parts = [responses.amax((2, 3)), responses.amin((2, 3))]
        parts += [adaptive_avg_pool2d((sign * responses - 0.5).relu_(), 2).flatten(1) for sign in (1, -1)]
        features.append(torch.cat(parts, dim=1))
    return torch.cat(features)
