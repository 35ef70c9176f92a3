"""What each of two ranks runs for test_distributed.py."""

import hashlib
import json
import sys
from contextlib import suppress
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.nn  # Before the group exists: see `start_runtime`.
from helpers import TINY, small_net, tinted
from torch import nn

import mixwell as mw
from mixwell import files
from mixwell.cli.commands import app
from mixwell.data import batches
from mixwell.distributed import World
from mixwell.report import figures
from mixwell.training import trainer
from mixwell.training.learner import Learner

data, out, comparison_flags = sys.argv[1], Path(sys.argv[2]), sys.argv[3:]
dist.init_process_group("gloo")
rank, current, found = dist.get_rank(), [], {"weights": {}, "writes": 0}
step, score, writing, make = Learner.step, trainer.single_norm, files.writing, batches.EvalLoader.__init__


def interrupted_step(self, images, labels, number, progress):
    if number == 4:
        raise KeyboardInterrupt
    return step(self, images, labels, number, progress)


def recording_score(network):
    content = b"".join(tensor.numpy().tobytes() for tensor in network.state_dict().values())
    found["weights"][current[0]] = hashlib.sha256(content).hexdigest()
    return score(network)


def train(method, name):
    current[:] = [method]
    mw.train(data, method=method, out=out / name, **TINY)


def counting(path):
    found["writes"] += 1
    return writing(path)


def small_batches(self, *arguments):
    make(self, *arguments)
    self.batch_size = 2  # So that the ranks get unequal numbers of them.


def command(*arguments):
    app([*map(str, arguments)], standalone_mode=False)


class Branching(nn.Module):
    """One layer is never used, one runs without gradients, and the `branch` is used only when `takes_branch` says."""

    def __init__(self, takes_branch):
        super().__init__()
        self.unused, self.fixed, self.branch = nn.Linear(3, 3), nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1)
        self.rest, self.takes_branch = small_net(), takes_branch

    def forward(self, images):
        with torch.no_grad():
            offset = self.fixed(images)
        return self.rest(offset + (self.branch(images) if self.takes_branch() else images))


def gradients_with_unused_layers(finds_unused):
    """The branch is used by both ranks, by rank 1, by neither, and by rank 0, whose gradients are then all zero."""
    torch.manual_seed(0)
    network, gradients = Branching(iter([True, rank == 1, False, rank == 0]).__next__), []
    wrapped = nn.parallel.DistributedDataParallel(network, find_unused_parameters=finds_unused, bucket_cap_mb=1e-5)
    for index in range(4):
        network.zero_grad()
        (wrapped(tinted(rank, index)[None] / 255).square().sum() * (index < 3)).backward()
        if not finds_unused:
            World.current().finish_backward(list(network.parameters()))
        gradients.append([None if p.grad is None else p.grad.round(decimals=20).tolist() for p in network.parameters()])
    return gradients


figures._to_svg = lambda axes: b""
command("compare", data, "--out", out / "two", *comparison_flags)
command("train", data, "--method=cutmix", "--epochs=1", "--out", out / "command")
cheap = ["--epochs=1", "--corruptions=contrast", "--samples=2", "--image-size=16"]
command("compare", "--methods=none", *cheap, "--out", out / "shared")
trainer.single_norm = recording_score
files.writing = counting
batches.EvalLoader.__init__ = small_batches
for method in "none", "mixup", "cutout", "cutmix", "augmix", "augmax-released", "afa", "manifold-mixup", "noisymix":
    train(method, method)
train("augmax", "whole")
found["whole"] = found["weights"]["augmax"]

current[:] = ["branching"]
torch.manual_seed(0)
branching = Branching(lambda: torch.rand(()) < 0.5)
found["fixed"] = branching.fixed.weight.tolist()
mw.train(data, model=branching, out=out / "branching", **TINY)
found["unused"] = [gradients_with_unused_layers(finds_unused) for finds_unused in (False, True)]

torch.manual_seed(0)
model, five = nn.Sequential(nn.Flatten(), nn.Linear(768, 3)), [(tinted(i, i), i % 3) for i in range(5)]
found["scores"] = [mw.evaluate(model, five, corruptions=["snow"], distributed=both).to_dict() for both in (True, False)]

# Rank 0's images stop at once, and rank 1's never do.
network = mw.dual_norm(nn.Sequential(nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(768, 2)))
network[2].bias.data = torch.tensor([-9.0, 9.0])
wrapped = nn.parallel.DistributedDataParallel(mw.Objective(network, "augmax", num_classes=2))
wrapped(torch.stack([tinted(rank, i) for i in range(4)]), torch.full((4,), rank)).loss.backward()
found["gradients"] = [p.grad.sum().item() for p in network.parameters()]
del wrapped  # It holds the group, whose threads must end before the interpreter does.

Learner.step = interrupted_step
with suppress(KeyboardInterrupt):
    train("augmax", "augmax")
found["has_checkpoint"] = World.current().rank_zero((out / "augmax/checkpoint.safetensors").exists)
Learner.step = step
train("augmax", "augmax")

current[:] = ["student"]
mw.train(data, unlabeled=out / "pile", method="none", out=out / "student", **TINY)
(out / f"{rank}.json").write_text(json.dumps(found))
dist.destroy_process_group()
