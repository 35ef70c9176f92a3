"""A teacher for `Objective`: a trained network that sees the student's views, in its own size and normalisation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mixwell import checks
from mixwell.checks import PerChannel
from mixwell.devices import resize_antialiased
from mixwell.methods.base import Batch, Method
from mixwell.methods.combination import Combination
from mixwell.nn.distillation import check_temperature, distillation_loss
from mixwell.nn.logits import ends_in_sigmoid, expand_binary_logits, is_softmax, read_logits
from mixwell.nn.modules import SelfNormalising, device_of, eval_mode, unwrap_compiled
from mixwell.pixels import check_mean_std, check_unit_range
from mixwell.text import quote_some


class Teacher:
    """A trained network for a student to imitate: `Objective(student, "cutmix", teacher=Teacher(model, weight=1))`.

    The teacher sees every view that the student sees. It runs in eval mode and without gradients, and is moved to the
    device of the images. It is no submodule of the objective, so no optimizer, DDP wrapper or state dict holds it.

    Args:
        model: a network that returns logits. What `mw.load` returns brings its own size and normalisation. Any other
            gets the student's input, unless the arguments below say otherwise.
        temperature: both networks' logits are divided by this number, above 0, before they are compared.
        weight: the fraction of the loss that is distillation, in [0, 1]. The rest is the method's loss on the labels.
        classes: the names of the student's classes, in order, to match with `model.classes`. By default they are the
            student's own `classes`. Without those, both networks must have one order of classes.
        image_size: the side, or the height and the width, to which the teacher's input is resized.
        mean: the mean that the teacher's input is normalised with, on the scale of [0, 1]. Pass 0, with a `std` of 1,
            for a network that takes floats in [0, 1].
        std: the standard deviation that it is normalised with.
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        temperature: float = 2.0,
        weight: float = 0.5,
        classes: Sequence[str] | None = None,
        image_size: int | Sequence[int] | None = None,
        mean: PerChannel | None = None,
        std: PerChannel | None = None,
    ) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(
                f"the teacher must be an nn.Module, got {type(model).__name__}. For a run's folder, pass mw.load(run)"
            )
        self.model = model
        self.temperature = check_temperature(temperature)
        self.weight = checks.number("weight", weight, 0, 1)
        self.classes = None if classes is None else list(classes)
        self.mean, self.std = check_mean_std(mean, std)
        self.image_size = None if image_size is None else _height_and_width(image_size)
        loaded = unwrap_compiled(model)
        if isinstance(loaded, SelfNormalising):
            if mean is not None or image_size is not None:
                raise ValueError("a loaded run knows its own input: leave out image_size, mean and std")
            self.mean, self.std, self.image_size = (0.0,), (1.0,), loaded.input_size
        if classes is not None and getattr(model, "classes", None) is None:
            raise ValueError("classes are matched by name, so the teacher needs names too: set its `classes` attribute")
        self._has_checked_the_model = False

    def class_order(self, student: nn.Module) -> list[int] | None:
        """Match the classes of the two networks by name.

        Args:
            student: the network that is taught.

        Returns:
            The index of the teacher's logit for each of the student's classes, or None if either has no names.
        """
        student_classes: Any = self.classes or getattr(student, "classes", None)
        teacher_classes: Any = getattr(self.model, "classes", None)
        if student_classes is None or teacher_classes is None:
            return None
        return match_classes(list(teacher_classes), list(student_classes))

    def logits(self, batch: Batch) -> list[Tensor]:
        """Run the teacher on the views of one step.

        Args:
            batch: the final batch, whose views are normalised for the student.

        Returns:
            `(N, K)` logits for each view, in the student's order of classes.
        """
        inputs = self._input(torch.cat(list(batch.views)), batch)
        if device_of(self.model) != inputs.device:
            self.model.to(inputs.device)
        with torch.no_grad(), eval_mode(self.model):
            logits = read_logits(self.model(inputs))
        if not self._has_checked_the_model:
            self._check_model(inputs, logits, batch)
        return list(self._as_student_logits(logits, batch).tensor_split(len(batch.views)))

    def loss(self, student_logits: Sequence[Tensor], teacher_logits: Sequence[Tensor], multi_label: bool) -> Tensor:
        """Compute the distillation loss.

        Args:
            student_logits: the student's `(N, K)` logits for each view.
            teacher_logits: what `logits` returned.
            multi_label: whether each logit goes through a sigmoid.

        Returns:
            The mean over the views of `distillation_loss`.
        """
        student, teacher = torch.cat(list(student_logits)), torch.cat(list(teacher_logits))
        return distillation_loss(student, teacher, temperature=self.temperature, multi_label=multi_label)

    def _check_model(self, inputs: Tensor, outputs: Tensor, batch: Batch) -> None:
        """Raise if the teacher's input or output is not as it should be. This synchronises with the GPU, just once."""
        self._has_checked_the_model = True
        if self.mean is not None:  # Images that were normalised beforehand cannot be converted.
            check_unit_range(batch.images)
        if is_softmax(outputs):
            raise ValueError("the teacher returns probabilities, but must return logits: remove its last softmax")
        if ((outputs >= 0) & (outputs <= 1)).all():
            with torch.enable_grad(), eval_mode(self.model):
                outputs = read_logits(self.model(inputs[:1].clone().requires_grad_()))
            if ends_in_sigmoid(outputs):
                raise ValueError("the teacher returns probabilities, but must return logits: remove its last sigmoid")

    def _input(self, views: Tensor, batch: Batch) -> Tensor:
        """Resize the student's input, and exchange its normalisation for the teacher's."""
        views = views.detach()
        if self.image_size is not None and views.shape[-2:] != self.image_size:
            views = resize_antialiased(views.float(), self.image_size).to(views.dtype)
        if self.mean is None or self.std is None:
            return views
        student_mean, student_std = (
            views.new_tensor(values).view(-1, 1, 1) for values in (batch.mean or (0.0,), batch.std or (1.0,))
        )
        teacher_mean, teacher_std = (views.new_tensor(values).view(-1, 1, 1) for values in (self.mean, self.std))
        return (views * student_std + student_mean - teacher_mean) / teacher_std

    def _as_student_logits(self, logits: Tensor, batch: Batch) -> Tensor:
        """Put the classes in the student's order. With two classes, either network may have a single logit."""
        num_outputs = batch.targets.shape[1]
        is_binary = num_outputs == 1 or (num_outputs == 2 and not batch.multi_label)
        if is_binary:
            logits = expand_binary_logits(logits)
        order = self.class_order(batch.model)
        if order is not None:
            logits = logits[:, order]
        if num_outputs == 1 and logits.shape[1] == 2:
            logits = logits.diff(dim=1)
        if logits.shape[1] != num_outputs:
            raise ValueError(f"the teacher gives {logits.shape[1]} logits, but the student has {num_outputs} classes")
        return logits


def check_teachable_on_views(method: Combination) -> None:
    """Raise if a method's views are not what the student classifies, because it mixes them inside the network."""
    if method.lead.mixes and type(method.lead).logits is not Method.logits:
        raise ValueError(
            f"{method} mixes inside the student, so a teacher cannot see the same views. Choose another method, or "
            "train on the teacher's stored probabilities"
        )


def match_classes(teacher_classes: Sequence[str], student_classes: Sequence[str]) -> list[int]:
    """Return the index of each of the student's classes among the teacher's. Raise unless both have the same."""
    index_of = {name: index for index, name in enumerate(teacher_classes)}
    missing = [str(name) for name in student_classes if name not in index_of]
    extra = [str(name) for name in sorted(index_of.keys() - set(student_classes), key=index_of.__getitem__)]
    differences = []
    if missing:
        differences.append(f"it lacks {quote_some(missing)}")
    if extra:
        differences.append(f"it has {quote_some(extra)}, and the student does not")
    if differences:
        raise ValueError(f"the teacher must have the same classes as the student, but {'; and '.join(differences)}")
    return [index_of[name] for name in student_classes]


def _height_and_width(image_size: int | Sequence[int]) -> tuple[int, int]:
    sides = list(image_size) if isinstance(image_size, Sequence) else [image_size, image_size]
    if len(sides) != 2:
        raise ValueError(f"image_size must be a side, or a height and a width, got {image_size!r}")
    return checks.integer("image_size", sides[0], 1), checks.integer("image_size", sides[1], 1)
