"""Split a student's data so that it is not scored on what its teacher has seen, but on what that was scored on."""

import msgspec
import numpy as np

from mixwell.config import DataSettings
from mixwell.data.dataset import ImageSet
from mixwell.data.grouping import Links
from mixwell.data.prepare import PreparedData
from mixwell.data.seen import SeenImages
from mixwell.data.split import TeacherSplits
from mixwell.models.classifier import Classifier
from mixwell.runs import RunDir


def find_teacher_splits(
    teacher: Classifier,
    seen_by_models: SeenImages,
    images: ImageSet,
    links: Links,
    settings: DataSettings,
    comparing: bool,
) -> TeacherSplits:
    """Find what the teacher was trained on, and those of its held-out splits that the data holds whole.

    Args:
        teacher: A loaded run.
        seen_by_models: What the students' own initial weights were trained or tuned on.
        images: The pooled images.
        links: The links among them.
        settings: A split whose fraction is given here is not inherited.
        comparing: Whether a method is to be selected, for which there must be validation images.
    """
    assert teacher.run is not None and teacher.results is not None
    held_out = {split: frozenset(record.digests) for split, record in RunDir(teacher.run).read_splits().items()}
    del held_out["train"]
    if teacher.results.settings.cross_validate:  # Its final model was trained on its validation images.
        held_out.pop("val", None)
    without_validation = teacher.seen._replace(test_digests=frozenset().union(*held_out.values()))
    trained_on = seen_by_models.union(without_validation).overlap(images, links, new_groups=settings.new_groups).is_seen

    fractions, digests = {"val": settings.val_fraction, "test": settings.test_fraction}, frozenset(images.digests)
    inherited = {
        split: np.array([digest in split_digests for digest in images.digests])
        for split, split_digests in held_out.items()
        if fractions[split] is None and split_digests <= digests
    }
    needs_validation = bool(settings.val_fraction) or (comparing and settings.val_fraction is None)
    if needs_validation and "test" in inherited and (trained_on | inherited["test"]).all():
        del inherited["test"]  # Validation images have to come out of it.
    return TeacherSplits(trained_on, inherited)


def with_teacher_note(prepared: PreparedData, settings: DataSettings) -> PreparedData:
    """Say what follows from a teacher that has seen some of the images."""
    note = "The teacher has been trained on some of these images, so the student is not scored on those."
    if "val" not in prepared.dataset.splits and settings.val_fraction != 0:
        note += (
            " That leaves none to validate on, so no temperature is fitted and no method can be selected. To keep "
            "some, use a teacher that has a validation split and is not cross-validated, or give --unlabeled alone."
        )
    return prepared._replace(summary=msgspec.structs.replace(prepared.summary, notes=[*prepared.summary.notes, note]))
