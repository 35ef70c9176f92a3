"""Records and tensors on disk."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from mixwell.files import read_json, write_bytes, write_json
from mixwell.runs.migrations import FORMAT, upgrade

SETTINGS = "settings.json"
SPLITS = "splits.json"
CHECKPOINT = "checkpoint.safetensors"
WEIGHTS = "model.safetensors"
RESULTS = "results.json"
PREDICTIONS = "predictions.csv"
VALIDATION = "validation.safetensors"
SEEN = "seen.safetensors"
REPORT = "report.html"

T = TypeVar("T")


def as_stored(record: Any) -> dict[str, Any]:
    """A record as the dict that its JSON file holds."""
    return {"format": FORMAT, **msgspec.to_builtins(record)}


def write(path: Path, record: Any, *, indent: int | None = 1) -> None:
    """Store a record, with the format version."""
    write_json(path, as_stored(record), indent=indent)


def read(path: Path, kind: type[T]) -> T:
    """What `write` stored, in this format or an earlier one."""
    return _convert(upgrade(read_json(path), path), kind, path)


def write_tensors(path: Path, tensors: Mapping[str, Tensor], notes: Any = None) -> None:
    """Store tensors, and a record beside them, in one atomic file."""
    dense = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    metadata = None if notes is None else {"notes": json.dumps(msgspec.to_builtins(notes))}
    write_bytes(path, safetensors.torch.save(dense, metadata))


def read_tensors(path: Path) -> dict[str, Tensor]:
    """The tensors that `write_tensors` stored."""
    try:
        return safetensors.torch.load(path.read_bytes())
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def read_notes(path: Path, kind: type[T]) -> T:
    """The record that `write_tensors` stored. It reads only the file's header."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            return _convert(json.loads((file.metadata() or {}).get("notes", "null")), kind, path)
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def _convert(content: Any, kind: type[T], path: Path) -> T:
    try:
        return msgspec.convert(content, kind)
    except msgspec.ValidationError as error:
        raise ValueError(f"{path} is damaged: {error}") from error
