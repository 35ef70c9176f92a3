"""Mistakes in a user's own loop that would otherwise give a wrong loss without a word."""

import functools
import runpy
import warnings

import pytest
import timm.loss
import torch
from helpers import ROOT, TINY, noise, seeded, small_net
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits as bce
from torch.nn.functional import cross_entropy, nll_loss, one_hot

import mixwell as mw

pytestmark = pytest.mark.filterwarnings("error:.*this batch is")
IMAGES, LABELS, BINARY = noise(6, 3, 12, 12), torch.arange(6) % 3, torch.tensor([0, 1, 1, 0, 1, 1])


def run_twice(objective, **options):
    """Return whether the objective augments, and the warnings of two calls."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        steps = [objective(IMAGES, LABELS, **options) for _ in range(2)]
    return not torch.equal(steps[0].targets, one_hot(LABELS).float()), [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    ("objective_mode", "model_mode", "gradients", "is_augmented", "warning"),
    [
        (True, "train", True, True, None),
        (True, "head", True, True, None),
        (True, "frozen norm", True, True, None),
        (True, "eval", False, False, None),
        (True, "head", False, False, None),
        (False, "eval", True, False, None),
        (False, "eval", False, False, None),
        (True, "eval", True, True, "the model is in eval mode"),
        (True, "train", False, True, "gradients are off"),
        (False, "train", True, False, "the Objective is in eval mode"),
        (False, "head", True, False, "the Objective is in eval mode"),
    ],
)
def test_validation_is_never_augmented_unnoticed(objective_mode, model_mode, gradients, is_augmented, warning):
    model = small_net()
    objective = mw.Objective(model, "mixup", num_classes=3, label_smoothing=0.1).train(objective_mode)
    model.train(model_mode in ("train", "frozen norm"))
    if model_mode == "head":
        model[-1].train()
    if model_mode == "frozen norm":
        model[1].eval()
    with torch.set_grad_enabled(gradients):
        assert run_twice(objective, augment=True) == (True, [])
        assert run_twice(objective, augment=False) == (False, [])
        was_augmented, messages = run_twice(objective)
    assert was_augmented == is_augmented
    assert [message.startswith(warning) for message in messages] == ([True] if warning else [])


@pytest.mark.parametrize("method", ["augmix", "augmax", "cutout+cutmix", "manifold-mixup(places=[input])"])
def test_a_model_in_eval_mode_gets_the_plain_validation_loss(method):
    model = small_net()
    objective = mw.Objective(model, method, num_classes=3)
    model.eval()
    with torch.inference_mode():
        torch.testing.assert_close(objective(IMAGES, LABELS).loss, cross_entropy(model(IMAGES / 255), LABELS))


@pytest.mark.parametrize(
    "loss",
    [cross_entropy, nn.CrossEntropyLoss(), lambda z, y: nll_loss(z.log_softmax(1), y), bce, lambda z, y: bce(z, y)],
)
@pytest.mark.parametrize(
    ("labels", "num_classes"),
    [
        (BINARY[:, None].float(), None),
        (BINARY[:, None].bool(), 1),
        (BINARY.float(), None),
        (BINARY.double(), 2),
        (BINARY.bool(), None),
        (BINARY, 1),
        (BINARY[:, None], 1),
    ],
)
def test_one_logit_gets_binary_cross_entropy(loss, labels, num_classes):
    model = small_net(1).append(nn.Flatten(0)) if labels.ndim == 1 else small_net(1)
    step = mw.Objective(model, "none", num_classes=num_classes, loss=loss, label_smoothing=0.2)(IMAGES, labels)
    targets = 0.1 + 0.8 * BINARY[:, None]
    torch.testing.assert_close(step.targets, targets)
    torch.testing.assert_close(step.loss, bce(step.logits, targets))


@pytest.mark.parametrize("method", ["mixup", "augmix", "augmax", "afa"])
def test_one_logit_gives_the_loss_of_two_classes_under_any_method(method):
    model = small_net(1)
    objective = mw.Objective(model, method, num_classes=2, class_counts=[9, 1], label_smoothing=0.1)
    from_floats, from_indices = (objective(IMAGES, labels, generator=seeded()) for labels in (BINARY.float(), BINARY))
    torch.testing.assert_close(from_floats.terms, from_indices.terms)
    from_floats.loss.backward()
    assert model[0].weight.grad.abs().max() > 1e-4


def test_augmax_searches_with_one_logit():
    model, search = small_net(1), mw.AugMax()
    expected = search(model, IMAGES, BINARY, generator=seeded())
    assert not torch.equal(expected, mw.AugMax(steps=0)(model, IMAGES, BINARY, generator=seeded()))
    for labels in BINARY.float(), BINARY[:, None].float(), BINARY.bool():
        torch.testing.assert_close(search(model, IMAGES, labels, generator=seeded()), expected)


@pytest.mark.parametrize("loss", [bce, functools.partial(bce, pos_weight=torch.tensor(2.0))])
def test_a_binary_loss_is_never_given_one_logit_as_two(loss):
    with pytest.raises(ValueError, match="num_classes=1"):
        mw.Objective(small_net(1), "none", num_classes=2, loss=loss)(IMAGES, BINARY)


@pytest.mark.parametrize("method", ["mixup", "augmix"])
@pytest.mark.parametrize("loss", [cross_entropy, nn.BCEWithLogitsLoss()])
def test_a_sigmoid_is_not_applied_twice(method, loss):
    model = small_net(1).extend([nn.Sigmoid(), nn.Flatten(0)])
    with pytest.raises(ValueError, match="remove its last sigmoid"):
        mw.Objective(model, method, loss=loss)(IMAGES, BINARY.float())
    assert mw.Objective(model, "mixup", loss=nn.BCELoss())(IMAGES, BINARY.float()).loss > 0


def test_multi_label_defaults_to_binary_cross_entropy():
    targets = torch.tensor([[1.0, 1, 0]] * 6)
    step = mw.Objective(small_net(), "none", multi_label=True)(IMAGES, targets)
    torch.testing.assert_close(step.loss, bce(step.logits, targets))


@pytest.mark.parametrize(
    "loss",
    [
        nn.CrossEntropyLoss(label_smoothing=0.1),
        nn.CrossEntropyLoss(torch.tensor([1.0, 5, 9]), label_smoothing=0.01),
        functools.partial(cross_entropy, label_smoothing=0.1, reduction="sum"),
        lambda z, y: -((0.9 * y + 0.1 / 3) * (z.softmax(1) + 1e-8).log()).sum(1).mean(),
        timm.loss.LabelSmoothingCrossEntropy(),
        timm.loss.BinaryCrossEntropy(smoothing=0.1),
    ],
)
def test_smoothing_in_the_loss_too_is_refused(loss):
    for method, smoothing in ("none", 0.1), (mw.Mixup(label_smoothing=0.1), None), ("augmax", 0.2):
        with pytest.raises(ValueError, match="smoothed twice"):
            mw.Objective(small_net(), method, num_classes=3, loss=loss, label_smoothing=smoothing)(IMAGES, LABELS)
    assert mw.Objective(small_net(), "mixup", num_classes=3, loss=loss)(IMAGES, LABELS).loss > 0


@pytest.mark.parametrize("loss", [nn.CrossEntropyLoss(label_smoothing=0.1), lambda z, y: bce(z, 0.9 * y + 0.05)])
def test_smoothing_twice_is_refused_for_one_logit(loss):
    with pytest.raises(ValueError, match="smoothed twice"):
        mw.Objective(small_net(1), "none", loss=loss, label_smoothing=0.1)(IMAGES, BINARY.float())


@pytest.mark.parametrize(
    "loss",
    [
        nn.CrossEntropyLoss(torch.tensor([1.0, 5, 9])),
        nn.MultiMarginLoss(),
        nn.BCEWithLogitsLoss(),
        timm.loss.SoftTargetCrossEntropy(),
        timm.loss.AsymmetricLossMultiLabel(),
        timm.loss.BinaryCrossEntropy(smoothing=0),
        lambda z, y: cross_entropy(z, y) + 1e-2 * z.square().mean(),
        lambda z, y: cross_entropy(z, y) + 1e-2 * z.logsumexp(1).square().mean(),
    ],
)
def test_a_loss_that_does_not_smooth_is_accepted(loss):
    step = mw.Objective(small_net(), "none", num_classes=3, loss=loss, label_smoothing=0.1)(IMAGES, LABELS)
    assert step.targets.min() == pytest.approx(0.1 / 3)


def test_labels_that_a_collate_fn_smoothed_are_not_smoothed_again():
    images, targets = mw.Mixup(num_classes=3, label_smoothing=0.1)(IMAGES, LABELS)
    with pytest.raises(ValueError, match="smoothed twice"):
        mw.Objective(small_net(), "none", label_smoothing=0.1)(images, targets)


def test_train_smooths_once(folder, tmp_path):
    floors = []

    class Record(mw.Method):
        def last(self, batch):
            floors.append(batch.targets.min().item() * batch.targets.shape[1])
            return batch

    method = [mw.Mixup(label_smoothing=0.1), Record()]
    mw.train(folder, method=method, label_smoothing=0.1, out=tmp_path / "same", **TINY)
    assert min(floors) == pytest.approx(0.1)
    with pytest.raises(ValueError, match="label_smoothing is given twice"):
        mw.train(folder, method=method, label_smoothing=0.2, out=tmp_path / "different", **TINY)


@pytest.mark.parametrize("method", ["mixup", "mixup+cutmix", "manifold-mixup(places=[input])"])
def test_steps_with_one_image_give_one_warning(method):
    objective = mw.Objective(small_net(), method, num_classes=3)
    with pytest.warns(UserWarning, match="nothing is being mixed") as caught:
        for _ in range(48):
            objective.views(IMAGES[:1], LABELS[:1])
    assert len(caught) == 1


@pytest.mark.parametrize(("name", "value"), [("consistency", -1), ("consistency", float("nan")), ("hard_weight", 2)])
def test_an_assigned_loss_weight_is_checked(name, value):
    objective = mw.Objective(small_net(), "augmax")
    with pytest.raises(ValueError, match=f"{name} must be"):
        setattr(objective, name, value)
    setattr(objective, name, torch.tensor(0.25))
    assert getattr(objective, name) == 0.25


def test_a_preview_keeps_the_hard_weight():
    assert mw.Objective(small_net(), "augmax", hard_weight=0.2).method.for_preview().lead.hard_weight == 0.2


def test_the_hugging_face_example_accumulates_like_one_batch(tmp_path, monkeypatch):
    import transformers

    monkeypatch.syspath_prepend(ROOT / "examples")
    with monkeypatch.context() as patch:  # Only the example's definitions are needed.
        patch.setattr(transformers.Trainer, "train", lambda self: None)
        example = runpy.run_path(str(ROOT / "examples/hugging_face_trainer.py"))
    dataset, results = example["make_dataset"]()[:16], []
    for batch_size, steps in (16, 1), (4, 4), (6, 3):
        torch.manual_seed(0)
        config = transformers.ViTConfig(
            hidden_size=8, num_hidden_layers=0, num_attention_heads=1, image_size=24, patch_size=24, num_labels=2
        )
        model = transformers.ViTForImageClassification(config)
        arguments = transformers.TrainingArguments(
            tmp_path,
            per_device_train_batch_size=batch_size,
            gradient_accumulation_steps=steps,
            max_steps=1,
            optim="sgd",
            learning_rate=1,
            max_grad_norm=0,
            save_strategy="no",
            report_to="none",
            use_cpu=True,
        )
        trainer = example["MixupTrainer"](
            model, arguments, train_dataset=dataset, compute_loss_func=example["soft_cross_entropy"]
        )
        trainer.mixup = mw.Mixup(num_classes=2, p=0)  # The targets are soft, but equal for every batch size.
        results.append((trainer.train().training_loss, model.classifier.weight))
    torch.testing.assert_close(results[1:], results[:1] * 2, atol=1e-5, rtol=1e-4)
    assert example["output"].label_ids.ndim == 1  # Evaluation is not mixed.


def test_the_accuracy_of_a_model_that_ends_in_a_sigmoid():
    labels = torch.tensor([0.0, 1, 0, 1])
    model = nn.Sequential(nn.Flatten(), nn.Linear(1, 1), nn.Sigmoid())
    model[1].load_state_dict({"weight": torch.tensor([[8.0]]), "bias": torch.tensor([-4.0])})
    assert mw.Objective(model, "none", loss=nn.BCELoss())(labels.view(4, 1, 1, 1), labels).accuracy == 1
