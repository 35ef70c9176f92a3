"""The functional API: plans, which record random choices, and the deterministic functions that apply them."""

from mixwell.kernels.program import Op
from mixwell.transforms.affine import AffinePlan
from mixwell.transforms.augmax import AugMaxPlan, augmax_chains, augmax_mix
from mixwell.transforms.augmix import AugMixPlan, augmix
from mixwell.transforms.blur import BlurPlan
from mixwell.transforms.chains import ChainPlan, apply_chain, apply_op
from mixwell.transforms.color import ColorJitterPlan
from mixwell.transforms.compose import ComposePlan, RandomApplyPlan
from mixwell.transforms.crops import CropPlan
from mixwell.transforms.cutmix import BoxPlan, cutmix
from mixwell.transforms.cutout import CutoutPlan, cutout
from mixwell.transforms.fmix import MaskPlan, fmix
from mixwell.transforms.fourier import FourierPlan, fourier_noise
from mixwell.transforms.mixer import mix_targets
from mixwell.transforms.mixup import MixupPlan, mixup
from mixwell.transforms.oneof import OneOfPlan
from mixwell.transforms.pixmix import PixMixPlan, pixmix
from mixwell.transforms.plans import AppliedPlan
from mixwell.transforms.prime import PrimePlan, prime
from mixwell.transforms.random_erasing import ErasingPlan
from mixwell.transforms.resizemix import resizemix
from mixwell.transforms.robust import RobustPlan

__all__ = [
    "AffinePlan",
    "AppliedPlan",
    "AugMaxPlan",
    "AugMixPlan",
    "BlurPlan",
    "BoxPlan",
    "ChainPlan",
    "ColorJitterPlan",
    "ComposePlan",
    "CropPlan",
    "CutoutPlan",
    "ErasingPlan",
    "FourierPlan",
    "MaskPlan",
    "MixupPlan",
    "OneOfPlan",
    "Op",
    "PixMixPlan",
    "PrimePlan",
    "RandomApplyPlan",
    "RobustPlan",
    "apply_chain",
    "apply_op",
    "augmax_chains",
    "augmax_mix",
    "augmix",
    "cutmix",
    "cutout",
    "fmix",
    "fourier_noise",
    "mix_targets",
    "mixup",
    "pixmix",
    "prime",
    "resizemix",
]
