"""What the trainer asks of a model, wherever it comes from."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mixwell import checks
from mixwell.config import Request, Settings, Size, shape_of
from mixwell.data.seen import SeenImages
from mixwell.runs.data_records import Input
from mixwell.runs.records import Architecture

SGD: dict[str, Any] = {
    "optimizer": "sgd",
    "lr": 0.1,
    "momentum": 0.9,
    "weight_decay": 5e-4,
    "head_lr_scale": 1.0,
    "schedule": "linear",
    "warmup": 0.2,
}
ADAMW = SGD | {"optimizer": "adamw", "lr": 1e-3, "weight_decay": 0.05, "schedule": "cosine", "warmup": 0.1}
MUON: dict[str, Any] = SGD | {
    "optimizer": "muon",
    "lr": 0.25,
    "momentum": 0.7,
    "weight_decay": 0.005,
    "head_lr_scale": 0.3,
    "warmup": 0.03,
}
FINE_TUNING = ADAMW | {"epochs": 5, "head_lr_scale": 10.0}


class NetworkConfig(NamedTuple):
    """What a provider needs to build a network. The fields are the settings of the same names."""

    classes: Sequence[str]
    image_size: Size
    pretrained: bool = False
    seed: int = 0
    head: Sequence[str] = ()
    hidden_units: int = 0

    @classmethod
    def of(cls, settings: Settings, classes: Sequence[str]) -> "NetworkConfig":
        """Take the fields from a run's settings."""
        return cls(
            classes, settings.image_size, settings.pretrained, settings.seed, settings.head, settings.hidden_units
        )

    @classmethod
    def for_trial(cls, request: Request, classes: Sequence[str], image_size: Size) -> "NetworkConfig":
        """Describe a network that is built only to be inspected, before the settings are resolved."""
        given = {name: request[name] for name in ("seed", "head", "hidden_units") if name in request}
        return cls(classes, image_size, **given)

    @property
    def input_shape(self) -> tuple[int, int, int]:
        """The channels, height and width of one input."""
        return 3, *shape_of(self.image_size)

    def fits_outputs(self, num_outputs: int) -> bool:
        """Return whether so many logits suit the classes. Two classes may share one logit."""
        return num_outputs == len(self.classes) or (num_outputs, len(self.classes)) == (1, 2)


class TrainingData(NamedTuple):
    """What a provider's defaults may depend on. `side` is the median shorter side of the training images."""

    classes: Sequence[str]
    side: int
    num_images: int


class ModelDefaults(NamedTuple):
    """What suits a model.

    Attributes:
        settings: Defaults by name. Without `mean` and `std`, those of the data are used. `epochs` is the fewest, and
            few images get more.
        input: How an image becomes the network's input.
        size_multiple: The sides of a rectangular input must be multiples of this.
        head_lr: The learning rate if the backbone is frozen.
        has_own_crop: Whether its pretrained weights come with the crop or padding of `input`. Otherwise the network
            sees the whole image.
        long_run_settings: Defaults that replace the others in a run that is long enough to overfit.
        steps_from_scratch: About how many steps a run without pretrained weights takes.
    """

    settings: Mapping[str, Any]
    input: Input
    size_multiple: int = 1
    head_lr: float = 2e-3
    has_own_crop: bool = False
    long_run_settings: Mapping[str, Any] = {}
    steps_from_scratch: int = 3600


class Provider:
    """Turns a name or an object into a network, its input, its default recipe and the way to rebuild it."""

    name: str
    """What the settings store."""
    instance_norms: Sequence[str] = ()
    """The norm layers that become DuBIN under a method that needs dual norms."""
    channels_last = True
    """Whether its layers accept that memory format. A `view` in the user's code does not."""
    is_grey = False
    """Whether the network that it last built takes one channel, and so cannot see colours."""
    seen = SeenImages()
    """The images that its initial weights were trained or tuned on, as far as they are known."""
    trained_input: Input | None = None
    """How those images were decoded and resized."""

    @property
    def cached_views_settings(self) -> Mapping[str, Any]:
        """Its defaults on cached views. If they hold `views`, that is how it is trained whenever it is frozen."""
        return {}

    def defaults(self, request: Request, data: TrainingData) -> ModelDefaults:
        """Return what suits this model on this data, given what the user asked for."""
        raise NotImplementedError

    def build(self, config: NetworkConfig, *, load_weights: bool) -> nn.Module:
        """Build a network, drawing from the global generator. Without `load_weights`, its values do not matter."""
        raise NotImplementedError

    def head(self, network: nn.Module, config: NetworkConfig) -> nn.Module:
        """Return the layers that compute the logits: those that the user named, or else the provider's own choice."""
        return named_layers(network, config.head) if config.head else self.default_head(network, config)

    def default_head(self, network: nn.Module, config: NetworkConfig) -> nn.Module:
        """Return the last linear or convolutional layer with an output for each class, or else the very last."""
        layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        fitting = [layer for layer in layers if config.fits_outputs(len(layer.weight))]
        return (fitting or layers)[-1] if layers else nn.Identity()

    def architecture(self, config: NetworkConfig) -> Architecture | None:
        """Return what a run stores to rebuild and to recognise the network, or None if `name` is enough."""
        return None

    def weights_license(self, config: NetworkConfig) -> str | None:
        """Return the licence of the published weights that training starts from, in one line.

        None means that it starts from none: from scratch, or from weights that the user supplied.
        """
        return None

    def notes(self, config: NetworkConfig) -> list[str]:
        """Return what the user should know about how the network was made."""
        return []

    @property
    def base(self) -> "Provider":
        """The provider that builds the layers, whatever weights they then start from."""
        return self


def named_layers(network: nn.Module, names: Sequence[str]) -> nn.Module:
    """Return the submodule with this name, or a list of them if there are several names."""
    modules = dict(network.named_modules(remove_duplicate=False))
    for name in names:
        if name not in modules:
            with_weights = [name for name, module in modules.items() if list(module.parameters(recurse=False))]
            raise ValueError(
                f"head must name a layer of the network, got {name!r}.{checks.did_you_mean(name, modules)} "
                f"Its last layers with weights are {', '.join(with_weights[-3:])}"
            )
    return modules[names[0]] if len(names) == 1 else nn.ModuleList(modules[name] for name in names)


def fine_tuning_recipe(network: nn.Module) -> dict[str, Any]:
    """BatchNorm networks learn too slowly at the learning rate that transformers and ConvNeXts can bear."""
    has_batch_norm = any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules())
    has_layer_norm = any(isinstance(layer, nn.LayerNorm) for layer in network.modules())
    return FINE_TUNING | {"lr": 6e-4 if has_batch_norm and not has_layer_norm else 5e-5}


def reset_head(head: nn.Module) -> None:
    """Initialise a head afresh. Libraries keep the pretrained one if the number of classes happens to be the same."""
    for layer in head.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            layer.reset_parameters()


def weights_checksum(tensors: Mapping[str, Tensor]) -> list[float]:
    """Return three sums that tell weights apart, and that rounding on another machine hardly changes."""
    vectors = [tensor.detach().cpu().double().flatten() for tensor in tensors.values()]
    checksum = [sum(vector.abs().sum().item() for vector in vectors)]
    for frequency in (1.0, 2.0):
        projections = [(vector * torch.arange(len(vector)).mul(frequency).sin()).sum().item() for vector in vectors]
        checksum.append(torch.tensor(projections).sum().item())
    return checksum


def download_error(name: str, repositories: Sequence[str], cause: BaseException | None) -> ValueError:
    """Return the error for a failed download. Its types depend on the hub's HTTP client, so callers catch them all."""
    commands = " and ".join(f"`hf download {repository}`" for repository in repositories)
    return ValueError(
        f"the weights of {name} could not be fetched from the Hugging Face hub ({type(cause).__name__}). Check the "
        f"name and the connection; or run {commands} on a machine that has one, and copy its cache (HF_HOME) here; "
        "or train from scratch with --no-pretrained"
    )
