"""The devices that are open."""

import threading

from minitorch_backends.cuda.gpu import GpuRuntime
from minitorch_backends.cuda.state import Device
from minitorch_backends.support.interrupts import uninterrupted

OPEN_DEVICES: dict[tuple[int, bool], Device] = {}
"""By index and by whether it is emulated. All backends on a device share its memory pool and its pending errors."""
_lock = threading.Lock()


def open_device(index: int, emulated: bool) -> Device:
    """A GPU, or an emulated one. Each index has memory of its own."""
    with _lock, uninterrupted():
        if (index, emulated) not in OPEN_DEVICES:
            from minitorch_backends.cuda.emulator.runtime import EmulatedRuntime

            OPEN_DEVICES[index, emulated] = Device(EmulatedRuntime() if emulated else GpuRuntime(index))
        return OPEN_DEVICES[index, emulated]
