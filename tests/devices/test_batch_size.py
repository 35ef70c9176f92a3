"""The batch size reaches every forward pass that scores."""

import pytest
import torch
from helpers import TINY, small_net
from torch import nn

import mixwell as mw
from mixwell.cli.commands import app
from mixwell.evaluation.predictor import Predictor

CORRUPTED = {"corruptions": ["gaussian_noise"], "samples": "all"}


@pytest.fixture
def sizes(monkeypatch):
    """The sizes of the batches that are scored."""
    sizes, prepare = [], Predictor._input
    monkeypatch.setattr(Predictor, "_input", lambda self, images: sizes.append(len(images)) or prepare(self, images))
    return sizes


def test_a_comparison_and_its_model_score_no_more_at_once_than_trained(folder, tmp_path, sizes):
    settings = TINY | {"batch_size": 3, "epochs": 1} | CORRUPTED
    mw.compare(folder, model=small_net, methods=["none"], shifted=[folder], out=tmp_path, **settings)
    model = mw.load(tmp_path, model=small_net)
    mw.evaluate(model, folder, **CORRUPTED)
    mw.predict(model, folder)
    assert max(sizes) == 3


@pytest.mark.parametrize("arguments", [["evaluate", "--corruptions=contrast"], ["predict"]])
def test_the_flag_of_evaluate_and_predict(arguments, run, folder, sizes):
    app([*arguments, str(run), str(folder), "--batch-size=2", "--device=cpu"], standalone_mode=False)
    assert max(sizes) == 2


def test_scores_are_the_same_after_memory_ran_out(folder):
    def refuse_large_batches(module, inputs):
        if len(inputs[0]) > 2:
            raise torch.OutOfMemoryError

    model = nn.Sequential(nn.Flatten(), nn.Linear(768, 3))
    expected = mw.evaluate(model, folder, **CORRUPTED)
    model.register_forward_pre_hook(refuse_large_batches)
    scores = mw.evaluate(model, folder, **CORRUPTED)
    assert scores.errors == expected.errors
    assert scores.nll == pytest.approx(expected.nll, abs=1e-6)
