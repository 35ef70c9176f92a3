"""From a batch to a loss, for any method or combination of methods."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from mixwell import checks
from mixwell.checks import PerChannel
from mixwell.methods.base import Batch, Method
from mixwell.methods.combination import Combination
from mixwell.methods.registry import Options, build, registered_names
from mixwell.nn.logits import is_softmax
from mixwell.nn.losses import Criterion, Loss
from mixwell.nn.modules import outside_graph, unwrap_ddp
from mixwell.nn.targets import IGNORE_INDEX, are_indices, check_labels, smoothed, to_targets, unsmoothed
from mixwell.pixels import check_images, check_statistics, move

_BASELINE = Combination([])


class Step(NamedTuple):
    """What `Objective` returns. `logits` and `targets` belong to the first view.

    `terms` are detached. They hold `classification`, and `hard`, `auxiliary` and `consistency` where those apply.
    """

    loss: Tensor
    logits: Tensor
    targets: Tensor
    terms: dict[str, Tensor]

    @property
    def accuracy(self) -> Tensor:
        """The mean weight that the targets give to the predicted class: 0.7 for A against 0.7 A + 0.3 B."""
        if self.logits.shape[1] == 1:
            return torch.where(self.logits > 0, self.targets, 1 - self.targets).mean()
        return self.targets.gather(1, self.logits.argmax(1, keepdim=True)).mean()


def _of_the_loss(name: str) -> Any:
    """A weight that lives in the method, so that a schedule may set it on the objective."""

    def change(self: "Objective", value: float) -> None:
        getattr(self.method.lead, name)  # A method without it must not seem to take it.
        setattr(self.method.lead, name, value)

    return property(lambda self: getattr(self.method.lead, name, 0.0), change)


def _shares(class_counts: Any) -> Tensor:
    counts = torch.as_tensor(class_counts, dtype=torch.float32, device="cpu")
    if counts.ndim != 1 or not (counts.isfinite().all() and counts.min() >= 0 and counts.sum() > 0):
        raise ValueError(f"class_counts must hold a count for each class, got {class_counts!r}")
    return counts / counts.sum()


class Objective(nn.Module):
    """A method's whole training loss: `step = objective(images, labels)`, then `step.loss.backward()`.

    Images are `(N, C, H, W)`, uint8 or floats in [0, 1]. Every pass of a step happens in this one forward, so
    wrap the objective, not the model, in DDP. In eval mode nothing is augmented, mixed or smoothed.

    A combination runs in a fixed order: augmentations of single images; the views of AugMix or AugMax;
    normalisation; then Cutout and the mixers, with one draw for all views. Several mixers take turns at random.

    Args:
        model: gives `(N, num_classes)` logits, or something with `logits`. Its layers are never changed; dual norms
            are routed if present.
        method: a name such as "augmix" or "trivialaugment+mixup(alpha=0.2)", a configured transform, any callable on
            one image, a `Method`, or a list of those. A setting that you change on it later takes effect.
        num_classes: needed for class indices, unless a mixer carries it.
        mean, std: the model is fed normalised floats.
        loss: `(logits, labels)` to a scalar, in place of cross-entropy. It may take target rows or class indices.
        multi_label: the logits are sigmoids', which matters to the consistency loss. By default, true if `loss`
            is torch's binary cross-entropy.
        label_smoothing: the share of each label that is spread over all classes.
        consistency: the weight of the Jensen-Shannon term: 12 for AugMix, 10 for AugMax, and 0 for other
            augmentations. At 0, training uses one augmented view.
        hard_weight: the share of AugMax's classification loss that is taken on the hard image: 0.5 in the
            paper, 0 in the authors' code.
        class_counts: the number of training images in each class, so that rare classes are learnt. The loss then adds
            the log of their shares to the logits, smoothing spreads towards those shares, and the model's own
            probabilities assume equally common classes.
        options: for named methods, their arguments: `{"augmix": {"severity": 5}}`.

    Set `objective.mixing = False` to turn the mixers off, as for the last epochs.
    """

    consistency, hard_weight = _of_the_loss("consistency"), _of_the_loss("hard_weight")

    def __init__(
        self,
        model: nn.Module,
        method: Any,
        *,
        num_classes: int | None = None,
        mean: PerChannel | None = None,
        std: PerChannel | None = None,
        loss: Loss = cross_entropy,
        multi_label: bool | None = None,
        label_smoothing: float | None = None,
        consistency: float | None = None,
        hard_weight: float | None = None,
        class_counts: Any = None,
        options: Options | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(model, nn.Module) or unwrap_ddp(model) is not model:
            raise TypeError(f"model must be a bare nn.Module (wrap the Objective in DDP), got {type(model).__name__}")
        if options and not isinstance(method, str) and not registered_names(method):
            raise ValueError("options are for methods given by name; a configured method carries its own")
        self.model, self.loss, self.mixing = model, loss, True
        self.method = build(method, options, consistency=consistency, hard_weight=hard_weight)
        binary = loss is binary_cross_entropy_with_logits or isinstance(loss, nn.BCEWithLogitsLoss)
        self.multi_label = binary if multi_label is None else checks.flag("multi_label", multi_label)
        self.num_classes = None if num_classes is None else checks.integer("num_classes", num_classes, 1)
        self.label_smoothing = label_smoothing and checks.number("label_smoothing", label_smoothing, 0, 1)
        self.mean, self.std = check_statistics(mean, std)
        if class_counts is not None and self.multi_label:
            raise ValueError("class_counts is for one class an image. A binary loss has pos_weight for rare classes")
        self.priors: Tensor | None
        self.register_buffer("priors", None if class_counts is None else _shares(class_counts), persistent=False)
        for name in "num_classes", "label_smoothing", "mean", "std":
            self._setting(name)
        self._criteria: dict[bool, Criterion] = {}
        self._has_checked_the_model = False

    def forward(self, images: Tensor, labels: Tensor, *, generator: torch.Generator | None = None) -> Step:
        """The loss of one batch. `labels` are class indices or rows, on the host or the images' device."""
        method = self.method if self.training else _BASELINE
        batch = outside_graph(self._batch)(method, images, labels, generator)
        logits = method.logits(batch)
        if logits[0].shape != batch.targets.shape:
            raise ValueError(
                f"the model must return logits of shape {tuple(batch.targets.shape)}, got {tuple(logits[0].shape)}"
                + (". For one logit and a binary loss, give (N, 1) float labels" * (logits[0].shape[1] == 1))
            )
        if not self._has_checked_the_model:
            outside_graph(self._refuse_softmax)(logits)
        loss, terms = method.loss(logits, batch)
        return Step(loss, logits[0], batch.targets, {name: term.detach() for name, term in terms.items()})

    def views(
        self, images: Tensor, labels: Tensor, *, generator: torch.Generator | None = None
    ) -> tuple[list[Tensor], Tensor]:
        """What the model will be fed, and the targets. With a consistency loss the clean view comes first."""
        batch = self._batch(self.method if self.training else _BASELINE, images, labels, generator)
        return list(batch.views), batch.targets

    def unsmoothed_accuracy(self, step: Step) -> Tensor:
        """`step.accuracy` as it would be without label smoothing, which moves credit to the wrong classes."""
        if not (smoothing := self._setting("label_smoothing")):
            return step.accuracy
        return step._replace(targets=unsmoothed(step.targets, smoothing, self.priors)).accuracy

    def _batch(self, method: Method, images: Tensor, labels: Tensor, generator: torch.Generator | None) -> Batch:
        classes, mean = self._setting("num_classes"), self._setting("mean")
        any_shape = mean is None and all(part.mixes for part in self.method.parts)
        check_images(images, None if any_shape else (4, 5), "(N, C, H, W)")
        check_labels(labels, len(images))
        indices = are_indices(labels, classes)
        if self.multi_label and indices and (labels == IGNORE_INDEX).any():
            raise ValueError(
                f"a binary loss would read the label {IGNORE_INDEX} as no class present: drop those images"
            )
        smoothing = (self._setting("label_smoothing") or 0.0) if self.training else 0.0
        if (criterion := self._criteria.get(indices)) is None or criterion.loss is not self.loss:
            criterion = self._criteria[indices] = Criterion(self.loss, indices=indices)
        priors = None if self.priors is None else self.priors.to(images.device)
        criterion.smoothing, criterion.priors = smoothing, priors
        if self.priors is not None and len(self.priors) != (wanted := classes or labels.shape[-1]):
            raise ValueError(f"class_counts must have an entry for each of {wanted} classes, got {len(self.priors)}")
        targets = move(to_targets(labels, classes), images.device)
        images = images if type(images) is Tensor else images.as_subclass(Tensor)
        batch = Batch(
            views=[images],
            targets=smoothed(targets, smoothing, priors),
            model=self.model,
            criterion=criterion,
            generator=generator,
            mean=mean,
            std=self._setting("std"),
            images=images,
            mixing=self.mixing,
            multi_label=self.multi_label,
        )
        return method.views(batch)

    def _setting(self, name: str) -> Any:
        """What the objective or its transforms may carry. If several do, they must agree."""
        values = (self.method.carried(name) | {getattr(self, name)}) - {None}
        if len(values) > 1:
            raise ValueError(f"{name} is given twice, with different values: {values}")
        return next(iter(values), None)

    def _refuse_softmax(self, logits: list[Tensor]) -> None:
        """Once, since it waits for a GPU. A loss of the user's own may want probabilities."""
        self._has_checked_the_model = True
        wants_logits = self.loss is cross_entropy or isinstance(self.loss, nn.CrossEntropyLoss) or len(logits) > 1
        if wants_logits and is_softmax(logits[0]):
            raise ValueError("the model returns probabilities, and the loss needs logits: remove its last softmax")
