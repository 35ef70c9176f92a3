#!/usr/bin/env bash
# Everything that needs a GPU, in order of importance: tests, the benchmark, a short CIFAR-10 comparison.
#
#   benchmarks/gpu.sh [CIFAR-10 folder or hub name] [minutes for each method]
#
# It uses the `python` on the PATH and the source of this checkout, so mixwell need not be installed, though its
# dependencies and pytest must be. Logs and the report go to $OUT, by default runs/gpu.
set -uo pipefail
cd "$(dirname "$0")/.."
out="${OUT:-runs/gpu}"
mkdir -p "$out"
export PYTHONPATH="src${PYTHONPATH:+:$PYTHONPATH}"
python -c "import torch; print(torch.cuda.get_device_name())" || exit 1

status=0
python -m pytest -m cuda tests/kernels/test_gpu.py 2>&1 | tee "$out/tests.txt" || status=1
python -m benchmarks gpu 2>&1 | tee "$out/speed.md" || status=1
python -m mixwell compare "${1:-cifar10}" --minutes "${2:-0.5}" --out runs/gpu-cifar10 2>&1 | tee "$out/compare.txt" || status=1
cp runs/gpu-cifar10/{results.json,report.html} "$out" || status=1
exit $status
