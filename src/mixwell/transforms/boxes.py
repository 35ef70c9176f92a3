"""Helpers for the transforms that cut boxes out of images, spectrograms and signals."""

import functools

_MAX_SIGNAL_CHANNELS = 4
MAX_UNCUT_SIDE = 2
"""A box reaches half its side from its centre, rounded down, so it never cuts so short a side."""


@functools.lru_cache(maxsize=256)
def image_size(shape: tuple[int, ...]) -> tuple[int, int]:
    """Return the (H, W) of a `(N, ..., H, W)` batch shape."""
    if len(shape) < 3 or 0 in shape[1:]:
        raise ValueError(f"images must have shape (N, ..., H, W), got {shape}")
    if len(shape) > 3 and shape[-1] <= 4 < min(shape[-3:-1]):  # Small feature maps, such as (N, 512, 4, 4), pass.
        raise ValueError(
            f"image tensors must have shape (N, ..., C, H, W), got {shape}. "
            "If the channels are last, permute them to come before H and W."
        )
    return int(shape[-2]), int(shape[-1])


@functools.lru_cache(maxsize=256)
def channel_axis(size: tuple[int, int]) -> int:
    """Tell signals, such as `(N, 1, T)` or `(N, 3, T)`, from images. A box on a signal is a span along T.

    Args:
        size: The (H, W) of the batch.

    Returns:
        0 or 1 for the side that is so short that it can only be channels, or -1 for an image. A feature map of 4 × 6 is
            an image.
    """
    short_side, long_side = sorted(size)
    if short_side <= MAX_UNCUT_SIDE:
        is_signal = long_side > MAX_UNCUT_SIDE
    else:
        is_signal = short_side <= _MAX_SIGNAL_CHANNELS and long_side > 4 * short_side
    return size.index(short_side) if is_signal else -1
