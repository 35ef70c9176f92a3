"""Measure everything, and write benchmarks/results/speed.md and its summary in the docs. Run it on an idle machine."""

import argparse
import os
import platform
from importlib.metadata import distributions, version
from pathlib import Path

import torch
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from benchmarks import gpu, grid, processes, training, whole_pipelines
from benchmarks.pages import DOCS, RESULTS, write_block

HEADER = """| work | against | ours, µs | theirs, µs | ratio (10th–90th percentile) |
| --- | --- | --: | --: | --- |"""
WHOLE = ["compose", "loader"]
PARTS = [*WHOLE, "augmix", "scaling", "policies", "mixers", "successors", "corruptions"]
PIPELINE = ["phone_photos", "scoring"]
PARTS += [*PIPELINE, "training", "processes", "grid"]
GPU_PARTS = ["gpu", "gpu_pipelines"]
PIPELINE_PEERS = ["albumentations", "augrs-py", "variopinta", "nvidia-dali-cuda120"]
SUMMARY = (
    "Compose, crop and flip |",
    "Compose, SimCLR |",
    "Compose, TrivialAugment",
    "Loader,",
    "AugMix, 32 px | timm",
    "AugMix, 32 px, one image a call",
    "AugMix, 224 px | torchvision",
    "AugMix, 224 px, one image a call",
    "AugMix, 224 px, two threads",
    "RandAugment, 224 px",
    "Mixup, 224 px, float32 | timm",
    "CutMix, 224 px, float32 | timm",
    "CutMix, 32 px, float32 | torchvision",
    "PRIME, 224 px | batched",
    "Corruptions, mean of 15 × 5, 224 px",
    "Three epochs",
    "Crop, flip",
)
"""How the rows of docs/speed.md begin."""


def machine(with_gpu):
    cpu = (
        torch.cpu.get_capabilities().get("cpu_name", platform.machine())
        if hasattr(torch.cpu, "get_capabilities")
        else platform.machine()
    )
    hardware = f"{cpu} ({torch.backends.cpu.get_cpu_capability()}, {os.cpu_count()} cores)"
    hardware += f" and {torch.cuda.get_device_name()}" if with_gpu else ""
    peers = (
        ["triton"]
        if with_gpu
        else ["torchvision", "timm", "kornia", "opencv-python-headless", "imagecorruptions-imaug", *PIPELINE_PEERS]
    )
    installed = {distribution.name for distribution in distributions()}
    versions = ", ".join(f"{name} {version(name)}" for name in ["torch", "numba", *peers] if name in installed)
    return f"{hardware}; Python {platform.python_version()}, {versions}."


def chart(rows):
    figure = Figure(figsize=(8.5, 2.1), layout="constrained")
    for axes, size in zip(figure.subplots(1, 2), (32, 224), strict=True):
        own = [row for row in rows if row.work == f"AugMix, {size} px"]
        micros = {row.against: row.micros(row.theirs) for row in own} | {"mixwell": own[0].micros(own[0].ours)}
        bars = axes.barh(list(micros), [1e6 / t for t in micros.values()], color=["#9aa4af"] * 3 + ["#0072b2"])
        axes.bar_label(bars, fmt="{:,.0f}", padding=3)
        axes.set_title(f"{size} px: images a second, one thread", fontsize=10, loc="left")
        axes.set(xticks=[], xmargin=0.2)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(DOCS / "images" / "speed.png", dpi=130)


def measure(part, arguments, threads):
    if part == "training":
        return training.steps(arguments.cifar, threads)
    if part == "gpu":
        return gpu.augmix(arguments.photos)
    if part == "gpu_pipelines":
        return whole_pipelines.on_gpu(arguments.photos)
    if part in WHOLE:
        return getattr(whole_pipelines, part)(arguments.photos)
    from benchmarks import pipeline, transforms  # They need the peers, which a GPU machine may lack.

    return getattr(pipeline if part in PIPELINE else transforms, part)(arguments.photos)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"only these: {', '.join(PARTS + GPU_PARTS)}")
    parser.add_argument("--photos", type=Path, help="a folder of photographs; by default the two built-in ones")
    parser.add_argument("--cifar", default="cifar10", help="CIFAR-10, for the training rows")
    parser.add_argument("--write", action="store_true", help="store the named parts, which otherwise only print")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS + GPU_PARTS):
        parser.error(f"unknown parts: {', '.join(unknown)}")
    parts, threads = arguments.parts or PARTS, torch.get_num_threads()
    threadpool_limits(1, "blas")
    torch.set_num_threads(1)

    writes, results = arguments.write or not arguments.parts, RESULTS / "speed.md"
    for part in parts:
        print(f"\n{(hardware := machine(part in GPU_PARTS))}\n", flush=True)
        if part == "processes":
            lines = [*processes.start_up(), *processes.many_photos(arguments.photos)]
            print(*lines, sep="\n")
        elif part == "grid":
            lines = list(grid.table(arguments.photos))[:-1]
            print(*lines, sep="\n")
        else:
            rows = list(measure(part, arguments, threads))
            lines = [HEADER, *(row.markdown() for row in rows)]
            print(HEADER, *(row.markdown() + row.standing() for row in rows), sep="\n")
        if writes:
            write_block(results, part, [hardware, "", *lines])
            if part == "augmix":
                chart(rows)
            if part == "gpu":
                against_peers = [row.markdown() for row in rows if not row.cost]
                write_block(DOCS / "speed.md", part, [hardware, "", HEADER, *against_peers])
    if writes:
        every = results.read_text("utf-8").splitlines()
        chosen = [line for start in SUMMARY for line in every if line.startswith(f"| {start}")]
        write_block(DOCS / "speed.md", "measured", [HEADER, *chosen])


if __name__ == "__main__":
    main()
