"""Convert each stored format to the next. Nothing else in mixwell knows an earlier format."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

FORMAT = 7
"""The version of run folders and results."""

Content = dict[str, Any]


def _from_1(content: Content) -> Content:
    """Convert format 1, which release 0.1.0 wrote.

    Its runs did not correct for class imbalance, ignored colour profiles, and always cropped the centre. They took
    the outermost folders as the classes, and every image file as a sample.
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
    resembled = {
        "color": ["saturate"],
        "contrast": ["contrast", "fog"],
        "brightness": ["brightness"],
        "sharpness": ["defocus_blur", "gaussian_blur"],
    }
    for protocol in (run["protocol"] for run in content.get("runs", ())):
        operations = protocol["overlapping_operations"]
        protocol["resembles"] = [name for operation in operations for name in resembled[operation]]
        protocol["priors"] = "training data"
    return content


def _from_2(content: Content) -> Content:
    """Convert format 2. Its runs flipped at random and shifted by an eighth, and `robust` was one AugMix chain."""
    if "settings" not in content:
        return content
    settings = content["settings"]
    settings |= {"alternate_flip": False, "max_shift": 1 / 8}
    if _robust_texts(content):
        earlier = {"prime": 0, "all_ops": False, "depth": [2, 4]}
        settings["options"]["robust"] = earlier | settings["options"].get("robust", {})
    return content


def _robust_texts(content: Content) -> list[str]:
    """Return the texts of the folder's methods that include `robust`."""
    defined = content.get("definitions", {})
    names = [content["settings"]["method"], *content.get("plan", {}).get("methods", ())]
    texts = [defined[name]["text"] or "" if name in defined else name for name in names]
    return [text for text in texts if re.search(r"(^|\+)robust($|[(+])", text)]


def _from_3(content: Content) -> Content:
    """Convert format 3. It had no folds, recognised users' code by its behaviour, and took NA for a class."""
    for run in content.get("runs", ()):
        run["fold"] = None
    if "settings" not in content:
        return content
    settings, data = content["settings"], content["data"]
    for name in ("keep_masks", "keep_leaks"):
        settings[name] = bool(settings.get(name))
    markers = ("nan", "na", "<na>", "n/a", "null", "-1")
    settings["na_classes"] = [name for name in data["classes"] if name.strip().lower() in markers]
    data["in_python"] = data.get("understood", {}).get("Labels") == "from the Dataset"
    for definition in content.get("definitions", {}).values():
        definition["fingerprint"] = definition["text"]
    network = content.get("network") or {}
    if network.get("source") == "custom":
        network["start"] = network["start"][:3]  # The rest were logits.
    if "plan" in content:
        content |= _list_members(content["plan"], settings, network)
    return content


def _list_members(plan: Content, settings: Content, network: Content) -> Content:
    """Up to format 3, a comparison's runs were exactly its models × seeds × methods."""
    models = plan.get("models") or [settings["model"]]
    baseline_only = plan.get("baseline_only", [])
    methods_by_model: dict[str, Any] = dict.fromkeys(models, plan["methods"]) | {
        model: ["none"] for model in baseline_only
    }
    members = [
        {"model": model, "method": method, "seed": settings["seed"] + offset}
        for model, methods in methods_by_model.items()
        for offset in range(plan["seeds"])
        for method in methods
    ]
    compared: Content = {model: {"source": model} for model in methods_by_model}
    first_source = None if network.get("source") == "custom" else settings["model"]
    compared[models[0]] = {"source": first_source, "settings": settings}
    return {"members": members, "compared_models": compared}


def _from_4(content: Content) -> Content:
    """Convert format 4.

    Its runs cropped, laid all transparency over white, and gave probabilities for equal priors after `balance`.
    `robust` added its colour operations to any `ops`.
    """
    if "settings" not in content:
        return content
    content["input"]["adaptive_background"] = False
    for settings in _all_settings(content):
        settings |= {"crop": True, "priors": "equal" if settings["balance"] else "data"}
        options = settings["options"]
        if "ops" in options.get("robust", {}) or any(re.search(r"\bops=", text) for text in _robust_texts(content)):
            options["robust"] = {"all_ops": True} | options.get("robust", {})
    return content


def _from_5(content: Content) -> Content:
    """Convert format 5. It had no cached views, no hidden layer in a head and no cross-validation."""
    if "settings" in content:
        for settings in _all_settings(content):
            settings |= {"views": 0, "hidden_units": 0, "cross_validate": False}
    return content


def _from_6(content: Content) -> Content:
    """Convert format 6. Its methods had the same strength in a run of any length."""
    if "settings" in content:
        for settings in _all_settings(content):
            settings["auto_strength"] = False
    return content


def _all_settings(content: Content) -> list[Content]:
    """Return the folder's settings, and those that a comparison holds for each model."""
    of_models = [model.get("settings") for model in content.get("compared_models", {}).values()]
    return [content["settings"], *filter(None, of_models)]


_MIGRATIONS: dict[int, Callable[[Content], Content]] = {
    1: _from_1,
    2: _from_2,
    3: _from_3,
    4: _from_4,
    5: _from_5,
    6: _from_6,
}


def upgrade(content: Any, path: Path) -> Content:
    """Convert the content of a stored JSON file to the current format, and remove its version."""
    if not isinstance(content, dict) or type(content.get("format")) is not int or content["format"] < 1:
        raise ValueError(f"{path} was not written by mixwell: it has no format version")
    stored = content.pop("format")
    if stored > FORMAT:
        raise ValueError(f"{path} has format {stored} and this mixwell reads up to {FORMAT}: upgrade mixwell")
    try:
        for version in range(stored, FORMAT):
            content = _MIGRATIONS[version](content)
    except (KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from error
    return content
