"""Mixup, Cutout, CutMix, AugMix, AugMax and their successors for PyTorch."""

import importlib
from typing import TYPE_CHECKING, Any

from mixwell import functional
from mixwell.kernels import use_backend
from mixwell.methods.augmentation import Augmentation
from mixwell.methods.base import Batch, CachedBatch, Method, Stage
from mixwell.methods.hybrid_augment import HybridAugment
from mixwell.methods.manifold import ManifoldMixup
from mixwell.methods.maxup import MaxUp
from mixwell.methods.noisymix import NoisyMix
from mixwell.methods.objective import Objective
from mixwell.methods.regmixup import RegMixup
from mixwell.methods.snapmix import SnapMix
from mixwell.methods.step import Step
from mixwell.methods.teacher import Teacher
from mixwell.nn.distillation import distillation_loss
from mixwell.nn.dual_norm import auxiliary, dual_norm, single_norm
from mixwell.nn.losses import js_divergence
from mixwell.transforms.affine import RandomAffine, RandomRotation
from mixwell.transforms.augmax import AugMax
from mixwell.transforms.augmix import AugMix
from mixwell.transforms.blur import GaussianBlur
from mixwell.transforms.color import ColorJitter, RandomGrayscale, RandomSolarize
from mixwell.transforms.compose import Compose, MultiView, RandomApply
from mixwell.transforms.crops import CenterCrop, RandomCrop, RandomResizedCrop
from mixwell.transforms.cutmix import CutMix
from mixwell.transforms.cutout import Cutout
from mixwell.transforms.flips import RandomHorizontalFlip, RandomVerticalFlip
from mixwell.transforms.fmix import FMix
from mixwell.transforms.fourier import FourierNoise
from mixwell.transforms.mixup import Mixup
from mixwell.transforms.normalize import Normalize
from mixwell.transforms.oneof import OneOf
from mixwell.transforms.pixmix import PixMix
from mixwell.transforms.prime import PRIME
from mixwell.transforms.randaugment import RandAugment, TrivialAugment
from mixwell.transforms.random_erasing import RandomErasing
from mixwell.transforms.resize import Resize
from mixwell.transforms.resizemix import ResizeMix
from mixwell.transforms.robust import Robust

if TYPE_CHECKING:
    from mixwell.data.decode import read_image
    from mixwell.data.loader import Loader
    from mixwell.evaluation.calibration import calibration, fit_temperature
    from mixwell.evaluation.corruptions import corrupt
    from mixwell.experiments.check import check
    from mixwell.experiments.compare import compare
    from mixwell.experiments.evaluate import evaluate
    from mixwell.experiments.export import export
    from mixwell.experiments.preview import preview
    from mixwell.experiments.rebuild import rebuild_report
    from mixwell.experiments.train import train
    from mixwell.models.explain import explain
    from mixwell.models.lookup import load
    from mixwell.models.predict import predict
    from mixwell.training.callbacks import Callback
    from mixwell.training.loggers import MLflow, TensorBoard, WandB

__version__ = "0.1.0"

__all__ = [
    "PRIME",
    "AugMax",
    "AugMix",
    "Augmentation",
    "Batch",
    "CachedBatch",
    "Callback",
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "CutMix",
    "Cutout",
    "FMix",
    "FourierNoise",
    "GaussianBlur",
    "HybridAugment",
    "Loader",
    "MLflow",
    "ManifoldMixup",
    "MaxUp",
    "Method",
    "Mixup",
    "MultiView",
    "NoisyMix",
    "Normalize",
    "Objective",
    "OneOf",
    "PixMix",
    "RandAugment",
    "RandomAffine",
    "RandomApply",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSolarize",
    "RandomVerticalFlip",
    "RegMixup",
    "Resize",
    "ResizeMix",
    "Robust",
    "SnapMix",
    "Stage",
    "Step",
    "Teacher",
    "TensorBoard",
    "TrivialAugment",
    "WandB",
    "auxiliary",
    "calibration",
    "check",
    "compare",
    "corrupt",
    "distillation_loss",
    "dual_norm",
    "evaluate",
    "explain",
    "export",
    "fit_temperature",
    "functional",
    "js_divergence",
    "load",
    "predict",
    "preview",
    "read_image",
    "rebuild_report",
    "single_norm",
    "train",
    "use_backend",
]

# These bring in Pillow, SciPy, timm and more, so they load on first use.
_LAZY = {
    "Loader": "data.loader",
    "read_image": "data.decode",
    "calibration": "evaluation.calibration",
    "fit_temperature": "evaluation.calibration",
    "corrupt": "evaluation.corruptions",
    "evaluate": "experiments.evaluate",
    "load": "models.lookup",
    "compare": "experiments.compare",
    "rebuild_report": "experiments.rebuild",
    "export": "experiments.export",
    "predict": "models.predict",
    "explain": "models.explain",
    "check": "experiments.check",
    "preview": "experiments.preview",
    "MLflow": "training.loggers.mlflow",
    "WandB": "training.loggers.wandb",
    "train": "experiments.train",
    "Callback": "training.callbacks",
    "TensorBoard": "training.loggers.tensorboard",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module 'mixwell' has no attribute {name!r}")
        return getattr(importlib.import_module(f"mixwell.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__
