"""One optimisation step, and the state that it changes."""

import copy
import inspect
import time
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from mixwell.devices import HALVES, cuda_settings, fastest_precision
from mixwell.distributed import World
from mixwell.methods.objective import Objective, Step
from mixwell.pixels import move
from mixwell.rng import derive_seed, seed_global_rngs
from mixwell.runs.settings import Settings
from mixwell.training.optimizers import lr_factor, make_optimizer

_NO_BUFFER_BROADCAST: dict[str, Any] = {
    "forward_sync_buffers"
    if "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    else "broadcast_buffers": False
}


def precision_of(settings: Settings, device: torch.device) -> str:
    """ "fp32", "bf16" or "fp16"."""
    return fastest_precision(device) if settings.precision == "auto" else settings.precision


class Learner:
    """A network with its objective and optimiser. `scored` is the network itself, or the average of its weights."""

    def __init__(
        self,
        network: nn.Module,
        objective: Objective,
        head: nn.Module,
        settings: Settings,
        device: torch.device,
        world: World,
        layout: torch.memory_format,
    ) -> None:
        self.network, self.objective = network, objective.to(device)
        self.settings, self.device, self.world, self.layout = settings, device, world, layout
        self.optimizer = make_optimizer(network, head, settings, objective.method.decays_norms)
        self.scored = copy.deepcopy(network).requires_grad_(False) if settings.ema else network
        self.half, self.lr = HALVES.get(precision_of(settings, device)), 0.0
        self._scaler = torch.amp.GradScaler(device.type, enabled=self.half == torch.float16)
        self._forward: nn.Module = self.objective
        if world.size > 1:  # Each rank keeps its own running statistics, and `average_buffers` joins them.
            self._forward = DistributedDataParallel(self.objective, **_NO_BUFFER_BROADCAST)
        self._call = torch.compile(self._forward) if settings.compile else self._forward

    def step(self, images: Tensor, labels: Tensor, number: int, progress: float) -> Step:
        """Learn from one uint8 batch. Its draws depend on the seed, the step's number and the rank."""
        seed_global_rngs(derive_seed(self.settings.seed, number, self.world.rank), self.device)
        self.lr = (self.settings.lr or 0) * (factor := lr_factor(progress, self.settings))
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * factor
        images = move(images, self.device).contiguous(memory_format=self.layout)
        with cuda_settings(tf32=None if self.half else False, benchmark=True):
            with torch.autocast(self.device.type, self.half, enabled=self.half is not None):
                step = self._call(images, labels)
            self.optimizer.zero_grad()
            self._scaler.scale(step.loss).backward()
        if self.settings.clip_grad:
            self._scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.network.parameters(), self.settings.clip_grad)
        self._scaler.step(self.optimizer)
        self._scaler.update()
        if self.settings.ema:
            self._average(number)
        return step

    @torch.no_grad()
    def _average(self, number: int) -> None:
        """The average remembers a tenth of the steps so far until `ema` limits it, so it never clings to the start."""
        kept = min(0.999 if self.settings.ema is True else self.settings.ema, number / (number + 9))
        for average, tensor in zip(self.scored.state_dict().values(), self.network.state_dict().values(), strict=True):
            average.lerp_(tensor, 1 - kept) if average.is_floating_point() else average.copy_(tensor)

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
        for network in self._networks().values():
            for buffer in network.buffers():
                if buffer.is_floating_point():
                    self.world.average(buffer)

    def _networks(self) -> dict[str, nn.Module]:
        return {"network": self.network} | ({"ema": self.scored} if self.settings.ema else {})

    def state(self) -> dict[str, Tensor]:
        """The networks' and the optimiser's tensors. There is no other state: draws follow from the step."""
        tensors = {
            f"{part}/{name}": t for part, own in self._networks().items() for name, t in own.state_dict().items()
        }
        for name, parameter in self.network.named_parameters():
            tensors |= {f"optimizer/{name}/{key}": t for key, t in self.optimizer.state.get(parameter, {}).items()}
        return tensors | {f"scaler/{key}": torch.tensor(value) for key, value in self._scaler.state_dict().items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        """Go back to a `state()`. torch's `load_state_dict` would not give the optimiser's tensors the parameters'
        order in memory.
        """
        parts: dict[str, dict[str, Any]] = {"network": {}, "ema": {}, "optimizer": {}, "scaler": {}}
        for key, tensor in tensors.items():
            part, name = key.split("/", 1)
            parts[part][name] = tensor
        for part, network in self._networks().items():
            network.load_state_dict(parts[part])
        if parts["scaler"]:
            self._scaler.load_state_dict({key: tensor.item() for key, tensor in parts["scaler"].items()})
        for key, tensor in parts["optimizer"].items():
            name, entry = key.rsplit("/", 1)
            parameter = self.network.get_parameter(name)
            restored = tensor.clone() if entry == "step" else torch.empty_like(parameter).copy_(tensor)
            self.optimizer.state[parameter][entry] = restored
