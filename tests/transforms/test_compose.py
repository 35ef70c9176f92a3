"""Pipelines: their inputs, the order of their steps, their plans, and the steps of other libraries."""

import json
import pickle
import random

import numpy as np
import pytest
import torch
from helpers import from_pil, noise, photo, seeded, small_net, to_pil
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

import mixwell as mw
from mixwell.functional import ComposePlan

IMAGES = [noise(3, *size, seed=seed) for seed, size in enumerate([(40, 60), (33, 21), (64, 64), (25, 90), (40, 60)])]
LABELS = torch.arange(5)
STEPS = [
    mw.RandomResizedCrop((18, 22)),
    mw.Resize(24),
    mw.Resize((20, 27), "nearest"),
    mw.CenterCrop(21),
    mw.RandomCrop(20, 3, pad_if_needed=True),
    mw.RandomCrop(17, 2, pad_if_needed=True, padding_mode="symmetric"),
    mw.RandomHorizontalFlip(),
    mw.RandomVerticalFlip(),
    mw.RandomRotation(40),
    mw.ColorJitter(0.4, 0.4, 0.4, 0.1),
    mw.GaussianBlur(5),
    mw.TrivialAugment(),
    mw.AugMix(),
    mw.Cutout(),
    mw.RandomErasing(value="random"),
    mw.RandomApply([mw.RandomHorizontalFlip(), mw.RandomApply([mw.RandomGrayscale(1)]), mw.GaussianBlur(3)]),
    mw.RandomApply([mw.CenterCrop(19), mw.Resize((20, 20))]),
    v2.RandomInvert(),
    v2.ToImage(),
]


def full_pipeline():
    jitter = mw.RandomApply([mw.ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8)
    steps = [mw.RandomResizedCrop(16), mw.RandomHorizontalFlip(), jitter, mw.TrivialAugment()]
    return mw.Compose([*steps, mw.Normalize(0.5, 0.25), mw.RandomErasing(p=0.5), mw.CutMix(num_classes=5)])


def as_array(image):
    return image.permute(1, 2, 0).numpy()


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from(STEPS), min_size=1, max_size=5),
    st.sampled_from([to_pil, as_array, torch.clone]),
    st.integers(0, 99),
)
def test_fusing_changes_nothing(steps, convert, seed):
    """A step that returns its image makes the pipeline finish the work so far."""
    if convert is as_array:
        steps = [v2.ToImage(), *steps]
    images, fused = list(map(convert, IMAGES)), mw.Compose([*steps, mw.Resize((8, 8), "nearest-exact")])
    plan = fused.draw([image.shape for image in IMAGES], generator=seeded(seed))
    apart = mw.Compose([part for step in fused.transforms for part in (step, lambda image: image)])
    apart_plan = ComposePlan([part for step_plan in plan.plans for part in (step_plan, {"seed": 0})])
    assert torch.equal(fused(images, plan=plan), apart(images, plan=apart_plan))


@pytest.mark.parametrize("convert", [to_pil, as_array, lambda image: np.asfortranarray(as_array(image))])
def test_every_type_of_image_gives_the_same_batch(convert, backend):
    batch, targets = full_pipeline()(list(map(convert, IMAGES)), LABELS.tolist(), generator=seeded())
    expected = full_pipeline()(IMAGES, LABELS, generator=seeded())
    assert batch.shape == (5, 3, 16, 16)
    assert batch.is_contiguous()
    assert torch.equal(batch, expected[0])
    assert torch.equal(targets, expected[1])


def test_a_batch_gives_what_a_list_does_and_keeps_its_layout():
    images = noise(5, 3, 150, 170)
    expected, _ = full_pipeline()(list(images), LABELS, generator=seeded())
    for layout in torch.contiguous_format, torch.channels_last:
        batch, _ = full_pipeline()(images.contiguous(memory_format=layout), LABELS, generator=seeded())
        assert torch.equal(batch, expected)
        assert batch.is_contiguous(memory_format=layout)


def test_images_keep_their_order_and_labels_across_chunks_and_threads():
    images = [torch.full((3, 200 + label, 300), label, dtype=torch.uint8) for label in range(20)]
    pipeline = mw.Compose([mw.RandomResizedCrop(224), mw.RandomApply([mw.GaussianBlur(3)]), mw.Normalize(0, 1 / 255)])
    try:
        torch.set_num_threads(3)
        batch, labels = pipeline(images, torch.arange(20))
    finally:
        torch.set_num_threads(1)
    assert (batch == labels.view(-1, 1, 1, 1)).all()


def test_one_image_keeps_its_type_until_it_is_normalised():
    crop, image = mw.Compose([mw.Resize(30), mw.CenterCrop(24)]), IMAGES[0]
    expected = crop(image)
    assert torch.equal(from_pil(crop(to_pil(image))), expected)
    assert np.array_equal(crop(as_array(image)), as_array(expected))
    assert np.array_equal(crop(image[0].numpy()), expected[0].numpy())
    assert crop(to_pil(image[:1])).mode == "L"
    assert mw.Compose([crop, mw.Normalize(0, 1)])(as_array(image)).shape == (3, 24, 24)


def test_grey_images_among_colour_ones():
    batch = mw.Resize((8, 8))([to_pil(IMAGES[0][:1]), as_array(IMAGES[1]), IMAGES[2][:1], IMAGES[3][0].numpy()])
    assert batch.shape == (4, 3, 8, 8)
    assert [bool((image == image[0]).all()) for image in batch] == [True, False, True, True]


@pytest.mark.parametrize(
    "step", [*STEPS, mw.Compose([]), lambda image: image.zero_()], ids=lambda step: type(step).__name__
)
def test_the_input_is_neither_changed_nor_returned(step):
    images = noise(4, 3, 24, 24)
    for inputs in images, list(images), images[0]:
        mw.Compose([step, mw.Resize((24, 24))])(inputs).add_(1)
        assert torch.equal(images, noise(4, 3, 24, 24))


def test_erasing_before_and_after_normalising():
    erase, normalize = mw.RandomErasing(p=1), mw.Normalize(0.5, 0.25)
    white = torch.full((4, 3, 20, 20), 255, dtype=torch.uint8)
    assert mw.Compose([normalize, erase])(white).unique().tolist() == [0, 2]
    assert mw.Compose([erase, normalize])(white).unique().tolist() == [-2, 2]


def test_targets_agree_with_the_pixels():
    images = [torch.full((3, 30 + label, 40), 50 * label, dtype=torch.uint8) for label in range(5)]
    batch, targets = mw.Compose([mw.RandomResizedCrop(16), mw.CutMix(num_classes=5, per_sample=True)])(images, LABELS)
    shares = torch.stack([(batch == 50 * label).float().mean((1, 2, 3)) for label in range(5)], dim=1)
    torch.testing.assert_close(targets, shares)


@pytest.mark.parametrize("partners", ["derangement", "permutation", "pairs"])
@pytest.mark.parametrize("per_sample", [False, True])
def test_mixing_in_place_gives_what_the_mixer_alone_does(partners, per_sample):
    images, labels = noise(9, 3, 20, 24).contiguous(memory_format=torch.channels_last), torch.arange(9)
    cutmix = mw.CutMix(num_classes=9, partners=partners, per_sample=per_sample)
    for seed, mixer in enumerate([cutmix, cutmix, *[mw.OneOf([cutmix], p=0.6)] * 4]):
        result = mw.Compose([mw.Normalize(0, 1), mixer])(images, labels, generator=seeded(seed))
        torch.testing.assert_close(result, mixer(images / 255, labels, generator=seeded(seed)), rtol=0, atol=0)


def test_as_a_collate_fn_and_on_the_batches_of_a_table():
    expected = full_pipeline()(IMAGES, LABELS, generator=seeded())
    pairs = [(to_pil(image), label) for label, image in enumerate(IMAGES)]
    rows = [{"image": as_array(image), "label": label, "name": str(label)} for label, image in enumerate(IMAGES)]
    from_rows = full_pipeline()(rows, generator=seeded())
    from_columns = full_pipeline()({"image": IMAGES, "label": LABELS}, generator=seeded())
    assert from_rows["name"] == list("01234")
    for images, targets in (
        full_pipeline()(pairs, generator=seeded()),
        full_pipeline()(*zip(*pairs, strict=True), generator=seeded()),
        (from_rows["image"], from_rows["label"]),
        (from_columns["image"], from_columns["label"]),
    ):
        assert torch.equal(images, expected[0])
        assert torch.equal(targets, expected[1])
    assert [
        len(images) for images, _ in DataLoader(pairs, 3, collate_fn=pickle.loads(pickle.dumps(full_pipeline())))
    ] == [3, 2]


def test_a_plan_is_drawn_stored_and_replayed():
    pipeline = mw.Compose([mw.ColorJitter(0.5), v2.RandomInvert(), full_pipeline()])
    plan = pipeline.draw([image.shape for image in IMAGES], generator=seeded())
    stored = ComposePlan(**json.loads(json.dumps(plan.to_dict())))
    assert stored == plan
    for replayed, drawn in zip(
        pipeline(IMAGES, LABELS, plan=stored), pipeline(IMAGES, LABELS, generator=seeded()), strict=True
    ):
        assert torch.equal(replayed, drawn)
    with pytest.raises(ValueError, match="plan is for 9 transforms"):
        full_pipeline()(IMAGES, LABELS, plan=plan)


@pytest.mark.parametrize("step", [mw.RandomSolarize(0, 1), v2.RandomInvert(1)])
def test_random_apply_chooses_for_each_image(step):
    results = mw.RandomApply([step], 0.3)(torch.zeros(1000, 3, 2, 2, dtype=torch.uint8))
    assert (results == results[:, :1, :1, :1]).all()
    assert (results / 255).mean() == pytest.approx(0.3, abs=0.04)


def test_several_views():
    views = mw.MultiView(
        [mw.RandomResizedCrop(16), [mw.RandomResizedCrop(16)], v2.Compose([v2.Resize((8, 8)), v2.RandomInvert(1)])]
    )
    (first, second, small), labels = mw.Compose([mw.RandomVerticalFlip(1), views])(IMAGES, LABELS)
    assert torch.equal(labels, LABELS)
    assert first.shape == second.shape == (5, 3, 16, 16)
    assert not torch.equal(first, second)
    assert torch.equal(small, 255 - mw.Resize((8, 8))(IMAGES).flip(2))
    assert [view.size for view in views(to_pil(IMAGES[0]))] == [(16, 16), (16, 16), (8, 8)]


@pytest.mark.parametrize("library", [v1, v2])
def test_torchvisions_transforms_are_replaced_with_their_settings(library):
    mode = library.InterpolationMode
    settings = {
        "RandomResizedCrop": (9, (0.2, 0.7), (0.5, 2), mode.BICUBIC),
        "RandomCrop": (8, (1, 2, 3, 4), True, 7),
        "Resize": (12, mode.NEAREST, 30),
        "CenterCrop": ((7, 8),),
        "RandomHorizontalFlip": (0.1,),
        "RandomVerticalFlip": (0.2,),
        "RandomRotation": (10, mode.BILINEAR, True),
        "RandomAffine": (5, (0.1, 0.2), (0.8, 1.1), 9),
        "ColorJitter": (0.1, 0, (0.3, 0.4), 0.2),
        "RandomGrayscale": (0.3,),
        "GaussianBlur": ((3, 5), 1.5),
        "RandomSolarize": (99, 0.4),
        "RandomErasing": (0.6, (0.1, 0.2), (0.5, 2), "random"),
        "Normalize": ([0.1, 0.2, 0.3], [0.4, 0.5, 0.6]),
    }
    pipeline = mw.Compose(library.Compose([getattr(library, name)(*arguments) for name, arguments in settings.items()]))
    assert list(map(repr, pipeline.transforms)) == [
        repr(getattr(mw, name)(*arguments)) for name, arguments in settings.items()
    ]
    assert repr(pipeline).count("# in place of torchvision's") == len(settings)


@pytest.mark.filterwarnings("ignore:The transform `ToTensor")
@pytest.mark.parametrize(
    "conversion",
    [
        [v1.ToTensor()],
        [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)],
        [v2.PILToTensor(), v2.ConvertImageDtype(torch.float16)],
    ],
)
def test_torchvisions_evaluation_pipeline(conversion):
    theirs = v2.Compose([v2.Resize(32), v2.CenterCrop(28), *conversion, v2.Normalize([0.5] * 3, [0.5] * 3)])
    images = [to_pil(photo(48, 64)), to_pil(photo(90, 41, "coffee"))]
    expected = torch.stack([theirs(image) for image in images])
    assert "runs as it is" not in repr(mw.Compose(theirs))
    torch.testing.assert_close(mw.Compose(theirs)(images), expected, rtol=0, atol=2.3 / 255)
    torch.testing.assert_close(mw.Compose(theirs)(images[0]), expected[0], rtol=0, atol=2.3 / 255, check_stride=False)


@pytest.mark.parametrize("theirs", [v2.AugMix(7), v2.RandAugment(3, 15, fill=128), v2.TrivialAugmentWide()], ids=repr)
def test_torchvisions_policies_change_images_as_much(theirs):
    image, ours = photo(24, 24), mw.Compose([theirs])
    assert "in place of" in repr(ours)
    our_changes = (ours(image.expand(3000, -1, -1, -1)).float() - image).abs().mean((1, 2, 3))
    their_changes = torch.stack([(theirs(image).float() - image).abs().mean() for _ in range(250)])
    assert abs(our_changes.mean() - their_changes.mean()) < 3 * our_changes.std() / 250**0.5


def test_torchvisions_mixers():
    choice = v2.RandomChoice([v2.CutMix(num_classes=5), v2.MixUp(alpha=0.2, num_classes=5)], [3, 1])
    [mixer] = mw.Compose([choice]).transforms
    assert (mixer.weights, mixer.mixers[1].alpha) == ((0.75, 0.25), 0.2)
    _, targets = mw.Compose([v2.Resize((8, 8)), v2.RandomApply([choice], p=0)])(IMAGES, LABELS)
    assert torch.equal(targets, torch.eye(5))


def test_an_unknown_step_runs_in_its_place_on_the_type_that_it_expects():
    class Subclass(v2.CenterCrop):
        pass

    seen = []
    spy = lambda image: seen.append((type(image), getattr(image, "dtype", None))) or image  # noqa: E731
    unknown = [Subclass(20), v2.RandomRotation(0, v2.InterpolationMode.BICUBIC), v2.Grayscale(3)]
    pipeline = mw.Compose([spy, v2.Resize(24), *unknown, spy, v2.ToImage(), spy, v2.ToDtype(torch.float32, True), spy])
    batch = pipeline([to_pil(IMAGES[0])])
    assert seen == [
        (Image.Image, None),
        (Image.Image, None),
        (tv_tensors.Image, torch.uint8),
        (tv_tensors.Image, torch.float32),
    ]
    assert batch.shape == (1, 3, 20, 20)
    assert torch.equal(batch[:, 0], batch[:, 2])
    assert repr(pipeline).count("# runs as it is") == 7


def test_an_unknown_step_may_take_and_give_other_things():
    palette = to_pil(IMAGES[0]).convert("P")
    pipeline = mw.Compose([lambda image: image.convert("RGB"), mw.Resize((4, 4)), v2.ToImage(), torch.flatten])
    assert pipeline([palette, palette]).shape == (2, 48)
    with pytest.raises(ValueError, match=r'convert\("RGB"\)'):
        mw.Resize(4)(palette)


def test_the_generator_seeds_an_unknown_step_and_spares_the_global_ones():
    pipeline = mw.Compose([lambda image: image * 0 + random.randrange(256) + torch.randint(9, ())])
    state, images = torch.get_rng_state(), noise(6, 3, 4, 5)
    assert torch.equal(pipeline(images, generator=seeded()), pipeline(images, generator=seeded()))
    assert torch.equal(torch.get_rng_state(), state)
    assert len(pipeline(images).unique()) > 3


def test_as_a_training_method():
    images, labels = noise(6, 3, 16, 16), torch.arange(6) % 3
    pipeline = mw.Compose([v2.RandomResizedCrop(16), v2.ColorJitter(0.4), v2.ToDtype(torch.float32, scale=True)])
    assert mw.Objective(small_net(), pipeline, num_classes=3, mean=0.5, std=0.25)(images, labels).loss.isfinite()
    assert pipeline.resembles == {"brightness": ("brightness",)}
    assert mw.Compose([pipeline, v2.RandomInvert()]).resembles is None
    for step, message in (mw.Resize(8), "keep the shape"), (mw.Normalize(0.5, 0.5), "neither normalise"):
        with pytest.raises(ValueError, match=message):
            mw.Objective(small_net(), mw.Compose([step]), num_classes=3)(images, labels)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mw.Compose([mw.Resize(20)])(IMAGES), "same shape.*RandomResizedCrop"),
        (lambda: mw.Resize((8, 8))([as_array(IMAGES[0]), as_array(IMAGES[1] / 255)]), "one dtype"),
        (lambda: mw.Resize((8, 8))([]), "needs images"),
        (lambda: mw.Resize((8, 8))([IMAGES[0], None]), "None at position 1"),
        (lambda: mw.Resize((8, 8))([IMAGES[0], IMAGES[1] / 255]), "second image|dtype|masks must match"),
        (lambda: mw.Resize((8, 8))(IMAGES, LABELS[:3]), "5 images"),
        (lambda: full_pipeline()(IMAGES), "needs labels"),
        (lambda: full_pipeline()(IMAGES[0], 1), "one image"),
        (lambda: mw.Compose(mw.Resize(8)), "must be a list"),
        (lambda: mw.Compose([mw.RandomHorizontalFlip]), "instance"),
        (lambda: mw.Compose([lambda image: None])(IMAGES), "must return the image"),
        (lambda: mw.Compose([mw.MultiView([mw.Resize(8)]), mw.Resize(8)]), "last step"),
        (lambda: mw.MultiView([full_pipeline()]), "share their labels"),
        (lambda: mw.RandomApply([mw.Mixup()]), "own p="),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_mixer_takes_other_inputs_as_the_earlier_steps_left_them():
    flip, grey, labels = mw.RandomHorizontalFlip(1), noise(4, 1, 9, 12), torch.arange(4)
    images, _, second = mw.Compose([flip, mw.CutMix(num_classes=4)])(grey, labels, grey.clone())
    assert torch.equal(second, images)
    images, targets = mw.Compose([flip, mw.Mixup(regression=True)])(grey / 255, grey / 255)
    assert torch.equal(targets, images)
    images, masks = mw.Compose([flip, mw.CutMix(), mw.CenterCrop(8), flip])(grey, grey[:, 0].long())
    assert torch.equal(masks, images[:, 0].long())


@pytest.mark.parametrize("transform", [mw.RandomHorizontalFlip(1), mw.AugMix()])
def test_lists_of_masks_are_refused(transform):
    images = noise(4, 3, 9, 12)
    masks = list(images[:, 0].long())
    for inputs in (list(images), masks), (images, masks), {"image": IMAGES, "mask": [mask.numpy() for mask in masks]}:
        with pytest.raises(TypeError, match="mask"):
            transform(inputs)


@pytest.mark.parametrize(
    "step", [mw.RandomRotation(30, expand=True), mw.RandomApply([mw.CenterCrop(8)]), mw.Compose([])]
)
def test_masks_follow_a_nearest_resize_also_from_uneven_sizes(step):
    images = noise(8, 3, 20, 27)
    results, masks = mw.Compose([step, mw.Resize((12, 11), "nearest")])(images, images[:, 0].long())
    assert torch.equal(masks, results[:, 0].long())


def test_an_unknown_step_gets_a_tv_image_where_torchvision_gives_one():
    pad = v2.Pad(2, fill={tv_tensors.Image: 200, "others": 0})
    for steps in (
        [v2.ToImage(), v2.CenterCrop(9), pad, pad],
        [v2.ToImage(), v2.ToPureTensor(), pad],
        [v2.PILToTensor(), pad],
    ):
        assert torch.equal(mw.Compose(steps)(to_pil(IMAGES[0])), v2.Compose(steps)(to_pil(IMAGES[0])))
    assert mw.Compose([pad])([tv_tensors.Image(IMAGES[0])])[0, 0, 0, 0] == 200


def test_several_crops_of_each_image_are_normalised():
    steps = [v2.ToImage(), v2.TenCrop(8), v2.Lambda(lambda image: image), torch.stack, mw.Normalize(0, 1)]
    assert torch.equal(mw.Compose(steps)(IMAGES)[:, 0], torch.stack([image[:, :8, :8] / 255 for image in IMAGES]))


def test_arrays_and_tensors_in_one_list():
    pipeline = mw.Compose([mw.RandomHorizontalFlip(1), lambda image: image])
    assert torch.equal(pipeline([as_array(IMAGES[0]), IMAGES[4]]), torch.stack([IMAGES[0], IMAGES[4]]).flip(3))


@pytest.mark.parametrize(
    ("cls", "first", "name", "later"),
    [
        *((cls, 8, "size", 16) for cls in (mw.RandomResizedCrop, mw.RandomCrop, mw.CenterCrop, mw.Resize)),
        (mw.RandomAffine, 0, "degrees", (-10, 10)),
        (mw.ColorJitter, None, "brightness", 0.4),
        (mw.GaussianBlur, 3, "kernel_size", 9),
    ],
)
def test_a_setting_can_be_changed_between_epochs(cls, first, name, later):
    transform = cls(first)
    pipeline = mw.Compose([transform])
    setattr(transform, name, later)
    assert torch.equal(pipeline(IMAGES[0], generator=seeded()), cls(later)(IMAGES[0], generator=seeded()))
