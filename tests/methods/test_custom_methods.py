"""User-defined augmentations and methods, and the parsing of method specifications."""

import random

import kornia.augmentation
import numpy as np
import pytest
import torch
from helpers import noise, photo, seeded, small_net
from PIL import ImageOps
from torchvision.transforms import v2

import mixwell as mw
from mixwell.methods.registry import build, canonical_name
from mixwell.methods.spec import parse_methods
from mixwell.runs.keys import folder_name

IMAGES, LABELS = photo(16, 20).expand(6, -1, -1, -1), torch.arange(6) % 3


def views(method, images=IMAGES, seed=0, **options):
    return mw.Objective(small_net(), method, num_classes=3, **options).views(images, LABELS, generator=seeded(seed))[0]


@pytest.mark.parametrize(
    "function",
    [
        v2.ColorJitter(0.5),
        kornia.augmentation.RandomAffine(30, p=1),
        kornia.augmentation.RandomGaussianNoise(std=0.1, p=1),
        lambda image: image + 0.1 * torch.randn_like(image),
        lambda image: image * random.random(),
        lambda image: np.random.permutation(image.permute(1, 2, 0).numpy()),  # noqa: NPY002
    ],
)
@pytest.mark.parametrize("images", [IMAGES, IMAGES / 255], ids=["uint8", "float"])
def test_any_callable_is_drawn_for_each_image_and_follows_the_seed(function, images):
    objective = mw.Objective(small_net(), function, num_classes=3)
    states = torch.get_rng_state(), random.getstate()
    first, again, other = (objective.views(images, LABELS, generator=seeded(seed))[0][0] for seed in (0, 0, 1))
    assert len(first.unique(dim=0)) == 6
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert 0 <= first.min() < first.max() <= 1
    assert 0.1 < first.mean() < 0.7
    assert torch.equal(states[0], torch.get_rng_state())
    assert states[1] == random.getstate()


@pytest.mark.parametrize(
    "invert", [lambda x: 255 - x, v2.functional.invert, ImageOps.invert, lambda x: x.neg_().sub_(1)]
)
def test_every_way_to_invert_gives_the_same(invert):
    images = IMAGES.clone()
    torch.testing.assert_close(views(invert, images, mean=0.5, std=0.25)[0], ((255 - IMAGES) / 255 - 0.5) / 0.25)
    assert torch.equal(images, IMAGES)


def test_a_callable_works_with_consistency_and_with_built_in_methods():
    model, flip = small_net(), lambda image: image.flip(-1)
    step = mw.Objective(model, flip, num_classes=3, consistency=12)(IMAGES, LABELS)
    logits = model(torch.cat([IMAGES, IMAGES.flip(-1), IMAGES.flip(-1)]) / 255).chunk(3)
    torch.testing.assert_close(
        step.loss, torch.nn.functional.cross_entropy(logits[0], LABELS) + 12 * mw.js_divergence(*logits)
    )
    clean, *augmented = views([flip, v2.functional.invert], consistency=1)
    assert torch.equal(clean, IMAGES / 255)
    assert torch.equal(augmented[1], (255 - IMAGES).flip(-1) / 255)
    assert torch.equal(views(["augmix", flip, "mixup(p=0)"])[0], IMAGES.flip(-1) / 255)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (v2.Resize(8), "must keep the shape"),
        (v2.Compose([v2.Normalize([0.5], [0.25])]), "mixwell normalises last"),
        (lambda image: (image / 255 - 0.5) / 0.1, r"must lie in \[0, 1\]"),
        (lambda image: {"image": image}, "must return one image"),
    ],
)
def test_a_callable_with_invalid_output_raises(function, message):
    with pytest.raises(ValueError, match=message):
        views(function)


class OffsetLoss(mw.Method):
    def loss(self, logits, batch):
        loss, terms = super().loss(logits, batch)
        return loss + 100, terms


def test_a_method_with_its_own_loss_leads_a_combination():
    objective = mw.Objective(small_net(), ["randaugment", OffsetLoss(), "mixup"], num_classes=3)
    assert objective(noise(6, 3, 8, 8), LABELS).loss > 100
    with pytest.raises(ValueError, match="not both"):
        build([OffsetLoss(), "augmix"])
    with pytest.raises(TypeError, match="its stage must be"):
        type("Late", (mw.Method,), {"stage": mw.Stage.NORMALISED, "loss": OffsetLoss.loss})
    with pytest.raises(ValueError, match="already has consistency=1"):
        build(mw.Augmentation(abs, consistency=1), consistency=2)


@pytest.mark.parametrize(
    ("name", "cost"),
    [
        ("none", 1),
        ("augmix+mixup", 3),
        ("augmix(consistency=0)", 1),
        ("robust(consistency=4)", 3),
        ("augmax(steps=10)", 8.5),
    ],
)
def test_cost_in_baseline_steps(name, cost):
    assert build(name).cost == pytest.approx(cost)


def test_a_specification_has_one_canonical_form():
    assert canonical_name(" Mixup( p=.5, alpha=2.0 ) + none") == "mixup(alpha=2,p=0.5)"
    assert (
        canonical_name("augmix(depth=(2, 4), ops=['rotate', equalize], all_ops=true)")
        == "augmix(all_ops=True,depth=[2,4],ops=[rotate,equalize])"
    )
    assert [entry.name for entry in parse_methods("mixup(alpha=1e+1,p=1), none,mixup(p=1,alpha=10)")] == [
        "mixup(alpha=10,p=1)",
        "none",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "mixup(alpha=open('made', 'w'))",
        "mixup(alpha=1+1)",
        "mixup(0.2)",
        "mixup(alpha=1",
        "mixup(**{})",
        "mixup(p=1)(p=1)",
        "mixup(p=1,p=0)",
        "mixup(" + "(" * 900 + ")" * 901,
        "mixup," * 999,
    ],
    ids=range(9),
)
def test_a_specification_is_never_evaluated(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=r"plain values|do not match|at most"):
        parse_methods(text)
    assert not any(tmp_path.iterdir())


def test_folder_names_are_safe_and_distinct():
    names = [
        "../up",
        "a/b",
        "a b",
        "mixup(alpha=0.2)",
        "mixup(alpha=-0.2)",
        "NUL",
        "results.json",
        ".",
        "x" * 300,
        "<b>",
    ]
    folders = [folder_name(name) for name in names]
    assert len(set(folders)) == len(names)
    assert not set(folders) & set(names)
    for folder in folders:
        assert folder[0].isalnum()
        assert len(folder) <= 64
        assert not set(folder) & set("/\\ ()<>=")
    assert folder_name("augmix+mixup") == "augmix+mixup"
    assert folder_name("weak") == "weak"
    with pytest.raises(ValueError, match="two methods are called"):
        parse_methods([lambda x: x, lambda x: -x])
