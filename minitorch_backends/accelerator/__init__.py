"""The names of `torch.accelerator`. The one kind of accelerator is CUDA."""

import importlib
from types import ModuleType

from minitorch_backends.accelerator.cuda import current_device as current_device_index
from minitorch_backends.accelerator.cuda import device as device_index
from minitorch_backends.accelerator.cuda import (
    device_count,
    empty_cache,
    is_available,
    max_memory_allocated,
    max_memory_reserved,
    memory_allocated,
    memory_reserved,
    memory_stats,
    reset_peak_memory_stats,
    synchronize,
)
from minitorch_backends.accelerator.cuda import mem_get_info as get_memory_info
from minitorch_backends.accelerator.cuda import set_device as set_device_index
from minitorch_backends.accelerator.streams import current_stream
from minitorch_backends.core.devices import device

__all__ = [
    "current_accelerator", "current_device_index", "current_stream", "device_count", "device_index", "empty_cache",
    "get_memory_info", "is_available", "max_memory_allocated", "max_memory_reserved", "memory_allocated",
    "memory_reserved", "memory_stats", "reset_peak_memory_stats", "set_device_index", "synchronize",
]  # fmt: skip


def current_accelerator(check_available: bool = False) -> device | None:
    """The device "cuda", or None if it cannot be used. No build is tied to an accelerator, so this always checks."""
    return device("cuda") if is_available() else None


def get_device_module(device: device | str | None = None) -> ModuleType:
    """`mt.cpu` or `mt.cuda`: that of a device, or else of the accelerator if there is one."""
    name = str(device or current_accelerator() or "cpu").partition(":")[0]
    if name not in ("cpu", "cuda"):
        raise RuntimeError(f"get_device_module: there is no module for the device {name!r}")
    return importlib.import_module(f"minitorch_backends.{name}")
