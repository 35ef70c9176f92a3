"""What only a fresh process shows: start-up time, and peak memory. Linux only."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

_PEAK = """
def peak():  # In MiB. getrusage would give the parent's, which a new process inherits.
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024
"""
_START = """
import time, torch
start = time.perf_counter()
import mixwell
mixwell.AugMix()(torch.zeros(3, 32, 32, dtype=torch.uint8))
print(time.perf_counter() - start)
"""
_AUGMIX_MEMORY = """
import torch, mixwell
images = torch.randint(256, (640, 3, 224, 224), dtype=torch.uint8)
mixwell.AugMix()(images[:2])
before = peak()
out = mixwell.AugMix()(images)
print((peak() - before) * 2**20 / out.nbytes)
"""
_TRAIN = """
import sys, time, mixwell, torch
from benchmarks.pipeline import tiny
from mixwell.data.open import open_dataset
from mixwell.data.scan import scan
from mixwell.config import Request
from mixwell.distributed import Runtime
from mixwell.experiments.prepare_data import prepare_data

def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start

runtime = Runtime()
prepare = lambda: prepare_data(sys.argv[1], Request(), [], None, runtime)
times = [seconds(prepare), seconds(prepare), seconds(lambda: scan(open_dataset(sys.argv[1]), runtime))]
train = lambda: mixwell.train(sys.argv[1], model=tiny, image_size=72, epochs=1, out=sys.argv[2], progress=False)
print(*times, seconds(train), peak())
"""


def _run(script, *arguments, **environment):
    command = [sys.executable, "-c", _PEAK + script, *map(str, arguments)]
    return [float(word) for word in subprocess.check_output(command, env=os.environ | environment).split()]


def start_up():
    with tempfile.TemporaryDirectory() as cache:
        first, *later = (_run(_START, NUMBA_CACHE_DIR=cache)[0] for _ in range(4))
    yield f"- The first AugMix call after installing compiles for {first:.1f} s."
    yield f"- Later processes have their first result {np.median(later):.2f} s after importing torch."
    yield f"- AugMix on 640 images of 224 px raises peak memory by {_run(_AUGMIX_MEMORY)[0]:.2f} times its output."


def many_photos(folder):
    """On both cores, with distinct 96 px JPEGs."""
    from benchmarks.pipeline import write_mosaics

    yield (
        "\n| photos | first opening, s | reopening, s | of which listing and checking | a run of one epoch, s | "
        "peak memory, MiB |"
        "\n| --: | --: | --: | --: | --: | --: |"
    )
    for count in 10_000, 100_000:
        with tempfile.TemporaryDirectory() as root:
            write_mosaics(Path(root, "data"), folder, count, 3, 3, 32)
            *times, peak = _run(_TRAIN, Path(root, "data"), Path(root, "run"), XDG_CACHE_HOME=f"{root}/cache")
        yield f"| {count:,} | {' | '.join(f'{seconds:.1f}' for seconds in times)} | {peak:,.0f} |"
