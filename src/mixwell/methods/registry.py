"""The one table of methods, and the way from a name, a transform or a callable to a `Method`."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from mixwell import checks
from mixwell.methods import parsing
from mixwell.methods.adversarial import Adversarial
from mixwell.methods.augmentation import Augmentation, Views
from mixwell.methods.auxiliary import Auxiliary
from mixwell.methods.base import Method
from mixwell.methods.combination import Combination
from mixwell.methods.erasing import Erasing
from mixwell.methods.manifold import ManifoldMixup
from mixwell.methods.mixing import Mixing
from mixwell.methods.noisymix import NoisyMix
from mixwell.transforms.augmax import AugMax
from mixwell.transforms.augmix import AugMix
from mixwell.transforms.cutmix import CutMix
from mixwell.transforms.cutout import Cutout
from mixwell.transforms.fmix import FMix
from mixwell.transforms.fourier import FourierNoise
from mixwell.transforms.mixer import Mixer
from mixwell.transforms.mixup import Mixup
from mixwell.transforms.pixmix import PixMix
from mixwell.transforms.prime import PRIME
from mixwell.transforms.randaugment import RandAugment, TrivialAugment
from mixwell.transforms.resizemix import ResizeMix
from mixwell.transforms.robust import Robust

Options = Mapping[str, Mapping[str, Any]]
"""Options for each method by name: `{"augmix": {"severity": 5}}`."""


class Row(NamedTuple):
    """A transform, the step that trains with it, and the options in which this method differs from their defaults."""

    transform: type[Any]
    step: Callable[..., Method]
    options: Mapping[str, Any] = {}


def _itself(method: Method) -> Method:
    return method


METHODS = {
    "mixup": Row(Mixup, Mixing),
    "cutout": Row(Cutout, Erasing),
    "cutmix": Row(CutMix, Mixing),
    "augmix": Row(AugMix, Views, {"consistency": 12}),
    "augmax": Row(AugMax, Adversarial),
    "augmix-nojs": Row(AugMix, Views),
    "robust": Row(Robust, Views),
    "augmax-released": Row(AugMax, Adversarial, {"stop": "batch", "hard_weight": 0}),
    "randaugment": Row(RandAugment, Augmentation),
    "trivialaugment": Row(TrivialAugment, Augmentation),
    "resizemix": Row(ResizeMix, Mixing),
    "fmix": Row(FMix, Mixing),
    "manifold-mixup": Row(ManifoldMixup, _itself),
    "prime": Row(PRIME, Augmentation),
    "pixmix": Row(PixMix, Augmentation),
    "afa": Row(FourierNoise, Auxiliary),
    "noisymix": Row(NoisyMix, _itself),
}
BASELINE = "none"
DEFAULT_METHODS = (BASELINE, "mixup", "cutout", "cutmix", "augmix", "augmax")
GROUPS = {
    "robustness": (BASELINE, "augmix", "augmax", "robust", "prime", "pixmix", "afa", "noisymix"),
    "mixing": (BASELINE, "mixup", "cutmix", "resizemix", "fmix", "manifold-mixup"),
    "all": (BASELINE, *METHODS),
}

_BY_TYPE = (*METHODS.values(), Row(Mixer, Mixing), Row(object, Augmentation))
"""A configured transform trains as the first row of its type does."""
_OBJECTIVES_OWN = {"num_classes", "label_smoothing", "regression", "mask_fill", "mean", "std", "resembles"}


def terms(text: str) -> list[parsing.Term]:
    """The methods in a name such as "trivialaugment+cutmix". There are none in the baseline's."""
    found = parsing.parse(text)
    for term in found:
        checks.choice("method", term.name, [BASELINE, *METHODS])
        if term.name == BASELINE and term.options:
            raise ValueError(f"the baseline has no options, got {term}")
    if len(set(map(str, found))) < len(found):
        raise ValueError(f"the method {text!r} names one part twice")
    return [term for term in found if term.name != BASELINE]


def canonical_name(text: str) -> str:
    """The one spelling of a name that settings and results use."""
    return "+".join(map(str, terms(text))) or BASELINE


def expand_groups(methods: Iterable[Any]) -> list[Any]:
    """With each group's name replaced by its methods."""
    return [
        own
        for item in methods
        for own in (GROUPS.get(item.strip().lower(), [item]) if isinstance(item, str) else [item])
    ]


def registered_names(method: Any) -> list[str]:
    """The rows that anything `build` takes refers to by name."""
    if isinstance(method, str):
        return [term.name for term in terms(method)]
    return [name for part in method for name in registered_names(part)] if isinstance(method, list | tuple) else []


def _keywords(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.kind == p.KEYWORD_ONLY and p.name not in _OBJECTIVES_OWN]


def _from_row(row: Row, options: Mapping[str, Any], transform: Any = None) -> Method:
    options = {**row.options, **options}
    of_the_step = {key: options.pop(key) for key in _keywords(row.step) if key in options}
    return row.step(row.transform(**options) if transform is None else transform, **of_the_step)


def _parts(method: Any, options: Options) -> list[Method]:
    if isinstance(method, str):
        parts = []
        for name, own in terms(method):
            given, row = {**options.get(name, {}), **own}, METHODS[name]
            for key in given:
                checks.choice(f"{name} option", key, _keywords(row.transform) + _keywords(row.step))
            parts.append(_from_row(row, given))
        return parts
    if isinstance(method, Method):
        return [method]
    if isinstance(method, Sequence) and not callable(method):
        return [part for item in method for part in _parts(item, options)]
    return [_from_row(next(row for row in _BY_TYPE if isinstance(method, row.transform)), {}, method)]


def build(method: Any, options: Options | None = None, **weights: float | None) -> Combination:
    """From a name, a transform, a callable on one image, a `Method`, or a list of those.

    `weights`, such as `consistency`, go to the part that makes the loss. What the caller gave is neither copied nor
    changed, so a setting that they change later takes effect.
    """
    for name in options or {}:
        checks.choice("method in options", name, METHODS)
    combination = Combination(_parts(method, options or {}))
    lead, given = combination.lead, {key: value for key, value in weights.items() if value is not None}
    for key, value in given.items():
        if key in _keywords(type(lead)) and not _among(lead, method):
            setattr(lead, key, checks.number(key, value, 0, 1 if key == "hard_weight" else math.inf))
        elif getattr(lead, key, 0 if key == "consistency" else None) != value:
            whose = "carries its own" if hasattr(lead, key) else "has no such setting"
            raise ValueError(f"{key} is a setting of a method's loss, and {combination} {whose}")
    return combination


def _among(part: Method, given: Any) -> bool:
    if isinstance(given, Combination):
        return any(part is own for own in given.parts)
    return any(_among(part, item) for item in given) if isinstance(given, list | tuple) else part is given
