"""What each of two ranks runs for test_distributed.py."""

import hashlib
import json
import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.nn  # Before the group exists: see `start_runtime`.
from helpers import TINY, tinted
from torch import nn

import mixwell as mw
from mixwell import files
from mixwell.cli.commands import app
from mixwell.data import loader as batches
from mixwell.experiments import run
from mixwell.report import figures
from mixwell.training.learner import Learner

mode, data, out = sys.argv[1], sys.argv[2], Path(sys.argv[3])
dist.init_process_group("gloo")
rank, current, found = dist.get_rank(), [], {"weights": {}, "writes": 0}
step, score, writing, make = Learner.step, run.single_norm, files.writing, batches.EvalLoader.__init__


def dying_step(self, images, labels, number, progress):
    if mode == "die" and rank == 1 and number == 4:
        os.kill(os.getpid(), signal.SIGKILL)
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


figures._to_svg = lambda axes: b""
if mode == "all":
    command("train", data, "--method=cutmix", "--epochs=1", "--out", out / "command")
    cheap = ["--epochs=1", "--corruptions=contrast", "--samples=2", "--image-size=16"]
    command("compare", "--methods=none", *cheap, "--out", out / "shared")
Learner.step = dying_step
run.single_norm = recording_score
files.writing = counting
batches.EvalLoader.__init__ = small_batches
if mode == "all":
    for method in "none", "mixup", "cutout", "cutmix", "augmix", "augmax-released", "afa", "manifold-mixup", "noisymix":
        train(method, method)
    train("augmax", "whole")
    found["whole"] = found["weights"]["augmax"]

    torch.manual_seed(0)
    model, five = nn.Sequential(nn.Flatten(), nn.Linear(768, 3)), [(tinted(i, i), i % 3) for i in range(5)]
    found["scores"] = [
        mw.evaluate(model, five, corruptions=["snow"], distributed=both).to_dict() for both in (True, False)
    ]

    # Rank 0's images stop at once, and rank 1's never do.
    network = mw.dual_norm(nn.Sequential(nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(768, 2)))
    network[2].bias.data = torch.tensor([-9.0, 9.0])
    wrapped = nn.parallel.DistributedDataParallel(mw.Objective(network, "augmax", num_classes=2))
    wrapped(torch.stack([tinted(rank, i) for i in range(4)]), torch.full((4,), rank)).loss.backward()
    found["gradients"] = [p.grad.sum().item() for p in network.parameters()]
    del wrapped  # It holds the group, whose threads must end before the interpreter does.
train("augmax", "augmax")
(out / f"{mode}-{rank}.json").write_text(json.dumps(found))
dist.destroy_process_group()
