"""AugMax (Wang et al. 2021): AugMix's chains, mixed with adversarial weights that maximise the model's loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from mixwell import checks, kernels
from mixwell.checks import Array, PerChannel
from mixwell.devices import cuda_settings
from mixwell.kernels.program import encode
from mixwell.nn.dual_norm import auxiliary
from mixwell.nn.logits import expand_binary_logits, read_logits
from mixwell.nn.losses import Criterion, Loss
from mixwell.nn.modules import eval_mode, run_eagerly, unwrap_ddp
from mixwell.nn.targets import are_binary, check_labels, expand_binary_targets, to_targets
from mixwell.pixels import Scale, check_images, check_mean_std, is_channels_last, move, to_device, to_uint8
from mixwell.rng import draw_rng
from mixwell.transforms.augmix import DEFAULT_OPS, AugMix, augmix_property
from mixwell.transforms.base import format_settings
from mixwell.transforms.chains import ChainPlan
from mixwell.transforms.plans import check_plan_type


@dataclass(frozen=True, eq=False)
class AugMaxPlan(ChainPlan):
    """The random choices of AugMax for one batch, which are the chains and the starting point of the search.

    Attributes:
        ops: The `Op` code of each operation, int64 of shape `(N, chains, depth)`.
        magnitudes: The magnitude of each operation, float64 of the same shape.
        m: The initial weight of the original image, float32 of shape `(N,)` in [0, 1].
        q: The initial logits of the chains' weights, float32 of shape `(N, chains)`.
    """

    m: Array
    q: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        self._freeze(m=np.float32, q=np.float32)
        checks.within("the plan's m", self.m, 0, 1)


def augmax_chains(images: Tensor, plan: ChainPlan, *, fill: PerChannel = 0, interpolation: str = "bilinear") -> Tensor:
    """Apply each image's chains of operations without mixing them.

    Args:
        images: Images of shape `(N, C, H, W)`, as uint8 or as floats in [0, 1].
        plan: The chains of each image.
        fill: The colour of the area that a geometric operation uncovers, as one integer or one per channel. It is in
            [0, 255], also for float images.
        interpolation: How geometric operations resample, "bilinear" or "nearest".

    Returns:
        A uint8 tensor of shape `(N, 1 + chains, C, H, W)`, with each image followed by the results of its chains.
    """
    check_images(images, (4,), "(N, C, H, W)")
    check_plan_type(plan, ChainPlan)
    program = encode(plan.ops, plan.magnitudes, images.shape, fill, interpolation)
    # Prepend an identity chain, whose result is the original image.
    instructions = np.pad(program.instructions, ((0, 0), (1, 0), (0, 0), (0, 0)))
    stack = kernels.chains(to_uint8(images).contiguous(), program._replace(instructions=instructions))
    return stack.unflatten(0, instructions.shape[:2])


def augmax_mix(
    chains: Tensor, m: Tensor, q: Tensor, *, mean: PerChannel | None = None, std: PerChannel | None = None
) -> Tensor:
    """Compute m·x + (1 - m)·Σ softmax(q)ₖ·chainₖ(x), which is differentiable with respect to `m` and `q`.

    Args:
        chains: The result of `augmax_chains`, uint8 of shape `(N, 1 + chains, C, H, W)`.
        m: The weight of the original image, floats of shape `(N,)` in [0, 1].
        q: The logits of the chains' weights, floats of shape `(N, chains)`.
        mean: The mean to subtract, on the scale of [0, 1], as one number or one per channel. Pass it together with
            `std` to normalise the output.
        std: The standard deviation to divide by, in the same form as `mean`.

    Returns:
        float32 images of shape `(N, C, H, W)`, in [0, 1] unless they are normalised.
    """
    check_images(chains, (5,), "(N, 1 + chains, C, H, W)")
    if m.shape != chains.shape[:1] or q.shape != (len(chains), chains.shape[1] - 1):
        raise ValueError(
            f"m and q must have shapes ({len(chains)},) and ({len(chains)}, {chains.shape[1] - 1}) for these chains, "
            f"got {tuple(m.shape)} and {tuple(q.shape)}"
        )
    weights = torch.cat([m[:, None], (1 - m[:, None]) * q.softmax(1)], dim=1).to(chains.device, torch.float32)
    return kernels.blend(to_uint8(chains), weights, Scale.of(*check_mean_std(mean, std), chains.shape[2]))


class AugMax(nn.Module):
    """Search for the mix of each image's chains that maximises the loss: `AugMax()(model, images, labels)`.

    It takes a `(N, C, H, W)` batch, as uint8 or as floats in [0, 1], and returns detached float images. The search runs
    in eval mode, uses the auxiliary branch of any dual norms, and leaves the model unchanged.

    Args:
        steps: The maximum number of sign-gradient steps.
        step_size: How far each step moves m and q.
        tau: The search stops for an image once it has been misclassified this many times. None turns early stopping
            off.
        stop: "image" removes each stopped image from the search. "batch" keeps updating all images until all have
            stopped, as the authors' released code does.
        severity: The highest level of an operation, out of 10.
        width: The number of chains.
        depth: The number of operations in a chain, or a (min, max) range to draw it from.
        ops: The names of the operations to draw from. Defaults to AugMix's nine.
        all_ops: Whether to add color, contrast, brightness and sharpness, which resemble the test corruptions.
        fill: The colour of the area that a geometric operation uncovers, as one integer or one per channel. It is in
            [0, 255], also for float images.
        interpolation: How geometric operations resample, "bilinear" or "nearest".
        mean: The mean with which the model's input and the result are normalised, as one number or one per channel on
            the scale of [0, 1]. Pass it together with `std`.
        std: The standard deviation to divide by, in the same form as `mean`.
    """

    severity, width, depth, ops, all_ops, fill, interpolation = map(
        augmix_property, ("severity", "width", "depth", "ops", "all_ops", "fill", "interpolation")
    )

    def __init__(
        self,
        *,
        steps: int = 5,
        step_size: float = 0.1,
        tau: int | None = 1,
        stop: str = "image",
        severity: float = 3,
        width: int = 3,
        depth: int | tuple[int, int] = (1, 3),
        ops: Sequence[str] = DEFAULT_OPS,
        all_ops: bool = False,
        fill: PerChannel = 0,
        interpolation: str = "bilinear",
        mean: PerChannel | None = None,
        std: PerChannel | None = None,
    ) -> None:
        super().__init__()
        self.steps = checks.integer("steps", steps, 0)
        self.step_size = checks.positive("step_size", step_size)
        self.tau = None if tau is None else checks.integer("tau", tau, 1)
        self.stop = checks.choice("stop", stop, ("image", "batch"))
        self.augmix = AugMix(
            severity=severity,
            width=width,
            depth=depth,
            ops=ops,
            all_ops=all_ops,
            fill=fill,
            interpolation=interpolation,
        )
        """The AugMix transform that draws chains with the same settings."""
        self.mean, self.std = check_mean_std(mean, std)

    def extra_repr(self) -> str:
        return format_settings(self, ("steps", "step_size", "tau", "stop", "mean", "std"))

    def draw(self, shape: Sequence[int], *, generator: torch.Generator | None = None) -> AugMaxPlan:
        """Draw the chains and the starting point of the search for one batch.

        Args:
            shape: The shape of the batch, `(N, C, H, W)`.
            generator: The source of randomness. Defaults to torch's global generator.

        Returns:
            The plan, which can be passed to the call as `plan=`.
        """
        rng = draw_rng(generator)
        chains = self.augmix._draw(tuple(shape), rng)
        return AugMaxPlan(chains.ops, chains.magnitudes, rng.random(shape[0]), rng.random(chains.weights.shape))

    def forward(
        self,
        model: nn.Module,
        images: Tensor,
        labels: Tensor,
        *,
        loss: Loss = cross_entropy,
        generator: torch.Generator | None = None,
        plan: AugMaxPlan | None = None,
    ) -> Tensor:
        """Run the search, and return the adversarial images.

        Args:
            model: The classifier, which maps float images to logits.
            images: Images of shape `(N, C, H, W)`, as uint8 or as floats in [0, 1].
            labels: Class indices of shape `(N,)`, or soft or multi-hot labels of shape `(N, K)`.
            loss: The function of logits and targets that the search maximises.
            generator: The source of randomness. Defaults to torch's global generator.
            plan: A plan to replay instead of drawing a new one.

        Returns:
            Detached images of the same shape, which are float32 for uint8 input and otherwise have the input's dtype.
                They are in [0, 1], or normalised if the transform has `mean` and `std`.
        """
        return run_eagerly(self.hardest)(model, images, labels, loss, generator, plan, self.mean, self.std)

    def hardest(
        self,
        model: nn.Module,
        images: Tensor,
        labels: Tensor,
        loss: Loss,
        generator: torch.Generator | None,
        plan: AugMaxPlan | None,
        mean: PerChannel | None,
        std: PerChannel | None,
    ) -> Tensor:
        """Run the search with the given `mean` and `std` instead of the transform's.

        The other arguments and the result are those of `forward`.
        """
        if not isinstance(model, nn.Module):
            raise TypeError(f"AugMax takes (model, images, labels), but its first argument is a {type(model).__name__}")
        check_images(images, (4,), "(N, C, H, W)")
        check_labels(labels, len(images))
        plan = self.draw(images.shape, generator=generator) if plan is None else plan
        check_plan_type(plan, AugMaxPlan)
        # Through DDP's wrapper, ranks that stop after different numbers of steps would wait on each other.
        network = unwrap_ddp(model)
        dtype = images.dtype if images.is_floating_point() else torch.float32
        layout = torch.channels_last if is_channels_last(images) else torch.contiguous_format

        def mix(chains: Tensor, m: Tensor, q: Tensor) -> Tensor:
            return augmax_mix(chains, m, q, mean=mean, std=std).to(dtype).contiguous(memory_format=layout)

        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            eval_mode(network),
            auxiliary(network),
            cuda_settings(benchmark=False),  # The batch shrinks as images stop, so autotuning would keep repeating.
        ):
            chains = augmax_chains(images, plan, fill=self.fill, interpolation=self.interpolation)
            m, q = to_device(plan.m, images.device), to_device(plan.q, images.device)
            self._search(lambda rows, m, q: network(mix(chains[rows], m, q)), m, q, labels, loss)
            return mix(chains, m, q)

    def _search(
        self, predict: Callable[[Tensor, Tensor, Tensor], Tensor], m: Tensor, q: Tensor, labels: Tensor, loss: Loss
    ) -> None:
        """Maximise the loss by sign-gradient ascent on `m` and `q`, which are updated in place.

        `predict` takes indices into the batch and the m and q of those images, and returns the model's output.
        """
        active = torch.arange(len(m), device=m.device)
        misses, criterion = torch.zeros_like(active), None
        for _ in range(self.steps if len(m) else 0):
            active_m, active_q = m[active].requires_grad_(), q[active].requires_grad_()
            logits = read_logits(predict(active, active_m, active_q))
            if logits.shape[1] == 1 and are_binary(labels, None):
                labels = labels.reshape(-1, 1)
            if labels.shape[1:] != (1,):  # With one column of labels, a single logit stays a sigmoid logit.
                logits = expand_binary_logits(logits)
            if criterion is None:
                criterion = Criterion.of(loss, labels, logits.shape[1])
                targets = move(to_targets(labels, logits.shape[1], multi_label=criterion.multi_label), m.device)
            active_targets = targets[active]
            misses[active] += _is_misclassified(logits, active_targets, criterion.multi_label)
            to_update = torch.arange(len(active), device=m.device)
            if self.tau is not None:
                not_stopped = (misses[active] < self.tau).nonzero()[:, 0]  # The step's only GPU synchronisation.
                if not len(not_stopped):
                    break
                if self.stop == "image":
                    to_update = not_stopped
            # Only signs are used. Undoing the loss's mean keeps half-precision gradients from vanishing.
            total_loss = criterion(logits, active_targets).sum() * len(active)
            grad_m, grad_q = torch.autograd.grad(total_loss, (active_m, active_q), allow_unused=True)
            if grad_m is None or grad_q is None:
                raise ValueError(
                    "AugMax needs gradients of the input, but the model's output has none. "
                    "Freeze layers with requires_grad_(False) instead of torch.no_grad()."
                )
            active = active[to_update]
            m[active] = (m[active] + self.step_size * grad_m[to_update].nan_to_num().sign()).clamp(0, 1)
            q[active] += self.step_size * grad_q[to_update].nan_to_num().sign()


def _is_misclassified(logits: Tensor, targets: Tensor, multi_label: bool) -> Tensor:
    """Return whether any known label is wrong, or else whether the predicted class lacks the largest target."""
    if multi_label:
        return torch.where(logits > 0, targets < 0.5, targets > 0.5).any(1)
    targets = expand_binary_targets(targets)
    predictions = expand_binary_logits(logits).argmax(1, keepdim=True)
    return targets.gather(1, predictions)[:, 0] < targets.amax(1)
