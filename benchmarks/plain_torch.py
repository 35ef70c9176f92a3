"""PRIME, PixMix, Fourier noise and FMix as one would first write them: batched torch on floats in [0, 1].

Each image has its own draws, as in mixwell. PixMix takes its operations from mixwell's torch back end.
"""

import math

import torch
from torch.distributions import Beta, Dirichlet
from torch.nn import functional

import mixwell as mw
from mixwell.transforms.augmix import ALL_OPS


def _sines(points, cutoff):
    return torch.sin(math.pi * torch.linspace(0, 1, points)[:, None] * torch.arange(1, cutoff + 1))


def _warp(x, most):
    count, _, n, _ = x.shape
    k = (2 + Beta(0.5, 0.5).sample((count,)) * (torch.randint(3, most + 1, (count,)) - 1)).floor()
    least = 1 / (math.pi * n * n * k.log())
    temperature = least + Beta(0.5, 0.5).sample((count,)) * (4 / (math.pi**3 * k**2 * k.log()) - least).clamp(min=0)
    i = torch.arange(1.0, k.max() + 1)
    radius, sines = torch.hypot(i[:, None], i), _sines(n, len(i))
    coefficients = torch.randn(count, 2, len(i), len(i)) * (radius < k.view(-1, 1, 1, 1) + 0.5) / radius
    shifts = sines @ coefficients @ sines.T * (temperature.sqrt() * 2 * n / (n - 1)).view(-1, 1, 1, 1)
    grid = functional.affine_grid(torch.eye(2, 3)[None], (1, 1, n, n), align_corners=True)
    return functional.grid_sample(x, grid - shifts.permute(0, 2, 3, 1), padding_mode="border", align_corners=True)


def _color(x, most, band, variance):
    """Through a table of 256 values for each channel, which is far cheaper than a sum of sines at each pixel."""
    last, k = torch.randint(1, most + 1, (len(x), 1, 1)), torch.arange(1, most + 1)
    first = 1 + (torch.rand(last.shape) * last).floor() * (band < most)
    coefficients = torch.randn(len(x), 3, most) * (torch.rand(len(x), 1, 1) * variance).sqrt()
    tables = (coefficients * ((k >= first) & (k < first + band) & (k <= last))) @ _sines(256, most).T
    return (x + tables.gather(2, (x * 255).round().long().flatten(2)).view_as(x)).clamp(0, 1)


def _filter(x):
    taps = torch.randn(len(x), 1, 3, 3) * 4 * torch.rand(len(x), 1, 1, 1)
    taps[..., 1, 1] += 1
    return functional.conv2d(x.transpose(0, 1), taps, padding=1, groups=len(x)).transpose(0, 1).clamp(0, 1)


def prime(x):
    most, band, variance = (100, 100, 0.01) if x.shape[-1] <= 64 else (500, 20, 0.05)
    ops = (lambda x: _warp(x, most), lambda x: _color(x, most, band, variance), _filter)
    chains, depths = x.repeat(3, 1, 1, 1), torch.randint(1, 4, (3 * len(x),))
    for depth in range(3):
        picks = torch.randint(3, depths.shape).where(depths > depth, -1)
        for number, op in enumerate(ops):
            if (chosen := picks == number).any():
                chains[chosen] = op(chains[chosen])
    weights = Dirichlet(torch.ones(3)).sample((len(x),)).T.reshape(3, -1, 1, 1, 1)
    return x.lerp((chains.view(3, *x.shape) * weights).sum(0), torch.rand(len(x), 1, 1, 1))


def pixmix(x, pictures):
    beta, severity = (3.0, 3) if x.shape[-1] <= 64 else (4.0, 1)
    augmix = mw.AugMix(width=1, depth=1, severity=severity, ops=ALL_OPS)

    def or_augmented(images, own):
        chosen = torch.rand(len(images)) < 0.5
        with mw.use_backend("torch"):
            images[chosen] = augmix(own[chosen])
        return images

    mixed, picture = or_augmented(x.clone(), x), pictures[torch.randint(len(pictures), (len(x),))]
    counts = torch.randint(5, (len(x),))
    for blend in range(4):
        used = counts > blend
        p, q = mixed[used], or_augmented(picture[used], x[used])
        a, b = Beta(beta, 1.0).sample((len(p), 1, 1, 1)), Beta(1.0, beta).sample((len(p), 1, 1, 1))
        outward, adds = torch.rand(2, len(p), 1, 1, 1) < 0.5
        a, b = torch.where(outward, 2 - a, a), torch.where(outward, -b, b)
        added, multiplied = a * (2 * p - 1) + b * (2 * q - 1) + 1, (2 * p) ** a * (2 * q).clamp(min=1e-37) ** b
        mixed[used] = (torch.where(adds, added, multiplied) / 2).clamp(0, 1)
    return mixed


def fourier_noise(x):
    size, n = (*x.shape[:2], 1, 1), x.shape[-1]
    k, angle, u = torch.randint(1, n + 1, size), -math.pi * torch.rand(size), torch.linspace(-n / 2, n / 2, n)
    wave = torch.sin(2 * math.pi * k / n * (u[:, None] * angle.cos() + u * angle.sin()) - math.pi / 4)
    strength = torch.empty(size).exponential_(0.1) * n / 32
    return (x + strength * wave / wave.norm(dim=(2, 3), keepdim=True)).clamp(0, 1)


def fmix(x, labels, masks):
    """With one mask for the batch, or one for each image."""
    n = x.shape[-1]
    frequency = torch.hypot(torch.fft.fftfreq(n)[:, None], torch.fft.rfftfreq(n)).clamp(min=1 / n)
    fields = torch.fft.irfft2(torch.randn(masks, *frequency.shape, dtype=torch.cfloat) / frequency**3).flatten(1)
    lam, partners = torch.rand(masks, 1), torch.randperm(len(x))
    kept = fields >= fields.sort().values.gather(1, ((1 - lam) * (n * n - 1)).long())
    targets = functional.one_hot(labels, 10).float()
    return torch.where(kept.view(-1, 1, n, n), x, x[partners]), targets[partners].lerp(targets, lam)
