"""The names of `torch.cpu`, which let one program treat every type of device alike. Users reach them as `mt.cpu`."""

from minitorch_backends.core.devices import DeviceLike, backend_for

__all__ = ["current_device", "device_count", "is_available", "is_initialized", "set_device", "synchronize"]


def is_available() -> bool:
    """True."""
    return True


is_initialized = is_available


def device_count() -> int:
    """1, however many cores there are."""
    return 1


def current_device() -> str:
    """The only one."""
    return "cpu"


def set_device(device: DeviceLike) -> None:
    """There is only one to choose."""


def synchronize(device: DeviceLike = None) -> None:
    """Wait for the host backend's queued work."""
    backend_for("cpu" if device is None else device).synchronize()
