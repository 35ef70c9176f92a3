"""`Compose` and `Loader` through their public interfaces, from photographs of ImageNet's usual 500×375 px."""

import time
from functools import partial

import numpy as np
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import mixwell as mw
from benchmarks import peers, photos
from benchmarks.timing import Row, fastest, race, scratch_folder
from mixwell.threads import thread_count

BATCH_SIZE = 64
SHAPE = 375, 500


def compose(folder):
    # Freeing one large block makes glibc keep smaller ones. The peers' results then cost no page faults, which would
    # otherwise double their times.
    np.empty(30 << 20, np.uint8)
    images = photos.load(folder, BATCH_SIZE, SHAPE)
    arrays, pils = photos.as_arrays(images), photos.as_pil(images)
    for name, target in (peers.BASIC, 2.5), (peers.SIMCLR, 3), (peers.TRIVIAL, 8):
        ours, torchvision = mw.Compose(peers.steps(mw, name)), v2.Compose(peers.steps(v2, name))
        converted, others = mw.Compose(torchvision), {} if name == peers.TRIVIAL else peers.installed(name, BATCH_SIZE)
        calls = {peer: partial(call, arrays) for peer, call in others.items()}
        calls |= {"torchvision": photos.each(torchvision, pils), "ours": partial(ours, arrays)}
        calls |= {"PIL": partial(converted, pils), "one": photos.each(converted, pils)}
        times = race(calls, least=0.1)
        best = fastest(times, list(others) or ["torchvision"])
        for peer in *others, "torchvision":
            yield Row(
                f"Compose, {name}", peer, times["ours"], times[peer], BATCH_SIZE, target if peer == best else None
            )
        for key, words in ("PIL", "a list of PIL images"), ("one", "one PIL image a call"):
            yield Row(f"Compose, {name}, {words}", "torchvision", times[key], times["torchvision"], BATCH_SIZE, 2)


def write_photos(root, folder, count):
    for index, image in enumerate(photos.as_pil(photos.load(folder, count, SHAPE))):
        (path := root / str(index % 4) / f"{index}.jpg").parent.mkdir(parents=True, exist_ok=True)
        image.save(path, quality=90)
    time.sleep(2)  # The cache does not trust a file that has only just been written.


def epoch(loader, device="cpu"):
    def run():
        for images, _ in loader:
            images.to(device, non_blocking=True)

    return run


def loader(folder, count=256):
    """Whole epochs of JPEG files. The cache is warm after the first, which `race` does not count."""
    with scratch_folder() as root:
        write_photos(root / "data", folder, count)
        options = {"batch_size": BATCH_SIZE, "shuffle": True}
        for name, targets in (peers.BASIC, (6, 1.5)), (peers.SIMCLR, (12, None)):
            ours = partial(mw.Loader, root / "data", peers.steps(mw, name), **options)
            theirs = ImageFolder(root / "data", v2.Compose(peers.steps(v2, name)))
            calls = {"warm cache": epoch(ours(workers=0)), "no cache": epoch(ours(workers=0, cache=False))}
            calls |= {"two": epoch(ours(workers=2)), "theirs": epoch(DataLoader(theirs, **options))}
            times = race(calls, repeats=5)
            for cache, target in zip(("warm cache", "no cache"), targets, strict=True):
                work = f"Loader, {name}, {cache}"
                yield Row(work, "torchvision's DataLoader", times[cache], times["theirs"], count, target)
            yield Row(f"Loader, {name}, two threads", "one thread", times["two"], times["warm cache"], count)


def on_gpu(folder, count=4096, batch_size=256):
    """`Compose` on images that are on the GPU, and whole epochs with a thread or a process for each core."""
    images, workers = photos.load(folder, batch_size, SHAPE).cuda(), thread_count(None)
    with scratch_folder() as root:
        write_photos(root / "data", folder, count)
        for name in peers.BASIC, peers.SIMCLR, peers.TRIVIAL:
            ours, theirs = mw.Compose(peers.steps(mw, name)), v2.Compose(peers.steps(v2, name))
            times = race(
                {"ours": partial(ours, images), "theirs": lambda theirs=theirs: torch.stack([*map(theirs, images)])}
            )
            yield Row(
                f"Compose on the GPU, {name}", "torchvision, on the GPU", times["ours"], times["theirs"], batch_size, 2
            )

            options = {"batch_size": batch_size, "shuffle": True}
            their_loader = DataLoader(
                ImageFolder(root / "data", theirs),
                **options,
                num_workers=workers,
                pin_memory=True,
                persistent_workers=workers > 0,
            )
            our_loader = mw.Loader(root / "data", ours, **options, device="cuda")
            times = race({"ours": epoch(our_loader), "theirs": epoch(their_loader, "cuda")}, repeats=3)
            work = f"Loader to the GPU, {name}, warm cache, {workers} workers"
            yield Row(work, "torchvision's DataLoader", times["ours"], times["theirs"], count, 2)
