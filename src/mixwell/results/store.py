"""A run's folder: who may write to it, and what it holds. docs/run-folder.md gives the format."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from mixwell.files import PARTIAL, read_json, write_bytes, write_json

SETTINGS = "settings.json"
SPLITS = "splits.json"
CHECKPOINT = "checkpoint.safetensors"
WEIGHTS = "model.safetensors"
RESULTS = "results.json"
_LOCK = ".lock"


def check_same(folder: Path, record: Mapping[str, Any]) -> bool:
    """Whether `folder` holds this job already. If it holds anything else, raise.

    A comparison may start in a folder of runs that were trained apart, as `<method>/seed-<n>`.
    """
    advice = "Nothing was changed. Choose another folder with --out"
    if not (folder / SETTINGS).exists():
        strangers = [
            p for p in folder.glob("[!.]*") if record["kind"] == "run" or not any(p.glob(f"seed-*/{SETTINGS}"))
        ]
        if strangers or folder.is_file():
            raise ValueError(f"{folder} exists and is not a mixwell run. {advice}")
        return False
    stored = read_json(folder / SETTINGS)
    if not any(any(folder.rglob(name)) for name in (CHECKPOINT, WEIGHTS, RESULTS)):
        return False  # It failed before it had anything to keep, and must not stand in the way of another try.
    if stored["kind"] != record["kind"]:
        raise ValueError(f"{folder} holds a {stored['kind']}, not a {record['kind']}. {advice}")
    free = _free_to_differ(record)
    differences = [
        f"{key} is {stored['settings'].get(key)!r} there and {value!r} here"
        for key, value in record["settings"].items()
        if stored["settings"].get(key) != value and key not in free
    ]
    if stored["data"]["fingerprint"] != record["data"]["fingerprint"]:
        raise ValueError(f"{folder} holds a {stored['kind']} on other images, labels or splits. {advice}")
    if differences:
        raise ValueError(f"{folder} holds a {stored['kind']} with other settings: {'; '.join(differences)}. {advice}")
    return True


def _free_to_differ(record: Mapping[str, Any]) -> set[str]:
    """A comparison may gain methods, whose runs check their own options. A timed run finds its steps as it goes."""
    settings = record["settings"]
    free = {"options"} if record["kind"] == "comparison" else set()
    return free | ({"steps"} if settings["minutes"] and settings["steps"] is None else set())


@contextmanager
def claim(folder: Path, record: dict[str, Any]) -> Iterator[None]:
    """Hold `folder` for the job that `record` describes. The system drops the lock when the process ends."""
    check_same(folder, record)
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
        if not check_same(folder, record):
            write_json(folder / SETTINGS, record)
        yield
    finally:
        lock.release()


def write_tensors(path: Path, tensors: Mapping[str, Tensor], notes: Any = None) -> None:
    """Store tensors, and JSON `notes` beside them, in one atomic file."""
    dense = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    write_bytes(path, safetensors.torch.save(dense, None if notes is None else {"notes": json.dumps(notes)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    """What `write_tensors` stored."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            names, notes = file.keys(), (file.metadata() or {}).get("notes", "null")
            return {name: file.get_tensor(name) for name in names}, json.loads(notes)
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged: {error}") from error
