"""The registry of named methods, and `build`, which turns a name, a transform or a callable into a `Method`."""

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
from mixwell.methods.hybrid_augment import HybridAugment
from mixwell.methods.manifold import ManifoldMixup
from mixwell.methods.maxup import MaxUp
from mixwell.methods.mixing import Mixing
from mixwell.methods.noisymix import NoisyMix
from mixwell.methods.regmixup import RegMixup
from mixwell.methods.snapmix import SnapMix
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


class RegistryEntry(NamedTuple):
    """How to build one named method.

    Attributes:
        transform: the class of its transform.
        step: a function from an instance of that class to the `Method` that trains with it.
        options: the arguments of `transform` and `step` in which this method differs from their defaults.
        short_run_options: milder arguments, for a run that is too short to overfit.
    """

    transform: type[Any]
    step: Callable[..., Method]
    options: Mapping[str, Any] = {}
    short_run_options: Mapping[str, Any] = {}


def _identity(method: Method) -> Method:
    """Return `method`. This is the `step` of a class that is already a `Method`."""
    return method


METHODS = {
    "mixup": RegistryEntry(Mixup, Mixing, short_run_options={"alpha": 0.2}),
    "cutout": RegistryEntry(Cutout, Erasing, short_run_options={"p": 0.25}),
    "cutmix": RegistryEntry(CutMix, Mixing, short_run_options={"p": 0.25}),
    "augmix": RegistryEntry(AugMix, Views, {"consistency": 12}),
    "augmax": RegistryEntry(AugMax, Adversarial),
    "augmix-nojs": RegistryEntry(AugMix, Views),
    "robust": RegistryEntry(Robust, Views),
    "augmax-released": RegistryEntry(AugMax, Adversarial, {"stop": "batch", "hard_weight": 0}),
    "randaugment": RegistryEntry(RandAugment, Augmentation),
    "trivialaugment": RegistryEntry(TrivialAugment, Augmentation),
    "resizemix": RegistryEntry(ResizeMix, Mixing),
    "fmix": RegistryEntry(FMix, Mixing),
    "manifold-mixup": RegistryEntry(ManifoldMixup, _identity),
    "prime": RegistryEntry(PRIME, Augmentation),
    "pixmix": RegistryEntry(PixMix, Augmentation),
    "afa": RegistryEntry(FourierNoise, Auxiliary),
    "noisymix": RegistryEntry(NoisyMix, _identity),
    "maxup": RegistryEntry(MaxUp, _identity),
    "regmixup": RegistryEntry(RegMixup, _identity),
    "snapmix": RegistryEntry(SnapMix, _identity),
    "hybrid-augment": RegistryEntry(HybridAugment, _identity),
}
BASELINE = "none"
MAIN_METHODS = (BASELINE, "mixup", "cutout", "cutmix", "augmix", "augmax")
DEFAULT_METHODS = (*MAIN_METHODS, "robust")
BEST_ON_CACHED_VIEWS = "maxup"
DEFAULT_ON_CACHED_VIEWS = (*DEFAULT_METHODS, BEST_ON_CACHED_VIEWS)
BEST_FOR_STUDENTS = "robust"
DEFAULT_FOR_STUDENTS = (BASELINE, "mixup", "cutmix", BEST_FOR_STUDENTS)
GROUPS = {
    "robustness": (BASELINE, "augmix", "augmax", "robust", "prime", "pixmix", "afa", "noisymix", "hybrid-augment"),
    "mixing": (BASELINE, "mixup", "cutmix", "resizemix", "fmix", "manifold-mixup", "regmixup", "snapmix"),
    "all": (BASELINE, *METHODS),
}

_ENTRIES_BY_TYPE = (*METHODS.values(), RegistryEntry(Mixer, Mixing), RegistryEntry(object, Augmentation))
"""A transform object is trained with the first of these specs whose class it is an instance of."""
_NOT_METHOD_OPTIONS = {
    "num_classes",
    "label_smoothing",
    "regression",
    "passthrough",
    "mask_fill",
    "mean",
    "std",
    "resembles",
}
"""Constructor arguments that cannot be options of a named method, mostly because `Objective` controls them."""


def terms(text: str) -> list[parsing.Term]:
    """Parse a specification, and check that it names registered methods.

    Args:
        text: a specification such as "trivialaugment+cutmix".

    Returns:
        One term for each method, in order. The baseline is left out, so "none" gives an empty list.
    """
    parsed = parsing.parse(text)
    for term in parsed:
        checks.choice("method", term.name, [BASELINE, *METHODS])
        if term.name == BASELINE and term.options:
            raise ValueError(f"the baseline has no options, got {term}")
    if len(set(map(str, parsed))) < len(parsed):
        raise ValueError(f"the method {text!r} includes the same part twice: remove one of them")
    return [term for term in parsed if term.name != BASELINE]


def canonical_name(text: str) -> str:
    """Return the canonical form of a specification, which settings and results store.

    Args:
        text: a specification such as "Mixup(p=.5, alpha=2.0)".

    Returns:
        The same specification with lower-case names, sorted options and no spaces: "mixup(alpha=2,p=0.5)".
    """
    return "+".join(map(str, terms(text))) or BASELINE


def expand_groups(methods: Iterable[Any]) -> list[Any]:
    """Replace each name of a group, such as "mixing", by the names of its methods.

    Args:
        methods: names of groups, and anything that `build` takes.

    Returns:
        The methods in order. Anything that is not the name of a group is kept as it is.
    """
    expanded: list[Any] = []
    for method in methods:
        if isinstance(method, str):
            expanded.extend(GROUPS.get(method.strip().lower(), [method]))
        else:
            expanded.append(method)
    return expanded


def registered_names(method: Any) -> list[str]:
    """Return the registered methods that `method` refers to by name.

    Args:
        method: anything that `build` takes.

    Returns:
        Keys of `METHODS`, in order. Transforms and other objects contribute none.
    """
    if isinstance(method, str):
        return [term.name for term in terms(method)]
    if isinstance(method, list | tuple):
        return [name for part in method for name in registered_names(part)]
    return []


def _option_names(constructor: Callable[..., Any]) -> list[str]:
    """Return the keyword-only arguments of `constructor` that can be set as options of a method."""
    parameters = inspect.signature(constructor).parameters.values()
    names = [parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY]
    return [name for name in names if name not in _NOT_METHOD_OPTIONS]


def _build_from_entry(entry: RegistryEntry, options: Mapping[str, Any], transform: Any = None) -> Method:
    """Build the method of `entry`, around `transform` if one is given. Options go to the step or to the transform."""
    options = {**entry.options, **options}
    step_options = {key: options.pop(key) for key in _option_names(entry.step) if key in options}
    if transform is None:
        transform = entry.transform(**options)
    return entry.step(transform, **step_options)


def _build_parts(method: Any, options: Options) -> list[Method]:
    """Return a flat list of methods from anything that `build` takes."""
    if isinstance(method, str):
        parts = []
        for name, inline_options in terms(method):
            entry = METHODS[name]
            method_options = {**options.get(name, {}), **inline_options}
            for key in method_options:
                checks.choice(f"{name} option", key, _option_names(entry.transform) + _option_names(entry.step))
            parts.append(_build_from_entry(entry, method_options))
        return parts
    if isinstance(method, Method):
        return [method]
    if isinstance(method, Sequence) and not callable(method):
        return [part for item in method for part in _build_parts(item, options)]
    entry = next(entry for entry in _ENTRIES_BY_TYPE if isinstance(method, entry.transform))
    return [_build_from_entry(entry, {}, method)]


def build(method: Any, options: Options | None = None, **weights: float | None) -> Combination:
    """Build the method that `Objective` runs.

    The caller's objects are neither copied nor modified, so later changes to their settings take effect.

    Args:
        method: a specification, a transform, a callable on one image, a `Method`, or a list of those.
        options: the arguments of methods that are given by name. Options inside the specification take precedence.
        **weights: loss weights, such as `consistency`, for the part that computes the loss. None keeps the default.

    Returns:
        A combination, even of a single method.
    """
    for name in options or {}:
        checks.choice("method in options", name, METHODS)
    combination = Combination(_build_parts(method, options or {}))
    lead = combination.lead
    for name, value in weights.items():
        if value is None:
            continue
        if name in _option_names(type(lead)) and not _was_passed_in(lead, method):
            setattr(lead, name, check_loss_weight(name, value))
            continue
        # A method without a consistency loss already behaves as consistency=0 asks.
        current_value = getattr(lead, name, 0 if name == "consistency" else None)
        if current_value != value:
            if hasattr(lead, name):
                reason = f"already has {name}={current_value}: change it on that method instead"
            else:
                reason = "has no such setting"
            raise ValueError(f"{name} is a setting of a method's loss. Got {name}={value}, but {combination} {reason}")
    return combination


def check_loss_weight(name: str, value: Any) -> float:
    """Check that a loss weight is in its range.

    Args:
        name: "hard_weight", which lies in [0, 1], or the name of a weight that is at least 0.
        value: the value to check.

    Returns:
        The value as a float.
    """
    return checks.number(name, value, 0, 1 if name == "hard_weight" else math.inf)


def _was_passed_in(part: Method, method: Any) -> bool:
    """Return whether `part` is one of the caller's objects in `method`, which must not be modified."""
    if isinstance(method, Combination):
        return any(part is member for member in method.parts)
    if isinstance(method, list | tuple):
        return any(_was_passed_in(part, item) for item in method)
    return part is method
