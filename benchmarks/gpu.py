"""AugMix on a GPU. The targets are for an H100, and for the whole call."""

import mixwell as mw
from benchmarks import photos
from benchmarks.timing import Row, race


def augmix(folder):
    for size, count, limit in (224, 256, 1e-3), (224, 32, 3e-4), (32, 1024, 4e-4):
        images, ours = photos.load(folder, count, size).cuda(), mw.AugMix()
        plain = mw.use_backend("torch")(lambda ours=ours, images=images: ours(images))
        times = race({"ours": lambda ours=ours, images=images: ours(images), "torch": plain})
        work = f"AugMix on the GPU, {count} of {size} px"
        yield Row(work, "the torch back end", times["ours"], times["torch"], count)
        yield Row(work, f"{limit * 1e3:g} ms", times["ours"], [limit] * len(times["ours"]), count, 1, cost=True)
