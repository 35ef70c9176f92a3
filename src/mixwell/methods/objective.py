"""`Objective` turns a batch into a loss, for any method or combination of methods."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from mixwell import checks
from mixwell.checks import PerChannel
from mixwell.methods.base import Batch, Method
from mixwell.methods.combination import Combination
from mixwell.methods.registry import Options, build, check_loss_weight, registered_names
from mixwell.methods.step import MultiLabelStep, Step, make_step
from mixwell.methods.teacher import Teacher, check_teachable_on_views
from mixwell.nn.logits import ends_in_sigmoid, is_softmax
from mixwell.nn.losses import Criterion, Loss, adjust_logits, applies_softmax, is_binary_loss, takes_probabilities
from mixwell.nn.modules import run_eagerly, unwrap_compiled, unwrap_ddp
from mixwell.nn.targets import (
    IGNORE_INDEX,
    are_binary,
    are_indices,
    check_labels,
    check_not_smoothed,
    smoothed,
    to_targets,
    unsmoothed,
)
from mixwell.pixels import check_images, check_mean_std, move

_BASELINE = Combination([])


def _loss_weight_property(name: str) -> Any:
    """Return a property that forwards a loss weight to the method, so that a schedule can set it on the objective."""

    def get_weight(self: "Objective") -> float:
        return getattr(self.method.lead, name, 0.0)

    def set_weight(self: "Objective", value: float | Tensor) -> None:
        getattr(self.method.lead, name)  # Raise AttributeError for a method that would ignore the weight.
        setattr(self.method.lead, name, check_loss_weight(name, value.item() if isinstance(value, Tensor) else value))

    return property(get_weight, set_weight)


def _class_priors(class_counts: Any) -> Tensor:
    """Return each class's fraction of the training images, as a `(K,)` float32 tensor that sums to 1."""
    counts = torch.as_tensor(class_counts, dtype=torch.float32, device="cpu")
    if counts.ndim != 1 or not (counts.isfinite().all() and counts.min() >= 0 and counts.sum() > 0):
        raise ValueError(
            f"class_counts must hold one finite, non-negative count for each class, not all zero, got {class_counts!r}"
        )
    return counts / counts.sum()


class Objective(nn.Module):
    """Compute a method's whole training loss: `step = objective(images, labels)`, then `step.loss.backward()`.

    Images are `(N, C, H, W)`, uint8 or floats in [0, 1]. Every forward pass of a step happens inside this module's
    forward, so wrap the objective, not the model, in DDP.

    Nothing is augmented, mixed or smoothed if the objective is in eval mode, or if the model is in eval mode and
    gradients are off. Where the modes leave it unclear whether a call is training or validation, the objective follows
    its own mode and warns once. Passing `augment=` to the call settles it.

    A combination runs in a fixed order: augmentations of single images; the views of AugMix or AugMax;
    normalisation; then Cutout and the mixers, with one draw for all views. Of several mixers, one is chosen at random
    for each batch. Set `objective.mixing = False` to turn the mixers off, for example in the last epochs.

    Args:
        model: a network that returns `(N, num_classes)` logits, or an object or a mapping with `logits`. Its layers
            are never changed. If it has dual norms, each view goes through the right branch.
        method: a name such as "augmix" or "trivialaugment+mixup(alpha=0.2)", a configured transform, any callable on
            one image, a `Method`, or a list of those. It is not copied, so later changes to its settings take effect.
        num_classes: the number of classes. It is required for class indices, unless a mixer in `method` has it.
        mean: the mean that the images are normalised with, on the scale of [0, 1]: one number, or one for each
            channel. Without it and `std`, the model gets floats in [0, 1].
        std: the standard deviation that they are normalised with, in the same form.
        loss: a function from `(logits, labels)` to a scalar, in place of cross-entropy. It may take `(N, K)` soft
            targets or `(N,)` class indices. For a single logit, or with `multi_label`, the default is binary
            cross-entropy.
        multi_label: whether each logit goes through a sigmoid, which changes the consistency loss. Multi-hot labels
            are then smoothed towards 0.5, and NaN marks an unknown label, which gives no gradient. By default it is
            true if `loss` is torch's binary cross-entropy, or if a mixer in `method` has it.
        label_smoothing: the fraction of each label that is spread over all classes, in [0, 1]. It cannot be combined
            with a `loss` that smooths.
        consistency: the weight of the Jensen-Shannon term. The default is 12 for AugMix, 10 for AugMax, and 0 for
            other augmentations. At 0, training uses one augmented view.
        hard_weight: the fraction of AugMax's classification loss that is taken on the hard image, in [0, 1]. It is 0.5
            in the paper, and 0 in the authors' code.
        class_counts: the number of training images in each class, which turns on logit adjustment for imbalanced data.
            The loss then adds the log class priors to the logits, label smoothing spreads towards those priors, and
            the model's own probabilities assume equally common classes.
        options: the arguments of methods that are given by name, such as `{"augmix": {"severity": 5}}`.
        teacher: a trained network for the model to imitate on the same views, or a `Teacher`, which also holds the
            settings of that. Among class indices, -100 marks an unlabelled image. With `class_counts`, the teacher's
            logits are taken to be for classes that are that common.
    """

    consistency = _loss_weight_property("consistency")
    hard_weight = _loss_weight_property("hard_weight")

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
        teacher: nn.Module | Teacher | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(model, nn.Module) or unwrap_ddp(model) is not model:
            raise TypeError(
                f"model must be an nn.Module that is not wrapped in DDP, got {type(model).__name__}. "
                "For distributed training, wrap the Objective in DDP instead"
            )
        if options and not isinstance(method, str) and not registered_names(method):
            raise ValueError(
                "options apply only to methods given by name: pass the settings of a method object to its constructor"
            )
        self.model, self.loss, self.mixing = model, loss, True
        self.method = build(method, options, consistency=consistency, hard_weight=hard_weight)
        if multi_label is None:
            multi_label = is_binary_loss(loss) or bool(self.method.setting_values("multi_label"))
        self.multi_label = checks.flag("multi_label", multi_label)
        if self.multi_label and loss is cross_entropy:
            self.loss = binary_cross_entropy_with_logits
        self.num_classes = None if num_classes is None else checks.integer("num_classes", num_classes, 1)
        self.label_smoothing = label_smoothing and checks.number("label_smoothing", label_smoothing, 0, 1)
        self.mean, self.std = check_mean_std(mean, std)
        if class_counts is not None and self.multi_label:
            raise ValueError(
                "class_counts applies only to single-label classification. "
                "For rare classes with a binary loss, use the loss's pos_weight"
            )
        self.priors: Tensor | None
        self.register_buffer("priors", None if class_counts is None else _class_priors(class_counts), persistent=False)
        for name in "num_classes", "label_smoothing", "mean", "std":
            self.setting(name)  # Raise now if the objective and its transforms disagree.
        self.teacher = teacher if isinstance(teacher, Teacher | None) else Teacher(teacher)
        if self.teacher is not None:
            self.teacher.class_order(model)  # Raise now if their classes differ.
            check_teachable_on_views(self.method)
        self._criteria: dict[bool, Criterion] = {}
        self._has_checked_the_model = False
        self._given_warnings: set[str] = set()

    def forward(
        self, images: Tensor, labels: Tensor, *, generator: torch.Generator | None = None, augment: bool | None = None
    ) -> Step:
        """Augment one batch, run the model on it, and compute the loss.

        Args:
            images: `(N, C, H, W)` images, uint8 or floats in [0, 1], on the model's device.
            labels: `(N,)` integer class indices, or `(N, K)` soft or multi-hot targets in [0, 1]. For a single
                logit they may also be `(N,)` floats or bools. They may be on the CPU or on the images' device.
            generator: the source of all random draws. By default it is torch's global generator.
            augment: whether to augment, mix and smooth this batch. By default the modes decide, as the class describes.

        Returns:
            A `Step` with the scalar loss, its terms, and the logits and targets of the first view.
        """
        method = self.method if run_eagerly(self._should_augment)(augment) else _BASELINE
        batch, criterion = run_eagerly(self._batch)(method, images, labels, generator)
        logits = method.logits(batch)
        if logits[0].shape != batch.targets.shape:
            message = (
                f"the model must return logits of shape {tuple(batch.targets.shape)}, got {tuple(logits[0].shape)}"
            )
            if logits[0].shape[1] == 1:
                message += ". For a single logit with a binary loss, pass num_classes=1 and labels of 0 and 1"
            elif batch.targets.shape[1] == 1:
                message += ". One float or bool for each image is the target of a single logit: pass integer labels"
            raise ValueError(message)
        if not self._has_checked_the_model:
            run_eagerly(self._check_logits)(logits)
        loss, terms = method.loss([criterion.mask_unknown(view, batch.targets) for view in logits], batch)
        step = make_step(loss, logits[0], batch.targets, terms, criterion)
        if self.teacher is None or method is _BASELINE:
            return step
        return self._with_distillation(step, self.teacher, logits, batch)

    def _with_distillation(self, step: Step, teacher: Teacher, logits: list[Tensor], batch: Batch) -> Step:
        """Weigh the method's loss against the divergence from the teacher, on all views."""
        if takes_probabilities(self.loss):
            raise ValueError("a teacher needs a student that returns logits: remove its sigmoid, and use a logits loss")
        teacher_logits = run_eagerly(teacher.logits)(batch)
        if self.priors is not None:
            logits = [adjust_logits(view_logits, self.priors.to(view_logits.device)) for view_logits in logits]
        divergence = teacher.loss(logits, teacher_logits, self.multi_label)
        targets = step.targets
        if self.multi_label:
            targets = torch.where(targets.isnan(), teacher_logits[0].sigmoid(), targets)
        elif targets.shape[1] > 1:
            unlabelled_share = (1 - targets.sum(1, keepdim=True)).clamp(min=0)
            targets = targets + unlabelled_share * teacher_logits[0].softmax(1)
        loss = (1 - teacher.weight) * step.loss + teacher.weight * divergence
        return step._replace(loss=loss, targets=targets, terms=step.terms | {"distillation": divergence.detach()})

    def views(
        self, images: Tensor, labels: Tensor, *, generator: torch.Generator | None = None, augment: bool | None = None
    ) -> tuple[list[Tensor], Tensor]:
        """Return the views that the model would be fed for one batch, and their targets, without computing the loss.

        Args:
            images: `(N, C, H, W)` images, uint8 or floats in [0, 1].
            labels: `(N,)` integer class indices, or `(N, K)` soft or multi-hot targets in [0, 1].
            generator: the source of all random draws. By default it is torch's global generator.
            augment: whether to augment, mix and smooth this batch. By default the modes decide, as the class describes.

        Returns:
            A list of normalised `(N, C, H, W)` float views, and the `(N, K)` float32 targets. With a consistency loss,
            the clean view comes first.
        """
        method = self.method if self._should_augment(augment) else _BASELINE
        batch, _ = self._batch(method, images, labels, generator)
        return list(batch.views), batch.targets

    def unsmoothed_accuracy(self, step: Step) -> Tensor:
        """Return `step.accuracy` as it would be without label smoothing, which moves weight to the wrong classes.

        Args:
            step: a result of this objective in training mode.

        Returns:
            A scalar in [0, 1].
        """
        smoothing = self.setting("label_smoothing")
        if not smoothing:
            return step.accuracy
        targets = unsmoothed(step.targets, smoothing, self.priors, isinstance(step, MultiLabelStep))
        return step._replace(targets=targets).accuracy

    def _should_augment(self, augment: bool | None) -> bool:
        """Return whether this call is a training step."""
        if augment is not None:
            return checks.flag("augment", augment)
        model, has_gradients = unwrap_compiled(self.model), torch.is_grad_enabled()
        if not model.training and not has_gradients:
            return False
        # A frozen backbone may leave the model itself in eval mode, with only its head in training mode.
        model_is_training = any(module.training for module in model.modules())
        if not self.training:
            if model_is_training:
                self._warn_once(
                    "the Objective is in eval mode but its model is in training mode, so this batch is not augmented. "
                    "To train, call objective.train(). To keep augmentation off, pass augment=False to the call."
                )
        elif not model_is_training:
            self._warn_once(
                "the model is in eval mode but the Objective is in training mode, so this batch is augmented. "
                "To validate, call objective.eval(). To train a model in eval mode, pass augment=True to the call."
            )
        elif not has_gradients:
            self._warn_once(
                "gradients are off but the Objective and its model are in training mode, so this batch is augmented. "
                "To validate, call objective.eval(). To keep augmentation on, pass augment=True to the call."
            )
        return self.training

    def _warn_once(self, message: str) -> None:
        if message not in self._given_warnings:
            warnings.warn(message, stacklevel=3)
            self._given_warnings.add(message)

    def _batch(
        self, method: Method, images: Tensor, labels: Tensor, generator: torch.Generator | None
    ) -> tuple[Batch, Criterion]:
        """Check the inputs and smooth the targets. Return the batch with the views of `method`, and its loss."""
        num_classes, mean = self.setting("num_classes"), self.setting("mean")
        allow_any_shape = mean is None and all(part.mixes for part in self.method.parts)
        check_images(images, None if allow_any_shape else (4, 5), "(N, C, H, W)")
        check_labels(labels, len(images))
        if are_binary(labels, num_classes):
            labels, num_classes = labels.reshape(-1, 1), 1
        has_indices = are_indices(labels, num_classes)
        if self.multi_label and has_indices and (labels == IGNORE_INDEX).any():
            raise ValueError(
                f"the label {IGNORE_INDEX} cannot be ignored by a binary loss, which would treat it as a negative "
                "for every class: remove those images from the batch, or give multi-hot rows with NaN for them"
            )

        smoothing = 0.0 if method is _BASELINE else self.setting("label_smoothing") or 0.0
        criterion = self._criteria.get(has_indices)
        if criterion is None or criterion.loss is not self.loss:
            criterion = self._criteria[has_indices] = Criterion(self.loss, indices=has_indices)
        priors = None if self.priors is None else self.priors.to(images.device)
        criterion.smoothing, criterion.priors = smoothing, priors
        criterion.multi_label = self.multi_label and not has_indices
        if priors is not None:
            expected = max(num_classes or labels.shape[-1], 2)
            if len(priors) != expected:
                raise ValueError(f"class_counts must have an entry for each of {expected} classes, got {len(priors)}")

        targets = to_targets(labels, num_classes, multi_label=criterion.multi_label)
        if not has_indices:
            check_not_smoothed(targets, smoothing, criterion.multi_label)
        images = images if type(images) is Tensor else images.as_subclass(Tensor)
        batch = Batch(
            views=[images],
            targets=smoothed(move(targets, images.device), smoothing, priors, criterion.multi_label),
            model=self.model,
            criterion=criterion,
            generator=generator,
            mean=mean,
            std=self.setting("std"),
            images=images,
            mixing=self.mixing,
            multi_label=self.multi_label,
        )
        return method.views(batch), criterion

    def setting(self, name: str) -> Any:
        """Return a setting that the objective or any of its transforms holds. All that hold it must agree.

        Args:
            name: "num_classes", "label_smoothing", "mean" or "std".

        Returns:
            The value, or None if nothing holds one.
        """
        values = (self.method.setting_values(name) | {getattr(self, name)}) - {None}
        if len(values) > 1:
            raise ValueError(f"{name} is given twice, with different values: {values}")
        return next(iter(values), None)

    def _check_logits(self, logits: list[Tensor]) -> None:
        """Raise if the loss cannot use what the model returns, such as probabilities where it needs logits.

        The check runs only once, because it synchronises with the GPU.
        """
        self._has_checked_the_model = True
        wants_logits = self.loss is cross_entropy or isinstance(self.loss, nn.CrossEntropyLoss) or len(logits) > 1
        if wants_logits and is_softmax(logits[0]):
            raise ValueError("the model returns probabilities, but the loss needs logits: remove its last softmax")
        applies_sigmoid = is_binary_loss(self.loss) or (wants_logits and logits[0].shape[1] == 1)
        if applies_sigmoid and ends_in_sigmoid(logits[0]):
            raise ValueError("the model returns probabilities, but the loss needs logits: remove its last sigmoid")
        if self.loss is cross_entropy or logits[0].shape[1] != 2:
            return
        is_expanded_logit = not logits[0][:, 0].any() and logits[0][:, 1].any()
        if is_expanded_logit and applies_softmax(self.loss, logits[0]) is False:
            raise ValueError(
                "the model returns a single logit and the loss is binary, but num_classes=2 would give that loss two "
                "columns: pass num_classes=1"
            )
