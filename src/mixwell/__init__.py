"""Mixup, Cutout, CutMix, AugMix and AugMax for PyTorch."""

import importlib
from typing import TYPE_CHECKING, Any

from mixwell import functional
from mixwell.augment.augmax import AugMax
from mixwell.augment.augmix import AugMix
from mixwell.augment.branches import auxiliary
from mixwell.augment.cutmix import CutMix
from mixwell.augment.cutout import Cutout
from mixwell.augment.mixup import Mixup
from mixwell.augment.oneof import OneOf
from mixwell.augment.randaugment import RandAugment, TrivialAugment
from mixwell.augment.resizemix import ResizeMix
from mixwell.kernels import use_backend
from mixwell.objective.losses import js_divergence
from mixwell.objective.norms import dual_norm, single_norm
from mixwell.objective.objective import Objective, Step

if TYPE_CHECKING:
    from mixwell.comparison import compare
    from mixwell.data.images import read_image
    from mixwell.measure.calibration import calibration, fit_temperature
    from mixwell.measure.corruptions import corrupt
    from mixwell.measure.evaluate import evaluate
    from mixwell.training.classifier import load
    from mixwell.training.export import export
    from mixwell.training.predict import predict
    from mixwell.training.run import train

__version__ = "0.1.0"

__all__ = [
    "AugMax",
    "AugMix",
    "CutMix",
    "Cutout",
    "Mixup",
    "Objective",
    "OneOf",
    "RandAugment",
    "ResizeMix",
    "Step",
    "TrivialAugment",
    "auxiliary",
    "calibration",
    "compare",
    "corrupt",
    "dual_norm",
    "evaluate",
    "export",
    "fit_temperature",
    "functional",
    "js_divergence",
    "load",
    "predict",
    "read_image",
    "single_norm",
    "train",
    "use_backend",
]

# These bring in Pillow, SciPy, timm and more, so they load on first use.
_LAZY = {
    "read_image": "data.images",
    "calibration": "measure.calibration",
    "fit_temperature": "measure.calibration",
    "corrupt": "measure.corruptions",
    "evaluate": "measure.evaluate",
    "load": "training.classifier",
    "compare": "comparison",
    "export": "training.export",
    "predict": "training.predict",
    "train": "training.run",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module 'mixwell' has no attribute {name!r}")
        return getattr(importlib.import_module(f"mixwell.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__
