"""A teacher in the user's own loop."""

import copy
import math

import pytest
import torch
from helpers import noise, same_tensors, seeded, small_net
from torch import nn
from torch.nn.functional import cross_entropy, interpolate

import mixwell as mw
from mixwell.data.preprocessing import Preprocessing
from mixwell.models.classifier import Classifier

IMAGES, LABELS = noise(8, 3, 16, 16), torch.arange(8) % 3


class Constant(nn.Module):
    def __init__(self, *logits, classes=None):
        super().__init__()
        self.logits = nn.Parameter(torch.tensor(logits, dtype=torch.float32))
        if classes:
            self.classes = classes

    def forward(self, images):
        return self.logits.expand(len(images), -1)


def linear_net():
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * 16 * 16, 3))


def test_the_divergence_is_summed_over_the_classes_and_scaled_by_the_squared_temperature():
    objective = mw.Objective(Constant(0, 0, 0, 0), "none", num_classes=4, teacher=Constant(2, 0, 0, 0))
    step = objective(IMAGES, LABELS)
    assert step.terms["distillation"].item() == pytest.approx(0.472, abs=1e-3)
    assert step.loss.item() == pytest.approx((0.472 + math.log(4)) / 2, abs=1e-3)


@pytest.mark.parametrize("temperature", [0.5, 1, 4])
def test_the_loss_is_that_of_torchs_distributions(temperature):
    student, teacher = (3 * torch.randn(2, 6, 5)).requires_grad_().unbind()
    for kind, multi_label in (torch.distributions.Categorical, False), (torch.distributions.Bernoulli, True):
        divergences = torch.distributions.kl_divergence(
            kind(logits=teacher / temperature), kind(logits=student / temperature)
        )
        loss = mw.distillation_loss(student, teacher, temperature=temperature, multi_label=multi_label)
        assert loss.item() == pytest.approx(temperature**2 * divergences.mean().item(), rel=1e-4)
    assert torch.autograd.grad(loss, teacher, allow_unused=True) == (None,)
    masked = torch.tensor([[0, -math.inf, 1]])
    assert mw.distillation_loss(masked, masked) == 0


@pytest.mark.parametrize("method", ["cutmix", "augmix+mixup", "augmax(steps=1)", [mw.RandomCrop(16, 4), "cutmix"]])
def test_a_copy_of_the_teacher_has_nothing_to_learn_on_any_view(method):
    teacher = linear_net()
    teacher.classes, teacher.input_size = ["a", "b", "c"], (16, 16)  # These do not make it a loaded run.
    objective = mw.Objective(copy.deepcopy(teacher), method, num_classes=3, mean=0.5, std=0.25, teacher=teacher)
    for _ in range(3):
        order = torch.randperm(8)
        assert objective(IMAGES[order], LABELS[order]).terms["distillation"].abs() < 1e-6


def test_a_loaded_teacher_sees_its_own_size_and_normalisation_and_its_classes_are_matched_by_name():
    network, seen = Constant(1, 2, 3), []
    network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    teacher = Classifier(network, ["cat", "dog", "owl"], Preprocessing(24), [0.1, 0.2, 0.3], [2])
    student = Constant(3, 1, 2, classes=["owl", "cat", "dog"])
    objective = mw.Objective(student, "mixup", num_classes=3, mean=0.5, std=0.25, teacher=teacher)
    assert objective(IMAGES, LABELS, generator=seeded()).terms["distillation"].abs() < 1e-6

    [view], _ = objective.views(IMAGES, LABELS, generator=seeded())
    pixels = interpolate(view * 0.25 + 0.5, 24, mode="bilinear")
    assert torch.allclose(seen[0], (pixels - torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1)) / 2, atol=1e-5)

    named = mw.Teacher(teacher, classes=["owl", "cat", "dog"])
    assert mw.Objective(Constant(3, 1, 2), "none", num_classes=3, teacher=named)(IMAGES, LABELS).loss.isfinite()
    with pytest.raises(ValueError, match="lacks 'fox'; and it has 'dog'"):
        mw.Objective(Constant(0, 0, 0, classes=["cat", "fox", "owl"]), "none", teacher=teacher)
    with pytest.raises(ValueError, match="before normalisation"):
        mw.Objective(student, "mixup", num_classes=3, teacher=teacher)(torch.randn(8, 3, 16, 16), LABELS)


def test_the_teacher_is_never_trained_or_stored():
    teacher, student = small_net().train(), small_net()
    before = copy.deepcopy(teacher.state_dict())
    objective = mw.Objective(student, "cutmix", num_classes=3, teacher=teacher).train()
    objective(IMAGES, LABELS).loss.backward()
    assert same_tensors(teacher.state_dict(), before)
    assert all(parameter.grad is None for parameter in teacher.parameters())
    assert set(objective.parameters()) == set(student.parameters())
    assert len(objective.state_dict()) == len(student.state_dict())

    step = objective.eval()(IMAGES, LABELS)
    assert torch.allclose(step.loss, cross_entropy(step.logits, LABELS))


@pytest.mark.parametrize("method", ["none", "mixup", "augmax(steps=1)", "maxup"])
def test_a_batch_with_no_label_learns_from_the_teacher_alone(method):
    student = small_net()
    step = mw.Objective(student, method, num_classes=3, teacher=Constant(4, 0, 0))(IMAGES, torch.full((8,), -100))
    step.loss.backward()
    assert step.terms["classification"] == 0
    assert 0 < step.loss < math.inf
    assert all(parameter.grad.isfinite().all() for parameter in student.parameters())
    assert torch.allclose(step.targets, torch.tensor([4.0, 0, 0]).softmax(0))


@pytest.mark.parametrize(("student", "num_classes"), [((1.5,), 1), ((1.5,), 2), ((0, 1.5), 2)])
@pytest.mark.parametrize("teacher", [(1.5,), (1, 2.5)])
def test_either_network_may_have_one_logit_for_two_classes(student, num_classes, teacher):
    objective = mw.Objective(Constant(*student), "none", num_classes=num_classes, teacher=Constant(*teacher))
    assert objective(IMAGES, LABELS % 2).terms["distillation"].abs() < 1e-6


def test_with_class_counts_the_student_learns_the_teachers_logits_without_the_priors():
    counts = torch.tensor([8.0, 1, 1])
    teacher = Constant(*counts.log().tolist())
    objective = mw.Objective(Constant(0, 0, 0), "none", num_classes=3, class_counts=counts, teacher=teacher)
    assert objective(IMAGES, LABELS).terms["distillation"].abs() < 1e-6


@pytest.mark.parametrize(
    ("teacher", "method", "message"),
    [
        (Constant(0, 0), "none", "gives 2 logits, but the student has 3"),
        (nn.Sequential(linear_net(), nn.Softmax(1)), "none", "returns probabilities"),
        (nn.Sequential(linear_net(), nn.Sigmoid()), "none", "remove its last sigmoid"),
        (linear_net(), "manifold-mixup", "mixes inside the student"),
        ("runs/best", "none", r"mw\.load"),
    ],
)
def test_a_teacher_that_cannot_teach_is_refused(teacher, method, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mw.Objective(small_net(), method, num_classes=3, teacher=teacher)(IMAGES, LABELS)
