"""Winograd's convolution, against torch's own in float64."""

import pytest
import torch
from helpers import seeded
from torch.nn.functional import conv2d

from mixwell.models.networks import NETWORKS
from mixwell.nn import winograd


def random_tensor(*shape, layout=torch.channels_last):
    return torch.randn(shape, generator=seeded()).contiguous(memory_format=layout).requires_grad_()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("size", [(4, 4), (8, 8), (4, 8), (8, 4), (1, 1), (7, 10)])
def test_values_and_gradients_are_those_of_conv2d(size, layout):
    x = random_tensor(3, 5, *size, layout=layout)
    weight = random_tensor(6, 5, 3, 3, layout=layout)
    grad_output = random_tensor(3, 6, *size)
    actual, expected = winograd.convolve(x, weight), conv2d(x.double(), weight.double(), padding=1).float()
    gradients = [torch.autograd.grad(y, (x, weight), grad_output) for y in (actual, expected)]
    torch.testing.assert_close((actual, gradients[0]), (expected, gradients[1]), atol=3e-4, rtol=0)
    assert actual.is_contiguous(memory_format=torch.channels_last)
    assert gradients[0][0].is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("name", ["fast", "fast-wide", "fast-deep"])
def test_a_network_trains_to_the_same_logits_as_in_float64(name):
    torch.manual_seed(0)
    network, images = NETWORKS[name](5), random_tensor(16, 3, 32, 32).detach()
    torch.testing.assert_close(network(images), network.double()(images.double()).float(), atol=1e-3, rtol=0)


def test_winograd_is_used_only_for_training_in_float32(monkeypatch):
    layer, x, calls = winograd.WinogradConv2d(64, 8), random_tensor(16, 64, 4, 4), []
    monkeypatch.setattr(winograd, "convolve", lambda x, weight: calls.append(x))
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(x).dtype == torch.bfloat16
    assert torch.equal(layer.eval()(x), conv2d(x, layer.weight, padding=1))
    assert not calls
    layer.train()(x)
    assert len(calls) == 1


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_trained_network_can_be_scripted_and_traced():
    network, images = NETWORKS["fast"](5).eval(), random_tensor(16, 3, 32, 32)
    for convert in torch.jit.script, torch.fx.symbolic_trace:
        torch.testing.assert_close(convert(network)(images), network(images))
