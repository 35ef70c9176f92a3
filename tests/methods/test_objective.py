import copy

import pytest
import torch
from helpers import noise, seeded, small_net
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torch.utils.checkpoint import checkpoint

import mixwell as mw
from mixwell.methods.registry import METHODS

IMAGES, LABELS = noise(6, 3, 12, 12), torch.arange(6) % 3
STATISTICS = {"mean": 0.4, "std": 0.25}
CLEAN = (IMAGES / 255 - 0.4) / 0.25


def loss_of(model, method, **options):
    """Return the seeded loss of `method` on a copy of `model`."""
    objective = mw.Objective(copy.deepcopy(model), method, num_classes=3, **STATISTICS, **options)
    return objective(IMAGES, LABELS, generator=seeded()).loss


def test_augmix_is_the_papers_loss():
    model, generator, augmix = small_net(), seeded(), mw.AugMix(**STATISTICS)
    views = [augmix(IMAGES, generator=generator) for _ in range(2)]
    logits = model(torch.cat([CLEAN, *views])).chunk(3)
    torch.testing.assert_close(
        loss_of(model, "augmix"), cross_entropy(logits[0], LABELS) + 12 * mw.js_divergence(*logits)
    )
    torch.testing.assert_close(loss_of(model, "augmix-nojs"), cross_entropy(model(views[0]), LABELS))
    torch.testing.assert_close(loss_of(model, augmix, consistency=0), loss_of(model, "augmix-nojs"))
    assert augmix.mean == (0.4,)


def test_robust_is_one_view_with_plain_cross_entropy():
    model, view = small_net(), mw.Robust(**STATISTICS)(IMAGES, generator=seeded())
    torch.testing.assert_close(loss_of(model, "robust"), cross_entropy(model(view), LABELS))
    assert {"random filters", "contrast"} <= set(mw.Objective(model, "robust").method.resembles)
    assert mw.Objective(model, "robust(prime=0, all_ops=false)").method.resembles == {}


@pytest.mark.parametrize(("name", "stop", "hard_weight"), [("augmax", "image", 0.5), ("augmax-released", "batch", 0)])
def test_augmax_is_the_papers_loss(name, stop, hard_weight):
    model, generator = mw.dual_norm(small_net()), seeded()
    model[1].aux.bias.data += 1
    actual = loss_of(model, name)
    random_view = mw.AugMix(**STATISTICS)(IMAGES, generator=generator)
    hard = mw.AugMax(stop=stop, **STATISTICS)(model, IMAGES, LABELS, generator=generator)
    logits = [model(CLEAN), model(random_view)]
    with mw.auxiliary(model):
        logits.append(model(hard))
    expected = (1 - hard_weight) * cross_entropy(logits[0], LABELS) + hard_weight * cross_entropy(logits[2], LABELS)
    torch.testing.assert_close(actual, expected + 10 * mw.js_divergence(*logits))


@pytest.mark.parametrize(
    "method", ["none", *METHODS, "trivialaugment+cutmix", "augmix+mixup", "augmax+cutout+mixup+cutmix"]
)
def test_every_method_trains_and_does_nothing_in_eval_mode(method):
    model = mw.dual_norm(small_net()) if mw.Objective(small_net(), method).method.needs_dual_norm else small_net()
    objective = mw.Objective(model, method, num_classes=3, label_smoothing=0.1, **STATISTICS)
    step = objective(IMAGES, LABELS)
    step.loss.backward()
    assert all(p.grad.isfinite().all() for p in model.parameters())
    assert step.logits.shape == step.targets.shape == (6, 3)
    torch.testing.assert_close(objective.eval()(IMAGES, LABELS).loss, cross_entropy(model(CLEAN), LABELS))


def test_cutout_fills_with_the_mean_colour():
    [view], _ = mw.Objective(small_net(), "cutout", num_classes=3, mean=0.41, std=0.25).views(IMAGES, LABELS)
    assert (view == 0).flatten(1).any(1).all()


def test_all_views_share_one_mix():
    objective = mw.Objective(small_net(), [mw.AugMix(ops=["identity"]), mw.CutMix(num_classes=3, per_sample=True)])
    views, targets = objective.views(IMAGES, LABELS)
    assert torch.equal(views[0], views[1])
    assert torch.equal(views[0], views[2])
    assert targets.amax(1).min() < 1
    objective.mixing = False
    assert torch.equal(objective.views(IMAGES, LABELS)[0][0], IMAGES / 255)


def test_accuracy_is_the_target_weight_of_the_predicted_class():
    step = mw.Step(torch.zeros(()), torch.tensor([[2.0, 1]]), torch.tensor([[0.7, 0.3]]), {})
    assert step.accuracy == pytest.approx(0.7)


def test_multi_hot_labels_with_their_own_loss():
    model, targets = small_net(), torch.tensor([[1.0, 1, 0]] * 6)
    step = mw.Objective(model, "augmax", loss=binary_cross_entropy_with_logits)(IMAGES, targets)
    torch.testing.assert_close(step.terms["classification"], binary_cross_entropy_with_logits(step.logits, targets))


def test_options_by_name():
    objective = mw.Objective(small_net(), "augmix+mixup", options={"augmix": {"severity": 5, "consistency": 3}})
    assert objective.consistency == 3
    assert objective.method.lead.transforms[0].severity == 5


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("augmux", {}, "Did you mean 'augm"),
        ("augmix+augmax", {}, "not both"),
        ("mixup", {"consistency": 1}, "consistency is a setting of"),
        ("mixup", {"options": {"mixup": {"alfa": 1}}}, "Did you mean 'alpha'"),
        (mw.Mixup(num_classes=4), {"num_classes": 3}, "given twice"),
        ("none", {"num_classes": 5}, r"logits of shape \(6, 5\)"),
        (3, {}, "a callable on one image"),
        (mw.Mixup, {}, "call it to make one"),
    ],
)
def test_bad_settings(method, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mw.Objective(small_net(), method, **options)(IMAGES, LABELS)


def test_a_cutout_colour_is_normalised_too():
    objective = mw.Objective(small_net(), mw.Cutout(size=99, fill=153), num_classes=3, **STATISTICS)
    [view], _ = objective.views(IMAGES, LABELS)
    torch.testing.assert_close(view, torch.full_like(view, (0.6 - 0.4) / 0.25))


def test_checkpointing_never_gives_wrong_gradients():
    class Checkpointed(torch.nn.Sequential):
        def forward(self, x):
            return checkpoint(self[0], x, use_reentrant=False)

    with pytest.raises(ValueError, match="gradient checkpointing"):
        mw.Objective(Checkpointed(mw.dual_norm(small_net())), "augmax", num_classes=3)(IMAGES, LABELS).loss.backward()


def test_a_batch_with_no_channels_is_not_taken_for_one_image():
    with pytest.raises(ValueError, match=r"\(N, C, H, W\)"):
        mw.Objective(small_net(), "augmix", num_classes=3)(IMAGES[:, 0], LABELS)


def test_a_binary_loss_gets_a_binary_consistency_and_no_ignored_labels():
    objective = mw.Objective(small_net(1), "augmix", loss=binary_cross_entropy_with_logits)
    assert objective.multi_label
    assert objective(IMAGES, torch.ones(6, 1)).terms["consistency"] > 0
    with pytest.raises(ValueError, match="-100"):
        objective(IMAGES, torch.full((6,), -100))
