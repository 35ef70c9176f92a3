"""AugMix on a GPU. The targets are for an H100, and for the whole call."""

import torch
from torchvision.transforms import v2

import mixwell as mw
from benchmarks import photos
from benchmarks.timing import Row, race

PEER_IMAGES = 32  # torchvision gives a whole batch the same operations, so it is called for each of these images.


def augmix(folder):
    peer = v2.AugMix(all_ops=False)
    for size, count, limit in (224, 256, 1e-3), (224, 32, 3e-4), (32, 1024, 4e-4):
        images, ours = photos.load(folder, count, size).cuda(), mw.AugMix()
        plain = mw.use_backend("torch")(lambda ours=ours, images=images: ours(images))
        times = race(
            {
                "ours": lambda ours=ours, images=images: ours(images),
                "torch": plain,
                "torchvision": lambda images=images: torch.stack([peer(image) for image in images[:PEER_IMAGES]]),
            }
        )
        peer_times = [seconds * count / PEER_IMAGES for seconds in times["torchvision"]]
        work = f"AugMix on the GPU, {count} of {size} px"
        yield Row(work, "torchvision, on the GPU", times["ours"], peer_times, count, 2)
        yield Row(work, "the torch back end", times["ours"], times["torch"], count)
        yield Row(work, f"{limit * 1e3:g} ms", times["ours"], [limit] * len(times["ours"]), count, 1, cost=True)
