#!/usr/bin/env bash
# The comparisons behind docs/results.md. They take many hours on two idle cores, and resume when
# the script is run again.
#
#   benchmarks/evidence.sh CIFAR-10 TRASHNET BUSI OFFICE FLOWERS GROCERY [folder for the runs]
set -euo pipefail
cifar="$1" trashnet="$2" busi="$3" office="$4" flowers="$5" grocery="$6" out="${7:-runs/evidence}"
export PYTHONPATH="$(dirname "$0")/.."
one=(env OMP_NUM_THREADS=1 python -m mixwell compare)
dealt=(env OMP_NUM_THREADS=1 torchrun --nproc-per-node 2 --master-addr 127.0.0.1 -m mixwell compare)

"${one[@]}" "$cifar" --methods robust,augmix --minutes 5 --seeds 3 --samples 400 --out "$out/cifar-5min"
"${one[@]}" "$cifar" --model small --methods "robust(prime=0,all_ops=false,depth=[2,4])" --minutes 5 --seeds 3 \
    --samples 400 --out "$out/cifar-5min-small"
"${dealt[@]}" "$cifar" --methods all --minutes 1.25 --samples 134 --out "$out/cifar-all"
OMP_NUM_THREADS=2 python -m mixwell compare "$cifar" --model fast-deep --methods "robust(strength=0.8)" --minutes 60 \
    --batch-size 256 --samples 400 --out "$out/cifar-long"
OMP_NUM_THREADS=1 python -m benchmarks.few_images "$cifar" "$out/few-images"
"${one[@]}" "$out/few-images/images" --out "$out/cifar-few"
"${one[@]}" "$grocery" --label-column 2 --model mobilenetv4_conv_small.e2400_r224_in1k --image-size 160 --flip \
    --epochs 10 --no-auto-strength --methods none,cutmix,snapmix --samples 10 --out "$out/grocery-snapmix"
"${one[@]}" "$grocery" --methods none,cutmix --seeds 3 --out "$out/grocery-snapmix"
"${dealt[@]}" "$trashnet" --model resnet18.a1_in1k --methods none,robust,mixup,cutmix,augmix --minutes 12 --samples 14 \
    --precision fp32 --out "$out/trashnet-resnet18"
"${one[@]}" "$trashnet" --out "$out/trashnet-views"
"${one[@]}" "$busi" --precision fp32 --out "$out/busi-views"
"${one[@]}" "$office/amazon" --shifted "$office/webcam" --out "$out/office-views"
"${one[@]}" "$flowers" --out "$out/flowers-views"

python -m benchmarks.evidence "$out"
