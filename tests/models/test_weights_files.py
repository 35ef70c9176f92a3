"""Checkpoints as other training code writes them."""

import argparse
import collections
import dataclasses
import enum
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import same_tensors, small_net
from safetensors.torch import save_file
from torch import nn

import mixwell as mw
from mixwell.models.providers import NetworkConfig, provider_for
from mixwell.models.providers.base import weights_checksum

CONFIG = NetworkConfig("abc", 16, pretrained=True)


def trained(seed=1):
    generator = torch.Generator().manual_seed(seed)
    state = small_net().state_dict()
    return {key: (torch.rand(value.shape, generator=generator) * 9).to(value.dtype) for key, value in state.items()}


def prefixed(prefix, seed=1):
    return {prefix + key: value for key, value in trained(seed).items()}


def loaded(weights, model=small_net):
    return provider_for(model, str(weights)).build(CONFIG, load_weights=True).state_dict()


class Config(dict):
    pass


class Stage(enum.Enum):
    FIT = 1


@dataclasses.dataclass
class Checkpoint:
    weights: dict


def extras():
    cycle = Config()
    cycle["self"] = cycle
    return {
        "args": argparse.Namespace(lr=0.1, out=Path("runs")),
        "best": np.float64(0.9),
        "counts": np.arange(3),
        "rng": np.random.default_rng(0),
        "hyper_parameters": Config(stage=Stage.FIT, activation=nn.ReLU, loss=nn.CrossEntropyLoss(torch.ones(3))),
        "history": collections.defaultdict(list, {Stage.FIT: collections.deque([1.0, 2.0])}),
        "others": [cycle, range(3), {1, 2}, b"bytes", torch.device("cpu"), torch.float16, Path.home],
    }


FORMS = {
    "our Lightning example": lambda: {"state_dict": prefixed("objective.model.") | {"objective.mean": torch.ones(3)}},
    "net": lambda: prefixed("net."),
    "compiled": lambda: {"state_dict": prefixed("model._orig_mod.")},
    "DDP and compiled": lambda: {"model": prefixed("_orig_mod.module.")},
    "one layer compiled": lambda: {key.replace("1.", "1._orig_mod."): value for key, value in trained().items()},
    "only the average": lambda: {"model_ema": prefixed("module.")},
    "beside its average": lambda: {"state_dict_ema": trained(2), "state_dict": trained()},
    "beside a copy": lambda: {"best": trained(), "last": trained()},
    "deeply nested": lambda: {"state": {"models": [trained()]}, "optimizer": {0: {"exp_avg": torch.ones(3)}}},
    "in an object": lambda: Checkpoint(Config(trained())),
    "parameters": lambda: {"x": np.int64(1), **{key: nn.Parameter(value, False) for key, value in trained().items()}},
    "beside unknown objects": lambda: {"model_state": trained(), **extras()},
}


@pytest.mark.parametrize("form", FORMS)
def test_the_weights_are_found(form, tmp_path):
    torch.save(FORMS[form](), tmp_path / "w.pt")
    assert same_tensors(loaded(tmp_path / "w.pt"), trained())


@pytest.mark.parametrize("options", [{"pickle_protocol": 5}, {"_use_new_zipfile_serialization": False}])
def test_in_torchs_other_formats(options, tmp_path):
    content = {"net": trained(), "args": argparse.Namespace(best=np.float32(1), sizes=np.ones(2), path=Path())}
    torch.save(content, tmp_path / "w.pt", **options)
    assert same_tensors(loaded(tmp_path / "w.pt"), trained())


def test_dual_norms_give_their_main_branch(tmp_path):
    network = mw.dual_norm(small_net())
    network(torch.rand(4, 3, 8, 8))
    save_file({f"model.{key}": value for key, value in network.state_dict().items()}, tmp_path / "w.safetensors")
    assert same_tensors(loaded(tmp_path / "w.safetensors"), mw.single_norm(network).state_dict())


def test_a_backbone_is_found_inside_the_network(tmp_path):
    torch.save(trained(), tmp_path / "w.pt")
    network = nn.Sequential(collections.OrderedDict(backbone=small_net(), head=nn.Linear(3, 3)))
    assert torch.equal(loaded(tmp_path / "w.pt", network)["backbone.0.weight"], trained()["0.weight"])


def test_repeated_blocks_are_not_taken_for_several_networks(tmp_path):
    def blocks():
        return nn.Sequential(*[nn.Sequential(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)) for _ in range(2)])

    torch.save((source := blocks()).state_dict(), tmp_path / "w.pt")
    network = blocks().extend([nn.AdaptiveAvgPool2d(1), nn.Flatten()])
    assert same_tensors(loaded(tmp_path / "w.pt", network), source.state_dict())


@pytest.mark.parametrize(
    "content",
    [{"student": trained(1), "teacher": trained(2)}, {"state_dict": prefixed("student.") | prefixed("teacher.", 2)}],
)
def test_two_networks_are_a_question_whose_answers_work(content, tmp_path):
    torch.save(content, path := tmp_path / "my run.pt")
    with pytest.raises(ValueError, match="2 sets of weights") as refusal:
        loaded(path)
    answers = [shlex.split(flag)[1] for flag in re.findall(r"--weights '[^']+'", str(refusal.value))]
    assert same_tensors(loaded(answers[0]), trained(1))
    assert same_tensors(loaded(answers[1]), trained(2))
    assert same_tensors(loaded(f"{path}:teacher"), trained(2))
    student, teacher = (provider_for(small_net, answer).architecture(CONFIG) for answer in answers)
    assert student.start != teacher.start
    with pytest.raises(ValueError, match="'pupil' does not name one set"):
        loaded(f"{path}:pupil")


def test_the_checksum_is_that_of_the_state_dict_alone(tmp_path):
    state_dict = prefixed("model.") | {"loss.weight": torch.ones(3)}
    torch.save({"state_dict": state_dict, "optimizer": {"step": torch.ones(1)}}, tmp_path / "w.pt")
    assert provider_for(small_net, str(tmp_path / "w.pt")).architecture(CONFIG).start == weights_checksum(state_dict)


class MakesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_nothing_that_the_file_names_is_called(tmp_path):
    torch.save({"model": trained(), "log": MakesAFile(tmp_path / "made")}, tmp_path / "w.pt")
    assert same_tensors(loaded(tmp_path / "w.pt"), trained())
    assert not (tmp_path / "made").exists()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "write",
    [
        lambda path: torch.jit.save(torch.jit.script(nn.Linear(1, 1)), path),
        lambda path: torch.save({"model": small_net()}, path),
        lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"),
        lambda path: path.write_bytes(b""),
    ],
)
def test_other_files_are_refused(write, tmp_path):
    write(tmp_path / "w.pt")
    with pytest.raises(ValueError, match=r"save model\.state_dict\(\)"):
        loaded(tmp_path / "w.pt")
