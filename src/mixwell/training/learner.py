"""One optimizer step, and the state that it changes."""

import copy
import inspect
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from mixwell.devices import HALF_DTYPES, autocast, cuda_settings, keep_depthwise_in_float32, widen_single_columns
from mixwell.distributed import Runtime
from mixwell.methods.objective import Step
from mixwell.pixels import move
from mixwell.rng import derive_seed, seed_global_rngs
from mixwell.training.optim import make_optimizer, set_learning_rate, update_ema
from mixwell.training.spec import RunSpec, precision_of

_HAS_FORWARD_SYNC = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters  # From torch 2.14.
_NO_BUFFER_BROADCAST: dict[str, Any] = {"forward_sync_buffers" if _HAS_FORWARD_SYNC else "broadcast_buffers": False}


class Learner:
    """A network with its objective and its optimizer.

    Attributes:
        network: The network that is trained.
        eval_network: The one that is scored: the moving average of its weights, or else the network itself.
        objective: The method's loss.
        lr: The learning rate of the last step.
    """

    def __init__(
        self, run: RunSpec, network: nn.Module, runtime: Runtime, *, cache_features: bool = True, compile: bool = True
    ) -> None:
        """The last two arguments can turn off what the run's settings ask for, for a trial of a few steps."""
        self.settings, self.device, self.world = run.settings, runtime.device, runtime.world
        self.memory_format = torch.channels_last if run.model.provider.channels_last else torch.contiguous_format
        if self.device.type == "mps":  # BatchNorm's backward pass has given wrong gradients there in channels-last.
            self.memory_format = torch.contiguous_format
            network = network.to(memory_format=self.memory_format)
        self.network = network
        model = run.model.with_cached_features(network) if run.caches_features and cache_features else network
        self.objective = run.objective(model).to(self.device)
        self.optimizer = make_optimizer(network, run.model.head(network), self.settings, run.method.decays_norms)
        self.eval_network = copy.deepcopy(network).requires_grad_(False) if self.settings.ema else network
        self.lr = 0.0
        self.precision = precision_of(self.settings, self.device)
        self.half_dtype = HALF_DTYPES.get(self.precision)
        self._is_compiled = self.settings.compile and compile
        if self.half_dtype == torch.bfloat16 and self.device.type == "cpu":
            widen_single_columns(network)
            if self.settings.trainable_blocks != 0 and not self._is_compiled:
                keep_depthwise_in_float32(network)
        self._scaler = torch.amp.GradScaler(self.device.type, enabled=self.half_dtype == torch.float16)
        self._trained_parameters = [parameter for parameter in self.objective.parameters() if parameter.requires_grad]
        self._forward: Any = self.objective
        if self.world.size > 1:  # Each rank keeps its own running statistics, and `average_buffers` joins them.
            # A compiled graph reports None for some gradients, which only DDP itself can tell from not reporting.
            self._forward = DistributedDataParallel(
                self.objective, find_unused_parameters=self._is_compiled, **_NO_BUFFER_BROADCAST
            )
        if self._is_compiled:
            self._forward = torch.compile(self._forward)

    @classmethod
    def start(cls, run: RunSpec, runtime: Runtime, state: Mapping[str, Tensor] | None = None) -> "Learner":
        """Start a run, or resume it from a `state_dict`. One seed gives every method the same initial weights."""
        seed_global_rngs(derive_seed(run.seed), runtime.device)
        network = run.build_network(load_weights=state is None)
        if state is None:
            return cls(run, network, runtime)
        parts = _split_state(state)
        network.load_state_dict(parts["network"])  # First, because the feature cache knows a backbone by its weights.
        learner = cls(run, network, runtime)
        learner._load_state(parts)
        return learner

    def step(self, images: Tensor, labels: Tensor, step_index: int, progress: float) -> Step:
        """Train on one uint8 batch, at `progress` in [0, 1]. The draws depend only on the seed, step and rank."""
        seed_global_rngs(derive_seed(self.settings.seed, step_index, self.world.rank), self.device)
        self.lr = set_learning_rate(self.optimizer, progress, self.settings)
        with cuda_settings(tf32=self.half_dtype is not None, benchmark=True):
            with self.autocast():
                step = self._forward(self.to_device(images), labels, augment=True)
            self.optimizer.zero_grad()
            self._scaler.scale(step.loss).backward()
        if not self._is_compiled:
            self.world.finish_backward(self._trained_parameters)
        if self.settings.clip_grad:
            self._scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.network.parameters(), self.settings.clip_grad)
        self._scaler.step(self.optimizer)
        self._scaler.update()
        if self.settings.ema:
            update_ema(self.eval_network, self.network, self.settings, step_index)
        return step

    def autocast(self) -> torch.autocast:
        """Return the context in which the forward pass runs."""
        return autocast(self.device, self.precision)

    def to_device(self, images: Tensor) -> Tensor:
        """Move a batch to the device, in the network's memory format."""
        return move(images, self.device).contiguous(memory_format=self.memory_format)

    def average_buffers(self) -> None:
        """Give every rank the mean of the ranks' running statistics."""
        for network in self._networks().values():
            for buffer in network.buffers():
                if buffer.is_floating_point():
                    self.world.average(buffer)

    def has_finite_weights(self) -> bool:
        """Return whether no weight or running statistic is NaN or infinite."""
        return bool(torch.stack([tensor.isfinite().all() for tensor in self.network.state_dict().values()]).all())

    def _networks(self) -> dict[str, nn.Module]:
        return {"network": self.network, "ema": self.eval_network} if self.settings.ema else {"network": self.network}

    def state_dict(self) -> dict[str, Tensor]:
        """Return the tensors of the networks and the optimizer. Draws follow from the step, so they have no state."""
        state: dict[str, Tensor] = {}
        for part, network in self._networks().items():
            state |= {f"{part}/{name}": tensor for name, tensor in network.state_dict().items()}
        for name, parameter in self.network.named_parameters():
            optimizer_state = self.optimizer.state.get(parameter, {})
            state |= {f"optimizer/{name}/{key}": tensor for key, tensor in optimizer_state.items()}
        return state | {f"scaler/{key}": torch.tensor(value) for key, value in self._scaler.state_dict().items()}

    def _load_state(self, parts: Mapping[str, dict[str, Tensor]]) -> None:
        """Restore all but the network. The optimizer's `load_state_dict` would lose the parameters' memory format."""
        if self.settings.ema:
            self.eval_network.load_state_dict(parts["ema"])
        if parts["scaler"]:
            self._scaler.load_state_dict({key: tensor.item() for key, tensor in parts["scaler"].items()})
        for key, tensor in parts["optimizer"].items():
            name, entry = key.rsplit("/", 1)
            parameter = self.network.get_parameter(name)
            restored = tensor.clone() if entry == "step" else torch.empty_like(parameter).copy_(tensor)
            self.optimizer.state[parameter][entry] = restored


def _split_state(state: Mapping[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in state.items():
        part, name = key.split("/", 1)
        parts[part][name] = tensor
    return parts
