"""Named recipes, each a set of settings. docs/recipes.md gives the papers' figures, and where their code differs."""

from typing import Any

# The papers train on every training image, flipped and cropped, in float32, with no warm-up.
_PAPER = {
    "optimizer": "sgd",
    "lr": 0.1,
    "warmup": 0.0,
    "val_fraction": 0.0,
    "precision": "fp32",
    "pretrained": False,
    "balance": False,
    "keep_leaks": True,
    "flip": True,
    "crop": True,
}
_HALF = {"mean": [0.5] * 3, "std": [0.5] * 3}

RECIPES: dict[str, dict[str, Any]] = {
    "mixup": _PAPER
    | {
        "method": "mixup",
        "model": "preact-resnet-18",
        "epochs": 200,
        "batch_size": 128,
        "weight_decay": 1e-4,
        "nesterov": False,
        "schedule": "step",
        "milestones": [100 / 200, 150 / 200],
        "gamma": 0.1,
        "options": {"mixup": {"alpha": 1.0, "partners": "permutation"}},
    },
    "cutout": _PAPER
    | {
        "method": "cutout",
        "model": "resnet-18",
        "epochs": 200,
        "batch_size": 128,
        "weight_decay": 5e-4,
        "schedule": "step",
        "milestones": [60 / 200, 120 / 200, 160 / 200],
        "gamma": 0.2,
        "options": {"cutout": {"size": 16}},
    },
    "cutmix": _PAPER
    | {
        "method": "cutmix",
        "model": "resnet50.tv_in1k",
        "epochs": 300,
        "batch_size": 256,
        "weight_decay": 1e-4,
        "schedule": "step",
        "milestones": [75 / 300, 150 / 300, 225 / 300],
        "gamma": 0.1,
        "min_crop_area": 0.08,
        "options": {"cutmix": {"alpha": 1.0, "p": 1.0, "partners": "permutation"}},
    },
    "augmix": _PAPER
    | _HALF
    | {
        "method": "augmix",
        "model": "wrn-40-2",
        "epochs": 100,
        "batch_size": 128,
        "weight_decay": 5e-4,
        "schedule": "cosine",
        "options": {"augmix": {"severity": 3, "consistency": 12}},
    },
    "augmax": _PAPER
    | {
        "method": "augmax",
        "model": "wrn-40-2",
        "epochs": 200,
        "batch_size": 256,
        "weight_decay": 5e-4,
        "nesterov": False,
        "schedule": "cosine",
        "options": {"augmax": {"steps": 10, "consistency": 10, "stop": "batch", "hard_weight": 0.0}},
    },
    # This one is mixwell's own, for one large GPU.
    "robust-gpu": {
        "method": "robust",
        "model": "resnet-18",
        "minutes": 8,
        "batch_size": 512,
        "optimizer": "muon",
        "weight_decay": 0.002,
        "flip": True,
        "alternate_flip": True,
        "options": {"robust": {"strength": 1.0, "consistency": 12}},
    },
}
