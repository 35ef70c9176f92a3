"""Choose a device and its fastest precision, work around what it lacks, and set torch's global flags."""

import os
import shutil
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad

HALF_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_REDUCED_PRECISIONS = {"tf32", "bf16"}
_OUT_OF_MEMORY_MESSAGES = (
    "out of memory",  # MPS, and CUDA outside torch's allocator.
    "Invalid buffer size",  # MPS, for one tensor that is too large.
    "_STATUS_ALLOC_FAILED",  # cuBLAS and cuDNN.
    "DefaultCPUAllocator",
)
_NO_CUDA_HINT = (
    "an NVIDIA driver is installed, but this build of torch has no CUDA, so it cannot use the GPU. PyPI's torch for "
    "Windows is such a build. Uninstall torch and torchvision, and install them as "
    "https://pytorch.org/get-started/locally says, or pass --device cpu"
)


def choose_device(name: str | torch.device | None) -> torch.device:
    """Resolve the device to run on, and check that it is available.

    Args:
        name: a device such as "cpu", "cuda" or "cuda:1", or None for the first available of CUDA, MPS and the CPU.

    Returns:
        The device. A CUDA device always has an index, which under torchrun defaults to the local rank.
    """
    try:
        device = torch.device(name or _default_device_type())
    except RuntimeError as error:
        raise ValueError(f"device must be a name such as 'cpu', 'cuda' or 'cuda:1', got {name!r}") from error
    if (not name or device.type == "cuda") and _has_gpu_without_cuda():
        if name:
            raise ValueError(_NO_CUDA_HINT)
        warnings.warn(_NO_CUDA_HINT, stacklevel=2)
    if device.type not in ("cpu", "cuda"):
        accelerator = torch.accelerator.current_accelerator(True)  # None unless it is available.
        if accelerator is None or accelerator.type != device.type:
            raise ValueError(f"this machine has no {device.type} device that torch can use")
    if device.type != "cuda":
        return device
    index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
    if index >= torch.cuda.device_count():
        raise ValueError(f"device cuda:{index} was requested, but torch sees {torch.cuda.device_count()} GPUs")
    return torch.device("cuda", index)


def _default_device_type() -> str:
    """Return the first available of "cuda", "mps" and "cpu"."""
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.mps.is_available() else "cpu"


def _has_gpu_without_cuda() -> bool:
    """Return whether NVIDIA's driver, which comes with `nvidia-smi`, is there and torch was built for the CPU alone."""
    return not torch.backends.cuda.is_built() and shutil.which("nvidia-smi") is not None


def fastest_precision(device: torch.device) -> str:
    """Return the fastest precision for training on a device.

    Args:
        device: the device to train on.

    Returns:
        "bf16" or "fp16" if the hardware supports it natively, and otherwise "fp32", which is faster than emulation.
    """
    if device.type == "cuda":
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return "bf16"
        return "fp16" if torch.cuda.get_device_capability(device) >= (7, 0) else "fp32"
    return "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """Return the context in which a forward pass runs in a precision.

    Args:
        device: the device that computes.
        precision: "bf16" or "fp16", or "fp32" for no autocasting.

    Returns:
        A context manager.
    """
    return torch.autocast(device.type, HALF_DTYPES.get(precision), enabled=precision in HALF_DTYPES)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether an error says that a device ran out of memory. Only CUDA's allocator has a type for that."""
    if isinstance(error, torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and any(text in str(error) for text in _OUT_OF_MEMORY_MESSAGES)


def resize_antialiased(images: Tensor, shape: tuple[int, int]) -> Tensor:
    """Resize by antialiased bilinear sampling, with gradients on any device.

    Args:
        images: `(N, C, H, W)` floats.
        shape: the new height and width.

    Returns:
        The resized images, on the same device. MPS has no backward pass for this in torch 2.11, so the CPU stands in.
    """
    needs_cpu = images.requires_grad and images.device.type not in ("cpu", "cuda")
    resized = interpolate(images.cpu() if needs_cpu else images, shape, mode="bilinear", antialias=True)
    return resized.to(images.device)


def widen_single_columns(network: nn.Module) -> None:
    """Give each strided convolution a second column of zeros when its input is one pixel wide. Outputs do not change.

    In bfloat16 on the CPU, torch 2.14 computes the weight gradient of such a convolution from uninitialised memory.

    Args:
        network: the network, whose convolutions gain a hook.
    """
    for layer in network.modules():
        if not isinstance(layer, nn.Conv2d) or layer.padding_mode != "zeros":
            continue
        is_padded = layer.kernel_size[1] > 1 and layer.padding[1] == layer.dilation[1] * (layer.kernel_size[1] - 1) / 2
        if is_padded and layer.stride[1] > 1:
            layer.register_forward_pre_hook(_widen_single_column)


def _widen_single_column(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    if not inputs or inputs[0].shape[-1] > 1:
        return inputs
    return pad(inputs[0], (0, 1)), *inputs[1:]


def keep_depthwise_in_float32(network: nn.Module) -> None:
    """Let the depthwise convolutions that are slow in bfloat16 on the CPU train in float32, even under autocast.

    oneDNN has a fast weight gradient in bfloat16 only for 3×3 kernels with a stride of 1. The others take up to 30
    times as long as in float32, which is half of a MobileNet's step.

    Args:
        network: the network, whose convolutions gain hooks.
    """
    for layer in network.modules():
        if not isinstance(layer, nn.Conv2d) or not 1 < layer.groups == layer.in_channels:
            continue
        if (layer.kernel_size, layer.stride) != ((3, 3), (1, 1)):
            hooks = _PauseAutocast()
            layer.register_forward_pre_hook(hooks.pause)
            layer.register_forward_hook(hooks.resume, always_call=True)


class _PauseAutocast:
    """The two hooks that run one layer in float32 on the CPU, and give its output the dtype of autocast."""

    is_paused = False

    def pause(self, _: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        self.is_paused = bool(inputs) and torch.is_autocast_enabled("cpu")
        if not self.is_paused:
            return inputs
        torch.set_autocast_enabled("cpu", False)
        return inputs[0].float(), *inputs[1:]

    def resume(self, _: nn.Module, __: Any, output: Tensor | None) -> Tensor | None:
        if not self.is_paused:
            return output
        torch.set_autocast_enabled("cpu", True)
        return None if output is None else output.to(torch.get_autocast_dtype("cpu"))  # It is None after an error.


@contextmanager
def cuda_settings(*, tf32: bool = True, benchmark: bool | None = None) -> Iterator[None]:
    """Set torch's global flags inside a `with` block, and restore them afterwards.

    Args:
        tf32: whether float32 convolutions and matrix products may be rounded to TF32 or bfloat16, where the user's
            settings allow it. By default torch allows TF32, which keeps 10 bits of mantissa, in CUDA's convolutions.
        benchmark: whether cuDNN times its algorithms for each new input shape, and picks the fastest. None leaves
            this unchanged.
    """
    cudnn = torch.backends.cudnn
    with ExitStack() as stack:
        if not tf32:
            stack.enter_context(_full_precision_matmul())
            stack.enter_context(_full_precision_cudnn())
        if benchmark is not None:
            stack.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
            cudnn.benchmark = benchmark
        yield


# torch has two interfaces for precision: the older global flags, and `fp32_precision` for each operation. Setting an
# older flag overwrites the newer settings, and reading one raises if they disagree. So both are saved and both are set.


@contextmanager
def _full_precision_matmul() -> Iterator[None]:
    backends: Any = torch.backends
    operations = [backends.cuda.matmul, backends.mkldnn.matmul, backends.mkldnn.conv]
    precisions = [operation.fp32_precision for operation in operations]
    if _REDUCED_PRECISIONS.isdisjoint(precisions):
        yield
        return
    for operation in operations:
        operation.fp32_precision = "ieee"  # This agrees with any value of the older flag.
    matmul_precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(matmul_precision)
        for operation, precision in zip(operations, precisions, strict=True):
            operation.fp32_precision = "none"  # What followed `torch.backends.fp32_precision` goes on following it.
            if operation.fp32_precision != precision:
                operation.fp32_precision = precision


@contextmanager
def _full_precision_cudnn() -> Iterator[None]:
    cudnn: Any = torch.backends.cudnn
    precisions = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    if _REDUCED_PRECISIONS.isdisjoint(precisions):
        yield
        return
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "tf32"
    try:
        allow_tf32 = cudnn.allow_tf32
    except RuntimeError:  # It disagrees with "tf32".
        allow_tf32 = False
    cudnn.allow_tf32 = False
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"
    try:
        yield
    finally:
        cudnn.allow_tf32 = allow_tf32
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = precisions
