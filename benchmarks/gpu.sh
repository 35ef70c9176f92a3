#!/usr/bin/env bash
# Everything that needs a GPU, in order of importance: tests, the benchmarks of AugMix, Compose and Loader, the
# robust-gpu recipe, a short CIFAR-10 comparison, fp16 with --compile, and a student. Each part stops within ten
# minutes, and training resumes when it is run again.
#
#   benchmarks/gpu.sh [CIFAR-10 folder or hub name] [minutes for each method] [CIFAR-10-C folder]
#
# It uses the `python` on the PATH and the source of this checkout, so mixwell need not be installed, though its
# dependencies, pytest and hypothesis must be. Logs and the report go to $OUT, by default runs/gpu.
# `python -m benchmarks.evidence runs` then puts the comparison in the docs.
set -uo pipefail
cd "$(dirname "$0")/.."
out="${OUT:-runs/gpu}"
mkdir -p "$out"
export PYTHONPATH="src${PYTHONPATH:+:$PYTHONPATH}"
python -c "import torch; print(torch.cuda.get_device_name())" || exit 1

status=0
timeout 590 python -m pytest -m cuda tests/kernels/test_gpu.py 2>&1 | tee "$out/tests.txt" || status=1
timeout 590 python -m benchmarks gpu 2>&1 | tee "$out/speed.md" || status=1
timeout 590 python -m benchmarks gpu_pipelines 2>&1 | tee "$out/pipelines.md" || status=1
timeout 590 python -m mixwell train "${1:-cifar10}" --recipe robust-gpu --out runs/gpu-robust 2>&1 | tee "$out/recipe.txt" || status=1
timeout 590 python -m mixwell evaluate runs/gpu-robust "${1:-cifar10}" --samples all ${3:+--released "$3"} 2>&1 | tee -a "$out/recipe.txt" || status=1
timeout 590 python -m mixwell compare "${1:-cifar10}" --recipe robust-gpu --methods none,robust,mixup,cutout,cutmix,augmix,augmax \
    --minutes "${2:-0.9}" --samples 1000 --out runs/cifar-gpu 2>&1 | tee "$out/compare.txt" || status=1
cp runs/cifar-gpu/{results.json,report.html} "$out" || status=1
timeout 590 python -m mixwell train --method augmax --precision fp16 --compile --out runs/gpu-fp16 2>&1 | tee "$out/fp16.txt" || status=1
timeout 590 python -m mixwell train "${1:-cifar10}" --teacher runs/gpu-robust --same-views --minutes 0.5 --out runs/gpu-student 2>&1 | tee "$out/student.txt" || status=1
exit $status
