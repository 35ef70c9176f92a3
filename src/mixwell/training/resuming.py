"""What a folder holds already, whether a new command may go on with it, and who may write to it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import filelock

from mixwell.config import LayoutSettings
from mixwell.files import PARTIAL
from mixwell.methods.registry import Options
from mixwell.models.providers import names_code
from mixwell.runs import store
from mixwell.runs.data_records import Members
from mixwell.runs.records import Architecture, Definition, Setup
from mixwell.runs.settings import LENGTHS, Settings
from mixwell.runs.store import CHECKPOINT, RESULTS, SETTINGS, SPLITS, WEIGHTS

ADVICE = "Nothing was changed. Choose another folder with --out"
_OF_THE_DATA = (
    *LayoutSettings().to_dict(),
    "keep_leaks",
    "flip",
    "balance",
    "val_fraction",
    "test_fraction",
    "minutes",
)
_LOCK = ".lock"
_RUNS = f"*/seed-*/{SETTINGS}"


class Stored(NamedTuple):
    """What earlier work in `folder` was trained with. Defaults may change between releases, and these do not."""

    folder: Path
    setup: Setup
    splits: dict[str, Members]
    options: Options  # Those of every method in the folder.
    is_same_model: bool = True  # False for a neighbour in a comparison, from which only the data is taken.

    def fill(self, settings: Settings) -> Settings:
        """`settings`, with the stored choice wherever they leave one open."""
        asked, stored = settings.to_dict(), self.setup.settings.to_dict()
        if any(asked[key] for key in LENGTHS):
            stored |= dict.fromkeys(LENGTHS)
        elif stored["minutes"]:  # Its steps were found by the clock.
            stored["steps"] = None
        left_open = {key: stored[key] for key, value in asked.items() if value is None and key != "model"}
        options = {name: {**own, **settings.options.get(name, {})} for name, own in self.options.items()}
        return settings.replace(**left_open, options=settings.options | options)

    def fill_data(self, settings: Settings) -> Settings:
        """The same, for what does not depend on the model."""
        filled = self.fill(settings)
        return settings.replace(**{key: getattr(filled, key) for key in (*_OF_THE_DATA, "options")})


def model_named_in(setup: Setup) -> str:
    """A stored model's name, unless using that would run code that the folder names."""
    if names_code(str(setup.settings.model)) or (setup.network and setup.network.source == "custom"):
        raise ValueError(
            f"the stored settings are for a network of your own, {setup.settings.model}: pass that model again"
        )
    return str(setup.settings.model)


def _has_work(folder: Path) -> bool:
    """A folder that failed before it had anything to keep must not stand in the way of another try."""
    return (folder / SETTINGS).exists() and any(any(folder.rglob(name)) for name in (CHECKPOINT, WEIGHTS, RESULTS))


def stored_run(folder: Path) -> Stored | None:
    """The run in `folder`; or, for a new run inside a comparison, one of that comparison's."""
    if _has_work(folder):
        return _read(folder, "run")
    above = folder.absolute().parent.parent
    if folder.name.startswith("seed-") and _has_work(above) and store.read(above / SETTINGS, Setup).grid:
        runs = stored_runs(above)
        return of_model(runs, folder.absolute().parent.name.partition("@")[2]) or next(
            (own._replace(is_same_model=False) for own in runs), None
        )
    return None


def of_model(runs: Sequence[Stored], suffix: str) -> Stored | None:
    """The first model's runs are in `<method>`, and another's in `<method>@<suffix>`."""
    return next((own for own in runs if own.folder.parent.name.partition("@")[2] == suffix), None)


def stored_runs(folder: Path) -> list[Stored]:
    """The runs in a comparison's folder, which may have been trained apart."""
    if _has_work(folder):
        _check_kind(folder, store.read(folder / SETTINGS, Setup), "comparison")
    runs = [_read(file.parent, "run") for file in sorted(folder.glob(_RUNS)) if _has_work(file.parent)]
    options = {name: own for run in runs for name, own in run.options.items()}
    return [run._replace(options=options) for run in runs]


def _read(folder: Path, kind: str) -> Stored:
    _check_kind(folder, setup := store.read(folder / SETTINGS, Setup), kind)
    return Stored(folder, setup, store.read(folder / SPLITS, dict[str, Members]), setup.settings.options)


def _check_kind(folder: Path, stored: Setup, kind: str) -> None:
    if stored.kind != kind:
        raise ValueError(f"{folder} holds a {stored.kind}, not a {kind}. {ADVICE}")


def check_same(folder: Path, setup: Setup) -> bool:
    """Whether `folder` holds this work already. If it holds anything else, raise.

    A comparison may start in a folder of runs that were trained apart, as `<method>/seed-<n>`.
    """
    if not (folder / SETTINGS).exists():
        strangers = [p for p in folder.glob("[!.]*") if setup.kind == "run" or not any(p.glob(f"seed-*/{SETTINGS}"))]
        if strangers or folder.is_file():
            raise ValueError(f"{folder} exists and is not a mixwell run. {ADVICE}")
        return False
    stored = store.read(folder / SETTINGS, Setup)
    if not _has_work(folder):
        return False
    _check_kind(folder, stored, setup.kind)
    if stored.data.fingerprint != setup.data.fingerprint:
        raise ValueError(f"{folder} holds a {stored.kind} on other images, labels or splits. {ADVICE}")
    if differences := _differences(stored, setup):
        raise ValueError(f"{folder} holds a {stored.kind} with other settings: {'; '.join(differences)}. {ADVICE}")
    if setup.kind == "run" and (folder / RESULTS).exists() and not (folder / WEIGHTS).exists():
        raise ValueError(
            f"{folder} finished, but its {WEIGHTS} is gone. Restore it, or delete the folder to train again"
        )
    return True


def _differences(stored: Setup, setup: Setup) -> list[str]:
    """A comparison may gain methods, whose runs check their own options. A timed run finds its steps as it goes."""
    there, here = stored.settings.to_dict(), setup.settings.to_dict()
    free = {"options"} if setup.kind == "comparison" else set()
    free |= {"table", "images", "weights"}  # Files may move, and fingerprints vouch for what these gave.
    free |= {"compile"}  # Like the device, it changes only the rounding.
    free |= {"steps"} if here["minutes"] and here["steps"] is None else set()
    found = [
        f"{key} is {there[key]!r} there and {here[key]!r} here"
        for key in here
        if key not in free and (there[key], there[key] is True) != (here[key], here[key] is True)  # True equals 1.
    ]
    if not _same_network(stored.network, setup.network):
        found.append("the network, or the weights that it starts from, are not those of that run")
    for name in sorted({*stored.definitions, *setup.definitions}) if setup.kind == "run" else []:
        if difference := _redefined(stored.definitions.get(name), setup.definitions.get(name)):
            found.append(f"{name!r} {difference}")
    return found


def _same_network(there: Architecture | None, here: Architecture | None) -> bool:
    if there is None or here is None:
        return there is here
    is_same_code = there.source == here.source and (there.source != "custom" or there.config == here.config)
    return is_same_code and len(there.start) == len(here.start) and _close(there.start, here.start, 1e-5)


def _close(there: list[float], here: list[float], tolerance: float) -> bool:
    """Machines round differently."""
    return all(math.isclose(a, b, rel_tol=tolerance, abs_tol=1e-3) for a, b in zip(there, here, strict=True))


def _redefined(there: Definition | None, here: Definition | None) -> str | None:
    was, now = (own.description if own else "the built-in one" for own in (there, here))
    if there is None or here is None or was != now:
        return f"is {was} there and {now} here"
    if there.behaviour is None or here.behaviour is None:
        return "draws from a generator of its own, so it cannot be recognised as the one that was trained"
    return None if _close(there.behaviour, here.behaviour, 1e-3) else "no longer does what it did there"


@contextmanager
def claim(folder: Path, setup: Setup) -> Iterator[None]:
    """Hold `folder` for the work that `setup` describes. The system drops the lock when the process ends."""
    check_same(folder, setup)
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / _LOCK)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout as error:
        raise ValueError(
            f"another process is writing to {folder}. Wait for it, or choose another with --out"
        ) from error
    try:
        for leftover in folder.glob(f".*{PARTIAL}"):
            leftover.unlink()
        if not check_same(folder, setup):
            store.write(folder / SETTINGS, setup)
        yield
    finally:
        lock.release()
