"""AugMax (Wang et al. 2021): AugMix's chains, mixed with the weights that the network finds hardest."""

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
from mixwell.nn.modules import eval_mode, outside_graph, unwrap_ddp
from mixwell.nn.targets import check_labels, to_targets
from mixwell.pixels import Scale, check_images, check_statistics, is_channels_last, move, to_bytes, to_device
from mixwell.rng import draw_rng
from mixwell.transforms.augmix import DEFAULT_OPS, AugMix, augmix_property
from mixwell.transforms.base import check_plan_type, format_settings
from mixwell.transforms.chains import ChainPlan


@dataclass(frozen=True, eq=False)
class AugMaxPlan(ChainPlan):
    """Chains, and where the search starts: `m`, `(N,)`, and the chains' logits `q`, `(N, chains)`."""

    m: Array
    q: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        self._freeze(m=np.float32, q=np.float32)
        checks.within("the plan's m", self.m, 0, 1)


def augmax_chains(images: Tensor, plan: ChainPlan, *, fill: PerChannel = 0, interpolation: str = "bilinear") -> Tensor:
    """Each `(N, C, H, W)` image followed by its chains' results: uint8 `(N, 1 + chains, C, H, W)`."""
    check_images(images, (4,), "(N, C, H, W)")
    check_plan_type(plan, ChainPlan)
    program = encode(plan.ops, plan.magnitudes, images.shape, fill, interpolation)
    instructions = np.pad(program.instructions, ((0, 0), (1, 0), (0, 0), (0, 0)))  # A first chain that does nothing.
    stack = kernels.chains(to_bytes(images).contiguous(), program._replace(instructions=instructions))
    return stack.unflatten(0, instructions.shape[:2])


def augmax_mix(
    chains: Tensor, m: Tensor, q: Tensor, *, mean: PerChannel | None = None, std: PerChannel | None = None
) -> Tensor:
    """m·x + (1 - m)·Σ softmax(q)ₖ·chainₖ from `augmax_chains`, as float32. Differentiable in `m` and `q`."""
    check_images(chains, (5,), "(N, 1 + chains, C, H, W)")
    if m.shape != chains.shape[:1] or q.shape != (len(chains), chains.shape[1] - 1):
        raise ValueError(
            f"m must be ({len(chains)},) and q ({len(chains)}, {chains.shape[1] - 1}) for these chains, "
            f"got {tuple(m.shape)} and {tuple(q.shape)}"
        )
    weights = torch.cat([m[:, None], (1 - m[:, None]) * q.softmax(1)], dim=1).to(chains.device, torch.float32)
    return kernels.blend(to_bytes(chains), weights, Scale.of(*check_statistics(mean, std), chains.shape[2]))


class AugMax(nn.Module):
    """Search for the mix of each image's chains that maximises the loss: `AugMax()(model, images, labels)`.

    Takes a `(N, C, H, W)` batch, uint8 or floats in [0, 1], and gives detached floats. The search runs in eval
    mode on the auxiliary branch of any dual norms, and leaves the model as it was.

    Args:
        steps: the most sign-gradient steps.
        step_size: how far a step moves m and q.
        tau: an image stops once it has been misclassified this often. None never stops.
        stop: "image" drops each stopped image from the search. "batch" keeps all of them moving until all
            have stopped, as the authors' released code does.
        mean, std: normalise what the model reads, and the result.

    The other arguments describe the chains, as in `AugMix`.
    """

    severity, width, depth, ops, fill, interpolation = map(
        augmix_property, ("severity", "width", "depth", "ops", "fill", "interpolation")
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
        """The random counterpart with the same chains."""
        self.mean, self.std = check_statistics(mean, std)

    def extra_repr(self) -> str:
        return format_settings(self, ("steps", "step_size", "tau", "stop", "mean", "std"))

    def draw(self, shape: Sequence[int], *, generator: torch.Generator | None = None) -> AugMaxPlan:
        """Draw the chains and the search's start for a batch of this shape."""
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
        """The hardest mixes found. `labels` are class indices or rows; `loss` is what the search maximises."""
        return outside_graph(self.hardest)(model, images, labels, loss, generator, plan, self.mean, self.std)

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
        """The call itself, normalised as the caller says."""
        if not isinstance(model, nn.Module):
            raise TypeError(f"AugMax is called with (model, images, labels), got {type(model).__name__} first")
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
            cuda_settings(benchmark=False),
        ):  # The search's shapes keep changing.
            chains = augmax_chains(images, plan, fill=self.fill, interpolation=self.interpolation)
            m, q = to_device(plan.m, images.device), to_device(plan.q, images.device)
            self._search(lambda rows, m, q: network(mix(chains[rows], m, q)), m, q, labels, loss)
            return mix(chains, m, q)

    def _search(
        self, predict: Callable[[Tensor, Tensor, Tensor], Tensor], m: Tensor, q: Tensor, labels: Tensor, loss: Loss
    ) -> None:
        """Climb the loss by moving `m` and `q` in place. `predict` takes rows of the batch, and their m and q."""
        active = torch.arange(len(m), device=m.device)
        misses, targets = torch.zeros_like(active), None
        for _ in range(self.steps if len(m) else 0):
            m_now, q_now = m[active].requires_grad_(), q[active].requires_grad_()
            logits = read_logits(predict(active, m_now, q_now))
            if labels.shape[1:] != (1,):  # One logit with one column of labels is a sigmoid's, as it stands.
                logits = expand_binary_logits(logits)
            if targets is None:
                loss = Criterion.of(loss, labels, logits.shape[1])
                targets = move(to_targets(labels, logits.shape[1]), m.device)
            wanted = targets[active]
            misses[active] += wanted.gather(1, logits.argmax(1, keepdim=True))[:, 0] < wanted.amax(1)
            moving = torch.arange(len(active), device=m.device)
            if self.tau is not None:
                going = (misses[active] < self.tau).nonzero()[:, 0]  # The step's one wait for a GPU.
                if not len(going):
                    break
                moving = going if self.stop == "image" else moving
            # Only signs are used. Undoing the loss's mean keeps half-precision gradients from vanishing.
            dm, dq = torch.autograd.grad(loss(logits, wanted).sum() * len(active), (m_now, q_now), allow_unused=True)
            if dm is None or dq is None:
                raise ValueError("AugMax needs gradients of the input: freeze layers with requires_grad_, not no_grad")
            active = active[moving]
            m[active] = (m[active] + self.step_size * dm[moving].nan_to_num().sign()).clamp(0, 1)
            q[active] += self.step_size * dq[moving].nan_to_num().sign()
