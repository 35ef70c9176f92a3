"""The transforms that have torchvision's names give its pixels, and draw from its distributions."""

import numpy as np
import pytest
import torch
from helpers import from_pil, noise, photo, seeded, to_pil
from scipy import stats
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as tv

import mixwell as mw
from mixwell.functional import AffinePlan, ColorJitterPlan, CropPlan

IMAGE = noise(3, 37, 53)


def distance(a, b):
    assert a.shape == b.shape
    return (a.double() - b.double()).abs().max().item()


def assert_same_distribution(ours, theirs):
    for column, other in zip(np.transpose(ours), np.transpose(theirs), strict=True):
        assert stats.ks_2samp(column.round(5), other.round(5), method="asymp").pvalue > 1e-3


def their_draws(transform, image, read, count=1500):
    return np.array([read(transform.make_params([image])) for _ in range(count)], float)


@pytest.mark.parametrize("size", [11, 90, (20, 70), (80, 7)])
@pytest.mark.parametrize(
    ("interpolation", "antialias"),
    [
        ("bilinear", True),
        ("bilinear", False),
        ("bicubic", True),
        ("bicubic", False),
        ("nearest", True),
        ("nearest-exact", True),
    ],
)
def test_resize(size, interpolation, antialias, backend):
    ours, theirs = (library.Resize(size, interpolation, antialias=antialias) for library in (mw, v2))
    assert distance(ours(IMAGE / 255), theirs(IMAGE / 255)) < 3e-4
    # A bicubic filter overshoots, so it matters that torch clamps after the rows, and mixwell after the columns.
    assert distance(ours(photo()), theirs(photo())) <= {"bilinear": 1, "bicubic": 3}.get(interpolation, 0)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "lanczos", "nearest"])
def test_a_pil_image_is_resized_as_pillow_does(interpolation):
    ours, theirs = mw.Resize((20, 28), interpolation, antialias=False), v2.Resize((20, 28), interpolation)
    image = to_pil(photo(47, 63))
    assert distance(from_pil(ours(image)), from_pil(theirs(image))) <= 1


@pytest.mark.parametrize("shape", [(30, 100), (100, 31), (17, 17)])
@pytest.mark.parametrize(("size", "max_size"), [(20, None), ([20], 45), (None, 33)])
def test_resize_gives_the_same_size(shape, size, max_size):
    image = noise(3, *shape)
    assert mw.Resize(size, max_size=max_size)(image).shape == v2.Resize(size, max_size=max_size)(image).shape


@pytest.mark.parametrize("value", [0, 1, 128, 255])
def test_a_flat_image_stays_flat(value):
    flat = torch.full((3, 700, 90), value, dtype=torch.uint8)
    for transform in mw.Resize((5, 131), "bicubic"), mw.GaussianBlur(61, 9), mw.ColorJitter(0, 0.9, 0.9, 0.5):
        assert transform(flat).unique().tolist() == [value]


@pytest.mark.parametrize("size", [10, 36, (38, 52), (60, 20), 70])
def test_center_crop(size, backend):
    assert torch.equal(mw.CenterCrop(size)(IMAGE), v2.CenterCrop(size)(IMAGE))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
def test_random_crop_pads_and_crops(mode, backend):
    transform = mw.RandomCrop((35, 50), (1, 7, 9, 3), fill=(9, 8, 7), padding_mode=mode)
    images, plan = IMAGE.expand(20, -1, -1, -1), transform.draw((20, 3, 37, 53))
    padded = tv.pad(IMAGE, [1, 7, 9, 3], [9, 8, 7] if mode == "constant" else None, mode)
    for result, (top, left, _, _) in zip(transform(images, plan=plan), plan.crops.tolist(), strict=True):
        assert torch.equal(result, tv.crop(padded, top + 7, left + 1, 35, 50))


@pytest.mark.parametrize("arguments", [(30, 4), ((45, 20), (2, 5), True), ((30, 60), (0, 1, 2, 3), True)])
def test_random_crop_draws(arguments):
    def corner(params):
        return params["top"] - params["padding"][1], params["left"] - params["padding"][0]

    ours = mw.RandomCrop(*arguments).draw((3000, *IMAGE.shape)).crops[:, :2]
    theirs = their_draws(v2.RandomCrop(*arguments), IMAGE, corner)
    assert_same_distribution(ours, theirs)
    assert [ours.min(0).tolist(), ours.max(0).tolist()] == [theirs.min(0).tolist(), theirs.max(0).tolist()]


def test_a_crop_that_does_not_fit():
    with pytest.raises(ValueError, match=r"40×40 pixels out of an image of 37×53.*pad_if_needed"):
        mw.RandomCrop(40)(IMAGE)
    with pytest.raises(ValueError, match="inside the images"):
        mw.RandomResizedCrop(8)(IMAGE, plan=CropPlan([[0, 0, 38, 10]]))
    with pytest.raises(ValueError, match="8×8"):
        mw.RandomCrop(8)(IMAGE, plan=CropPlan([[0, 0, 9, 9]]))


@pytest.mark.parametrize("shape", [(375, 500), (40, 300)])
def test_random_resized_crop_draws(shape):
    crops = mw.RandomResizedCrop(224).draw((3000, 3, *shape)).crops
    theirs = their_draws(v2.RandomResizedCrop(224), torch.empty(3, *shape), lambda params: list(params.values()))
    assert_same_distribution(np.hstack([crops[:, :2], crops[:, 2:] - crops[:, :2]]), theirs)


def test_the_aspect_ratio_is_logarithmic_and_the_area_is_the_inputs():
    crops = mw.RandomResizedCrop(32, (0.08, 0.2), (0.5, 2)).draw((4000, 3, 200, 200)).crops
    heights, widths = (crops[:, 2:] - crops[:, :2]).T
    assert (widths > heights).mean() == pytest.approx(0.5, abs=0.03)
    assert [(heights * widths).min(), (heights * widths).max()] == pytest.approx([3200, 8000], rel=0.02)
    assert mw.RandomResizedCrop(32, (0.9, 1)).draw((1, 3, 10, 200)).crops.tolist() == [[0, 93, 10, 106]]


def test_random_resized_crop_pixels(backend):
    transform = mw.RandomResizedCrop((20, 30))
    plan = transform.draw((10, *IMAGE.shape))
    results = transform(IMAGE.expand(10, -1, -1, -1), plan=plan)
    for result, (top, left, bottom, right) in zip(results, plan.crops.tolist(), strict=True):
        assert distance(result, tv.resized_crop(IMAGE, top, left, bottom - top, right - left, [20, 30])) <= 1


@pytest.mark.parametrize(("transform", "axis"), [(mw.RandomHorizontalFlip(0.3), -1), (mw.RandomVerticalFlip(0.3), -2)])
def test_flips(transform, axis):
    results = transform(IMAGE.expand(1000, -1, -1, -1))
    is_flipped, is_same = ((results == image).flatten(1).all(1) for image in (IMAGE.flip(axis), IMAGE))
    assert (is_flipped ^ is_same).all()
    assert is_flipped.float().mean() == pytest.approx(0.3, abs=0.04)


@pytest.mark.parametrize("center", [None, [10.0, 30.0]])
@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
def test_affine_pixels(interpolation, center, backend):
    transform = mw.RandomAffine(180, (0.2, 0.3), (0.6, 1.5), (-20, 20, -10, 30), interpolation, center=center)
    plan, image = transform.draw((6, 3, 48, 64)), photo() / 255
    floats, as_bytes = (transform(source.expand(6, -1, -1, -1), plan=plan) for source in (image, photo()))
    assert distance(floats * 255, as_bytes) <= 1
    for result, arguments in zip(floats, zip(*plan.to_dict().values(), strict=True), strict=True):
        expected = tv.affine(image, *arguments, interpolation, center=center)
        is_inside = tv.affine(torch.ones_like(image), *arguments, interpolation, center=center) > 0.9999
        assert ((result - expected).abs() > 2e-3)[is_inside].float().mean() < 0.002
        assert ((result > 0) != (expected > 0)).float().mean() < (0.002 if interpolation == "nearest" else 0.08)


def test_affine_draws():
    arguments = (-10, 50), (0.1, 0.4), (0.5, 2), (0, 10, -30, 5)
    plan = mw.RandomAffine(*arguments).draw((3000, *IMAGE.shape))
    theirs = their_draws(v2.RandomAffine(*arguments), IMAGE, lambda params: np.hstack(list(params.values())))
    assert_same_distribution(np.column_stack([plan.angles, plan.translations, plan.scales, plan.shears]), theirs)


@pytest.mark.parametrize("expand", [False, True])
@pytest.mark.parametrize("angle", [0, 17.3, 90, 141, 180, -63])
def test_rotation(angle, expand):
    ours, theirs = (library.RandomRotation((angle, angle), expand=expand, fill=7)(IMAGE) for library in (mw, v2))
    assert ours.shape == theirs.shape
    assert (ours != theirs).float().mean() < 0.01


def test_rotations_that_expand_can_be_resized_into_a_batch():
    pipeline = mw.Compose([mw.RandomRotation(90, expand=True), mw.Resize((9, 9))])
    assert len(pipeline(IMAGE.expand(5, -1, -1, -1)).unique(dim=0)) == 5


def test_a_warp_beyond_the_fixed_point_range_is_refused():
    with pytest.raises(ValueError, match="limit"):
        mw.RandomAffine(0)(IMAGE, plan=AffinePlan([0], [[0, 0]], [1e-4], [[0, 0]]))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "setting",
    [
        ("brightness", 0.4),
        ("brightness", 1.7),
        ("contrast", 0.3),
        ("contrast", 1.8),
        ("saturation", 0.2),
        ("saturation", 1.9),
        ("hue", 0.07),
        ("hue", -0.5),
    ],
)
def test_each_colour_operation(setting, channels, backend):
    ours, theirs = (library.ColorJitter(**{setting[0]: (setting[1],) * 2}) for library in (mw, v2))
    image = IMAGE[:channels]
    assert distance(ours(image), theirs(image)) <= 1
    assert distance(ours(image / 255), theirs(image / 255)) < 2e-4


def test_colour_operations_follow_the_plans_order():
    plan, expected = ColorJitterPlan([[3, 1, 0, 2]], [[1.6, 0.5, 1.8, 0.2]]), IMAGE / 255
    for adjust, factor in (
        (tv.adjust_hue, 0.2),
        (tv.adjust_contrast, 0.5),
        (tv.adjust_brightness, 1.6),
        (tv.adjust_saturation, 1.8),
    ):
        expected = adjust(expected, factor)
    assert distance(mw.ColorJitter()(IMAGE / 255, plan=plan), expected) < 3e-4


def test_jitter_draws():
    arguments = 1.5, 0.4, (0.5, 0.7), 0.1
    plan = mw.ColorJitter(*arguments).draw((3000, 3, 8, 8))
    theirs = their_draws(v2.ColorJitter(*arguments), IMAGE, lambda params: np.hstack(list(params.values())))
    assert_same_distribution(np.hstack([plan.order, plan.factors]), theirs)
    orders, counts = np.unique(plan.order, axis=0, return_counts=True)
    assert len(orders) == 24
    assert stats.chisquare(counts).pvalue > 1e-3


def test_brightness_multiplies_and_saturation_leaves_greys():
    greys = torch.tensor([0, 100, 200, 255, 1], dtype=torch.uint8).expand(3, 1, 5)
    assert mw.ColorJitter(brightness=(1.5, 1.5))(greys)[0, 0].tolist() == [0, 150, 255, 255, 1]
    assert (mw.ColorJitter(saturation=1, hue=0.5)(greys.expand(50, -1, -1, -1)) == greys).all()


def test_a_negative_hue_turns_red_blue():
    red, blue = (
        torch.tensor(colour, dtype=torch.uint8).view(3, 1, 1).expand(3, 5, 5) for colour in ([255, 0, 0], [0, 0, 255])
    )
    transform = mw.ColorJitter(hue=(-1 / 3, -1 / 3))
    assert torch.equal(transform(red), blue)
    assert torch.equal(from_pil(transform(to_pil(red))), blue)
    assert distance(transform(red / 255), blue / 255) < 1e-6


def test_grayscale_and_solarize(backend):
    assert distance(mw.RandomGrayscale(1)(IMAGE), v2.RandomGrayscale(1)(IMAGE)) <= 1
    assert distance(mw.RandomGrayscale(1)(IMAGE / 64 - 2), v2.RandomGrayscale(1)(IMAGE / 64 - 2)) < 5e-4
    assert torch.equal(mw.RandomSolarize(128, 1)(IMAGE), v2.RandomSolarize(128, 1)(IMAGE))
    assert torch.equal(mw.RandomSolarize(0.4, 1)(IMAGE / 255), v2.RandomSolarize(0.4, 1)(IMAGE / 255))
    with pytest.raises(ValueError, match="Divide it by 255"):
        mw.RandomSolarize(128)(IMAGE / 255)


def test_colour_operations_refuse_normalised_images(backend):
    with pytest.raises(ValueError, match=r"must lie in \[0, 1\]"):
        mw.Compose([mw.Normalize(0.5, 0.25), mw.ColorJitter(0.1)])(IMAGE)
    assert mw.Compose([mw.Resize(90, "bicubic"), mw.ColorJitter(0.1)])(IMAGE / 255).max() <= 1


@pytest.mark.parametrize(("kernel_size", "sigma"), [(3, 0.1), (5, 3.0), (23, 1.1), ((3, 9), 2.0)])
def test_blur_also_at_the_border(kernel_size, sigma, backend):
    ours, theirs = mw.GaussianBlur(kernel_size, sigma), v2.GaussianBlur(kernel_size, sigma)
    assert distance(ours(IMAGE), theirs(IMAGE)) <= 1
    assert distance(ours(IMAGE / 64 - 2), theirs(IMAGE / 64 - 2)) < 1e-3


def test_each_image_has_its_own_blur():
    transform = mw.GaussianBlur(9, (0.5, 2))
    assert len(transform((IMAGE / 255).expand(256, -1, -1, -1)).unique(dim=0)) >= 250
    assert stats.kstest(transform.draw((2000, 3, 8, 8)).sigmas, "uniform", (0.5, 1.5)).pvalue > 1e-3


def test_erasing_draws():
    boxes = mw.RandomErasing(1).draw((3000, *IMAGE.shape)).boxes
    theirs = their_draws(v2.RandomErasing(1), IMAGE, lambda params: list(params.values())[:4])
    assert_same_distribution(np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]), theirs)
    assert mw.RandomErasing(0.2).draw((3000, *IMAGE.shape)).boxes.any(1).mean() == pytest.approx(0.2, abs=0.03)


def test_erasing_pixels(backend):
    plan = mw.RandomErasing(1, (0.3, 0.4)).draw((1, *IMAGE.shape))
    top, left, bottom, right = plan.boxes[0].tolist()
    expected = tv.erase(IMAGE, top, left, bottom - top, right - left, torch.tensor([1, 2, 3]).view(3, 1, 1))
    assert torch.equal(mw.RandomErasing(value=(1, 2, 3))(IMAGE, plan=plan), expected)
    noisy = mw.RandomErasing(value="random")(torch.zeros(IMAGE.shape), plan=plan)
    assert noisy.count_nonzero() == 3 * (bottom - top) * (right - left)
    assert stats.kstest(noisy[:, top:bottom, left:right].flatten(), "norm").pvalue > 1e-3


def test_normalize(backend):
    mean, std = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
    expected = v2.Normalize(mean, std)(IMAGE / 255)
    for image in IMAGE, IMAGE / 255, to_pil(IMAGE), IMAGE.permute(1, 2, 0).numpy(), IMAGE.double() / 255:
        assert distance(mw.Normalize(mean, std)(image), expected) < 1e-6
    assert distance(mw.Normalize(120, 60)(IMAGE.float()), (IMAGE.float() - 120) / 60) < 1e-6
    with pytest.raises(ValueError, match="Divide mean and std by 255"):
        mw.Normalize(120, 60)(IMAGE)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_floats_keep_their_precision(dtype):
    images = torch.rand(4, 3, 20, 20, generator=seeded()).to(dtype)
    never = [
        mw.RandomGrayscale(0),
        mw.RandomSolarize(0.5, 0),
        mw.ColorJitter(),
        mw.RandomRotation(0),
        mw.RandomErasing(0),
    ]
    result = mw.Compose([*never, mw.RandomHorizontalFlip(1), mw.CenterCrop(10)])(images)
    assert torch.equal(result, images.flip(3)[..., 5:15, 5:15])


def test_gradients_flow():
    images = torch.rand(2, 3, 9, 9, dtype=torch.float64, generator=seeded()).mul(0.4).add(0.3).requires_grad_()
    steps = [
        mw.RandomResizedCrop(4),
        mw.ColorJitter(0.1, 0.1, 0.1),
        mw.GaussianBlur(3),
        mw.RandomRotation(30, "bilinear"),
    ]
    assert torch.autograd.gradcheck(lambda x: mw.Compose(steps)(x, generator=seeded()), images, fast_mode=True)


@pytest.mark.parametrize(
    "transform",
    [
        mw.RandomCrop(30, 6),
        mw.RandomHorizontalFlip(),
        mw.RandomAffine(90, (0.2, 0.2)),
        mw.RandomResizedCrop(30, interpolation="nearest-exact"),
        mw.RandomApply([mw.RandomVerticalFlip(1), mw.RandomRotation(30)]),
    ],
)
def test_masks_move_with_the_pixels(transform):
    images = noise(8, 3, 37, 53)
    results, masks = transform(images, images[:, 0].long())
    assert torch.equal(masks, results[:, 0].long())
    result, mask = transform(to_pil(IMAGE), to_pil(IMAGE[:1]))
    assert torch.equal(from_pil(mask), from_pil(result)[:1])


def test_masks_are_never_blended_or_coloured():
    mask = tv_tensors.Mask(noise(37, 53, high=2) * 200)
    pipeline = mw.Compose([mw.RandomResizedCrop(64), mw.ColorJitter(0.5), mw.GaussianBlur(5), mw.Normalize(0.5, 0.5)])
    result = pipeline({"image": IMAGE, "mask": mask, "name": "a"})
    assert isinstance(result["mask"], tv_tensors.Mask)
    assert result["mask"].shape == (64, 64)
    assert result["mask"].unique().tolist() == [0, 200]


def test_what_cannot_follow_the_pixels_is_refused():
    boxes = tv_tensors.BoundingBoxes([[0, 0, 5, 5]], format="XYXY", canvas_size=(37, 53))
    assert mw.ColorJitter(0.5)(IMAGE, boxes)[1] is boxes
    with pytest.raises(TypeError, match="BoundingBoxes"):
        mw.RandomHorizontalFlip()(IMAGE, boxes)
    with pytest.raises(TypeError, match="second image"):
        mw.Normalize(0.5, 0.5)(IMAGE, IMAGE)
    with pytest.raises(TypeError, match="does not know"):
        mw.Compose([v2.RandomPerspective()])(IMAGE, IMAGE[0])


def test_the_frames_of_a_clip_share_a_draw():
    pipeline = mw.Compose([mw.RandomResizedCrop(16), mw.RandomApply([mw.ColorJitter(0.5)]), mw.RandomErasing(1)])
    clips = pipeline(IMAGE.expand(4, 5, -1, -1, -1))
    assert (clips == clips[:, :1]).all()
    assert len(clips.unique(dim=0)) == 4


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mw.RandomResizedCrop(0), "size"),
        (lambda: mw.RandomResizedCrop(8, (1, 0.5)), "smaller number first"),
        (lambda: mw.RandomResizedCrop(8, interpolation="bicubik"), "Did you mean 'bicubic'"),
        (lambda: mw.Resize((8, 8), max_size=20), "max_size"),
        (lambda: mw.RandomCrop(8, (1, 2, 3)), "padding"),
        (lambda: mw.RandomRotation(-5), "degrees"),
        (lambda: mw.RandomAffine(0, translate=0.1), "translate"),
        (lambda: mw.ColorJitter(hue=0.6), "hue"),
        (lambda: mw.GaussianBlur(4), "odd"),
        (lambda: mw.RandomErasing(value="noise"), "value"),
        (lambda: mw.Normalize(0.5, 0), "std"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
