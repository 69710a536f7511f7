"""The CPU backends: `NumpyBackend`, the plain reference, and `CpuBackend`, the tuned default."""

import importlib
from typing import TYPE_CHECKING, Any

from minitorch_backends.cpu.backend import CpuBackend
from minitorch_backends.cpu.numpy_backend import NumpyBackend

if TYPE_CHECKING:
    from minitorch_backends.accelerator.cpu import (
        current_device,
        device_count,
        is_available,
        is_initialized,
        set_device,
        synchronize,
    )
    from minitorch_backends.cpu import amp

__all__ = [
    "CpuBackend", "NumpyBackend", "amp", "current_device", "device_count", "is_available", "is_initialized",
    "set_device", "synchronize",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """The names of `torch.cpu` stand above the backends, so they load on first use."""
    if name == "amp":
        return importlib.import_module(f"{__name__}.amp")
    if name in __all__:
        return getattr(importlib.import_module("minitorch_backends.accelerator.cpu"), name)
    raise AttributeError(f"{__name__} has no {name!r}.")
