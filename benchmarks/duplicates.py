"""Plant copies in a folder of photos, and print the table of docs/duplicates.md: python -m benchmarks.duplicates DIR"""

import argparse
import io

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from mixwell.data.dataset import concatenate
from mixwell.data.grouping import find_links
from mixwell.data.open import open_dataset
from mixwell.data.scan import scan
from mixwell.data.seen import SeenImages
from mixwell.distributed import Runtime

NUM_ORIGINALS = 300
NUM_FRAMES = 5


def recompressed(image, quality):
    out = io.BytesIO()
    image.save(out, "JPEG", quality=quality)
    return Image.open(out)


def trimmed(image, left, top, right, bottom):
    width, height = image.size
    return image.crop((left * width, top * height, (1 - right) * width, (1 - bottom) * height))


def frames(image, rng):
    """A pan by 2% in each frame, with sensor noise."""
    for index in range(NUM_FRAMES):
        pixels = np.asarray(trimmed(image, 0.02 * index, 0.01 * index, 0.1 - 0.02 * index, 0.1 - 0.01 * index))
        yield Image.fromarray((pixels + rng.normal(0, 4, pixels.shape)).clip(0, 255).astype(np.uint8))


CHANGES = {
    "resized": lambda image, rng: [image.resize((image.width // 2, image.height // 2))],
    "recompressed": lambda image, rng: [recompressed(image, 30)],
    "3–15% off each side": lambda image, rng: [trimmed(image, *rng.uniform(0.03, 0.15, 4))],
    "central square": lambda image, rng: [ImageOps.fit(image, (min(image.size),) * 2)],
    "brightened": lambda image, rng: [ImageEnhance.Brightness(image).enhance(1.2)],
    "mirrored": lambda image, rng: [ImageOps.mirror(image)],
    "frames": frames,
}


def scanned(source):
    return scan(open_dataset(source), Runtime()).data.pooled()[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    photos = scanned(parser.parse_args().folder)
    links = find_links(photos)
    print(f"Nothing planted: {len(links.duplicates) + len(links.near_duplicates)} pairs among {len(photos):,} images")

    rng = np.random.default_rng(0)
    is_held_out = links.clusters(len(photos)) % 3 == 0
    seen = SeenImages().including([photos.subset(np.flatnonzero(~is_held_out))])
    mistaken = seen.contains(photos.subset(np.flatnonzero(is_held_out)))
    print(f"Held-out images that are taken for seen ones: {mistaken.sum()} of {len(mistaken)}")

    rows = rng.permutation(np.flatnonzero(~is_held_out))[:NUM_ORIGINALS]
    originals = [Image.open(photos.names[row]).convert("RGB") for row in rows]
    print("| copy | stays with its original, % | is recognised by a run, % |\n| --- | --: | --: |")
    for name, change in CHANGES.items():
        planted = [(copy, row) for row, image in zip(rows, originals, strict=True) for copy in change(image, rng)]
        copies = scanned([(copy, int(photos.labels[row])) for copy, row in planted])
        clusters = find_links(concatenate([photos, copies])).clusters(len(photos) + len(copies))
        together = clusters[len(photos) :] == clusters[[row for _, row in planted]]
        print(f"| {name} | {100 * together.mean():.1f} | {100 * seen.contains(copies).mean():.1f} |")


if __name__ == "__main__":
    main()
