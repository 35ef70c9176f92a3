"""What only a fresh process shows: start-up time, and peak memory. Linux only."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import photos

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
import sys, time, mixwell
from mixwell.training import run
start = time.perf_counter()
mixwell.train(sys.argv[1], model="small", image_size=96, method="cutmix", epochs=1, batch_size=32,
              workers=0, out=sys.argv[2], progress=False)
print(time.perf_counter() - start, peak())
"""


def _run(script, *arguments, **environment):
    command = [sys.executable, "-c", _PEAK + script, *map(str, arguments)]
    return [float(word) for word in subprocess.check_output(command, env=os.environ | environment).split()]


def start_up():
    with tempfile.TemporaryDirectory() as cache:
        first, *later = (_run(_START, NUMBA_CACHE_DIR=cache)[0] for _ in range(4))
    yield f"- The first AugMix call after installing compiles for {first:.1f} s (target: under 15)."
    yield f"- Later processes have their first result {np.median(later):.2f} s after importing torch (target: 1)."
    yield f"- AugMix on 640 images of 224 px raises peak memory by {_run(_AUGMIX_MEMORY)[0]:.2f} times its output."


def many_photos(folder):
    """One epoch of the small network, checks and scoring included, in one process, on distinct 320 px JPEGs."""
    pictures = photos.as_pil(photos.load(folder, 300, 320))
    yield "\n| photos | seconds | peak memory, MiB |\n| --: | --: | --: |"
    for count in 1500, 15_000:
        with tempfile.TemporaryDirectory() as root:
            for index in range(count):
                (path := Path(root, "data", str(index % 5), f"{index}.jpg")).parent.mkdir(parents=True, exist_ok=True)
                pictures[index % 300].save(path, quality=45 + index // 300)
            seconds, peak = _run(_TRAIN, Path(root, "data"), Path(root, "run"), OMP_NUM_THREADS="1")
        yield f"| {count:,} | {seconds:.0f} | {peak:,.0f} |"
