"""Read and write single files of records and tensors. Each is written whole or not at all."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from mixwell.checks import Array
from mixwell.files import read_json, write_bytes, write_json
from mixwell.runs.migrations import FORMAT, upgrade

T = TypeVar("T")


def to_json_dict(record: Any) -> dict[str, Any]:
    """Return the dict that a record's JSON file holds, with the format version."""
    return {"format": FORMAT, **msgspec.to_builtins(record)}


def write_record(path: Path, record: Any, *, indent: int | None = 1) -> None:
    """Write a record as JSON, with the format version."""
    write_json(path, to_json_dict(record), indent=indent)


def read_record(path: Path, record_type: type[T]) -> T:
    """Read a record of this format or an earlier one."""
    return _convert(upgrade(read_json(path), path), record_type, path)


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: Any = None) -> None:
    """Write tensors, with an optional record in the file's header."""
    dense = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    header = None if metadata is None else {"notes": json.dumps(msgspec.to_builtins(metadata))}
    write_bytes(path, safetensors.torch.save(dense, header))


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Read the tensors of a safetensors file."""
    try:
        return safetensors.torch.load(path.read_bytes())
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def write_arrays(path: Path, arrays: Mapping[str, Array], metadata: Any = None) -> None:
    """Write NumPy arrays as `write_tensors` writes tensors."""
    write_tensors(path, {name: torch.tensor(array) for name, array in arrays.items()}, metadata)


def read_arrays(path: Path) -> dict[str, Array]:
    """Read the tensors of a safetensors file as NumPy arrays."""
    return {name: tensor.numpy() for name, tensor in read_tensors(path).items()}


def read_metadata(path: Path, record_type: type[T]) -> T:
    """Read the record in the header of a safetensors file, without loading the tensors."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            return _convert(json.loads((file.metadata() or {}).get("notes", "null")), record_type, path)
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def _convert(content: Any, record_type: type[T], path: Path) -> T:
    try:
        return msgspec.convert(content, record_type, str_keys=True)
    except msgspec.ValidationError as error:
        raise ValueError(f"{path} is damaged: {error}") from error
