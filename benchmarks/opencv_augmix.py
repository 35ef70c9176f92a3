"""AugMix for one HWC image on OpenCV's fastest calls: the strongest baseline that we could write."""

import random

import cv2
import numpy as np

_LEVELS = np.arange(256, dtype=np.uint8)
_SOLARIZED = [np.where(threshold <= _LEVELS, 255 - _LEVELS, _LEVELS) for threshold in range(257)]


def _warp(image, matrix):
    return cv2.warpAffine(image, np.float32(matrix), image.shape[1::-1], flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)


def _translate(image, dx, dy):
    height, width = image.shape[:2]
    kept = image[max(dy, 0) : height + min(dy, 0), max(dx, 0) : width + min(dx, 0)]
    return cv2.copyMakeBorder(kept, max(-dy, 0), max(dy, 0), max(-dx, 0), max(dx, 0), cv2.BORDER_CONSTANT)


def _rotate(image, degrees):
    return _warp(image, cv2.getRotationMatrix2D(((image.shape[1] - 1) / 2, (image.shape[0] - 1) / 2), degrees, 1))


_OPERATIONS = [  # Of the image, the level and the sign.
    lambda x, *_: cv2.merge([cv2.normalize(plane, None, 0, 255, cv2.NORM_MINMAX) for plane in cv2.split(x)]),
    lambda x, *_: cv2.merge([cv2.equalizeHist(plane) for plane in cv2.split(x)]),
    lambda x, level, _: x & (0xFF00 >> (4 - int(4 * level)) & 255),
    lambda x, level, _: cv2.LUT(x, _SOLARIZED[256 - int(256 * level)]),
    lambda x, level, sign: _rotate(x, sign * int(30 * level)),
    lambda x, level, sign: _warp(x, [[1, sign * 0.3 * level, 0], [0, 1, 0]]),
    lambda x, level, sign: _warp(x, [[1, 0, 0], [sign * 0.3 * level, 1, 0]]),
    lambda x, level, sign: _translate(x, sign * int(level * x.shape[1] / 3), 0),
    lambda x, level, sign: _translate(x, 0, sign * int(level * x.shape[0] / 3)),
]


def augmix(image, severity=3):
    """It blends in bytes, one chain at a time: that rounds three times, and is quicker than floats."""
    weights, m = [random.expovariate(1) for _ in range(3)], random.random()
    out, total = image, m
    for weight in weights:
        chain = image
        for _ in range(random.randint(1, 3)):
            chain = random.choice(_OPERATIONS)(chain, random.uniform(0.1, severity) / 10, random.choice((-1, 1)))
        share = (1 - m) * weight / sum(weights)
        total += share
        out = cv2.addWeighted(out, 1 - share / total, chain, share / total, 0)
    return out
