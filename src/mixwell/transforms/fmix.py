"""FMix (Harris et al. 2020): CutMix with a mask that is thresholded from a smooth random field."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from mixwell import checks, kernels
from mixwell.checks import Array
from mixwell.compiled import compiled
from mixwell.transforms.boxes import image_size
from mixwell.transforms.mixer import Mixer, draw_lam
from mixwell.transforms.plans import Plan, check_plan_type

_PIXELS_PER_CHUNK = 1 << 16  # Random fields are computed in chunks that fit in the CPU cache.
_MAX_MATRIX_SIZE = 1 << 20  # The waves of a long axis would fill a matrix of side × side, so an FFT sums them instead.


@dataclass(frozen=True, eq=False)
class MaskPlan(Plan):
    """The random choices of FMix for one batch.

    λ is computed from the masks and not stored, so the labels always agree with the pixels.

    Attributes:
        partners: The batch index of each sample's partner, int64 of shape `(N,)`.
        masks: bool of shape `(N, H, W)`, or `(1, H, W)` for one shared mask. It is true where a sample keeps its pixel,
            and false where it takes its partner's.
    """

    partners: Array
    masks: Array

    def __post_init__(self) -> None:
        self._freeze(partners=np.int64, masks=np.bool_)
        if self.masks.ndim != 3 or len(self.masks) not in (1, self.partners.size):
            raise ValueError(
                f"the plan's masks must have shape ({self.partners.size} or 1, H, W), got {self.masks.shape}"
            )

    @property
    def lam(self) -> Array:
        """The fraction of its pixels that each image keeps, float64 of shape `(N,)`."""
        return _kept_fractions(self.masks.reshape(len(self.masks), math.prod(self.masks.shape[1:])), self.partners)


@compiled
def _kept_fractions(masks: Array, partners: Array) -> Array:
    fractions, num_kept = np.empty(len(partners)), 0
    for n in range(len(partners)):
        if n < len(masks):  # Otherwise the one mask is shared.
            mask, num_kept = masks[n], 0
            for i in range(len(mask)):
                num_kept += mask[i]
        fractions[n] = 1 if partners[n] == n else num_kept / masks.shape[1]
    return fractions


def fmix(images: Tensor, plan: MaskPlan) -> Tensor:
    """Take each pixel from either the sample or its partner, according to the plan's masks.

    Args:
        images: Images, clips or masks of shape `(N, ..., H, W)`, of any dtype and range.
        plan: The partner and mask of each sample.

    Returns:
        The mixed batch, with the shape and dtype of the input.
    """
    check_plan_type(plan, MaskPlan)
    if not isinstance(images, Tensor) or images.ndim < 3 or images.shape[-2:] != plan.masks.shape[1:]:
        got = getattr(images, "shape", type(images))
        _, height, width = plan.masks.shape
        raise ValueError(f"this plan is for images of shape (N, ..., {height}, {width}), got {got}")
    image_size(tuple(images.shape))
    return kernels.select(images, plan.partners, plan.masks)


def _cycles(size: int, max_frequency: float) -> tuple[Array, Array]:
    """Return the number of cycles of each wave along an axis, for the cosines and for the sines."""
    cosine_cycles = np.arange(min(math.ceil(max_frequency * size), size // 2) + 1)
    return cosine_cycles, cosine_cycles[(cosine_cycles > 0) & (2 * cosine_cycles < size)]


@functools.lru_cache(maxsize=16)
def _amplitudes(height: int, width: int, decay: float) -> tuple[Array, float]:
    """Return the amplitude of each product of a vertical and a horizontal wave, and the highest frequency.

    Waves with these amplitudes times normal noise sum to a field with the distribution of FMix's inverse real FFT,
    except that it omits the frequencies that would move a mask's edge by less than about a tenth of a pixel.
    """
    side = max(height, width)
    max_frequency = (2 * side) ** (1 / (decay - 1)) / side if decay > 2 else 0.5  # In cycles per pixel.
    frequencies_y, frequencies_x = (np.concatenate(_cycles(size, max_frequency)) / size for size in (height, width))
    amplitudes = np.maximum(np.hypot(frequencies_y[:, None], frequencies_x) * side, 1) ** -decay
    # The inverse real FFT drops the imaginary parts of these columns.
    amplitudes[:, (frequencies_x == 0) | (frequencies_x == 0.5)] /= 2**0.5
    return amplitudes.astype(np.float32), max_frequency


@functools.lru_cache(maxsize=16)
def _wave_matrices(height: int, width: int, max_frequency: float) -> tuple[Array, Array]:
    """Return `(rows, columns)` such that rows @ coefficients @ columns is the sum of the waves."""

    def waves(size: int) -> Array:
        cosine_cycles, sine_cycles = _cycles(size, max_frequency)
        phases = 2 * np.pi * np.arange(size)[:, None]
        # A frequency that has a sine also stands for its negative, which doubles its variance.
        cosines = np.cos(phases * cosine_cycles / size) * np.where(np.isin(cosine_cycles, sine_cycles), 2**0.5, 1)
        return np.concatenate([cosines, np.sin(phases * sine_cycles / size) * 2**0.5], axis=1).astype(np.float32)

    return waves(height), np.ascontiguousarray(waves(width).T)


def _sum_waves_by_fft(coefficients: Array, size: int, max_frequency: float) -> Array:
    """Sum the waves along the last axis, as a product with their matrix would."""
    cosine_cycles, sine_cycles = _cycles(size, max_frequency)
    spectrum = coefficients[..., : len(cosine_cycles)].astype(np.complex128)
    spectrum[..., sine_cycles] -= 1j * coefficients[..., len(cosine_cycles) :]
    spectrum[..., sine_cycles] /= 2**0.5
    return np.fft.irfft(spectrum, size, norm="forward")


def _sum_waves(coefficients: Array, height: int, width: int, max_frequency: float) -> Array:
    """Return the `(N, H, W)` fields that have these coefficients. Matrix products are the faster way for images."""
    matrix_size = max(height * coefficients.shape[1], width * coefficients.shape[2])
    if matrix_size <= max(_MAX_MATRIX_SIZE, 4 * height * width):
        rows, columns = _wave_matrices(height, width, max_frequency)
        return rows @ (coefficients @ columns)
    summed_along_x = _sum_waves_by_fft(coefficients, width, max_frequency)
    return _sum_waves_by_fft(summed_along_x.swapaxes(1, 2), height, max_frequency).swapaxes(1, 2)


@compiled
def _count_dropped(lam: Array, draws: Array, area: int) -> Array:
    counts = np.empty(len(lam), np.int64)
    for n in range(len(lam)):
        counts[n] = area - (math.ceil(lam[n] * area) if draws[n] < 0.5 else math.floor(lam[n] * area))
    return counts


@compiled
def _keep_highest(fields: Array, ordered: Array, num_dropped: Array, masks: Array) -> None:
    for n in range(len(fields)):
        field, mask = fields[n], masks[n]
        threshold = ordered[n, num_dropped[n]] if num_dropped[n] < len(field) else np.float32(np.inf)
        for i in range(len(field)):
            mask[i] = field[i] >= threshold


def draw_masks(lam: Array, height: int, width: int, decay: float, rng: np.random.Generator) -> Array:
    """Draw FMix masks, each of which is true on the λ·H·W highest pixels of a random field.

    Args:
        lam: The fraction of pixels to keep, of shape `(N,)` in [0, 1]. Each count is rounded up or down at random.
        height: The height of the masks.
        width: The width of the masks.
        decay: The power by which the field's amplitude falls with frequency.
        rng: The source of randomness.

    Returns:
        A bool array of shape `(N, H, W)`.
    """
    amplitudes, max_frequency = _amplitudes(height, width, decay)
    area = height * width
    masks = np.empty((len(lam), height, width), bool)
    num_dropped = _count_dropped(lam, rng.random(len(lam)), area)
    coefficients = rng.standard_normal((len(lam), *amplitudes.shape), np.float32) * amplitudes
    chunk_size = max(_PIXELS_PER_CHUNK // area, 1)
    for start in range(0, len(lam), chunk_size):
        chunk = slice(start, start + chunk_size)
        fields = _sum_waves(coefficients[chunk], height, width, max_frequency)
        flat = fields.reshape(len(fields), area)
        ordered = np.sort(flat) if len(flat) > 1 else np.partition(flat, min(num_dropped[start], area - 1))
        _keep_highest(flat, ordered, num_dropped[chunk], masks[chunk].reshape(flat.shape))
    return masks


class FMix(Mixer[MaskPlan]):
    """Fill smooth random regions of each sample in a `(N, ..., H, W)` batch from another. Masks move with the pixels.

    Args:
        num_classes: The number of classes. Required for class indices, but not for `(N, K)` labels.
        alpha: A sample keeps a fraction λ ~ Beta(alpha, alpha) of its pixels. 0 turns mixing off.
        decay_power: How fast the spectrum of the random field falls, in [0, 10]. A larger value gives smoother regions.
        p: The probability of mixing, for the batch or, with `per_sample`, for each sample.
        per_sample: Whether to draw for each sample instead of once for the batch.
        partners: How samples are paired, "derangement", "permutation" or "pairs". See `Mixer`.
        label_smoothing: The fraction of each label that is spread over all classes, in [0, 1].
        multi_label: Whether the columns of `(N, K)` labels are independent. Smoothing then moves each towards 0.5, and
            NaN marks an unknown label. By default, a batch is smoothed so if a row sums to 0 or to more than 1.
        passthrough: The keys or positions of inputs to return unmixed, such as `["index"]`. See `Mixer`.
    """

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        alpha: float = 1.0,
        decay_power: float = 3.0,
        p: float = 1.0,
        per_sample: bool = False,
        partners: str = "derangement",
        label_smoothing: float = 0.0,
        multi_label: bool | None = None,
        passthrough: Sequence[str | int] = (),
    ) -> None:
        super().__init__(
            num_classes=num_classes,
            p=p,
            per_sample=per_sample,
            partners=partners,
            label_smoothing=label_smoothing,
            multi_label=multi_label,
            passthrough=passthrough,
        )
        self.alpha = checks.number("alpha", alpha, 0)
        self.decay_power = checks.number("decay_power", decay_power, 0, 10)

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> MaskPlan:
        height, width = image_size(shape)
        partners, draw_index, applied = self._draw_pairs(shape[0], rng)
        masks = draw_masks(draw_lam(self.alpha, applied, rng), height, width, self.decay_power, rng)
        if self.per_sample and self.partners == "pairs":
            masks = masks[draw_index]
        return MaskPlan._from_sampler(partners, masks)

    def mix_images(self, images: Tensor, plan: MaskPlan) -> Tensor:
        return fmix(images, plan)
