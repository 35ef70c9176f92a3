"""`Objective` with a user's own losses, models and schedules."""

import copy
import types

import pytest
import timm.loss
import timm.utils
import torch
from helpers import noise, seeded, small_net
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, nll_loss
from torch.optim.swa_utils import AveragedModel

import mixwell as mw

IMAGES, LABELS, WEIGHTS = noise(6, 3, 12, 12), torch.tensor([0, 0, 0, 0, 1, 2]), torch.tensor([1.0, 5, 9])


def focal(logits, labels):
    """Return the focal loss for class indices. It also accepts soft targets, but means something else for them."""
    losses = cross_entropy(logits, labels, reduction="none")
    return ((1 - (-losses).exp()) ** 2 * losses).mean()


LOSSES = [
    nn.CrossEntropyLoss(weight=WEIGHTS),
    nn.CrossEntropyLoss(weight=WEIGHTS, label_smoothing=0.1),
    nn.CrossEntropyLoss(reduction="sum"),
    lambda logits, labels: cross_entropy(logits, labels, WEIGHTS),
    lambda logits, labels: nll_loss(logits.log_softmax(1), labels),
    timm.loss.LabelSmoothingCrossEntropy(),
    focal,
]


class Wrapped(nn.Module):
    def __init__(self, network, postprocess):
        super().__init__()
        self.network, self.postprocess = network, postprocess

    def forward(self, x):
        return self.postprocess(self.network(x))


@pytest.mark.parametrize("loss", LOSSES)
def test_a_loss_gives_what_the_plain_loop_would(loss):
    step = mw.Objective(small_net(), "none", num_classes=3, loss=loss)(IMAGES, LABELS)
    torch.testing.assert_close(step.loss, loss(step.logits, LABELS))
    mixup = mw.Mixup()
    plan = mixup.draw(IMAGES.shape, generator=seeded())
    step = mw.Objective(small_net(), mixup, num_classes=3, loss=loss)(IMAGES, LABELS, generator=seeded())
    lam = plan.lam[0]
    expected = lam * loss(step.logits, LABELS) + (1 - lam) * loss(step.logits, LABELS[plan.partners.copy()])
    torch.testing.assert_close(step.loss, expected)
    mw.Objective(small_net(), "augmax", num_classes=3, loss=loss)(IMAGES, LABELS).loss.backward()
    assert mw.AugMax(steps=1, tau=None)(small_net(), IMAGES, LABELS, loss=loss).shape == IMAGES.shape


def test_an_index_loss_with_a_draw_for_each_image_smoothing_and_an_ignored_label():
    labels, loss = torch.tensor([0, 1, 2, -100, 1, 0]), LOSSES[4]
    objective = mw.Objective(small_net(), mw.CutMix(per_sample=True), num_classes=3, loss=loss, label_smoothing=0.1)
    step = objective(IMAGES, labels)
    torch.testing.assert_close(step.loss, cross_entropy(step.logits, step.targets))
    with pytest.raises(ValueError, match="multi-hot"):
        mw.Objective(small_net(), "none", loss=loss)(IMAGES, torch.ones(6, 3))


def test_class_weights_with_smoothing_match_torch():
    step = mw.Objective(small_net(), "none", num_classes=3, loss=LOSSES[0], label_smoothing=0.2)(IMAGES, LABELS)
    torch.testing.assert_close(step.loss, cross_entropy(step.logits, LABELS, WEIGHTS, label_smoothing=0.2))


@pytest.mark.parametrize("loss", [timm.loss.SoftTargetCrossEntropy(), binary_cross_entropy_with_logits])
def test_a_soft_target_loss_gets_soft_targets_when_batch_size_equals_num_classes(loss):
    step = mw.Objective(small_net(6), "mixup", num_classes=6, loss=loss)(IMAGES, LABELS)
    torch.testing.assert_close(step.loss, loss(step.logits, step.targets))


@pytest.mark.parametrize(
    "postprocess", [lambda z: types.SimpleNamespace(logits=z), lambda z: {"logits": z, "other": 1}]
)
@pytest.mark.parametrize("method", ["augmix", "augmax"])
def test_a_model_that_returns_logits_in_an_object_or_a_dict(postprocess, method):
    network = small_net()
    losses = [
        mw.Objective(model, method, num_classes=3)(IMAGES, LABELS, generator=seeded()).loss
        for model in (Wrapped(copy.deepcopy(network), postprocess), network)
    ]
    assert losses[0] == losses[1]


def test_a_model_that_ends_in_softmax_is_refused():
    with pytest.raises(ValueError, match="remove its last softmax"):
        mw.Objective(small_net().append(nn.Softmax(1)), "mixup", num_classes=3)(IMAGES, LABELS)


@pytest.mark.parametrize("postprocess", [lambda z: z, lambda z: z[:, 0]])
def test_one_logit_for_two_classes(postprocess):
    model, labels = Wrapped(small_net(1), postprocess), LABELS.clamp(max=1)
    expected = binary_cross_entropy_with_logits(model(IMAGES / 255).flatten(), labels.float())
    torch.testing.assert_close(mw.Objective(model, "none", num_classes=2)(IMAGES, labels).loss, expected)
    mw.Objective(model, "augmax", num_classes=2)(IMAGES, labels).loss.backward()


@pytest.mark.parametrize(
    ("make", "name", "value"),
    [
        (mw.AugMix, "severity", 8),
        (mw.AugMax, "severity", 8),
        (mw.AugMix, "depth", 5),
        (mw.RandAugment, "magnitude", 30),
        (mw.Cutout, "size", 9),
        (mw.Mixup, "alpha", 9),
    ],
)
def test_a_setting_changed_in_the_middle_of_training_takes_effect(make, name, value):
    def views(objective):
        return objective.views(IMAGES, LABELS, generator=seeded())[0][-1]

    shared, model = {"num_classes": 3, "mean": 0.5, "std": 0.25}, small_net()
    method = make()
    objective = mw.Objective(model, method, **shared)
    before = views(objective)
    setattr(method, name, value)
    assert torch.equal(views(objective), views(mw.Objective(model, make(**{name: value}), **shared)))
    assert not torch.equal(views(objective), before)


def test_a_schedule_for_the_consistency_weight():
    objective = mw.Objective(small_net(), "augmix", num_classes=3)
    objective.consistency = 2
    step = objective(IMAGES, LABELS)
    torch.testing.assert_close(step.loss.detach(), step.terms["classification"] + 2 * step.terms["consistency"])


@pytest.mark.parametrize(
    "equivalents",
    [
        [
            "mixup+cutmix",
            ["mixup", "cutmix"],
            [mw.Mixup(), mw.CutMix()],
            [mw.Mixup(num_classes=3), "cutmix"],
            mw.OneOf([mw.Mixup(), mw.CutMix()]),
        ],
        ["augmix+mixup", ["augmix", "mixup"], ["mixup", mw.AugMix()]],
        ["mixup+cutmix+resizemix", ["mixup+cutmix", mw.ResizeMix()]],
        ["mixup(alpha=0.2, partners=pairs)", mw.Mixup(alpha=0.2, partners="pairs")],
    ],
)
def test_equivalent_ways_to_give_a_method_make_the_same_views(equivalents):
    for seed in range(4):
        results = [
            mw.Objective(small_net(), method, num_classes=3).views(IMAGES, LABELS, generator=seeded(seed))
            for method in equivalents
        ]
        torch.testing.assert_close(results, [results[0]] * len(results), atol=0, rtol=0)


@pytest.mark.parametrize("ema_class", [AveragedModel, timm.utils.ModelEmaV2, timm.utils.ModelEmaV3])
def test_an_ema_follows_dual_norms_only_if_it_is_made_after_them(ema_class):
    def update(ema):
        return ema.update_parameters(model) if ema_class is AveragedModel else ema.update(model)

    model = small_net(7)
    too_early = ema_class(model)
    mw.dual_norm(model)
    with pytest.raises((RuntimeError, ValueError)):
        update(too_early)
    ema = ema_class(model)
    update(ema)
    assert ema.module.state_dict().keys() == model.state_dict().keys()


def test_a_column_of_integers_is_class_indices():
    objective = mw.Objective(small_net(), "none", num_classes=3, loss=LOSSES[0])
    assert objective(IMAGES, LABELS[:, None]).loss == objective(IMAGES, LABELS).loss


def test_class_counts_adjust_the_logits_and_the_smoothing():
    priors = torch.tensor([0.8, 0.15, 0.05])
    objective = mw.Objective(small_net(), "none", num_classes=3, class_counts=[80, 15, 5], label_smoothing=0.1)
    step = objective(IMAGES, LABELS)
    torch.testing.assert_close(step.targets[0], torch.tensor([0.9, 0, 0]) + 0.1 * priors)
    torch.testing.assert_close(step.loss, cross_entropy(step.logits + priors.log(), step.targets))


def test_augmax_maximises_the_logit_adjusted_loss():
    logit_gaps = []

    def loss(logits, targets):
        logit_gaps.append(logits.detach()[:, 0] - logits.detach()[:, 1])
        return cross_entropy(logits, targets)

    model = Wrapped(small_net(2), lambda z: z * 1e-3)
    mw.Objective(model, "augmax(tau=none)", loss=loss, class_counts=[99, 1]).views(IMAGES, torch.eye(2)[LABELS % 2])
    torch.testing.assert_close(logit_gaps[-1], torch.full((6,), 99.0).log(), atol=0.01, rtol=0)
