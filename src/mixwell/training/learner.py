"""One optimisation step, and the state that it changes."""

import inspect
import math
import time
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from mixwell.methods.objective import Objective, Step
from mixwell.pixels import move
from mixwell.results.settings import Settings
from mixwell.rng import derive_seed, seed_torch
from mixwell.world import World

_NO_BUFFER_BROADCAST: dict[str, Any] = {
    "forward_sync_buffers"
    if "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    else "broadcast_buffers": False
}


def uses_bf16(settings: Settings, device: torch.device) -> bool:
    """By default only where the hardware computes in it. Emulated, it is slower than float32."""
    if settings.precision != "auto":
        return settings.precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def lr_factor(progress: float, settings: Settings) -> float:
    """The learning rate, as a fraction of its peak, at `progress` in [0, 1]."""
    warmup = settings.warmup or 0.0
    if progress < warmup:
        return progress / warmup
    if settings.schedule == "step":
        return settings.gamma ** sum(progress >= milestone for milestone in settings.milestones)
    decayed = (progress - warmup) / (1 - warmup)
    return 1 - decayed if settings.schedule == "linear" else (1 + math.cos(math.pi * decayed)) / 2


def _optimizer(network: nn.Module, head: nn.Module, settings: Settings) -> torch.optim.Optimizer:
    """SGD applies weight decay to every parameter, as the papers do. AdamW leaves biases and norms alone."""
    new, sgd = set(head.parameters()), settings.optimizer == "sgd"
    groups: dict[tuple[bool, bool], list[Tensor]] = {}
    for parameter in network.parameters():
        groups.setdefault((parameter in new, sgd or parameter.ndim > 1), []).append(parameter)
    described = [
        {
            "params": parameters,
            "peak": (settings.lr or 0) * ((settings.head_lr_scale or 1) if is_head else 1),
            "weight_decay": settings.weight_decay if decays else 0,
        }
        for (is_head, decays), parameters in groups.items()
    ]
    if sgd:
        return torch.optim.SGD(
            described, momentum=settings.momentum, nesterov=settings.nesterov and settings.momentum > 0
        )
    return torch.optim.AdamW(described, betas=(settings.momentum, 0.999))


class Learner:
    """A network with its objective and optimiser."""

    def __init__(
        self, objective: Objective, head: nn.Module, settings: Settings, device: torch.device, world: World
    ) -> None:
        self.objective, self.network = objective.to(device).train(), objective.model
        self.settings, self.device, self.world = settings, device, world
        self.optimizer = _optimizer(self.network, head, settings)
        self.bf16 = uses_bf16(settings, device)
        self._forward: nn.Module = self.objective
        if world.size > 1:  # Each rank keeps its own running statistics, and `average_buffers` joins them.
            self._forward = DistributedDataParallel(self.objective, **_NO_BUFFER_BROADCAST)

    def step(self, images: Tensor, labels: Tensor, number: int, progress: float) -> Step:
        """Learn from one uint8 batch. Its draws depend on the seed, the step's number and the rank."""
        seed_torch(derive_seed(self.settings.seed, number, self.world.rank), self.device)
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * lr_factor(progress, self.settings)
        images = move(images, self.device).contiguous(memory_format=torch.channels_last)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            step = self._forward(images, labels)
        self.optimizer.zero_grad()
        step.loss.backward()
        self.optimizer.step()
        return step

    def seconds_per_step(self, images: Tensor, labels: Tensor) -> float:
        """Time a few steps, the first aside. This trains the network: use a learner that is then dropped."""
        times: list[float] = []
        while len(times) < 2 or (len(times) < 12 and sum(times[1:]) < 0.5):
            start = time.perf_counter()
            self.step(images, labels, len(times), 0.01).loss.item()
            times.append(time.perf_counter() - start)
        return sorted(times[1:])[(len(times) - 1) // 2]

    def average_buffers(self) -> None:
        """Give every rank the mean of the ranks' running statistics."""
        for buffer in self.network.buffers():
            if buffer.is_floating_point():
                self.world.average(buffer)

    def state(self) -> dict[str, Tensor]:
        """The network's and the optimiser's tensors. There is no other state: draws follow from the step."""
        tensors = {f"network/{name}": tensor for name, tensor in self.network.state_dict().items()}
        for name, parameter in self.network.named_parameters():
            tensors |= {f"optimizer/{name}/{key}": t for key, t in self.optimizer.state.get(parameter, {}).items()}
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        """Go back to a `state()`."""
        parts: dict[str, dict[str, Any]] = {"network": {}, "optimizer": {}}
        for key, tensor in tensors.items():
            part, name = key.split("/", 1)
            parts[part][name] = tensor
        self.network.load_state_dict(parts["network"])
        for key, tensor in parts["optimizer"].items():
            name, entry = key.rsplit("/", 1)
            parameter = self.network.get_parameter(name)
            restored = tensor.clone() if entry == "step" else torch.empty_like(parameter).copy_(tensor)
            self.optimizer.state[parameter][entry] = restored
