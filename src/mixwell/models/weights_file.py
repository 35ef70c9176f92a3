"""Read the tensors of any checkpoint, without importing or running anything that it names."""

import functools
import pickle
import warnings
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import torch
from torch import Tensor

from mixwell.runs.storage import read_tensors

NESTING = "/"
"""Joins the keys of nested dicts, as in "state_dict/fc.weight"."""
_TENSOR_BUILDERS = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3", "_rebuild_parameter")


def read_weights_file(path: Path) -> dict[str, Tensor]:
    """Return every tensor in a safetensors file or a file that torch saved, however deeply it is nested."""
    if not path.is_file():
        raise ValueError(f"there is no file of weights {path}")
    if path.suffix == ".safetensors":
        return read_tensors(path)
    advice = "save model.state_dict() with torch.save, and not the model"
    try:
        tensors = dict(_tensors_in(_load(path), "", set()))
    except Exception as error:  # Unpickling a damaged file can raise anything.
        raise ValueError(f"{path} is damaged, or is not a file of tensors alone: {advice}") from error
    if not tensors:
        raise ValueError(f"{path} holds no state dict, or is not a file of tensors alone: {advice}")
    return tensors


def _load(path: Path) -> Any:
    with warnings.catch_warnings(action="ignore"):  # torch remarks on pickle protocols and on TorchScript.
        try:
            # This comes first also because it refuses TorchScript archives, which the call below would run.
            return torch.load(path, "cpu", weights_only=True)
        except pickle.UnpicklingError:
            module = SimpleNamespace(__name__=__name__, Unpickler=_TensorUnpickler, load=_unpickle)
            return torch.load(path, "cpu", pickle_module=module, weights_only=False)


def _unpickle(file: IO[bytes], **options: Any) -> Any:
    return _TensorUnpickler(file, **options).load()


class _TensorUnpickler(pickle.Unpickler):
    """Builds tensors and plain containers. Every other class or function that a file names is a `_Placeholder`."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch._utils" and name in _TENSOR_BUILDERS:
            return functools.partial(getattr(torch._utils, name))  # A file may set attributes on what it is given.
        if module == "torch" and isinstance(vars(torch).get(name), torch.dtype):
            return vars(torch)[name]
        return type("_Placeholder", (_Placeholder,), {})


class _Placeholder(dict[Any, Any]):
    """Stands for an object of an unknown class. It keeps the items and attributes, which may hold a state dict."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__()

    def __call__(self, *arguments: Any) -> "_Placeholder":
        return _Placeholder()

    def __setstate__(self, state: Any) -> None:
        is_module = isinstance(state, dict) and "_modules" in state  # Only its own code knows its state dict.
        if isinstance(state, dict) and not is_module:
            self.update(state)

    def append(self, item: Any) -> None:
        self[len(self)] = item


def _tensors_in(value: Any, name: str, visited: set[int]) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value.detach()
    elif isinstance(value, Mapping | list | tuple) and id(value) not in visited:
        visited.add(id(value))
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            if isinstance(key, str | int):
                yield from _tensors_in(item, f"{name}{NESTING}{key}" if name else str(key), visited)
