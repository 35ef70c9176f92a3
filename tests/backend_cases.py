"""The test cases that all back ends share. Run as a script, it checks the named back end against torch."""

import sys

import numpy as np
import torch
from helpers import SAMPLE_IMAGES, noise, seeded

import mixwell as mw
from mixwell import compiled
from mixwell.functional import augmax_chains, augmax_mix

TRANSFORMS = [
    mw.AugMix(severity=10, all_ops=True, fill=9),
    mw.AugMix(width=2, depth=(1, 4), mean=0.4, std=0.3),
    mw.TrivialAugment(fill=200),
    mw.RandAugment(magnitude=30, interpolation="bilinear", mean=0.5, std=0.25),
    mw.PRIME(),
    mw.PixMix(pictures=SAMPLE_IMAGES, mean=0.5, std=0.2),
    mw.FourierNoise(strength=20),
]
PIPELINES = [
    mw.Compose([mw.RandomVerticalFlip(), mw.RandomResizedCrop((21, 70)), mw.RandomHorizontalFlip()]),
    mw.Compose([mw.Resize(9, "bicubic", max_size=90), mw.RandomCrop((12, 19), 2, True, padding_mode="reflect")]),
    mw.Compose([mw.RandomCrop(24, 3, True, fill=1), mw.RandomHorizontalFlip(), mw.Resize(17, "nearest")]),
    mw.Compose(
        [mw.ColorJitter(0.8, 0.8, 0.8, 0.5), mw.RandomGrayscale(0.3), mw.RandomApply([mw.GaussianBlur((9, 3))])]
    ),
    mw.Compose(
        [mw.RandomAffine(90, (0.2, 0.2), (0.5, 2), 20, "bilinear"), mw.Normalize(0.5, 0.25), mw.RandomErasing()]
    ),
    mw.Compose(
        [mw.RandomRotation(180), mw.RandomSolarize(1), mw.RandomApply([mw.AugMix(), mw.RandomErasing(value="random")])]
    ),
]
SHAPES = [(9, 3, 20, 30), (3, 1, 41, 28), (3, 4, 9, 33), (3, 3, 1, 1), (2, 2, 17, 1)]


def assert_same_bytes(name, transform, images, seed=0):
    outputs = []
    for backend, batch in (name, images), ("torch", images.cpu()):
        with mw.use_backend(backend):
            outputs.append(transform(batch, generator=seeded(seed)))
    assert torch.equal(outputs[0].cpu(), outputs[1]), (transform, images.shape)
    assert outputs[0].device == images.device


def check_backend(name, device, shapes=SHAPES):
    for shape_index, shape in enumerate(shapes):
        images = noise(*shape, low=15, high=240).to(device)
        for transform_index, transform in enumerate(TRANSFORMS):
            layout = torch.channels_last if (shape_index + transform_index) % 2 else torch.contiguous_format
            assert_same_bytes(name, transform, images.contiguous(memory_format=layout), seed=shape_index)

    for pipeline in PIPELINES[:1] if name == "numba" else PIPELINES[-2:]:
        assert_same_bytes(name, pipeline, noise(3, 3, 12, 75).to(device))

    images, results = noise(3, 3, 35, 33), []
    plan = mw.AugMax().draw(images.shape, generator=seeded())
    grad_output = torch.randn(images.shape, generator=seeded())
    for backend, target_device in (name, device), ("torch", "cpu"):
        m, q = torch.tensor(plan.m, requires_grad=True), torch.tensor(plan.q, requires_grad=True)
        with mw.use_backend(backend):
            chains = augmax_chains(images.to(target_device), plan)
            out = augmax_mix(chains, m, q, mean=(0.4, 0.5, 0.6), std=(0.2, 0.3, 0.4)).cpu()
        results.append((out, torch.autograd.grad(out, (m, q), grad_output)))
    assert torch.equal(results[0][0], results[1][0])
    torch.testing.assert_close(results[0][1], results[1][1], rtol=1e-3, atol=1e-3)


if __name__ == "__main__":
    # The samplers run as plain Python here. That saves compiling them for another CPU, and checks their indices.
    compiled._Compiled.__call__ = lambda self, *arguments: self._function(*arguments)
    np.seterr(over="ignore")
    if sys.argv[1] == "filter":
        assert_same_bytes("numba", mw.Resize((70, 21), "bicubic"), noise(2, 3, 20, 75))
    elif sys.argv[1] == "triton":  # The interpreter is slow, and the check at first use runs every operation.
        check_backend("triton", "cpu", [(2, 3, 20, 30), (2, 1, 17, 1), (2, 4, 9, 33), (1, 3, 1, 1)])
    else:
        check_backend(sys.argv[1], "cpu")
    print("same")
