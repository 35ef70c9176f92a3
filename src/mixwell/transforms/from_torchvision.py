"""Find the mixwell transform that draws from the same distribution as one of torchvision's, v1 or v2.

Transforms are recognised by their exact class, since a subclass may do anything. torchvision is never imported.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from mixwell.checks import Array
from mixwell.kernels.program import Op
from mixwell.transforms.affine import RandomAffine, RandomRotation
from mixwell.transforms.arguments import interpolation_name
from mixwell.transforms.augmix import AugMix, AugMixPlan
from mixwell.transforms.base import Transform
from mixwell.transforms.blur import GaussianBlur
from mixwell.transforms.boxes import image_size
from mixwell.transforms.chains import chain_lengths, depth_range, draw_dirichlet, op_codes
from mixwell.transforms.color import ColorJitter, RandomGrayscale, RandomSolarize
from mixwell.transforms.crops import CenterCrop, RandomCrop, RandomResizedCrop
from mixwell.transforms.cutmix import CutMix
from mixwell.transforms.flips import RandomHorizontalFlip, RandomVerticalFlip
from mixwell.transforms.mixer import Mixer
from mixwell.transforms.mixup import Mixup
from mixwell.transforms.normalize import Normalize, ToDtype, ToImage, ToPureTensor, ToTensor
from mixwell.transforms.oneof import OneOf
from mixwell.transforms.randaugment import RandAugment, TrivialAugment, draw_from_table, magnitude_table
from mixwell.transforms.random_erasing import RandomErasing
from mixwell.transforms.resize import Resize

_AUGMIX_BINS = 10


def name_of(step: Any) -> str | None:
    """Return the class name of one of torchvision's own transforms, and None for anything else."""
    return type(step).__name__ if type(step).__module__.startswith("torchvision.transforms.") else None


def is_sequence(step: Any) -> bool:
    """Return whether this is torchvision's `Compose` or torch's `Sequential`."""
    return name_of(step) == "Compose" or type(step) is torch.nn.Sequential


def steps_of(container: Any) -> list[Any]:
    """Return the transforms in a container."""
    return list(getattr(container, "transforms", container))


def equivalent_of(step: Any) -> Transform[Any] | None:
    """Return the transform that stands in for `step`, or None if there is none for it or for its settings."""
    build = _BUILDERS.get(name_of(step) or "")
    try:
        return None if build is None else build(step)
    except (TypeError, ValueError):  # Such as bicubic rotation, or a fill for each type of input.
        return None


def sometimes(mixer: Any, p: float) -> Transform[Any]:
    """Return a mixer that is applied to a batch with probability `p`."""
    return OneOf([mixer], p=p)


def _with_same_arguments(cls: type[Transform[Any]], step: Any, **changed: Any) -> Transform[Any]:
    arguments = {name: getattr(step, name) for name in inspect.signature(cls).parameters} | changed
    if "fill" in arguments and arguments["fill"] is None:
        arguments["fill"] = 0
    return cls(**arguments)


def _is_v2(step: Any) -> bool:
    return ".v2." in type(step).__module__


def _random_crop(step: Any) -> Transform[Any]:
    padding = step.padding
    if _is_v2(step) and padding is not None:
        left, right, top, bottom = padding
        padding = left, top, right, bottom
    return _with_same_arguments(RandomCrop, step, padding=padding)


def _random_erasing(step: Any) -> Transform[Any]:
    return _with_same_arguments(RandomErasing, step, value="random" if step.value is None else step.value)


def _sampling(step: Any) -> dict[str, Any]:
    """Return a policy's fill and interpolation. torchvision's fill is in the images' units, and ours is in bytes."""
    fill = 0 if step.fill is None else step.fill
    if isinstance(fill, dict) or 0 < np.max(fill) <= 1:
        raise ValueError("this fill is not in bytes")
    return {"fill": fill, "interpolation": interpolation_name(step.interpolation)}


@functools.lru_cache(maxsize=64)
def _augmix_table(height: int, width: int) -> Array:
    table = magnitude_table(False, _AUGMIX_BINS, height, width).copy()
    table[Op.POSTERIZE] -= 4
    for op, side in (Op.TRANSLATE_X, width), (Op.TRANSLATE_Y, height):
        pixels = torch.linspace(0, side / 3, _AUGMIX_BINS, dtype=torch.float32, device="cpu")
        table[op] = pixels.trunc().numpy() * [[1], [-1]]
    return table


class TorchvisionAugMix(AugMix):
    """AugMix with torchvision's strengths, which come from ten fixed levels and centre the enhancements on 1."""

    def _draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> AugMixPlan:
        count, depths = shape[0], depth_range(self.depth)
        draws, table = rng.random((3, count, self.width, depths[1])), _augmix_table(*image_size(shape))
        ops, magnitudes = draw_from_table(
            draws, op_codes(tuple(self.ops)), table, 0, min(int(self.severity), _AUGMIX_BINS)
        )
        is_used = np.arange(depths[1]) < chain_lengths(rng.random((count, self.width)), *depths)[..., None]
        weights, m = draw_dirichlet(self.alpha, count, self.width, rng), rng.beta(self.alpha, self.alpha, count)
        return AugMixPlan._from_sampler(ops * is_used, magnitudes * is_used, weights, m)


def _augmix(step: Any) -> Transform[Any]:
    return TorchvisionAugMix(
        severity=step.severity,
        width=step.mixture_width,
        depth=step.chain_depth if step.chain_depth > 0 else (1, 3),
        alpha=step.alpha,
        all_ops=step.all_ops,
        **_sampling(step),
    )


def _mixer(cls: Callable[..., Mixer[Any]], step: Any) -> Transform[Any]:
    return cls(alpha=step.alpha, num_classes=step.num_classes)


def _random_choice(step: Any) -> Transform[Any]:
    choices: Sequence[Any] = [
        choice if isinstance(choice, Mixer) else equivalent_of(choice) for choice in step.transforms
    ]
    weights = step.p or [1] * len(choices)
    return OneOf(choices, weights=[weight / sum(weights) for weight in weights])


def _to_dtype(step: Any) -> Transform[Any] | None:
    return ToDtype(step.dtype) if getattr(step, "scale", True) else None


_BUILDERS: dict[str, Callable[[Any], Transform[Any] | None]] = {
    **{
        cls.__name__: functools.partial(_with_same_arguments, cls)
        for cls in (
            *(RandomResizedCrop, CenterCrop, Resize, RandomHorizontalFlip, RandomVerticalFlip),
            *(RandomRotation, RandomAffine, ColorJitter, RandomGrayscale, RandomSolarize, GaussianBlur, Normalize),
        )
    },
    "RandomCrop": _random_crop,
    "RandomErasing": _random_erasing,
    "RandAugment": lambda step: RandAugment(
        num_ops=step.num_ops, magnitude=step.magnitude, bins=step.num_magnitude_bins, **_sampling(step)
    ),
    "TrivialAugmentWide": lambda step: TrivialAugment(bins=step.num_magnitude_bins, **_sampling(step)),
    "AugMix": _augmix,
    "MixUp": functools.partial(_mixer, Mixup),
    "CutMix": functools.partial(_mixer, CutMix),
    "RandomChoice": _random_choice,
    "ToImage": lambda step: ToImage(),
    "PILToTensor": lambda step: ToPureTensor(),
    "ToPureTensor": lambda step: ToPureTensor(),
    "ToTensor": lambda step: ToTensor(),
    "ToDtype": _to_dtype,
    "ConvertImageDtype": _to_dtype,
}
