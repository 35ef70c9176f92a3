"""Say in one line under which terms pretrained weights come."""

import re
from pathlib import Path
from typing import NamedTuple

_IMAGENET = re.compile(r"imagenet|ilsvrc|(?<![a-z])inw?\d+k|^(fb_)?(dino|mae|fcmae)$", re.IGNORECASE)
"""Matches the hub's names for ImageNet, and timm's tags for weights that were trained on it."""


class WeightsLicense(NamedTuple):
    """The publisher's licence tag, if it is known, and any names that say what the weights were trained on."""

    tag: str | None = None
    trained_on: tuple[str, ...] = ()

    def describe(self, source: str) -> str:
        """Return the line. `source` names the weights, for a reader who has to look their licence up."""
        tag = " ".join((self.tag or f"unknown (see {source})").split())
        # timm's README says to assume that ImageNet's terms apply to the weights that were trained on it.
        if any(_IMAGENET.search(name) for name in self.trained_on):
            return f"{tag}; trained on ImageNet, whose non-commercial terms may also apply"
        return f"{tag}; the terms of its training data may also apply"


def read_model_card(location: str) -> WeightsLicense:
    """Read the licence from the README.md of a model's folder, or of its repository on the Hugging Face hub.

    The card is downloaded only if the weights must be too. A card that is absent or malformed says nothing.
    """
    import huggingface_hub as hub
    from huggingface_hub.constants import PYTORCH_WEIGHTS_NAME, SAFETENSORS_INDEX_FILE, SAFETENSORS_SINGLE_FILE

    weight_files = SAFETENSORS_SINGLE_FILE, SAFETENSORS_INDEX_FILE, PYTORCH_WEIGHTS_NAME
    try:
        path = Path(location, "README.md")
        if not path.parent.is_dir():
            repository, _, revision = location.partition("@")
            cached = [hub.try_to_load_from_cache(repository, file, revision=revision or None) for file in weight_files]
            has_weights = any(isinstance(file, str) for file in cached)
            path = Path(
                hub.hf_hub_download(repository, "README.md", revision=revision or None, local_files_only=has_weights)
            )
        card = hub.metadata_load(path) or {}
    except Exception:  # The types depend on the hub's HTTP client and on the YAML parser.
        return WeightsLicense()
    tags = _as_strings(card.get("license_name") or card.get("license"))
    return WeightsLicense(" and ".join(tags) or None, _as_strings(card.get("datasets")))


def _as_strings(value: object) -> tuple[str, ...]:
    """A card's field holds nothing, one value or a list of them."""
    if value is None:
        return ()
    return tuple(map(str, value)) if isinstance(value, list) else (str(value),)
