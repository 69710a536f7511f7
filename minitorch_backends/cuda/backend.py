"""Starts the CUDA backend, or says why it cannot start. The registry calls this for `cuda` and `cuda-emulated`."""

import importlib.util
import threading
from typing import TYPE_CHECKING

from minitorch_backends.backend import BackendUnavailableError
from minitorch_backends.backend.interrupts import uninterrupted
from minitorch_backends.cuda.gpu import GpuRuntime
from minitorch_backends.cuda.state import Device

if TYPE_CHECKING:
    from minitorch_backends.cuda.ops import CudaBackend

OPEN_DEVICES: dict[tuple[int, bool], Device] = {}
"""By index and by whether it is emulated. All backends on a device share its memory pool and its pending errors."""
_lock = threading.Lock()


def require_compiler(extra: str) -> None:
    """Raise unless Numba-CUDA is installed. `extra` is also the backend's name."""
    if importlib.util.find_spec("numba_cuda") is None:
        raise BackendUnavailableError(
            f"{extra}: Numba-CUDA is not installed. Install it with: pip install 'minitorch-backends[{extra}]'"
        )


def open_device(index: int, emulated: bool) -> Device:
    """A GPU, or an emulated one. Each index has memory of its own."""
    with _lock, uninterrupted():
        if (index, emulated) not in OPEN_DEVICES:
            from minitorch_backends.cuda.emulator.runtime import EmulatedRuntime

            OPEN_DEVICES[index, emulated] = Device(EmulatedRuntime() if emulated else GpuRuntime(index))
        return OPEN_DEVICES[index, emulated]


@uninterrupted()
def backend_class() -> "type[CudaBackend]":
    """`CudaBackend`, whose import brings in Numba."""
    from minitorch_backends.cuda.ops import CudaBackend

    return CudaBackend


def _create(index: int, emulated: bool) -> "CudaBackend":
    require_compiler("cuda-emulated" if emulated else "cuda")
    open_device(index, emulated)  # First, so that a missing GPU is reported without the wait for Numba's import.
    return backend_class()(index, emulated=emulated)


def create(index: int = 0) -> "CudaBackend":
    """The backend on a GPU."""
    return _create(index, emulated=False)


def create_emulated(index: int = 0) -> "CudaBackend":
    """The same backend on the emulator."""
    return _create(index, emulated=True)
