"""Muon against a singular value decomposition, and the base augmentation that goes with it."""

import copy
import math

import numpy as np
import pytest
import torch
from helpers import model_spec, noise, resolved_settings, seeded, small_net

from mixwell.training.muon import newton_schulz
from mixwell.training.optim import lr_factor, make_optimizer
from mixwell.training.recipes import RECIPES


def by_svd(matrix):
    left, values, right = torch.linalg.svd(matrix.double() / matrix.norm(), full_matrices=False)
    for _ in range(3):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return (left * values @ right).float()


@pytest.mark.parametrize("shape", [(8, 27), (27, 8), (1, 5), (16, 16)])
def test_orthogonalising_changes_only_the_singular_values(shape):
    matrix = torch.randn(shape, generator=seeded()) * 1e-3
    torch.testing.assert_close(newton_schulz(matrix), by_svd(matrix), atol=1e-3, rtol=0)
    assert not newton_schulz(torch.zeros(shape)).any()


def test_orthogonalising_a_gradient_of_low_rank_does_not_magnify_rounding():
    matrix = torch.randn(144, 2, generator=seeded()) @ torch.randn(2, 1296, generator=seeded(1))
    assert (newton_schulz(matrix) - by_svd(matrix)).norm() < 1e-3


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_muon_steps_the_convolutions_and_adamw_the_rest(layout):
    network = small_net().to(memory_format=layout)
    twin, conv, head = copy.deepcopy(network), network[0], network[-1]
    settings = resolved_settings(optimizer="muon", lr=0.2, momentum=0.5, weight_decay=0.1, head_lr_scale=1)
    optimizer = make_optimizer(network, head, settings, True)
    for group in optimizer.param_groups:
        group["lr"] = group["peak_lr"]
    adamw = torch.optim.AdamW([twin[-1].weight], 0.008, (0.9, 0.99), weight_decay=0.1)
    wanted, velocity = conv.weight.detach().clone(), 0
    for _ in range(3):
        for parameter in network.parameters():
            parameter.grad = torch.randn_like(parameter)
        twin[-1].weight.grad, velocity = head.weight.grad, 0.5 * velocity + conv.weight.grad
        wanted = 0.98 * wanted - 0.2 * by_svd((conv.weight.grad + 0.5 * velocity).flatten(1)).reshape(wanted.shape)
        optimizer.step()
        adamw.step()
    torch.testing.assert_close(conv.weight.detach(), wanted, atol=1e-4, rtol=0)
    torch.testing.assert_close(head.weight, twin[-1].weight)
    assert set(optimizer.state) == set(network.parameters())


def batches_of(model=None, **settings):
    data = [(noise(3, 32, 32, seed=seed, low=1), seed % 2) for seed in range(32)]
    splits = {"train": data, "test": [(noise(3, 32, 32, seed=99), 0)]}
    return model_spec(splits, model=model, flip=True, batch_size=32, val_fraction=0, **settings).train_loader


def test_an_image_is_mirrored_in_every_second_epoch():
    batches = batches_of(max_shift=0)
    first, second, third = (batches[epoch][0][np.argsort(batches.order(epoch))] for epoch in range(3))
    assert torch.equal(first, second.flip(3))
    assert torch.equal(first, third)
    assert 8 <= (first == batches._pixels).flatten(1).all(1).sum() <= 24


@pytest.mark.parametrize(
    ("settings", "pixels"),
    [({"epochs": 10}, 1), ({"epochs": 30}, 4), ({"model": "small"}, 4), ({"max_shift": 0.25}, 8)],
)
def test_the_largest_shift(settings, pixels):
    batches = batches_of(**settings)
    images = torch.cat([batches[step][0] for step in range(4)])
    assert (images.amax((1, 2)) == 0).sum(1).max() == (images.amax((1, 3)) == 0).sum(1).max() == pixels


def test_schedules():
    assert [lr_factor(p, resolved_settings(**RECIPES["cutout"])) for p in (0.29, 0.31, 0.61, 0.81)] == pytest.approx(
        [1, 0.2, 0.04, 0.008]
    )
    assert lr_factor(0.25, resolved_settings(**RECIPES["augmix"])) == pytest.approx((1 + math.sqrt(0.5)) / 2)
    assert [lr_factor(p, resolved_settings(schedule="linear", warmup=0.2)) for p in (0.1, 0.2, 0.6)] == pytest.approx(
        [0.5, 1, 0.5]
    )
