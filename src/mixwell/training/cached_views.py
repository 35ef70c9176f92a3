"""Make a few augmented views of each training image once, and keep their features."""

import hashlib
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mixwell.checks import Array
from mixwell.data.batches import EvalLoader
from mixwell.data.dataset import ImageSet
from mixwell.methods.cached import CachedObjective
from mixwell.models.encoder import Encoder
from mixwell.progress import Progress
from mixwell.rng import derive_seed, seed_global_rngs
from mixwell.training.spec import RunSpec

_CHUNK_SIZE = 32
_CPU = torch.device("cpu")


class View(NamedTuple):
    """One of an image's views: the index of the method that makes it, and how many that method has made before."""

    maker: int
    draw: int


class _Chunk(NamedTuple):
    view: int  # 0 is the clean image.
    rows: Array


def views_of(run: RunSpec) -> list[View]:
    """Return the augmented views that a run gives each image. Its makers take turns."""
    num_makers = len(run.view_makers)
    return [View(index % num_makers, index // num_makers) for index in range(run.num_views)]


class ViewFeatures:
    """The features and the targets of a run's training images and of their views.

    A view depends only on the seed, the draw and the image's own pixels, and on its partner if the method mixes. So
    the cache of features, which goes by pixels, serves every fold, every method that makes the same view, and the
    same images in a larger data set.

    Attributes:
        features: `(1 + views, N, ...)`, the clean images first. A view that is not made yet is the clean image.
        targets: `(1 + views, N, K)`, before label smoothing.
        is_encoded: Whether each clean image has its features yet.
    """

    def __init__(self, run: RunSpec, encoder: Encoder) -> None:
        self.run, self.encoder, self.views = run, encoder, views_of(run)
        self.images = images = run.train_loader.images
        self._clean = EvalLoader(images, run.model.preprocessing)
        self._objective = CachedObjective(run.objective(nn.Identity()))
        self._labels = torch.from_numpy(images.labels)
        draws = {view.draw for view in self.views}
        self._partners = {draw: choose_partners(images, run.seed, draw) for draw in draws}
        self.features = torch.empty(0)
        self.targets = self._objective.targets(self._labels).repeat(1 + len(self.views), 1, 1)
        self.is_encoded = np.zeros(len(images), bool)
        shuffled = np.random.default_rng(run.seed).permutation(len(images))  # A timed run may reach only the first.
        chunks = np.array_split(shuffled, math.ceil(len(images) / _CHUNK_SIZE))
        self._chunks_left = [_Chunk(view, rows) for view in range(1 + len(self.views)) for rows in chunks]
        self._num_chunks = len(self._chunks_left)

    def fill(self, progress: Progress, seconds: float = math.inf) -> None:
        """Encode the clean images and then each view in turn, until all are done or the time is up."""
        deadline, num_done = time.perf_counter() + seconds, self._num_chunks - len(self._chunks_left)
        with progress.bar(f"{self.run.label}: computing features", self._num_chunks, num_done) as advance:
            while self._chunks_left and (time.perf_counter() < deadline or not self.is_encoded.any()):
                view, rows = self._chunks_left.pop(0)
                if view == 0:
                    self._encode_clean(rows)
                else:
                    self._encode_views(view, rows)
                advance(1)
        if self._chunks_left:
            progress.log(f"{self.run.label}: {self._describe_shortfall()}")

    @property
    def passes(self) -> float:
        """How many versions of each image have been encoded so far, on average, counting the clean one."""
        return (1 + len(self.views)) * (1 - len(self._chunks_left) / self._num_chunks)

    def _describe_shortfall(self) -> str:
        passes = self.passes
        if passes < 1:
            share = f"{passes:.0%} of the training images"
            return f"the time allows for only {share}, and for no views. Give more --minutes to train on all of them."
        return f"the time allows for {passes - 1:.1f} of the {len(self.views)} views of each image."

    def _encode_clean(self, rows: Array) -> None:
        features = self.encoder(self._clean.load(rows))
        if not self.is_encoded.any():
            self.features = features.new_zeros(1 + len(self.views), len(self.images), *features.shape[1:])
        self.features[:, rows] = features
        self.is_encoded[rows] = True

    def _encode_views(self, index: int, rows: Array) -> None:
        inputs, targets = zip(*(self._make_view(self.views[index - 1], row) for row in rows.tolist()), strict=True)
        self.features[index, rows] = self.encoder.encode_normalised(torch.stack(inputs))
        self.targets[index, rows] = torch.stack(targets)

    def _make_view(self, view: View, row: int) -> tuple[Tensor, Tensor]:
        seed = derive_seed(self.run.seed, view.draw, int(self.images.digests[row], 16))
        rows = np.array([row, self._partners[view.draw][row]])
        draws = np.random.default_rng(seed).random((2, 5))
        images = self.run.train_loader.crop_and_flip(rows, draws, draws[:, 4] < 0.5).cpu()
        seed_global_rngs(seed, _CPU)
        with torch.no_grad():
            return self._objective.make_view(self.run.view_makers[view.maker], images, self._labels[rows])


def choose_partners(images: ImageSet, seed: int, draw: int) -> Array:
    """Return the image that each one is mixed with: the next in its own fold, in the order of a hash of their pixels.

    So no view carries an image into another fold, and adding an image changes the partner of only one other.
    """
    folds: Sequence[int] = images.folds.tolist() if len(images.folds) else [0] * len(images)
    ranks = [hashlib.sha256(f"partner {seed} {draw} {digest}".encode()).digest() for digest in images.digests]
    rings: dict[int, list[int]] = defaultdict(list)
    for row in sorted(range(len(images)), key=ranks.__getitem__):
        rings[folds[row]].append(row)
    partners = np.empty(len(images), np.int64)
    for ring in rings.values():
        partners[ring] = np.roll(ring, -1)
    return partners
