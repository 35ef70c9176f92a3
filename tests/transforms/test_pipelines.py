"""Test the transforms inside torchvision and timm pipelines, and against those libraries' implementations."""

import collections
import copy
import pickle

import kornia
import numpy as np
import pytest
import timm.data
import timm.loss
import torch
from helpers import from_pil, noise, photo, seeded, small_net, to_pil
from torch.utils.data import DataLoader, default_collate
from torchvision import tv_tensors
from torchvision.transforms import v2

import mixwell as mw
from mixwell import functional as f

PER_IMAGE = [mw.AugMix(), mw.Cutout(), mw.RandAugment(), mw.TrivialAugment()]
MIXERS = [mixer(num_classes=4, passthrough=["index"]) for mixer in (mw.Mixup, mw.CutMix, mw.ResizeMix)]
MIXERS.append(mw.OneOf(MIXERS[:]))


@pytest.mark.parametrize("transform", PER_IMAGE)
@pytest.mark.parametrize("channels", [1, 3])
def test_the_input_type_is_preserved(transform, channels):
    image = photo()[:channels]
    expected = transform(image, generator=seeded())
    for given, to_tensor in (
        (to_pil(image), from_pil),
        (np.asarray(to_pil(image)), from_pil),
        (tv_tensors.Image(image), lambda x: x),
    ):
        out, label = transform(given, 7, generator=seeded())
        assert type(out) is type(given)
        assert torch.equal(to_tensor(out), expected)
        assert label == 7
    video = transform(tv_tensors.Video(image.expand(3, -1, -1, -1)), generator=seeded())
    assert isinstance(video, tv_tensors.Video)
    assert (video == expected).all()


def test_inside_compose():
    pipeline = v2.Compose(
        [v2.RandomCrop(32), mw.AugMix(), v2.ToImage(), v2.ToDtype(torch.float32, scale=True), mw.Cutout()]
    )
    image, label = pipeline(to_pil(photo()), 3)
    assert image.shape == (3, 32, 32)
    assert label == 3
    assert pipeline({"id": "x", "image": to_pil(photo())})["id"] == "x"
    assert mw.AugMix(mean=0.5, std=0.5)(to_pil(photo())).shape == (3, 48, 64)


@pytest.mark.parametrize("transform", MIXERS + PER_IMAGE)
def test_as_a_collate_fn(transform):
    pairs = [(noise(3, 8, 8, seed=i), i) for i in range(4)]
    expected = transform(*default_collate(pairs), generator=seeded())
    dicts = [{"index": 9, "label": label, "pixel_values": image, "path": "p"} for image, label in pairs]
    batch = transform(dicts, generator=seeded())
    assert batch["index"].tolist() == [9] * 4
    assert batch["path"] == ["p"] * 4
    for got in (
        transform(pairs, generator=seeded()),
        transform(default_collate(pairs), generator=seeded()),
        (batch["pixel_values"], batch["label"]),
    ):
        assert torch.equal(got[0], expected[0])
        assert torch.equal(got[1], expected[1])
    assert next(iter(DataLoader(pairs, 4, collate_fn=transform)))[0].shape == (4, 3, 8, 8)


@pytest.mark.parametrize("transform", [*MIXERS, *PER_IMAGE, mw.AugMax(steps=2)])
def test_pickle_and_print(transform):
    assert repr(pickle.loads(pickle.dumps(transform))) == repr(transform)
    assert "=" in repr(transform)


def test_masks_and_labels_together():
    images = noise(4, 1, 8, 8)
    out = MIXERS[1]({"image": images, "labels": torch.arange(4), "mask": tv_tensors.Mask(images[:, 0])})
    assert isinstance(out["mask"], tv_tensors.Mask)
    assert torch.equal(out["mask"], out["image"][:, 0])
    assert out["labels"].shape == (4, 4)
    image, mask = mw.Cutout(mask_fill=255)(
        to_pil(photo().clamp(min=1)), to_pil(torch.zeros(1, 48, 64).byte()).convert("P")
    )
    assert mask.mode == "P"
    assert torch.equal(from_pil(mask)[0] == 255, from_pil(image)[0] == 0)


BOXES = tv_tensors.BoundingBoxes([[0, 0, 2, 2]], format="XYXY", canvas_size=(8, 8))


@pytest.mark.parametrize(
    ("transform", "inputs", "message"),
    [
        (mw.AugMix(), (noise(3, 8, 8), tv_tensors.Mask(noise(8, 8))), "AugMix does not take masks"),
        (mw.RandAugment(), (noise(3, 8, 8), {"boxes": BOXES}), "RandAugment does not take BoundingBoxes"),
        (mw.AugMix(), (to_pil(photo()).convert("P"),), "mode P"),
        (mw.AugMix(), (np.zeros((3, 8, 8), np.uint8),), r"\(H, W, C\)"),
        (mw.AugMix(), ("cat.jpg",), "needs images"),
        (mw.Cutout(), (torch.ones(32, 32, 3),), "permute"),
        (mw.Cutout(), ([noise(3, 8, 8), noise(3, 9, 9)],), "the same shape"),
        (mw.RandAugment(), ([(noise(3, 8, 8), BOXES)] * 2,), "BoundingBoxes"),
        (MIXERS[1], (noise(2, 3, 8, 8), torch.arange(2), noise(2, 4, 4)), "masks must match"),
        (MIXERS[1], ({"image": noise(2, 3, 8, 8), "mask": noise(2, 8, 8), "y": torch.arange(2)},), "needs labels"),
        (mw.Mixup(regression=True), (noise(2, 3, 8, 8), tv_tensors.Mask(noise(2, 8, 8)), torch.rand(2)), "masks"),
        (MIXERS[0], (to_pil(photo()), 1), "after the DataLoader"),
        (MIXERS[1], (tv_tensors.Image(photo()), torch.arange(3)), "after the DataLoader"),
        (MIXERS[1], ({"image": noise(2, 3, 8, 8), "mask": noise(2, 4, 4)},), "masks must match"),
        (
            MIXERS[0],
            ({"img": noise(2, 3, 8, 8), "fine_label": torch.arange(2), "coarse_label": torch.arange(2)},),
            "one tensor of labels",
        ),
    ],
)
def test_unsupported_inputs_are_rejected(transform, inputs, message):
    with pytest.raises((ValueError, TypeError), match=message):
        transform(*inputs)


@pytest.mark.parametrize("method", ["augmix+cutmix", "augmax"])
def test_with_torch_compile(method):
    model, images, labels = mw.dual_norm(small_net()), noise(4, 3, 8, 8), torch.arange(4) % 3
    results = []
    for compile_model, compile_objective in (False, False), (True, False), (False, True):
        model_copy = copy.deepcopy(model)
        objective = mw.Objective(
            torch.compile(model_copy, backend="aot_eager") if compile_model else model_copy, method, num_classes=3
        )
        if compile_objective:
            objective = torch.compile(objective, backend="aot_eager")
        step = objective(images, labels, generator=seeded())
        step.loss.backward()
        results.append([step.loss, [p.grad for p in model_copy.parameters()], list(model_copy.buffers())])
    assert any(grad is not None and grad.abs().max() > 1e-3 for grad in results[0][1])
    torch.testing.assert_close(results[1:], [results[0]] * 2)
    compiled = torch.compile(lambda x: mw.Cutout()(x, generator=seeded()) * 2, backend="eager")
    assert torch.equal(compiled(images), mw.Cutout()(images, generator=seeded()) * 2)


# These check docs/moving-over.md: given the choices that another library drew, mixwell gives the same output.

BATCH, LABELS = torch.rand(6, 3, 32, 32, generator=seeded()), torch.arange(6)


def box_of(mixed):
    rows, columns = (mixed[0] != BATCH[0]).any(0).nonzero().T
    return [rows.min(), columns.min(), rows.max() + 1, columns.max() + 1]


@pytest.mark.parametrize(
    ("reference", "partners", "smoothing", "is_cutmix"),
    [
        (v2.MixUp(num_classes=6), LABELS.roll(1), 0, False),
        (v2.CutMix(num_classes=6), LABELS.roll(1), 0, True),
        (timm.data.Mixup(num_classes=6), LABELS.flip(0), 0.1, False),
        (timm.data.Mixup(0, 1, num_classes=6), LABELS.flip(0), 0.1, True),
        (timm.data.Mixup(0, cutmix_minmax=(0.2, 0.8), num_classes=6), LABELS.flip(0), 0.1, True),
    ],
)
def test_mixing_matches_torchvision_and_timm(reference, partners, smoothing, is_cutmix):
    np.random.seed(0)  # noqa: NPY002 (timm draws from it)
    given = BATCH.clone()
    mixed, targets = reference(given, LABELS)
    lam = (targets[0, 0].item() - smoothing / 6) / (1 - smoothing)
    plan = f.BoxPlan(partners, [box_of(mixed)] * 6, (32, 32)) if is_cutmix else f.MixupPlan(partners, [lam] * 6)
    actual = (mw.CutMix if is_cutmix else mw.Mixup)(num_classes=6, label_smoothing=smoothing)(BATCH, LABELS, plan=plan)
    torch.testing.assert_close(actual, (mixed, targets))


def test_kornias_lambda_is_the_partners_weight():
    mixed, packed = kornia.augmentation.RandomMixUpV2(data_keys=["input", "class"])(BATCH, LABELS)
    torch.testing.assert_close(f.mixup(BATCH, f.MixupPlan(packed[:, 1].long(), 1 - packed[:, 2])), mixed)


def test_each_image_of_a_batch_gets_its_own_draw():
    assert len(mw.TrivialAugment()(photo().expand(12, -1, -1, -1)).unique(dim=0)) > 6


def test_the_consistency_loss_matches_timm():
    logits = torch.randn(12, 6)
    reference = timm.loss.JsdCrossEntropy(3, alpha=12, smoothing=0)(logits, LABELS[:4].repeat(3))
    torch.testing.assert_close(
        torch.nn.functional.cross_entropy(logits[:4], LABELS[:4]) + 12 * mw.js_divergence(*logits.chunk(3)), reference
    )


def test_collated_spectrograms_each_get_a_hole():
    assert len(mw.Cutout(size=4)([(torch.ones(16, 16), i) for i in range(8)])[0].unique(dim=0)) > 4


def test_a_numpy_batch_of_masks():
    images = noise(8, 1, 8, 8)
    mixed, masks = mw.CutMix(side_range=(0.5, 0.5))(images, images[:, 0].numpy())
    assert np.array_equal(masks, mixed[:, 0])


def test_a_mapping_keeps_its_type_and_is_not_changed():
    given = collections.UserDict(mask=noise(3, 8, 8), input=torch.ones(3, 8, 8))
    out = mw.Cutout()(given)
    assert type(out) is type(given)
    assert out["input"].min() == 0
    assert given["input"].min() == 1
