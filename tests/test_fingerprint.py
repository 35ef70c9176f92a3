"""An object is recognised by its state, and the user's own code never is."""

import functools

import pytest
import torch
from helpers import SAMPLE_IMAGES, python, small_net
from torch import nn
from torchvision.transforms import v2

import mixwell as mw
from mixwell.fingerprint import fingerprint
from mixwell.methods.registry import METHODS, build


class Mine(nn.Module):
    pass


@pytest.mark.parametrize(
    "value",
    [
        small_net,
        lambda image: image,
        nn.Sequential(nn.ReLU(), Mine()),
        v2.Compose([v2.Lambda(small_net)]),
        functools.partial(small_net, 3),
        Mine().forward,
        torch.fx.symbolic_trace(nn.ReLU()),
    ],
)
def test_the_users_code_has_none_wherever_it_hides(value):
    assert fingerprint(value) is None


def test_a_hook_is_the_users_code():
    network = small_net()
    assert fingerprint(network) is not None
    network[2].register_forward_hook(print_shape)
    assert fingerprint(network) is None


def test_so_is_a_method_that_was_set_on_a_library_class(monkeypatch):
    monkeypatch.setattr(nn.ReLU, "forward", lambda self, inputs: inputs)
    assert fingerprint(small_net()) is None


def print_shape(module, inputs, output):
    print(output.shape)


@pytest.mark.parametrize(
    "make",
    [
        lambda p: nn.Sequential(nn.Dropout(p)),
        lambda p: v2.RandomApply([v2.RandomInvert(1)], p),  # Its repr leaves p out.
        lambda p: v2.LinearTransformation(torch.eye(3), torch.full((3,), p)),
        lambda p: build(mw.Mixup(p=p)),
        lambda p: functools.partial(torch.clamp, min=p),
    ],
)
def test_any_setting_changes_it(make):
    assert fingerprint(make(0.1)) is not None
    assert fingerprint(make(0.1)) == fingerprint(make(0.1))
    assert fingerprint(make(0.1)) != fingerprint(make(0.8))


@pytest.mark.parametrize("name", METHODS)
def test_every_built_in_method_has_one(name):
    assert fingerprint(build(name)) is not None


def test_the_values_of_weights_are_left_to_their_checksum():
    first, second = small_net(), small_net()
    assert fingerprint(first) != fingerprint(second)
    assert len({fingerprint(network, network.state_dict(keep_vars=True).values()) for network in (first, second)}) == 1


def test_the_files_that_a_method_reads_count(tmp_path):
    (tmp_path / "a.jpg").write_bytes((SAMPLE_IMAGES / "cat.jpg").read_bytes())
    before = fingerprint(mw.PixMix(pictures=tmp_path))
    (tmp_path / "a.jpg").write_bytes((SAMPLE_IMAGES / "coffee.jpg").read_bytes())
    assert fingerprint(mw.PixMix(pictures=tmp_path)) not in (None, before)


def test_it_is_the_same_in_another_process():
    expression = "fingerprint([mw.AugMix(severity=5), torch.nn.BatchNorm2d(2), set('abcdef')])"
    imports = "import torch, mixwell as mw; from mixwell.fingerprint import fingerprint"
    assert python("-c", f"{imports}; print({expression})", PYTHONHASHSEED="7").strip() == eval(expression)
