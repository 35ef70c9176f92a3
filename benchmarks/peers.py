"""The same pipelines in each library: from uint8 HWC arrays of any size to a normalised float batch of 224 px.

Every peer that is installed is used. Each builder returns a function from a list of images to their results. A peer's
results stay separate and in its own layout, which spares it the copy into a batch that a training loop would need.
"""

import importlib.util
import os

import numpy as np
import torch
from torchvision.transforms import v2

import mixwell as mw

SIZE = 224
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BASIC, SIMCLR, TRIVIAL = "crop and flip", "SimCLR", "TrivialAugment and erasing"
JITTER = 0.8, 0.8, 0.8, 0.2  # SimCLR's, with a probability of 0.8. Grey has 0.2, and a blur of 23 taps has 0.5.


def steps(library, name):
    """The steps of mixwell or of torchvision, which have the same names and arguments."""
    first = [library.RandomResizedCrop(SIZE), library.RandomHorizontalFlip()]
    floats = [] if library is mw else [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    last = [*floats, library.Normalize(MEAN, STD)]
    if name == SIMCLR:
        jitter = library.RandomApply([library.ColorJitter(*JITTER)], p=0.8)
        return [*first, jitter, library.RandomGrayscale(0.2), library.RandomApply([library.GaussianBlur(23)]), *last]
    if name == TRIVIAL:
        policy = mw.TrivialAugment() if library is mw else v2.TrivialAugmentWide()
        return [*first, policy, *last, library.RandomErasing(0.1)]
    return first + last


def _albumentations_style(library, name):
    middle = []
    if name == SIMCLR:
        blur = library.GaussianBlur(blur_limit=(23, 23), sigma_limit=(0.1, 2), p=0.5)
        middle = [library.ColorJitter(*JITTER, p=0.8), library.ToGray(p=0.2), blur]
    first = [library.RandomResizedCrop(size=(SIZE, SIZE)), library.HorizontalFlip(p=0.5)]
    pipeline = library.Compose([*first, *middle, library.Normalize(MEAN, STD)])
    return lambda images: [pipeline(image=image)["image"] for image in images]


def _albumentations(name, count):
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations
    import cv2

    cv2.setNumThreads(1)
    return _albumentations_style(albumentations, name)


def _augrs(name, count):
    import augrs

    return _albumentations_style(augrs, name)


def _variopinta(name, count):
    import variopinta as vp

    middle = []
    if name == SIMCLR:
        factors = {f"{word}_range": (0.2, 1.8) for word in ("brightness", "contrast", "saturation")}
        blur = vp.GaussianBlur(kernel_size=23, sigma_range=(0.1, 2), p=0.5)
        middle = [vp.ColorJitter(**factors, hue_range=(-0.2, 0.2), p=0.8), vp.Grayscale(p=0.2), blur]
    first = [vp.RandomResizedCrop(SIZE, SIZE), vp.HorizontalFlip(p=0.5)]
    pipeline = vp.Pipeline([*first, *middle, vp.Normalize(mean=MEAN, std=STD)]).compile()
    return lambda images: [pipeline(image) for image in images]


def _dali(name, count):
    from nvidia.dali import fn, pipeline_def, types

    @pipeline_def(batch_size=count, num_threads=1, device_id=None, prefetch_queue_depth=1, enable_conditionals=True)
    def define():
        images = fn.random_resized_crop(fn.external_source(name="images", layout="HWC", no_copy=True), size=SIZE)
        if name == SIMCLR:
            if fn.random.coin_flip(probability=0.8, dtype=types.BOOL):
                factors = {
                    word: fn.random.uniform(range=(0.2, 1.8)) for word in ("brightness", "contrast", "saturation")
                }
                images = fn.color_twist(images, hue=fn.random.uniform(range=(-72, 72)), **factors)
            if fn.random.coin_flip(probability=0.2, dtype=types.BOOL):
                images = fn.saturation(images, saturation=0)
            if fn.random.coin_flip(dtype=types.BOOL):
                images = fn.gaussian_blur(images, sigma=fn.random.uniform(range=(0.1, 2)), window_size=23)
        mean, std = (list(255 * np.array(values)) for values in (MEAN, STD))
        return fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), mean=mean, std=std)

    pipeline = define(exec_async=False, exec_pipelined=False)
    pipeline.build()
    return lambda images: pipeline.run(images=images)


_PEERS = {
    "albumentations": ("albumentations", _albumentations),
    "augrs": ("augrs", _augrs),
    "variopinta": ("variopinta", _variopinta),
    "DALI on the CPU": ("nvidia.dali", _dali),
}


def installed(name, count):
    """Each installed peer's version of the crop and flip or of SimCLR, for lists of `count` images."""
    found = {}
    for peer, (module, build) in _PEERS.items():
        if importlib.util.find_spec(module.partition(".")[0]) and importlib.util.find_spec(module):
            found[peer] = build(name, count)
        else:
            print(f"{peer} is not installed, and is left out.")
    return found
