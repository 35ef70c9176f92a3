"""From a batch to a loss, for any method or combination of methods."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from mixwell import checks
from mixwell.checks import PerChannel
from mixwell.methods import table as methods
from mixwell.methods.losses import js_divergence
from mixwell.pixels import check_images, check_statistics, move, normalise
from mixwell.transforms.augmax import AugMax, Loss, without_ddp
from mixwell.transforms.augmix import AugMix
from mixwell.transforms.base import Transform
from mixwell.transforms.branches import auxiliary
from mixwell.transforms.cutout import Cutout, cutout
from mixwell.transforms.labels import IGNORE_INDEX, check_labels, check_logits, to_targets
from mixwell.transforms.mixer import Mixer


class Step(NamedTuple):
    """What `Objective` returns. `logits` and `targets` belong to the first view; `terms` are detached."""

    loss: Tensor
    logits: Tensor
    targets: Tensor
    terms: dict[str, Tensor]

    @property
    def accuracy(self) -> Tensor:
        """The mean weight that the targets give to the predicted class: 0.7 for A against 0.7 A + 0.3 B."""
        return self.targets.gather(1, self.logits.argmax(1, keepdim=True)).mean()


class Objective(nn.Module):
    """A method's whole training loss: `step = objective(images, labels)`, then `step.loss.backward()`.

    Images are `(N, C, H, W)`, uint8 or floats in [0, 1]. Every pass of a step happens in this one forward, so
    wrap the objective, not the model, in DDP. In eval mode nothing is augmented, mixed or smoothed.

    A combination runs in a fixed order: RandAugment or TrivialAugment; the views of AugMix or AugMax;
    normalisation; then Cutout and the mixers, with one draw for all views.

    Args:
        model: gives `(N, num_classes)` logits. Its layers are never changed; dual norms are routed if present.
        method: a name such as "augmix" or "trivialaugment+cutmix", a configured method, or a list of those.
        num_classes: needed for class indices, unless a mixer carries it.
        mean, std: the model is fed normalised floats.
        loss: `(logits, target rows)` to a scalar, in place of cross-entropy.
        multi_label: the logits are sigmoids', which matters to the consistency loss. By default, true if `loss`
            is torch's binary cross-entropy.
        label_smoothing: the share of each label that is spread over all classes.
        consistency: the weight of the Jensen-Shannon term: 12 for AugMix, 10 for AugMax. At 0, AugMix trains on
            one augmented view.
        hard_weight: the share of AugMax's classification loss that is taken on the hard image: 0.5 in the
            paper, 0 in the authors' code.
        options: for named methods, their arguments: `{"augmix": {"severity": 5}}`.

    Set `objective.mixing = False` to turn Mixup, CutMix and ResizeMix off, as for the last epochs.
    """

    def __init__(
        self,
        model: nn.Module,
        method: str | nn.Module | Sequence[nn.Module],
        *,
        num_classes: int | None = None,
        mean: PerChannel | None = None,
        std: PerChannel | None = None,
        loss: Loss = cross_entropy,
        multi_label: bool | None = None,
        label_smoothing: float | None = None,
        consistency: float | None = None,
        hard_weight: float | None = None,
        options: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(model, nn.Module) or without_ddp(model) is not model:
            raise TypeError(f"model must be a bare nn.Module (wrap the Objective in DDP), got {type(model).__name__}")
        self.model, self.loss, self.mixing = model, loss, True
        binary = loss is binary_cross_entropy_with_logits or isinstance(loss, nn.BCEWithLogitsLoss)
        self.multi_label = binary if multi_label is None else checks.flag("multi_label", multi_label)
        given, defaults = _transforms(method, options)
        count = _agreed("num_classes", num_classes, given)
        self.num_classes = None if count is None else checks.integer("num_classes", count, 1)
        self.label_smoothing = checks.number(
            "label_smoothing", _agreed("label_smoothing", label_smoothing, given) or 0, 0, 1
        )
        mean, std = check_statistics(mean, std)
        self.mean, self.std = _agreed("mean", mean, given), _agreed("std", std, given)

        self.transforms = nn.ModuleList(_unnormalised(transform) for transform in given)
        viewers = [t for t in self.transforms if isinstance(t, AugMix | AugMax)]
        if len(viewers) > 1:
            raise ValueError("a method can hold one of AugMix and AugMax, not both")
        for viewer in viewers:
            viewer.mean, viewer.std = self.mean, self.std
        self.adversarial = any(isinstance(viewer, AugMax) for viewer in viewers)
        if (consistency and not viewers) or (hard_weight is not None and not self.adversarial):
            raise ValueError("consistency is a setting of AugMix and AugMax, and hard_weight of AugMax alone")
        if consistency is None:
            consistency = defaults.get("consistency", 10 if self.adversarial else 12 if viewers else 0)
        self.consistency = checks.number("consistency", consistency, 0)
        hard_weight = defaults.get("hard_weight", 0.5) if hard_weight is None else hard_weight
        self.hard_weight = checks.number("hard_weight", hard_weight, 0, 1)

    def forward(self, images: Tensor, labels: Tensor, *, generator: torch.Generator | None = None) -> Step:
        """The loss of one batch. `labels` are class indices or rows, on the host or the images' device."""
        prepare = torch.compiler.disable(self.views) if torch.compiler.is_compiling() else self.views
        views, targets = prepare(images, labels, generator=generator)
        if self.adversarial and len(views) > 1:  # Separate passes, as the authors make them.
            logits = [check_logits(self.model(view)) for view in views[:-1]]
            with auxiliary(self.model):
                logits.append(check_logits(self.model(views[-1])))
        else:  # One pass, so that the views share BatchNorm statistics.
            together = torch.cat(views) if len(views) > 1 else views[0]
            logits = list(check_logits(self.model(together)).tensor_split(len(views)))
        if logits[0].shape != targets.shape:
            raise ValueError(
                f"the model must return logits of shape {tuple(targets.shape)}, got {tuple(logits[0].shape)}"
            )

        terms = {"classification": self.loss(logits[0], targets)}
        loss = terms["classification"]
        if len(views) > 1 and self.adversarial:
            terms["hard"] = self.loss(logits[-1], targets)
            loss = (1 - self.hard_weight) * loss + self.hard_weight * terms["hard"]
        if len(views) > 1 and self.consistency:
            terms["consistency"] = js_divergence(*logits, multi_label=self.multi_label)
            loss = loss + self.consistency * terms["consistency"]
        return Step(loss, logits[0], targets, {name: term.detach() for name, term in terms.items()})

    def views(
        self, images: Tensor, labels: Tensor, *, generator: torch.Generator | None = None
    ) -> tuple[list[Tensor], Tensor]:
        """What the model will be fed, and the targets. With a consistency loss the clean view comes first."""
        per_image = any(not isinstance(transform, Mixer) for transform in self.transforms)
        check_images(images, (4, 5) if per_image or self.mean else None, "(N, C, H, W)")
        check_labels(labels, len(images))
        if self.multi_label and labels.ndim == 1 and (labels == IGNORE_INDEX).any():
            raise ValueError(
                f"a binary loss would read the label {IGNORE_INDEX} as no class present: drop those images"
            )
        smoothing = self.label_smoothing if self.training else 0.0
        targets = move(to_targets(labels, self.num_classes, label_smoothing=smoothing), images.device)
        active = list(self.transforms) if self.training else []
        for transform in active:
            if not isinstance(transform, AugMix | AugMax | Cutout | Mixer):
                images = transform(images, generator=generator)
        viewer = next((t for t in active if isinstance(t, AugMix | AugMax)), None)
        views = self._views_of(viewer, images, targets, generator)
        for transform in active:
            if isinstance(transform, Cutout):
                plan = transform.draw(images.shape, generator=generator)
                views = [cutout(view, plan, fill=self._fill(transform, images)) for view in views]
            elif isinstance(transform, Mixer) and self.mixing:
                plan = transform.draw(images.shape, generator=generator)
                views, targets = ([transform.mix_images(v, plan) for v in views], transform.mix_targets(targets, plan))
        return views, targets

    def _fill(self, method: Cutout, images: Tensor) -> PerChannel:
        """The paper's 0 is the mean colour. Any other fill is a colour of the images as they came."""
        colour = checks.per_channel("fill", method.fill, images.shape[-3])
        if not any(colour):
            return 0
        pixel = torch.tensor(colour, device="cpu").view(-1, 1, 1) / (255 if images.dtype == torch.uint8 else 1)
        return normalise(pixel, self.mean, self.std).flatten().tolist()

    def _views_of(
        self, viewer: AugMix | AugMax | None, images: Tensor, targets: Tensor, generator: torch.Generator | None
    ) -> list[Tensor]:
        def finish(view: Tensor) -> Tensor:
            return normalise(view, self.mean, self.std)

        if isinstance(viewer, AugMax):
            random = [finish(viewer.augmix(images, generator=generator))] if self.consistency else []
            return [finish(images), *random, viewer(self.model, images, targets, loss=self.loss, generator=generator)]
        if viewer is None:
            return [finish(images)]
        augmented = [viewer(images, generator=generator) for _ in range(2 if self.consistency else 1)]
        augmented = augmented if self.mean else [finish(view) for view in augmented]  # Else AugMix normalised them.
        return [finish(images), *augmented] if self.consistency else augmented


def _transforms(method: Any, options: Mapping[str, Mapping[str, Any]] | None) -> tuple[list[nn.Module], dict[str, Any]]:
    if isinstance(method, str):
        return methods.build(method, options or {})
    given = list(method) if isinstance(method, Sequence) else [method]
    if not all(isinstance(transform, Transform | AugMax) for transform in given):
        raise TypeError(f"method must be a name, a mixwell method or a list of methods, got {method!r}")
    if options:
        raise ValueError("options are for methods given by name; a configured method carries its own")
    if any(getattr(transform, "regression", False) for transform in given):
        raise ValueError("Objective is for classifiers: for regression, call Mixup yourself")
    return given, {}


def _agreed(name: str, own: Any, transforms: list[nn.Module]) -> Any:
    """A setting that the objective or its methods may carry. If several do, they must agree."""
    values = {value for transform in transforms if (value := getattr(transform, name, None))}
    values |= set() if own is None else {own}
    if len(values) > 1:
        raise ValueError(f"{name} is given twice, with different values: {values}")
    return next(iter(values), None)


def _unnormalised(transform: nn.Module) -> nn.Module:
    """The objective decides where normalisation happens, so it takes copies of methods that could do it."""
    if hasattr(transform, "mean"):
        transform = copy.deepcopy(transform)
        vars(transform).update(mean=None, std=None)
    return transform
