"""Check that a command may reuse or resume the work in its folder."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from mixwell.config import RUN_SETTINGS, Settings
from mixwell.runs import RunDir
from mixwell.runs.folder import Folder
from mixwell.runs.records import Architecture, MethodDefinition, Setup
from mixwell.text import join_words

USE_ANOTHER_FOLDER = "Nothing was changed. Choose another folder with --out"


@contextmanager
def claim(folder: Folder, setup: Setup, same_code: bool) -> Iterator[None]:
    """Lock a folder for the work that `setup` describes. Raise if it holds anything else."""
    check_compatible(folder, setup, same_code)  # First, so that a refusal leaves not even a lock file behind.
    with folder.lock():
        check_compatible(folder, setup, same_code)
        yield


def check_kind(folder: Folder) -> Setup:
    """Read a folder's setup. Raise if it is a comparison's where a run's is expected, or the other way round."""
    stored = folder.read_setup()
    if stored.kind != folder.kind:
        raise ValueError(f"{folder} holds a {stored.kind}, not a {folder.kind}. {USE_ANOTHER_FOLDER}")
    return stored


def check_compatible(folder: Folder, setup: Setup, same_code: bool, *, runs_method: bool = True) -> None:
    """Raise unless the folder is new, or holds the work that `setup` describes.

    `same_code` is the user's word that their own code has not changed. It is not needed for a method that is not run.
    """
    if folder.holds_other_files:
        raise ValueError(f"{folder} exists and is not a mixwell run. {USE_ANOTHER_FOLDER}")
    if not folder.has_work:
        if folder.has_setup:
            folder.read_setup()  # This raises if the file is the user's own, or from a later release.
        return
    stored = check_kind(folder)
    if stored.data.fingerprint != setup.data.fingerprint:
        raise ValueError(f"{folder} holds a {stored.kind} on other images, labels or splits. {USE_ANOTHER_FOLDER}")
    differences = _differences(stored, setup)
    if differences:
        raise ValueError(
            f"{folder} holds a {stored.kind} with other settings: {'; '.join(differences)}. {USE_ANOTHER_FOLDER}"
        )
    unverified = _unverified_code(stored, setup, runs_method)
    if unverified and not same_code:
        raise ValueError(
            f"{folder} was trained with {join_words(unverified)}, and mixwell cannot confirm that the code is still "
            "the same. Nothing was changed. If it is the same, pass --same-code (same_code=True). Otherwise, choose "
            "another folder with --out"
        )
    if isinstance(folder, RunDir):
        folder.check_weights()


def _differences(stored: Setup, setup: Setup) -> list[str]:
    """Describe each difference. A comparison may gain methods, so those are compared run by run."""
    is_run = setup.kind == RunDir.kind
    differences = _setting_differences(stored.settings, setup.settings, with_options=is_run)
    if not _is_same_network(stored.network, setup.network):
        differences.append("the network, or the weights that it starts from, are not those of that run")
    if stored.teaching != setup.teaching:
        differences.append("the teacher or the unlabelled images are not those of that run")
    if is_run:
        name = setup.settings.method
        before, now = _describe(stored.definitions.get(name)), _describe(setup.definitions.get(name))
        if before != now and stored.settings.method == name:
            differences.append(f"{name!r} is {before} there and {now} here")
    return differences


def _setting_differences(stored: Settings, requested: Settings, with_options: bool) -> list[str]:
    ignored = {name for name, setting in RUN_SETTINGS.items() if not setting.changes_result}
    if not with_options:
        ignored.add("options")
    if requested.minutes and requested.steps is None:  # A timed run finds its steps as it goes.
        ignored.add("steps")
    differences = []
    for (name, before), now in zip(stored.to_dict().items(), requested.to_dict().values(), strict=True):
        is_same = before == now and (before is True) == (now is True)  # freeze=True is not freeze=1.
        if not is_same and name not in ignored:
            differences.append(f"{name} is {before!r} there and {now!r} here")
    return differences


def _is_same_network(stored: Architecture | None, requested: Architecture | None) -> bool:
    if stored is None or requested is None:
        return stored is requested
    if stored.source != requested.source:
        return False
    prints_alike = stored.torch_version == requested.torch_version  # BatchNorm2d prints differently in 2.11 and 2.14.
    if stored.is_custom and prints_alike and stored.config != requested.config:
        return False
    if len(stored.start) != len(requested.start):
        return False
    sums = zip(stored.start, requested.start, strict=True)
    return all(math.isclose(before, now, rel_tol=1e-5, abs_tol=1e-3) for before, now in sums)  # Machines round.


def _describe(definition: MethodDefinition | None) -> str:
    return "the built-in one" if definition is None else definition.description


def _unverified_code(stored: Setup, setup: Setup, runs_method: bool) -> list[str]:
    """Name the network and the method if their fingerprints do not show that they are the stored ones."""
    pairs: dict[str, tuple[str | None, str | None]] = {}
    if stored.network is not None and setup.network is not None and setup.network.is_custom:
        pairs[f"your own network {setup.settings.model!r}"] = stored.network.fingerprint, setup.network.fingerprint
    if setup.kind == RunDir.kind and runs_method:
        for name, definition in setup.definitions.items():
            pairs[f"the method {name!r}"] = stored.definitions[name].fingerprint, definition.fingerprint
    return [what for what, (before, now) in pairs.items() if before is None or before != now]
