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
    """A model that always predicts class 0, less confidently for brighter images, and records its batch sizes."""

    def __init__(self):
        super().__init__()
        self.batch_sizes = []

    def forward(self, x):
        self.batch_sizes.append(len(x))
        return torch.stack([x.new_full((len(x),), 2), x.mean((1, 2, 3))], dim=1)


def initial_mix(images, plan):
    return augmax_mix(augmax_chains(images, plan), torch.tensor(plan.m), torch.tensor(plan.q))


def test_the_search_against_a_plain_loop():
    images, model, search = noise(12, 3, 8, 8), small_net().eval(), mw.AugMax(steps=4, tau=2)
    labels, plan = torch.arange(12) % 3, search.draw(images.shape)
    chains, expected = augmax_chains(images, plan) / 255, []
    for i in range(12):
        m, q, misses = torch.tensor(plan.m[i]), torch.tensor(plan.q[i]), 0

        def mix(m, q, image_chains=chains[i]):
            return m * image_chains[0] + (1 - m) * torch.einsum("k,kchw->chw", q.softmax(0), image_chains[1:])

        for _ in range(4):
            logits = model(mix(m.requires_grad_(), q.requires_grad_())[None])
            misses += int(logits.argmax() != labels[i])
            if misses == 2:
                break
            dm, dq = torch.autograd.grad(cross_entropy(logits, labels[i, None]), (m, q))
            m, q = (m + 0.1 * dm.sign()).clamp(0, 1).detach(), (q + 0.1 * dq.sign()).detach()
        expected.append(mix(m, q))
    torch.testing.assert_close(search(model, images, labels, plan=plan), torch.stack(expected))


def test_stopped_images_do_not_move_and_cost_nothing(monkeypatch):
    images, labels, model, calls = noise(6, 3, 8, 8), torch.tensor([0, 1, 0, 1, 1, 1]), Brightness(), []
    plan = mw.AugMax().draw(images.shape)
    first, chains = initial_mix(images, plan), kernels.chains

    def counted_chains(*arguments):
        calls.append(1)
        return chains(*arguments)

    monkeypatch.setattr(kernels, "chains", counted_chains)
    adversarial = mw.AugMax()(model, images, labels, plan=plan)
    assert torch.equal(adversarial[labels == 1], first[labels == 1])
    assert model.batch_sizes == [6, 2, 2, 2, 2]
    assert len(calls) == 1
    assert (adversarial.mean((1, 2, 3)) > first.mean((1, 2, 3)))[labels == 0].all()


def test_stop_batch_updates_all_images_until_all_have_stopped():
    images, search = noise(4, 3, 8, 8), mw.AugMax(stop="batch")
    plan = search.draw(images.shape)
    adversarial = search(Brightness(), images, torch.tensor([0, 1, 1, 1]), plan=plan)
    has_moved = (adversarial != initial_mix(images, plan)).flatten(1).any(1)
    assert has_moved.all()
    assert torch.equal(search(Brightness(), images, torch.ones(4).long(), plan=plan), initial_mix(images, plan))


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
        adversarial = mw.AugMax(tau=None)(
            model, images / 255, one_hot(labels) * 0.7 + 0.1 if soft else labels.clone(), plan=plan
        )
    assert adversarial.dtype == torch.float32
    assert not adversarial.requires_grad
    assert not torch.equal(adversarial, initial_mix(images, plan))
    assert same_tensors(state, model.state_dict())
    assert modes == [layer.training for layer in model.modules()]
    assert (model[0].weight.grad == 1).all()
    assert model[5].weight.grad is None
    assert not model[1].use_aux


def test_normalisation_and_edge_cases():
    images, labels = noise(2, 3, 8, 8), torch.tensor([1, -100])
    plain = mw.AugMax()(Brightness(), images, labels, generator=seeded())
    scaled = mw.AugMax(mean=0.5, std=0.5)(Brightness(), images, labels, generator=seeded())
    torch.testing.assert_close(scaled, plain * 2 - 1)
    assert mw.AugMax()(Brightness(), images[:0], labels[:0]).shape == (0, 3, 8, 8)
    with pytest.raises(ValueError, match="give mean= and std="):
        mw.AugMax()(Brightness(), scaled, labels)
    with pytest.raises(ValueError, match="from 0 to 1"):
        mw.AugMax()(Brightness(), images, torch.tensor([0, 2]))


def test_an_overridden_train_method_is_called_to_restore_the_mode():
    class Merging(Brightness):
        def train(self, mode=True):
            self.merged = not mode
            return super().train(mode)

    model = Merging()
    mw.AugMax()(model, noise(2, 3, 8, 8), torch.zeros(2).long())
    assert model.training
    assert not model.merged
