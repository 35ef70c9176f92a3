#!/usr/bin/env bash
# Redraw the docs' sheets, from the two CC0 photographs that ship with mixwell.
set -euo pipefail
cd "$(dirname "$0")"

sheet() {
    rm -f "$1.jpg"
    mixwell preview --out "$1.jpg" "${@:2}"
}

sheet methods --seed 3
for method in mixup cutout augmix augmax robust prime pixmix afa fmix hybrid-augment; do
    sheet "$method" --methods "none,$method,$method,$method,$method,$method"
done
sheet cutmix --methods none,cutmix,cutmix,cutmix,resizemix,resizemix
sheet randaugment --methods none,randaugment,randaugment,trivialaugment,trivialaugment,trivialaugment
sheet manifold-mixup --methods none,manifold-mixup,manifold-mixup,noisymix,noisymix,noisymix
sheet corruptions --corruptions
