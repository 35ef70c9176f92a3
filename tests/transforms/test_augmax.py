import contextlib
import copy

import pytest
import torch
from helpers import noise, same_tensors, seeded, small_net
from torch import nn
from torch.nn.functional import cross_entropy, one_hot

import mixwell as mw
from mixwell import kernels
from mixwell.functional import augmax_chains, augmax_mix


class Brightness(nn.Module):
    """Says class 0 whatever it sees, less surely the brighter it is, and counts what it is shown."""

    def __init__(self):
        super().__init__()
        self.batches = []

    def forward(self, x):
        self.batches.append(len(x))
        return torch.stack([x.new_full((len(x),), 2), x.mean((1, 2, 3))], dim=1)


def start(images, plan):
    return augmax_mix(augmax_chains(images, plan), torch.tensor(plan.m), torch.tensor(plan.q))


def test_the_search_against_a_plain_loop():
    images, model, search = noise(12, 3, 8, 8), small_net().eval(), mw.AugMax(steps=4, tau=2)
    labels, plan = torch.arange(12) % 3, search.draw(images.shape)
    chains, wanted = augmax_chains(images, plan) / 255, []
    for i in range(12):
        m, q, misses = torch.tensor(plan.m[i]), torch.tensor(plan.q[i]), 0

        def mix(m, q, own=chains[i]):
            return m * own[0] + (1 - m) * torch.einsum("k,kchw->chw", q.softmax(0), own[1:])

        for _ in range(4):
            logits = model(mix(m.requires_grad_(), q.requires_grad_())[None])
            misses += int(logits.argmax() != labels[i])
            if misses == 2:
                break
            dm, dq = torch.autograd.grad(cross_entropy(logits, labels[i, None]), (m, q))
            m, q = (m + 0.1 * dm.sign()).clamp(0, 1).detach(), (q + 0.1 * dq.sign()).detach()
        wanted.append(mix(m, q))
    torch.testing.assert_close(search(model, images, labels, plan=plan), torch.stack(wanted))


def test_stopped_images_do_not_move_and_cost_nothing(monkeypatch):
    images, labels, model, calls = noise(6, 3, 8, 8), torch.tensor([0, 1, 0, 1, 1, 1]), Brightness(), []
    plan = mw.AugMax().draw(images.shape)
    first, chains = start(images, plan), kernels.chains
    monkeypatch.setattr(kernels, "chains", lambda *arguments: calls.append(1) or chains(*arguments))
    hard = mw.AugMax()(model, images, labels, plan=plan)
    assert torch.equal(hard[labels == 1], first[labels == 1]) and model.batches == [6, 2, 2, 2, 2] and len(calls) == 1
    assert (hard.mean((1, 2, 3)) > first.mean((1, 2, 3)))[labels == 0].all()


def test_as_released_all_move_until_all_have_stopped():
    images, search = noise(4, 3, 8, 8), mw.AugMax(stop="batch")
    plan = search.draw(images.shape)
    assert (
        (search(Brightness(), images, torch.tensor([0, 1, 1, 1]), plan=plan) != start(images, plan))
        .flatten(1)
        .any(1)
        .all()
    )
    assert torch.equal(search(Brightness(), images, torch.ones(4).long(), plan=plan), start(images, plan))


@pytest.mark.parametrize(
    "context", [contextlib.nullcontext, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
@pytest.mark.parametrize("soft", [False, True])
def test_the_model_is_left_as_it_was(context, soft):
    model, images, labels = mw.dual_norm(small_net()), noise(6, 3, 8, 8), torch.arange(6) % 3
    model[1].main.eval()
    model[0].weight.grad = torch.ones_like(model[0].weight)
    state, modes = copy.deepcopy(model.state_dict()), [layer.training for layer in model.modules()]
    plan = mw.AugMax().draw(images.shape)
    with context():
        hard = mw.AugMax(tau=None)(
            model, images / 255, one_hot(labels) * 0.7 + 0.1 if soft else labels.clone(), plan=plan
        )
    assert hard.dtype == torch.float32 and not hard.requires_grad and not torch.equal(hard, start(images, plan))
    assert same_tensors(state, model.state_dict()) and modes == [layer.training for layer in model.modules()]
    assert (model[0].weight.grad == 1).all() and model[5].weight.grad is None and not model[1].use_aux


def test_normalisation_and_edge_cases():
    images, labels = noise(2, 3, 8, 8), torch.tensor([1, -100])
    plain, scaled = (
        mw.AugMax(**k)(Brightness(), images, labels, generator=seeded()) for k in ({}, {"mean": 0.5, "std": 0.5})
    )
    torch.testing.assert_close(scaled, plain * 2 - 1)
    assert mw.AugMax()(Brightness(), images[:0], labels[:0]).shape == (0, 3, 8, 8)
    with pytest.raises(ValueError, match="give mean= and std="):
        mw.AugMax()(Brightness(), scaled, labels)
    with pytest.raises(ValueError, match="from 0 to 1"):
        mw.AugMax()(Brightness(), images, torch.tensor([0, 2]))


def test_a_layer_that_overrides_train_is_told_of_both_changes():
    class Merging(Brightness):
        def train(self, mode=True):
            self.merged = not mode
            return super().train(mode)

    mw.AugMax()(model := Merging(), noise(2, 3, 8, 8), torch.zeros(2).long())
    assert model.training and not model.merged
