"""The names of `torch.accelerator`. The one kind of accelerator is CUDA."""

from minitorch_backends.accelerator.cuda import current_device as current_device_index
from minitorch_backends.accelerator.cuda import device_count, is_available, synchronize
from minitorch_backends.core.devices import device

__all__ = ["current_accelerator", "current_device_index", "device_count", "is_available", "synchronize"]


def current_accelerator(check_available: bool = False) -> device | None:
    """The device "cuda", or None if it cannot be used. No build is tied to an accelerator, so this always checks."""
    return device("cuda") if is_available() else None
