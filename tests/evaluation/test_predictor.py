"""The batch size of scoring, and what happens when memory runs out."""

import weakref

import pytest
import torch
from helpers import noise, small_net
from torch import nn

from mixwell import cli
from mixwell.evaluation.predictor import Predictor

CPU = torch.device("cpu")
OUT_OF_MEMORY = [
    (torch.OutOfMemoryError, "CUDA out of memory. Tried to allocate 3.20 GiB"),
    (RuntimeError, "MPS backend out of memory (MPS allocated: 5.56 GB, other allocations: 1.10 GB)"),
    (RuntimeError, "Invalid buffer size: 9.75 GB"),
    (RuntimeError, "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    (RuntimeError, "DefaultCPUAllocator: can't allocate memory: you tried to allocate 8000000000000 bytes"),
]


class Limited(nn.Module):
    """A network that fails on more than `limit` images."""

    def __init__(self, limit, error_type=RuntimeError, message=""):
        super().__init__()
        self.network, self.limit, self.error_type, self.message = small_net(), limit, error_type, message
        self.sizes, self.failed_inputs = [], []

    def forward(self, images):
        assert all(reference() is None for reference in self.failed_inputs), "a failed pass still holds its memory"
        self.sizes.append(len(images))
        if len(images) > self.limit:
            self.failed_inputs.append(weakref.ref(images))
            raise self.error_type(self.message)
        return self.network(images)


@pytest.mark.parametrize(("error_type", "message"), OUT_OF_MEMORY)
def test_the_batch_is_halved_until_it_fits_and_stays_so(error_type, message):
    model, images = Limited(5, error_type, message), noise(22, 3, 8, 8)
    predictor = Predictor(model, 0.5, 0.25, CPU)
    logits = predictor(images)
    predictor(images[:7])
    assert model.sizes == [22, 11, 5, 5, 5, 5, 2, 5, 2]
    assert model.training
    torch.testing.assert_close(logits, model.network.eval()((images / 255 - 0.5) / 0.25))


def test_one_image_that_does_not_fit_is_an_error():
    model = Limited(0, *OUT_OF_MEMORY[0])
    with pytest.raises(torch.OutOfMemoryError):
        Predictor(model, None, None, CPU, batch_size=100)(noise(3, 3, 8, 8))
    assert model.sizes == [3, 1]


def test_other_errors_are_not_tried_again():
    model = Limited(2, RuntimeError, "shapes cannot be multiplied")
    with pytest.raises(RuntimeError, match="shapes"):
        Predictor(model, None, None, CPU)(noise(8, 3, 8, 8))
    assert model.sizes == [8]


@pytest.mark.parametrize(("error_type", "message"), OUT_OF_MEMORY)
def test_the_command_line_says_what_to_do_without_memory(error_type, message, monkeypatch, capsys):
    monkeypatch.setattr(cli, "app", lambda prog_name: Limited(0, error_type, message)(torch.ones(1)))
    with pytest.raises(SystemExit):
        cli.main()
    assert "--batch-size" in capsys.readouterr().err
