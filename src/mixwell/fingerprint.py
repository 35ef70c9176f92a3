"""Tell whether a Python object is the one that a folder was trained with.

An object that is made only of well-known libraries' classes is fully described by its state, so a hash of that state
identifies it. Nothing can be known of an object that holds the user's own functions or classes: they may read any
global, file or closure. Such an object has no fingerprint, and the user has to confirm it with `same_code`.
"""

import hashlib
import io
import pickle
import sys
from collections.abc import Iterable
from types import BuiltinFunctionType, FunctionType
from typing import Any

import torch
from torch import Tensor

_LIBRARIES = {"mixwell", "torch", "torchvision", "timm", "numpy", "PIL"}
_LIBRARIES |= {"builtins", "collections", "copyreg", "functools", "pathlib"}
_EXTEND_LIBRARIES = {"typing_extensions", "transformers"}  # They add helper methods to the libraries' classes.


def fingerprint(value: Any, weights: Iterable[Tensor] = ()) -> str | None:
    """Return a hash of an object's state, or None if it holds code from anywhere but the well-known libraries.

    Of the tensors in `weights`, only the shapes count. An object may list files that it reads as `input_files`, and
    their content counts too.
    """
    stream = io.BytesIO()
    try:
        _LibraryPickler(stream, weights).dump(value)
    except Exception:  # Objects refuse to be pickled in many ways.
        return None
    return hashlib.sha256(stream.getvalue()).hexdigest()[:16]


class _LibraryPickler(pickle.Pickler):
    """Writes bytes that depend on an object's state alone. They are only hashed, and never loaded."""

    def __init__(self, stream: io.BytesIO, weights: Iterable[Tensor]) -> None:
        super().__init__(stream, protocol=4)
        self.fast = True  # Otherwise the bytes depend on which equal values happen to be one object.
        self._stream, self._weights = stream, {id(tensor) for tensor in weights}

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, Tensor):
            return self._describe_tensor(value)
        if isinstance(value, set | frozenset) and all(isinstance(item, str) for item in value):
            return repr(sorted(value))  # The order of strings in a set differs between processes.
        if hasattr(type(value), "input_files"):
            for file in value.input_files:
                self._stream.write(hashlib.sha256(file.read_bytes()).digest())
        return None

    def reducer_override(self, value: Any) -> Any:
        is_code = isinstance(value, type | FunctionType | BuiltinFunctionType)
        module = (value if is_code else type(value)).__module__ or ""
        if module.partition(".")[0] not in _LIBRARIES or module.startswith("torch.fx"):  # fx wraps users' code.
            raise pickle.PicklingError(f"{value!r} is not from a well-known library")
        if isinstance(value, type) and _has_foreign_method(value):
            raise pickle.PicklingError(f"a method of {value!r} has been replaced")
        return NotImplemented

    def _describe_tensor(self, tensor: Tensor) -> str:
        description = f"{tensor.dtype} {tuple(tensor.shape)} {tensor.requires_grad}"
        if id(tensor) in self._weights:
            return description
        return f"{description} {hashlib.sha256(tensor_bytes(tensor)).hexdigest()}"


def _has_foreign_method(library_class: type) -> bool:
    """Return whether a function from outside the libraries and Python itself has been set on a class or its bases."""
    attributes = [attribute for base in library_class.__mro__ for attribute in vars(base).values()]
    modules = [attribute.__globals__.get("__name__") for attribute in attributes if isinstance(attribute, FunctionType)]
    packages = {module.partition(".")[0] for module in modules if module}
    return not packages <= _LIBRARIES | _EXTEND_LIBRARIES | sys.stdlib_module_names


def tensor_bytes(tensor: torch.Tensor) -> memoryview:
    """Return the bytes of a tensor of any dtype and memory format, in the order of its indices."""
    return tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data
