"""The deterministic half of every method: plans, and the functions that apply them."""

from mixwell.augment.augmax import AugMaxPlan, augmax_chains, augmax_mix
from mixwell.augment.augmix import AugMixPlan, augmix
from mixwell.augment.chains import ChainPlan, apply_chain, apply_op
from mixwell.augment.cutmix import BoxPlan, cutmix
from mixwell.augment.cutout import CutoutPlan, cutout
from mixwell.augment.mixer import mix_targets
from mixwell.augment.mixup import MixupPlan, mixup
from mixwell.augment.oneof import OneOfPlan
from mixwell.augment.resizemix import resizemix
from mixwell.kernels.program import Op

__all__ = [
    "AugMaxPlan",
    "AugMixPlan",
    "BoxPlan",
    "ChainPlan",
    "CutoutPlan",
    "MixupPlan",
    "OneOfPlan",
    "Op",
    "apply_chain",
    "apply_op",
    "augmax_chains",
    "augmax_mix",
    "augmix",
    "cutmix",
    "cutout",
    "mix_targets",
    "mixup",
    "resizemix",
]
