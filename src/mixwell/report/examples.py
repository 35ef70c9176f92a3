"""What a method does to some images, exactly as training would."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor, nn

from mixwell.methods.base import Method
from mixwell.methods.objective import Objective
from mixwell.rng import seeded_global_rngs
from mixwell.training.job import Job

_COUNT = 6


class Example(NamedTuple):
    """A picture, and the words under it."""

    image: Image.Image
    caption: str


def to_pil(pixels: Tensor) -> Image.Image:
    """From uint8 `(3, H, W)`."""
    return Image.fromarray(pixels.permute(1, 2, 0).numpy())


def augmented(
    method: Method,
    network: nn.Module,
    images: Tensor,
    labels: Tensor,
    classes: Sequence[str],
    *,
    mean: Sequence[float],
    std: Sequence[float],
    generator: torch.Generator,
) -> list[Example]:
    """The most augmented view of each uint8 image, captioned with its target."""
    objective = Objective(network, method.for_display(), num_classes=len(classes), mean=mean, std=std)
    views, targets = objective.views(images, labels, generator=generator)
    pixels = views[-1].detach() * torch.tensor(std).view(-1, 1, 1) + torch.tensor(mean).view(-1, 1, 1)
    captions, names = [], [f"“{name}”" if name[:1].isdigit() else name for name in classes]
    for target in targets:
        shares = [(target[k].item(), names[k]) for k in target.argsort(descending=True)[:2].tolist()]
        captions.append(
            " + ".join(name if share > 0.995 else f"{share:.0%} {name}" for share, name in shares if share >= 0.005)
        )
    pixels = (pixels * 255).round().clamp(0, 255).to(torch.uint8)
    return [Example(to_pil(image), caption) for image, caption in zip(pixels, captions, strict=True)]


def examples(job: Job, network: nn.Module) -> list[Example]:
    """One of the job's training images from each of a few classes."""
    train, settings = job.data.splits["train"].sample(500, seed=0), job.settings
    firsts = list({label: row for row, label in reversed(list(enumerate(train.labels.tolist())))}.values())
    rows = list(dict.fromkeys([*sorted(firsts), *range(len(train))]))[:_COUNT]
    images = torch.stack([train.read(row, job.preprocessing) for row in rows])
    labels = torch.from_numpy(train.labels[rows])
    mean, std, generator = settings.mean or (), settings.std or (), torch.Generator().manual_seed(1)
    with seeded_global_rngs(0, torch.device("cpu")):
        return augmented(
            job.method, network.eval(), images, labels, job.data.classes, mean=mean, std=std, generator=generator
        )
