"""The names of `torch.cuda`, which users reach as `mt.cuda`. Importing this loads no CUDA library.

As in `x.to("cuda")`, the default device is the selected backend if that is a CUDA one, emulated or not, and else GPU 0.
"""

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

from minitorch_backends.backend import Backend, BackendUnavailableError, Decorator
from minitorch_backends.backend.interrupts import uninterrupted
from minitorch_backends.config.selection import get_backend
from minitorch_backends.core.devices import DeviceLike, backend_for
from minitorch_backends.cuda.backend import OPEN_DEVICES, backend_class, require_compiler
from minitorch_backends.cuda.errors import KernelError, OutOfMemoryError
from minitorch_backends.cuda.gpu import GpuRuntime, count_devices
from minitorch_backends.cuda.state import Device
from minitorch_backends.functions import random as _random

if TYPE_CHECKING:
    from minitorch_backends.cuda.ops import CudaBackend

__all__ = [
    "CudaBackend",
    "KernelError",
    "OutOfMemoryError",
    "current_device",
    "device_count",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "is_available",
    "is_bf16_supported",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "memory_allocated",
    "memory_reserved",
    "reset_peak_memory_stats",
    "set_device",
    "synchronize",
]


class DeviceProperties(NamedTuple):
    """What `get_device_properties` returns. `major` and `minor` are the compute capability."""

    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int


def _backend(op: str, device: DeviceLike) -> Backend[Any]:
    backend = backend_for("cuda" if device is None else device)
    if backend.device_type != "cuda":
        raise ValueError(f"{op}: expected a cuda device, but got {device}")
    return backend


def _own_device(backend: Backend[Any]) -> Device | None:
    while isinstance(backend, Decorator):
        backend = backend.inner
    device = getattr(backend, "device", None)
    return device if isinstance(device, Device) else None


def _device(op: str, device: DeviceLike) -> Device:
    backend = _backend(op, device)
    if (found := _own_device(backend)) is None:
        raise ValueError(f"{op}: the backend {backend.name!r} is not a CudaBackend")
    return found


@functools.cache
@uninterrupted()
def _count_gpus() -> int:
    try:
        require_compiler("cuda")
        GpuRuntime(0)  # Checks the GPU's generation, and takes none of its memory.
        return count_devices()
    except BackendUnavailableError:
        return 0


def device_count() -> int:
    """How many GPUs there are: 0 if the first cannot be used, and 1 while the emulator is selected."""
    try:
        selected = _own_device(get_backend())
    except BackendUnavailableError:
        return 0
    return _count_gpus() if selected is None or isinstance(selected.runtime, GpuRuntime) else 1


def is_available() -> bool:
    """Whether `x.to("cuda")` would work. If not, trying it says why."""
    return device_count() > 0


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Every GPU that the backend runs on has bfloat16 in hardware."""
    return is_available()


def current_device() -> int:
    """The index of the device that "cuda" means."""
    return _backend("current_device", None).device_index or 0


def set_device(device: DeviceLike) -> None:
    """Confirm the current device. Selecting a backend is the one way to change it."""
    if (index := _backend("set_device", device).device_index or 0) != current_device():
        raise NotImplementedError(
            f"set_device: the selected backend decides what 'cuda' means. Call set_backend('cuda:{index}'), or move "
            f"tensors with .to('cuda:{index}')"
        )


def get_device_properties(device: DeviceLike = None) -> DeviceProperties:
    """The model and the size of a device."""
    runtime = _device("get_device_properties", device).runtime
    return DeviceProperties(runtime.name, *runtime.capability, runtime.total_memory, runtime.multiprocessors)


def get_device_name(device: DeviceLike = None) -> str:
    """The model of a device."""
    return _device("get_device_name", device).runtime.name


def get_device_capability(device: DeviceLike = None) -> tuple[int, int]:
    """The compute capability of a device."""
    return _device("get_device_capability", device).runtime.capability


def synchronize(device: DeviceLike = None) -> None:
    """Wait for a device's queued work, and raise `IndexError` if any of it was given an index out of range."""
    _backend("synchronize", device).synchronize()


def _has_none(device: DeviceLike) -> bool:
    """Scripts print memory figures without asking whether there is a GPU."""
    return device is None and not is_available()


def memory_allocated(device: DeviceLike = None) -> int:
    """The bytes that tensors hold on a device."""
    return 0 if _has_none(device) else _device("memory_allocated", device).allocated


def max_memory_allocated(device: DeviceLike = None) -> int:
    """The most that `memory_allocated` has been since the start, or since `reset_peak_memory_stats`."""
    return 0 if _has_none(device) else _device("max_memory_allocated", device).peak_allocated


def reset_peak_memory_stats(device: DeviceLike = None) -> None:
    """Start `max_memory_allocated` again from the present figure."""
    found = _device("reset_peak_memory_stats", device)
    found.peak_allocated = found.allocated


def memory_reserved(device: DeviceLike = None) -> int:
    """The bytes taken from a device, whether tensors hold them or the pool does."""
    return 0 if _has_none(device) else _device("memory_reserved", device).runtime.reserved_bytes()


def empty_cache() -> None:
    """Give the pooled memory of every device back, so that other libraries and processes can have it."""
    for found in list(OPEN_DEVICES.values()):
        found.runtime.release_pool()


def manual_seed(seed: int) -> None:
    """Seed the default generator, which serves the CPU and every GPU."""
    _random.manual_seed(seed)


manual_seed_all = manual_seed


def __getattr__(name: str) -> Any:
    if name != "CudaBackend":
        raise AttributeError(
            f"minitorch_backends.cuda has no {name!r}. The names that it supports are in docs/cuda.md."
        )
    require_compiler("cuda")
    return backend_class()
