"""An accelerator that computes on the CPU, and refuses what CUDA or MPS would refuse.

Importing this module registers the device for good, so only a process of its own may do that. The device refuses
mixed devices, generators of another device and `.numpy()`, as both do. As MPS, it also refuses float64, random integers
of more than 32 bits, and the backward pass of antialiased resizing. It records where the host would wait for CUDA.
"""

import sys
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

aten = torch.ops.aten
_CPU = torch.device("cpu")
_TORCH_FOLDER = str(Path(torch.__file__).parent)
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_CpuGenerator = torch.Generator
_faults_in_backward = []
_generators = {}
_syncs = []


class DeviceFault(BaseException):
    """What a real device would refuse. It is no `Exception`, so that no fallback hides it."""


def _refuse(message):
    """Raise a fault. One in a backward pass waits for its end, since raising there would abort the process."""
    if torch._C._current_graph_task_id() == -1:
        raise DeviceFault(message)
    _faults_in_backward.append(message)


def _run_backward(*args, **kwargs):
    _faults_in_backward.clear()
    gradients = torch.autograd.graph._engine_run_backward(*args, **kwargs)
    if _faults_in_backward:
        _refuse(_faults_in_backward[0])
    return gradients


class _Backend(_DummyBackendModule):
    """`torch.pretend`. The device draws from the CPU's global generator, so it has no state of its own."""

    def get_rng_state(self, device):
        return None

    def set_rng_state(self, state, device):
        pass

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


_setup_privateuseone_for_python_backend("pretend", _Backend())
DEVICE = torch.device("pretend", 0)


class _AnyGenerator(type(_CpuGenerator)):
    def __instancecheck__(cls, instance):
        return isinstance(instance, _CpuGenerator)


class Generator(_CpuGenerator, metaclass=_AnyGenerator):
    """Replaces `torch.Generator`, since a back end in Python cannot have generators of its own."""

    def __new__(cls, device="cpu"):
        if torch.device(device).type != DEVICE.type:
            return _CpuGenerator(device)
        generator = super().__new__(cls)
        _generators[generator._cdata] = generator  # Operators get a new Python object, with the same address.
        return generator

    device = DEVICE


class DeviceTensor(Tensor):
    """A tensor on the device. `on_cpu` holds its values."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, on_cpu):
        if on_cpu.dtype in (torch.float64, torch.complex128):
            _refuse("float64 on the device")
        tensor = Tensor._make_wrapper_subclass(
            cls, on_cpu.shape, on_cpu.stride(), on_cpu.storage_offset(), dtype=on_cpu.dtype, device=DEVICE
        )
        tensor.on_cpu = on_cpu
        return tensor

    def __repr__(self):
        return f"DeviceTensor({self.on_cpu})"

    def numpy(self, *, force=False):
        if not force:
            _refuse(".numpy() on the device")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.cpu().tolist()

    def as_subclass(self, cls):
        return self

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _run(operator, *args, **(kwargs or {}))


def _run(operator, *args, **kwargs):
    """Check an operator's arguments, run it on the CPU, and put its results on the device."""
    leaves = []

    def to_cpu(value):
        leaves.append(value)
        if isinstance(value, DeviceTensor):
            return value.on_cpu
        return _CPU if isinstance(value, torch.device) else value

    def to_device(result):
        if not isinstance(result, Tensor):
            return result
        written = (leaf for leaf in leaves if getattr(leaf, "on_cpu", leaf) is result)
        tensor = next(written, None)
        if tensor is None:
            return DeviceTensor(result)
        if (tensor.shape, tensor.stride()) != (result.shape, result.stride()):  # As after `squeeze_`, or with `out=`.
            tensor.data = DeviceTensor(result)
        return tensor

    cpu_args, cpu_kwargs = _map(to_cpu, args), {name: _map(to_cpu, value) for name, value in kwargs.items()}
    _check(operator, args, leaves)
    goes_to_cpu = kwargs.get("device") == _CPU
    if goes_to_cpu or _waits(operator, args):
        _syncs.append(_caller())
    results = operator(*cpu_args, **cpu_kwargs)
    return results if goes_to_cpu else _map(to_device, results)


def _map(function, value):
    """Apply a function inside lists and tuples. torch's `tree_map` would double the time of these tests."""
    return type(value)(_map(function, item) for item in value) if isinstance(value, list | tuple) else function(value)


def _check(operator, args, leaves):
    name = operator.overloadpacket
    if name in _INDEXING:  # Indices may be on the CPU.
        leaves = [args[0], *args[2:3]]
    is_mixed = any(isinstance(leaf, Tensor) and leaf.is_cpu and leaf.ndim > 0 for leaf in leaves)
    writes_to_cpu = isinstance(args[0], Tensor) and args[0].is_cpu and operator._schema.is_mutable
    if (is_mixed or writes_to_cpu) and name is not aten.copy_:
        _refuse(f"mixed devices in {operator}")
    if any(isinstance(leaf, _CpuGenerator) and leaf._cdata not in _generators for leaf in leaves):
        _refuse(f"a CPU generator in {operator}")
    if name in (aten.random_, aten.randint_like):
        bounds = [bound for bound in args[1:] if bound is not None]
        if max(bounds, default=2**63 if args[0].dtype == torch.int64 else 0) > 2**31:
            _refuse(f"a draw of more than 32 bits in {operator}")
    if name in (aten._upsample_bilinear2d_aa_backward, aten._upsample_bicubic2d_aa_backward):
        _refuse("the backward pass of antialiased resizing")


def _waits(operator, args):
    """Return whether CUDA would make the host wait: for a value, for a shape, or for a copy that is not pinned."""
    if operator.overloadpacket in _INDEXING:
        return any(index is not None and (index.dtype == torch.bool or index.is_cpu) for index in args[1])
    if operator.overloadpacket is aten.copy_:
        return args[0].is_cpu or (args[1].is_cpu and _caller() != "pixels.move")  # That function pins for CUDA.
    return torch.Tag.data_dependent_output in operator.tags or torch.Tag.dynamic_output_shape in operator.tags


def _caller():
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith((_TORCH_FOLDER, __file__)):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).stem}.{frame.f_code.co_name}"


def take_syncs():
    """Return the `file.function` of each place where the host has waited since the last call."""
    syncs = list(_syncs)
    _syncs.clear()
    return syncs


def _copy_from(source, target, non_blocking=False):
    return _run(aten.copy_.default, target, source)


def _factory(operator):
    return lambda *args, **kwargs: _run(operator, *args, **kwargs)


_library = torch.library.Library("aten", "IMPL")
_library.impl("_copy_from", _copy_from, "PrivateUse1")
for _operator in aten.empty.memory_format, aten.empty_strided.default:
    _library.impl(_operator, _factory(_operator), "PrivateUse1")
torch.Generator = Generator
torch.autograd._engine_run_backward = _run_backward
torch.__future__.set_swap_module_params_on_conversion(True)  # `Module.to` then keeps each parameter's identity.
torch.autograd.set_multithreading_enabled(False)
