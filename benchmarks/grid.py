"""Every transform on every type of input, for one image and for a batch, beside torchvision's equivalent.

torchvision gives a whole batch one draw, so a random transform is called for each image and its results are stacked.
It takes no arrays, and so gets those as tensors that share their memory. `python -m benchmarks.grid NAME ...` prints
single transforms.
"""

import sys
from functools import partial

import numpy as np
import torch
from torchvision.transforms import v2

import mixwell as mw
from benchmarks import photos
from benchmarks.timing import race

BATCHES = {(32, 32): 128, (224, 224): 32, (600, 600): 6, (193, 317): 24}
FORMS = "PIL", "array", "uint8", "float32", "channels-last"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def transforms(size):
    """Our transforms for images of this size, each with torchvision's or None."""
    side = min(size) * 7 // 8
    same = {
        "RandomResizedCrop": (side,),
        "RandomCrop": (side, 4),
        "Resize": ((side, side),),
        "CenterCrop": (side,),
        "RandomHorizontalFlip": (),
        "RandomVerticalFlip": (),
        "RandomRotation": (30,),
        "RandomAffine": (15, (0.1, 0.1), (0.8, 1.2), 10),
        "ColorJitter": (0.4, 0.4, 0.4, 0.1),
        "RandomGrayscale": (),
        "GaussianBlur": (9,),
        "RandomSolarize": (1,),
        "RandomErasing": (),
        "RandAugment": (),
    }
    pairs = {name: (getattr(mw, name)(*arguments), getattr(v2, name)(*arguments)) for name, arguments in same.items()}
    normalize = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)])
    return pairs | {
        "Normalize": (mw.Normalize(MEAN, STD), normalize),
        "TrivialAugment": (mw.TrivialAugment(), v2.TrivialAugmentWide()),
        "AugMix": (mw.AugMix(), v2.AugMix(all_ops=False)),
        "Cutout": (mw.Cutout(), v2.RandomErasing(p=1)),
        **{cls.__name__: (cls(), None) for cls in (mw.PRIME, mw.PixMix, mw.FourierNoise, mw.Robust)},
        "Mixup": (mw.Mixup(num_classes=10), v2.MixUp(num_classes=10)),
        "CutMix": (mw.CutMix(num_classes=10), v2.CutMix(num_classes=10)),
        **{cls.__name__: (cls(num_classes=10), None) for cls in (mw.ResizeMix, mw.FMix)},
    }


def in_form(images, form):
    if form == "PIL":
        return photos.as_pil(images)
    if form == "array":
        return images.permute(0, 2, 3, 1).contiguous().numpy()
    if form == "channels-last":
        return images.contiguous(memory_format=torch.channels_last)
    return images / 255 if form == "float32" else images


def _their_batch(theirs, is_random, batch):
    if isinstance(batch, list):
        return torch.stack([v2.functional.to_image(theirs(image)) for image in batch])
    return torch.stack([theirs(image) for image in batch]) if is_random else theirs(batch).contiguous()


def _calls(ours, theirs, batch, is_single):
    """Return the calls of one cell, which all go through the same images."""
    their_batch = torch.from_numpy(batch).permute(0, 3, 1, 2) if isinstance(batch, np.ndarray) else batch
    if ours.mixes:
        labels = torch.arange(len(batch)) % 10
        calls = {"ours": partial(ours, batch, labels), "theirs": lambda: theirs(batch, labels)}
        takes_bytes = not isinstance(theirs, v2.MixUp)
        return calls if theirs and (takes_bytes or batch.is_floating_point()) else {"ours": calls["ours"]}
    if is_single:
        our_images, their_images = list(batch), list(their_batch)
        calls = {"ours": lambda: drain(ours, our_images), "theirs": lambda: drain(theirs, their_images)}
    else:
        calls = {"ours": partial(ours, batch), "theirs": partial(_their_batch, theirs, ours.is_random, their_batch)}
    return calls if theirs else {"ours": calls["ours"]}


def drain(transform, images):
    for image in images:
        transform(image)


def _cell(ours, theirs, images, form, is_single):
    if ours.mixes and (is_single or form in ("PIL", "array")):
        return ""
    times = race(_calls(ours, theirs, in_form(images, form), is_single), repeats=3, least=0.004)
    micros = {name: 1e6 * np.median(seconds) / len(images) for name, seconds in times.items()}
    ours = f"{micros['ours']:,.0f}" if micros["ours"] >= 10 else f"{micros['ours']:.1f}"
    if "theirs" not in micros:
        return ours
    ratio = micros["theirs"] / micros["ours"]
    speed_up = f"{ratio:.0f}×" if ratio >= 10 else f"{ratio:.1f}×"
    return f"{ours} (**{speed_up}**)" if ratio < 0.95 else f"{ours} ({speed_up})"


def table(folder, names=()):
    """Yield the lines of a table of µs for each image, with the speed-up over torchvision in brackets."""
    for size, count in BATCHES.items():
        images = photos.load(folder, count, size)
        columns = [(form, is_single) for is_single in (True, False) for form in FORMS]
        titles = [f"{'one' if is_single else count} × {form}" for form, is_single in columns]
        yield f"| {size[0]}×{size[1]} px | {' | '.join(titles)} |"
        yield "| --- |" + " --: |" * len(columns)
        for name, (ours, theirs) in transforms(size).items():
            if name in names or not names:
                yield f"| {name} | {' | '.join(_cell(ours, theirs, images, *column) for column in columns)} |"
        yield ""


if __name__ == "__main__":
    torch.set_num_threads(1)
    for line in table(None, sys.argv[1:]):
        print(line, flush=True)
