"""What a method does to some images, exactly as training would."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor, nn

from mixwell.methods.objective import Objective
from mixwell.methods.table import METHODS, option_names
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
    method: str,
    network: nn.Module,
    images: Tensor,
    labels: Tensor,
    classes: Sequence[str],
    *,
    mean: Sequence[float],
    std: Sequence[float],
    options: Mapping[str, Any],
    generator: torch.Generator,
) -> list[Example]:
    """The most augmented view of each uint8 image, captioned with its target."""
    objective = Objective(network, method, num_classes=len(classes), mean=mean, std=std, options=options)
    views, targets = objective.views(images, labels, generator=generator)
    pixels = views[-1] * torch.tensor(std).view(-1, 1, 1) + torch.tensor(mean).view(-1, 1, 1)
    captions, names = [], [f"“{name}”" if name[:1].isdigit() else name for name in classes]
    for target in targets:
        shares = [(target[k].item(), names[k]) for k in target.argsort(descending=True)[:2].tolist()]
        captions.append(
            " + ".join(name if share > 0.995 else f"{share:.0%} {name}" for share, name in shares if share >= 0.005)
        )
    pixels = (pixels * 255).round().clamp(0, 255).to(torch.uint8)
    return [Example(to_pil(image), caption) for image, caption in zip(pixels, captions, strict=True)]


def examples(job: Job, method: str, network: nn.Module) -> list[Example]:
    """One of the job's training images from each of a few classes. Mixers draw for each, to show their range."""
    train, settings = job.data.splits["train"].sample(500, seed=0), job.settings
    firsts = list({label: row for row, label in reversed(list(enumerate(train.labels.tolist())))}.values())
    rows = list(dict.fromkeys([*sorted(firsts), *range(len(train))]))[:_COUNT]
    images, labels = (
        torch.stack([train.read(row, job.preprocessing) for row in rows]),
        torch.from_numpy(train.labels[rows]),
    )
    return augmented(
        method,
        network,
        images,
        labels,
        job.data.classes,
        mean=settings.mean or (),
        std=settings.std or (),
        options=each_its_own(settings.options),
        generator=torch.Generator().manual_seed(1),
    )


def each_its_own(options: Mapping[str, Any]) -> dict[str, Any]:
    """`options`, with one draw for each image wherever the default is one for the batch."""
    mixers = [name for name in METHODS if "per_sample" in option_names(name)]
    return {**options, **{name: {**options.get(name, {}), "per_sample": True} for name in mixers}}
