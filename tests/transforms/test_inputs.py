"""Nothing that describes an image is left behind when a transform changes the image."""

import collections
import dataclasses
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import noise, seeded
from torchvision import tv_tensors

import mixwell as mw


def one_of(**options):
    return mw.OneOf([mw.Mixup(**options), mw.CutMix(**options)])


every_mixer = pytest.mark.parametrize("make", [mw.Mixup, mw.CutMix, mw.FMix, mw.ResizeMix, one_of])
IMAGES, LABELS, FEATURES = noise(4, 3, 8, 8), torch.arange(4), torch.rand(4, 4, generator=seeded())


@dataclasses.dataclass(frozen=True)
class Sample:
    image: torch.Tensor
    label: torch.Tensor
    extra: object = None


class Metadata:
    def __init__(self):
        self.ages = torch.ones(4)


ROWS = [
    LABELS,
    FEATURES,
    FEATURES.numpy(),
    [0.5, 1, 2, 3],
    (True, False, True, True),
    range(4),
    list(FEATURES),
    [{"age": 3}] * 4,
    {"meta": {"weight": FEATURES}},
    types.SimpleNamespace(weight=FEATURES),
    Metadata(),
]


@every_mixer
def test_a_row_for_each_image_is_refused_unless_it_is_named(make):
    expected = make(num_classes=4)(IMAGES, LABELS, generator=seeded())
    for rows in ROWS:
        as_dict = {"image": IMAGES, "label": LABELS, "extra": rows}
        for inputs in (IMAGES, LABELS, rows), (IMAGES, rows, LABELS), as_dict, Sample(IMAGES, LABELS, rows):
            with pytest.raises(ValueError, match="passthrough"):
                make(num_classes=4)(inputs)
        images, _, targets = make(num_classes=4, passthrough=[1])(IMAGES, rows, LABELS, generator=seeded())
        torch.testing.assert_close((images, targets), expected)
        sample = make(num_classes=4, passthrough=["extra"])(Sample(IMAGES, LABELS, rows), generator=seeded())
        torch.testing.assert_close((sample.image, sample.label), expected)


def test_the_refusal_offers_both_readings_and_each_works():
    with pytest.raises(ValueError, match=r"passthrough=\[1\] or passthrough=\[2\]"):
        mw.CutMix(num_classes=4)(IMAGES, FEATURES, LABELS)
    assert mw.CutMix(num_classes=4, passthrough=[1])(IMAGES, FEATURES, LABELS)[1] is FEATURES
    assert mw.CutMix(num_classes=4, passthrough=[2])(IMAGES, FEATURES, LABELS)[2] is LABELS


def test_passthrough_in_collated_samples_named_tuples_and_one_of():
    samples = [(image, label, 7) for image, label in zip(IMAGES, range(4), strict=True)]
    with pytest.raises(ValueError, match="passthrough"):
        mw.Mixup(num_classes=4)(samples)
    assert mw.OneOf([mw.Mixup(num_classes=4)], passthrough=[2])(samples)[2].tolist() == [7] * 4
    batch = collections.namedtuple("Batch", "x ids y")(IMAGES, LABELS, LABELS)
    assert mw.Mixup(num_classes=4, passthrough=["ids"])(batch).y.shape == (4, 4)
    two_labels = {"image": IMAGES, "coarse_label": LABELS, "label": LABELS}
    assert mw.Mixup(num_classes=4, passthrough=["coarse_label"])(two_labels)["coarse_label"] is LABELS
    with pytest.raises(TypeError, match="must be a list"):
        mw.Mixup(passthrough="index")


def test_rows_beside_masks_alone_are_refused():
    with pytest.raises(ValueError, match="passthrough"):
        mw.CutMix()({"image": IMAGES, "mask": IMAGES[:, 0], "weight": FEATURES})


@pytest.mark.parametrize(
    "extra", [["a"] * 4, np.array(["a"] * 4), [Path("a")] * 4, None, 3, torch.tensor(2.0), torch.ones(7), (8, 8)]
)
def test_text_and_values_for_the_whole_batch_pass_through(extra):
    _, targets, returned = mw.Mixup(num_classes=4)(IMAGES, LABELS, extra)
    assert repr(returned) == repr(extra)
    assert targets.shape == (4, 4)


@every_mixer
@pytest.mark.parametrize("left", [IMAGES, IMAGES / 255])
def test_two_batches_of_images_are_mixed_alike(make, left):
    mixer, right = make(num_classes=4), left.flip(1)
    mixed, targets = mixer(left, LABELS, generator=seeded())
    assert not torch.equal(mixed, left)
    expected = mixed, mixed.flip(1), targets
    torch.testing.assert_close(mixer(left, right, LABELS, generator=seeded()), expected)
    torch.testing.assert_close(mixer((left, right), LABELS, generator=seeded())[0], expected[:2])
    as_dict = mixer({"left": left, "right": tv_tensors.Image(right), "label": LABELS}, generator=seeded())
    assert isinstance(as_dict["right"], tv_tensors.Image)
    torch.testing.assert_close(tuple(as_dict.values()), expected)


def test_mixup_blends_other_sizes_and_depth_maps_but_never_class_masks():
    plan = mw.functional.MixupPlan([1, 2, 3, 0], [0.25] * 4)
    for other in torch.rand(4, 3, 5, 5), torch.rand(4, 1, 8, 8):
        for mixer in mw.Mixup(num_classes=4), mw.Mixup(regression=True):
            blended = mixer(IMAGES, other, LABELS, plan=plan)[1]
            torch.testing.assert_close(blended, 0.25 * other + 0.75 * other.roll(-1, 0))
    for masks in IMAGES[:, :1], IMAGES[:, 0], IMAGES.long(), tv_tensors.Mask(IMAGES), {"masks": IMAGES}:
        with pytest.raises(TypeError, match="does not take masks"):
            mw.Mixup(num_classes=4)(IMAGES, masks, LABELS)


@pytest.mark.parametrize(
    "transform",
    [mw.AugMix(), mw.RandAugment(), mw.PRIME(), mw.Robust(), mw.Mixup(num_classes=4), mw.FMix(num_classes=4)],
)
def test_plain_boxes_and_key_points_are_refused(transform):
    for annotations in (
        {"boxes": FEATURES},
        {"target_boxes": FEATURES},
        {"bboxes": FEATURES.numpy()},
        {"gt_bboxes": [[1, 2, 3, 4]]},
        {"objects": [{"bbox": torch.ones(2, 4)}] * 4},
        {"boundingBoxes": {"xyxy": FEATURES}},
        {"keypoints": torch.ones(4, 17, 2)},
        {"landmarks_2d": torch.ones(4, 10)},
    ):
        with pytest.raises(TypeError, match="does not take boxes or key points"):
            transform(annotations | {"photo": IMAGES, "label": LABELS})


def test_boxes_of_one_image_and_of_collated_samples_are_refused():
    sample = {"image": IMAGES[0], "bbox": [1, 2, 3, 4]}
    for inputs in sample, [sample] * 4, (IMAGES[0], {"box": torch.ones(4)}), types.SimpleNamespace(**sample):
        with pytest.raises(TypeError, match="does not take boxes"):
            mw.AugMix()(inputs)


def test_keys_that_only_sound_like_boxes_pass_and_cutout_keeps_boxes():
    batch = {"image": IMAGES, "num_boxes": LABELS, "letterbox": FEATURES, "checkpoints": [1, 2], "box_file": ["a"] * 4}
    assert mw.AugMix()(batch)["num_boxes"] is LABELS
    assert mw.Cutout()({"image": IMAGES, "boxes": FEATURES})["boxes"] is FEATURES


def test_a_transform_in_eval_mode_warns():
    with pytest.warns(UserWarning, match="augments in every mode"):
        torch.nn.Sequential(mw.Cutout()).eval()(IMAGES)


def test_class_indices_are_never_averaged():
    mixer = mw.Mixup(num_classes=10)
    with pytest.raises(TypeError, match="one_hot"):
        mixer.mix_targets(torch.tensor([0, 9, 0, 9]), mixer.draw((4, 3, 8, 8)))


def test_a_constant_survives_a_last_batch_of_its_own_length():
    mixer = mw.CutMix(num_classes=4)
    for count in 8, 3, 2:
        batch = {"image": torch.rand(count, 3, 8, 8), "label": torch.zeros(count).long()}
        assert mixer(batch | {"size": (8, 8), "mean": torch.ones(3)})["size"] == (8, 8)
    with pytest.raises(ValueError, match="row for each image"):
        mixer(batch | {"mean": torch.ones(2)})


def test_keys_name_coordinates_only_by_their_whole_meaning():
    images, rows = torch.rand(2, 3, 8, 8), torch.rand(2, 4)
    for key in "roi_features", "joint_embedding", "time_points", "landmark_id":
        assert mw.AugMix()({"image": images, key: rows})[key] is rows
    for key in "BBoxes", "bndbox", "xyxy":
        with pytest.raises(TypeError, match="boxes or key points"):
            mw.AugMix()({"image": images, key: rows})
