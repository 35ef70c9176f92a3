"""HybridAugment++ (Yucel et al. 2023): swap frequency bands and Fourier amplitudes between images."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from mixwell import checks
from mixwell.methods.base import Batch, Method, Stage
from mixwell.pixels import normalise, round_to_uint8, to_device
from mixwell.rng import draw_rng
from mixwell.transforms.augmix import DEFAULT_OPS, draw_chains
from mixwell.transforms.chains import ChainPlan, apply_chain

_BLUR_STD = 0.5
_AMPLITUDE_SWAP_PROBABILITY = 0.6


def low_band(images: Tensor) -> Tensor:
    """Blur `(N, C, H, W)` floats with a 3×3 Gaussian. The high band is the rest of the image."""
    neighbour = math.exp(-1 / (2 * _BLUR_STD**2))
    neighbours_share = 2 * neighbour / (1 + 2 * neighbour)
    padded = pad(images, (1, 1, 1, 1), mode="reflect")
    across = padded[..., 1:-1].lerp((padded[..., :-2] + padded[..., 2:]) / 2, neighbours_share)
    return across[..., 1:-1, :].lerp((across[..., :-2, :] + across[..., 2:, :]) / 2, neighbours_share)


def with_amplitude(images: Tensor, others: Tensor) -> Tensor:
    """Give `(N, C, H, W)` floats the Fourier amplitudes of `others`, over channels, height and width together."""
    spectrum, other_spectrum = (torch.fft.rfftn(batch, dim=(1, 2, 3)) for batch in (images, others))
    phase = torch.where(spectrum == 0, 1, spectrum.sgn())
    return torch.fft.irfftn(phase * other_spectrum.abs(), images.shape[1:], dim=(1, 2, 3))


def _change_some(
    images: Tensor, probability: float, rng: np.random.Generator, change: Callable[[Tensor], Tensor]
) -> Tensor:
    """Choose each image with a probability, and replace those by `change(their indices)`."""
    chosen = np.flatnonzero(rng.random(len(images)) < probability)
    if not len(chosen):
        return images
    rows = to_device(chosen, images.device)
    return images.index_copy(0, rows, change(rows))


class HybridAugment(Method):
    """Train on two views whose labels stay the same, with the sum of their losses.

    The *single* view joins the low and the high frequencies of two augmented copies of an image. The *paired* view
    takes that, and its high frequencies and Fourier amplitudes from other images of the batch.

    Args:
        severity: the highest level of the AugMix operations that make the copies, out of 10.
        paired: the probability that an image's second view differs from its first.
    """

    stage = Stage.VIEWS
    cost = 2

    def __init__(self, *, severity: float = 3, paired: float = 0.6) -> None:
        self.severity = checks.number("severity", severity, 0.1, 10)
        self.paired = checks.number("paired", paired, 0, 1)

    @property
    def resembles(self) -> Mapping[str, Sequence[str]]:  # type: ignore[override]
        blurs = ("defocus_blur", "glass_blur", "motion_blur", "zoom_blur", "gaussian_blur")
        return {"swapped frequency bands": (*blurs, "gaussian_noise", "shot_noise", "impulse_noise", "speckle_noise")}

    def views(self, batch: Batch) -> Batch:
        """Return the batch with the single and the paired view, in the dtype of its images."""
        images, rng = batch.only_view, draw_rng(batch.generator)
        single = self._single(normalise(images).float(), rng)
        views = [single, self._paired(single, rng)]
        if images.dtype == torch.uint8:  # Normalisation would check the range of floats, which waits for the device.
            return batch.replace(views=[round_to_uint8(view) for view in views])
        return batch.replace(views=[view.to(images.dtype) for view in views])

    def _single(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        def join_bands(first: Tensor, second: Tensor) -> Tensor:
            return self._join_copies(low_band(first), rng, with_amplitude) + second - low_band(second)

        return self._join_copies(images, rng, join_bands)

    def _join_copies(
        self, images: Tensor, rng: np.random.Generator, join: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        """Apply one operation. Half of the images are then joined with a copy that has had another, in either order."""
        once = self._apply_operation(images, rng)

        def join_with_copy(rows: Tensor) -> Tensor:
            first = once[rows]
            second = self._apply_operation(first, rng)
            is_swapped = to_device(rng.random((len(rows), 1, 1, 1)) < 0.5, images.device)
            return join(torch.where(is_swapped, second, first), torch.where(is_swapped, first, second)).clamp(0, 1)

        return _change_some(once, 0.5, rng, join_with_copy)

    def _apply_operation(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        draws, lengths = rng.random((2, len(images), 1, 1)), np.ones((len(images), 1), np.int64)
        plan = ChainPlan(*draw_chains(tuple(DEFAULT_OPS), tuple(images.shape), self.severity, draws, lengths))
        return apply_chain(round_to_uint8(images), plan) / 255

    def _paired(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        low = low_band(images)
        high = images - low

        def others(rows: Tensor) -> Tensor:
            shifts = rng.integers(1, max(len(images), 2), len(rows))
            return (rows + to_device(shifts, images.device)) % len(images)

        def join_with_others(rows: Tensor) -> Tensor:
            swapped = _change_some(
                low[rows],
                _AMPLITUDE_SWAP_PROBABILITY,
                rng,
                lambda chosen: with_amplitude(low[rows[chosen]], low[others(rows[chosen])]),
            )
            return (swapped + high[others(rows)]).clamp(0, 1)

        return _change_some(images, self.paired, rng, join_with_others)

    def loss(self, logits: list[Tensor], batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the loss, and its terms "classification" and "paired"."""
        single_loss, paired_loss = (batch.criterion(view, batch.targets) for view in logits)
        return single_loss + paired_loss, {"classification": single_loss, "paired": paired_loss}

    def cached_views(self) -> Sequence[Method]:
        """Return the paired view, which is sometimes the single one."""
        return [_PairedView(self)]

    def __repr__(self) -> str:
        return f"HybridAugment(severity={self.severity!r}, paired={self.paired!r})"


class _PairedView(Method):
    """The second view of a `HybridAugment` alone."""

    stage = Stage.VIEWS

    def __init__(self, method: HybridAugment) -> None:
        self.method = method

    def views(self, batch: Batch) -> Batch:
        """Return the batch with that view."""
        return batch.replace(views=self.method.views(batch).views[1:])

    def __repr__(self) -> str:
        return f"the paired view of {self.method}"
