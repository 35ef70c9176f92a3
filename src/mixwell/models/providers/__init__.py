"""From a model's name to its provider."""

from mixwell.data.scan import SMALL
from mixwell.models.networks import NETWORKS
from mixwell.models.providers.base import Provider
from mixwell.models.providers.own import Own
from mixwell.models.providers.timm import Timm


def default_model(side: int) -> str:
    """For images whose shorter side is typically `side`."""
    return "small" if side <= SMALL else "resnet18.a1_in1k"


def provider_for(model: str) -> Provider:
    """An unknown name is an error that suggests the nearest."""
    return Own(model) if model in NETWORKS else Timm(model)
