"""From each stored format to the next. Nothing else in mixwell knows an old format."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

FORMAT = 3
"""The version of run folders and results."""

Content = dict[str, Any]


def _from_1(content: Content) -> Content:
    """Format 1 is that of 0.1.0.

    Its runs made no allowance for rare classes, ignored colour profiles, and always cropped the centre. In a folder,
    they took the outermost folders for the classes and every picture for a sample.
    """
    if "settings" in content:
        content["settings"] |= {
            "balance": False,
            "freeze": False,
            "table": "none",
            "class_level": 1,
            "keep_masks": True,
        }
        if (content["settings"]["val_fraction"], content["settings"]["warmup"]) == (0, 0):  # A paper's recipe.
            content["settings"]["keep_leaks"] = True
        content["input"] |= {"whole_from": None, "white": 65535, "color_managed": False}
    for entry in (*content.get("runs", ()), *content.get("methods", ())):
        entry["model"] = content["settings"]["model"]
    for row in content.get("methods", ()):
        row["name"] = row["folder"] = row["method"]
    like = {"color": ["saturate"], "contrast": ["contrast", "fog"], "brightness": ["brightness"]}
    like |= {"sharpness": ["defocus_blur", "gaussian_blur"]}
    for protocol in (run["protocol"] for run in content.get("runs", ())):
        protocol["resembles"] = [name for operation in protocol["overlapping_operations"] for name in like[operation]]
        protocol["priors"] = "training data"
    return content


def _from_2(content: Content) -> Content:
    """Its runs flipped at random and shifted by an eighth, and `robust` was one longer AugMix chain."""
    if "settings" not in content:
        return content
    settings, defined = content["settings"], content.get("definitions", {})
    settings |= {"alternate_flip": False, "max_shift": 1 / 8}
    names = [settings["method"], *content.get("plan", {}).get("methods", ())]
    texts = [defined[name]["text"] or "" if name in defined else name for name in names]
    if any(re.search(r"(^|\+)robust($|[(+])", text) for text in texts):
        earlier = {"prime": 0, "all_ops": False, "depth": [2, 4]}
        settings["options"]["robust"] = earlier | settings["options"].get("robust", {})
    return content


_MIGRATIONS: dict[int, Callable[[Content], Content]] = {1: _from_1, 2: _from_2}


def upgrade(content: Any, path: Path) -> Content:
    """The content of a stored JSON file in today's format, less its version. A later format is refused."""
    if not isinstance(content, dict) or type(content.get("format")) is not int or content["format"] < 1:
        raise ValueError(f"{path} was not written by mixwell: it has no format version")
    if (stored := content.pop("format")) > FORMAT:
        raise ValueError(f"{path} has format {stored} and this mixwell reads up to {FORMAT}: upgrade mixwell")
    for version in range(stored, FORMAT):
        content = _MIGRATIONS[version](content)
    return content
