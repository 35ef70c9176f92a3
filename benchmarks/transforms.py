"""Each public call, sampling included, beside its peers."""

from functools import partial

import cv2
import kornia
import timm.data
import torch
from timm.data.auto_augment import augment_and_mix_transform
from torchvision.transforms import v2

import mixwell as mw
from benchmarks import opencv_augmix, photos, plain_torch
from benchmarks.photos import each
from benchmarks.timing import Row, fastest, race

BATCHES = {32: 256, 224: 64}


def on_threads(count, call):
    def run():
        torch.set_num_threads(count)
        call()
        torch.set_num_threads(1)

    return run


def augmix(folder):
    cv2.setNumThreads(1)
    for size in BATCHES:
        yield from _augmix(photos.load(folder, BATCHES[size], size), size)


def _augmix(images, size):
    ours, count, last = mw.AugMix(), len(images), images.contiguous(memory_format=torch.channels_last)
    times = race(
        {
            "ours": lambda: ours(images),
            "torchvision": each(v2.AugMix(all_ops=False), images),
            "timm": each(augment_and_mix_transform("augmix-m3-w3", {}), photos.as_pil(images)),
            "OpenCV": each(opencv_augmix.augmix, photos.as_arrays(images)),
            "one": each(ours, images),
            "last": lambda: ours(last),
            "two": on_threads(2, lambda: ours(images)),
        },
        repeats=15,
        least=0.1,
    )
    work, peer = f"AugMix, {size} px", fastest(times, ["torchvision", "timm"])
    for name in "torchvision", "timm":
        yield Row(work, name, times["ours"], times[name], count, {32: 130, 224: 30}[size] if name == peer else None)
    yield Row(work, "OpenCV", times["ours"], times["OpenCV"], count, {32: 10, 224: 3}[size])
    yield Row(f"{work}, one image a call", peer, times["one"], times[peer], count, {32: 12, 224: 15}[size])
    yield Row(f"{work}, two threads", "one thread", times["two"], times["ours"], count, 1.7)
    yield Row(f"{work}, channels-last", "channels-first", times["last"], times["ours"], count, 1.2, cost=True)


def scaling(folder):
    """Time for each 224² pixels, at ten times the batch and on images too large for the cache."""
    ours, usual = mw.AugMix(), photos.load(folder, 64, 224)
    batches = {"batch of 64": usual, "batch of 640": usual.repeat(10, 1, 1, 1)}
    batches |= {"2,000 px": photos.load(folder, 8, 2000), "4,000 px": photos.load(folder, 4, 4000)}
    times = race({name: lambda batch=batch: ours(batch) for name, batch in batches.items()}, repeats=7)
    scaled = {name: [t * usual.numel() / batches[name].numel() for t in own] for name, own in times.items()}
    for name, other in ("batch of 640", "batch of 64"), ("2,000 px", "batch of 64"), ("4,000 px", "2,000 px"):
        yield Row(f"AugMix per 224² pixels, {name}", other, scaled[name], scaled[other], 64, cost=True)


def policies(folder):
    for size, count in BATCHES.items():
        images = photos.load(folder, count, size)
        for ours, theirs in (mw.RandAugment(), v2.RandAugment()), (mw.TrivialAugment(), v2.TrivialAugmentWide()):
            calls = {
                "torchvision, PIL": each(theirs, photos.as_pil(images)),
                "torchvision, tensor": each(theirs, images),
            }
            times = race(calls | {"ours": lambda ours=ours, images=images: ours(images)})
            peer, work = fastest(times, list(calls)), f"{type(ours).__name__}, {size} px"
            yield Row(work, peer, times["ours"], times[peer], count, {32: 20, 224: 4}[size])


def mixers(folder):
    for size, count in BATCHES.items():
        images = photos.load(folder, count, size)
        for batch in images / 255, images:
            yield from _mixers(batch, size)


def _mixers(images, size):
    count, labels = len(images), torch.arange(len(images)) % 10
    scratch, keys = images.clone(), {"data_keys": ["input", "class"]}  # timm overwrites its input.
    methods = {
        "Mixup": (mw.Mixup, 1.6, v2.MixUp, (1.0, 0.0), kornia.augmentation.RandomMixUpV2(**keys)),
        "CutMix": (
            mw.CutMix,
            1.3,
            v2.CutMix,
            (0.0, 1.0),
            kornia.augmentation.RandomCutMixV2(use_correct_lambda=True, **keys),
        ),
    }
    kind = f"{size} px, {str(images.dtype).removeprefix('torch.')}"
    for name, (make, target, torchvision, alphas, other) in methods.items():
        transforms = {"ours": make(num_classes=10, per_sample=True)}
        if images.is_floating_point():  # Not all of the peers take bytes.
            transforms |= {"torchvision, one draw a batch": torchvision(num_classes=10), "kornia": other}
            transforms["timm"] = timm.data.Mixup(*alphas, mode="elem", num_classes=10)
        calls = {
            key: lambda t=t, key=key: t(scratch if key == "timm" else images, labels) for key, t in transforms.items()
        }
        times = race(calls | {"clone": images.clone})
        if size == 224:
            yield Row(f"{name}, {kind}", "`clone()`", times["ours"], times["clone"], count, target, cost=True)
        for peer in list(transforms)[1:]:
            yield Row(f"{name}, {kind}", peer, times["ours"], times[peer], count, 1)
    if size == 224:
        cutout = mw.Cutout()
        times = race({"ours": lambda: cutout(images), "clone": images.clone})
        yield Row(f"Cutout, {kind}", "`clone()`", times["ours"], times["clone"], count, 1.2, cost=True)


def successors(folder):
    for size, count in BATCHES.items():
        yield from _successors(photos.load(folder, count, size), size)


def _successors(images, size):
    count, floats, labels, augmix = len(images), images / 255, torch.arange(len(images)) % 10, mw.AugMix()
    for name, ours, plain, most in (
        ("PRIME", mw.PRIME(), plain_torch.prime, 3),
        ("PixMix", mw.PixMix(), lambda x: plain_torch.pixmix(x, floats), 1.5),
        ("Fourier noise", mw.FourierNoise(), plain_torch.fourier_noise, 0.5),
    ):
        times = race(
            {"ours": partial(ours, images), "AugMix": partial(augmix, images), "plain": partial(plain, floats)}
        )
        yield Row(f"{name}, {size} px", "our AugMix", times["ours"], times["AugMix"], count, most, cost=True)
        yield Row(f"{name}, {size} px", "batched torch", times["ours"], times["plain"], count)
    for each_own, words in (False, "one mask a batch"), (True, "one mask an image"):
        fmix, cutmix = (make(num_classes=10, per_sample=each_own) for make in (mw.FMix, mw.CutMix))
        calls = {"ours": fmix, "CutMix": cutmix, "plain": partial(plain_torch.fmix, masks=count if each_own else 1)}
        times = race({name: partial(call, floats, labels) for name, call in calls.items()})
        work = f"FMix, {size} px, float32, {words}"
        yield Row(work, "our CutMix", times["ours"], times["CutMix"], count, 3, cost=True)
        yield Row(work, "batched torch", times["ours"], times["plain"], count)


def corruptions(folder):
    import imagecorruptions

    cv2.setNumThreads(1)
    sets = [(name, severity) for name in imagecorruptions.get_corruption_names() for severity in range(1, 6)]
    for size, count, few in (32, 125, 4), (224, 16, 1):
        images = photos.load(folder, count, size)
        arrays = photos.as_arrays(images[:few])
        times = race(
            {
                "ours": lambda images=images: [mw.corrupt(images, name, severity=s) for name, s in sets],
                "theirs": lambda arrays=arrays: [
                    imagecorruptions.corrupt(x, s, name) for name, s in sets for x in arrays
                ],
            },
            repeats=5,
        )
        theirs = [seconds * count / few for seconds in times["theirs"]]
        work = f"Corruptions, mean of 15 × 5, {size} px"
        yield Row(work, "imagecorruptions-imaug", times["ours"], theirs, count * len(sets), {32: 10, 224: 5}[size])
