"""What a student learns from: a teacher's outputs, on its training images and on unlabelled ones."""

import functools
import hashlib
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from mixwell.checks import Array
from mixwell.config import Settings
from mixwell.data.batches import EvalLoader
from mixwell.data.cache import NO_CACHE, Cache, open_cache
from mixwell.data.dataset import ImageSet, concatenate
from mixwell.data.seen import SeenImages
from mixwell.devices import autocast
from mixwell.distributed import Runtime
from mixwell.evaluation.predictor import Predictor
from mixwell.fingerprint import tensor_bytes
from mixwell.methods.teacher import Teacher, match_classes
from mixwell.models.classifier import Classifier
from mixwell.nn.modules import SelfNormalising
from mixwell.nn.targets import to_targets
from mixwell.runs.records import TeachingRecord
from mixwell.runs.scores import TeacherScores
from mixwell.task.priors import class_shares

_IMAGES_PER_SYNC = 16


class CalibratedTeacher(SelfNormalising):
    """A run's model as a student should imitate it: calibrated, with the student's classes and their shares."""

    offsets: Tensor

    def __init__(self, classifier: Classifier, classes: list[str], class_counts: Array) -> None:
        super().__init__()
        self.classifier, self.classes, self.input_size = classifier, classes, classifier.input_size
        self.order = match_classes(classifier.classes, classes)
        log_ratios = classifier.task.prior_offsets(classifier.assumed_shares()[self.order], class_shares(class_counts))
        self.register_buffer("offsets", torch.tensor(log_ratios, dtype=torch.float32, device=classifier.mean.device))

    def forward(self, images: Tensor) -> Tensor:
        return self.calibrate(self.classifier(images))

    def calibrate(self, logits: Tensor) -> Tensor:
        """Convert the run's own logits."""
        return logits[:, self.order] / self.classifier.temperature + self.offsets.to(logits.device)


@dataclass(eq=False, kw_only=True)
class Teaching:
    """The teacher and the unlabelled images, which all runs of a command share.

    Attributes:
        record: What a run folder stores about them.
        descriptions: The same in words, by heading.
        unlabeled: The unlabelled images that may be trained on, if there are any.
        teacher: The teacher, or None while the default one has yet to be trained.
        scores: The teacher's scores on the student's test images, if its folder has them.
    """

    record: TeachingRecord
    descriptions: dict[str, str]
    unlabeled: ImageSet | None
    teacher: Classifier | None = None
    scores: TeacherScores | None = None
    _logits: dict[str, Array] = field(default_factory=dict)

    @functools.cached_property
    def seen(self) -> SeenImages:
        """What reaches a student besides its labelled images. The default teacher knows only those."""
        seen = self.teacher.seen if self.teacher and not self.record.has_default_teacher else SeenImages()
        return seen if self.unlabeled is None else seen.including([self.unlabeled])

    def with_unlabeled(self, labelled: ImageSet) -> ImageSet:
        """Return the images that a student trains on: these, and then the unlabelled ones."""
        return labelled if self.unlabeled is None else concatenate([labelled, self.unlabeled])

    def labels(self, labelled: ImageSet) -> Array:
        """Return the labels of `with_unlabeled`."""
        num_unlabeled = 0 if self.unlabeled is None else len(self.unlabeled)
        return labelled.task.append_missing(labelled.labels, num_unlabeled)

    def calibrated_teacher(self, labelled: ImageSet, classes: list[str]) -> CalibratedTeacher:
        """Return the teacher for a student with these labelled training images."""
        assert self.teacher is not None, "the default teacher must be trained first"
        return CalibratedTeacher(self.teacher, classes, labelled.class_counts(len(classes)))

    def teacher_on_views(self, labelled: ImageSet, classes: list[str], settings: Settings) -> Teacher:
        """Return the teacher for `Objective`, which runs it at every step."""
        teacher = self.calibrated_teacher(labelled, classes)
        return Teacher(teacher, temperature=settings.teacher_temperature, weight=settings.teacher_weight)

    def stored_targets(self, labelled: ImageSet, classes: list[str], settings: Settings) -> Array:
        """Return an `(N, K)` target for each image of `with_unlabeled`, after `compute_logits`.

        It is the teacher's probabilities for the clean image, blended with its labels as far as they are known.
        """
        logits = torch.from_numpy(np.stack([self._logits[digest] for digest in self.with_unlabeled(labelled).digests]))
        logits = self.calibrated_teacher(labelled, classes).calibrate(logits)
        targets = labelled.task.probabilities(logits, settings.teacher_temperature)
        labels = to_targets(torch.from_numpy(labelled.labels), len(classes), multi_label=labelled.task.is_multi_label)
        of_teacher = targets[: len(labelled)]
        targets[: len(labelled)] = torch.where(
            labels.isnan(), of_teacher, labels.lerp(of_teacher, settings.teacher_weight)
        )
        return targets.numpy()

    def missing_logits(self, images: ImageSet, precision: str, device: torch.device) -> ImageSet:
        """Take what the cache has of the teacher's logits for these images, and return the other images."""
        if self.teacher is None:
            return images
        for digest in set(images.digests) - self._logits.keys():
            logits = self._cache.get_array(self._cache_key(digest, precision, device))
            if logits is not None:
                self._logits[digest] = logits
        return images.with_digests(set(images.digests) - self._logits.keys())

    def compute_logits(self, images: ImageSet, precision: str, runtime: Runtime) -> None:
        """Pass each image through the teacher once, unless the cache has the result. The ranks share the images."""
        assert self.teacher is not None, "the default teacher must be trained first"
        world, device = runtime.world, runtime.device
        missing_digests = set().union(*world.gather(set(self.missing_logits(images, precision, device).digests)))
        missing = images.with_digests(missing_digests)
        if not len(missing):
            return
        loader = EvalLoader(missing, self.teacher.preprocessing).with_batch_size(_IMAGES_PER_SYNC * world.size)
        predictor = teacher_predictor(self.teacher, device)
        with runtime.progress.bar("Running the teacher", len(loader)) as advance:
            for number in range(len(loader)):
                rows, computed = loader.rows(number)[world.rank :: world.size], {}
                if len(rows):
                    with autocast(device, precision):
                        logits = predictor(loader.load(rows)).numpy()
                    computed = dict(zip([missing.digests[row] for row in rows], logits, strict=True))
                for digest, image_logits in computed.items():
                    self._cache.put_array(self._cache_key(digest, precision, device), image_logits)
                for rank_logits in world.gather(computed):
                    self._logits |= rank_logits
                advance(1)

    @functools.cached_property
    def _cache(self) -> Cache:
        """The user's own code may change while its weights do not, so its logits are not kept."""
        assert self.teacher is not None and self.teacher.results is not None
        return NO_CACHE if self.teacher.results.has_custom_network else open_cache()

    @functools.cached_property
    def _teacher_hash(self) -> str:
        assert self.teacher is not None
        return self.record.teacher_fingerprint or teacher_fingerprint(self.teacher)

    def _cache_key(self, digest: str, precision: str, device: torch.device) -> tuple[str, ...]:
        return "teacher", self._teacher_hash, device.type, precision, digest


def teacher_predictor(teacher: Classifier, device: torch.device) -> Predictor:
    """Return a function from uint8 images to the teacher's own logits."""
    return Predictor(teacher.to(device), None, None, device, teacher.task, teacher.batch_size)


def teacher_fingerprint(teacher: Classifier) -> str:
    """Return a hash of everything that decides a model's probabilities."""
    offsets = None if teacher.logit_offsets is None else teacher.logit_offsets.tolist()
    digest = hashlib.sha256(ascii([teacher.classes, teacher.preprocessing, teacher.temperature, offsets]).encode())
    for tensor in teacher.state_dict().values():
        digest.update(tensor_bytes(tensor))
    return digest.hexdigest()[:16]
