"""torch's global precision settings, through its older and its newer interface."""

import pytest
import torch
from helpers import TINY, small_net
from torch import backends
from torch.backends import cuda, cudnn, mkldnn

import mixwell as mw
from mixwell.devices import cuda_settings, keep_depthwise_in_float32

OPERATIONS = [cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv]
CHOICES = {
    "medium": lambda: torch.set_float32_matmul_precision("medium"),
    "high": lambda: torch.set_float32_matmul_precision("high"),
    "highest": lambda: torch.set_float32_matmul_precision("highest"),
    "older matmul": lambda: setattr(cuda.matmul, "allow_tf32", True),
    "older cudnn": lambda: setattr(cudnn, "allow_tf32", False),
    "matmul": lambda: setattr(cuda.matmul, "fp32_precision", "tf32"),
    "conv off": lambda: setattr(cudnn.conv, "fp32_precision", "ieee"),
    "conv on": lambda: setattr(cudnn.conv, "fp32_precision", "tf32"),
    "cpu": lambda: setattr(mkldnn.matmul, "fp32_precision", "bf16"),
    "all tf32": lambda: setattr(backends, "fp32_precision", "tf32"),
    "all ieee": lambda: setattr(backends, "fp32_precision", "ieee"),
    "benchmark": lambda: setattr(cudnn, "benchmark", True),
}


def reset():
    torch.set_float32_matmul_precision("highest")
    for setting in backends, *OPERATIONS:
        setting.fp32_precision = "none"
    cudnn.allow_tf32, cudnn.benchmark = True, False


@pytest.fixture(autouse=True)
def _reset():
    yield
    reset()


def older_flags():
    values = []
    for read in torch.get_float32_matmul_precision, lambda: cuda.matmul.allow_tf32, lambda: cudnn.allow_tf32:
        try:
            values.append(read())
        except RuntimeError:  # torch refuses where the user has mixed its interfaces.
            values.append("raises")
    return values


def all_settings():
    return older_flags(), [setting.fp32_precision for setting in (backends, cudnn, *OPERATIONS)], cudnn.benchmark


@pytest.mark.parametrize("first", CHOICES)
def test_any_two_settings_are_restored_even_after_an_error(first):
    for second in CHOICES:
        reset()
        CHOICES[first]()
        CHOICES[second]()
        before = all_settings()
        with pytest.raises(KeyError), cuda_settings(tf32=False, benchmark=True), cuda_settings(benchmark=False):
            inside = {operation.fp32_precision for operation in OPERATIONS}
            raise KeyError
        assert inside <= {"ieee", "none"}, second
        assert all_settings() == before, second


def test_matrix_products_go_on_following_the_global_setting():
    with backends.flags(fp32_precision="tf32"), cuda_settings(tf32=False):
        assert older_flags() == ["highest", False, False]
    assert older_flags() == ["highest", False, True]


def test_the_commands_leave_medium_precision_as_it_was(folder, tmp_path):
    torch.set_float32_matmul_precision("medium")
    before = all_settings()
    mw.train(folder, model=small_net, precision="fp32", out=tmp_path, **TINY | {"epochs": 1})
    assert all_settings() == before
    model = mw.load(tmp_path, model=small_net)
    mw.evaluate(model, folder, corruptions=[])
    assert all_settings() == before
    mw.predict(model, next(folder.rglob("*.png")))
    assert all_settings() == before
    assert torch.get_float32_matmul_precision() == "medium"


def test_depthwise_convolutions_that_are_slow_in_bfloat16_train_in_float32():
    network = torch.nn.Sequential(torch.nn.Conv2d(4, 4, 5, groups=4), torch.nn.Conv2d(4, 4, 1))
    images = torch.rand(2, 4, 8, 8)
    expected = network[0](images).bfloat16()
    keep_depthwise_in_float32(network)
    assert network(images).dtype == torch.float32
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(network[0](images), expected)
        assert network(images).dtype == torch.bfloat16
        with pytest.raises(RuntimeError):
            network(images[:, :3])
        assert torch.is_autocast_enabled("cpu")
