"""One device's state: its memory, its loaded kernels, and the index errors that it has yet to report."""

import math
import threading
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minitorch_backends.backend import DType, Shape, index_error
from minitorch_backends.backend.arguments import row_major_strides
from minitorch_backends.backend.dtypes import INT64
from minitorch_backends.cuda.array import CudaArray, Memory
from minitorch_backends.cuda.errors import OutOfMemoryError
from minitorch_backends.cuda.runtime import Runtime

SPECIALIZE_FROM = 1 << 16
"""Below this many elements a launch costs more than its work, so one kernel serves many dtypes and layouts."""
WORKSPACE_BYTES = 256 << 20
_THREADS_PER_MULTIPROCESSOR = 2048


class Device:
    """What kernels are planned for and launched on."""

    def __init__(
        self, runtime: Runtime, specialize_from: int = SPECIALIZE_FROM, workspace_bytes: int = WORKSPACE_BYTES
    ) -> None:
        self.runtime, self.specialize_from, self.workspace_bytes = runtime, specialize_from, workspace_bytes
        self.threads = runtime.multiprocessors * _THREADS_PER_MULTIPROCESSOR
        """How many threads fill the device."""
        self.peak_allocated = self._allocated = 0
        self._sizes: dict[weakref.ref[Memory], int] = {}
        # A death is only noted, by a method written in C. Python code run at that moment would swallow Ctrl-C.
        self._freed: list[weakref.ref[Memory]] = []
        self._counting = threading.RLock()
        self.index_errors = IndexErrors(self)

    @property
    def allocated(self) -> int:
        """The bytes that arrays hold."""
        with self._counting:
            while self._freed:
                size = self._sizes.pop(self._freed.pop(), 0)
                self._allocated -= size
            return self._allocated

    def specializes(self, shape: Shape) -> bool:
        """Whether work of this shape gets a kernel compiled for its exact dtypes and layout."""
        return math.prod(shape) >= self.specialize_from

    def empty(self, shape: Shape, dtype: DType) -> CudaArray:
        """A dense array whose values are not set."""
        size = math.prod(shape) * dtype.itemsize
        try:
            if size > self.runtime.total_memory:
                raise MemoryError
            owner, address = self.runtime.allocate(size) if size else (None, 0)
        except MemoryError:
            raise OutOfMemoryError(
                f"cuda: out of memory. An array of shape {shape} and dtype {dtype} needs {size / 2**20:,.1f} MiB, and "
                f"tensors hold {self.allocated / 2**20:,.1f} of the {self.runtime.total_memory / 2**20:,.1f} MiB of "
                f"{self.runtime.name}. Free some, or use a smaller batch"
            ) from None
        memory = Memory(self.runtime, owner)
        with self._counting:
            self._sizes[weakref.ref(memory, self._freed.append)] = size
            self._allocated += size
            self.peak_allocated = max(self.peak_allocated, self.allocated)
        return CudaArray(memory, address, shape, row_major_strides(shape), dtype)

    def upload(self, host: NDArray[Any]) -> CudaArray:
        """A copy of a NumPy array."""
        array = self.empty(host.shape, host.dtype)
        if host.size:
            self.runtime.upload(array.address, np.ascontiguousarray(host))
        return array

    def download(self, dense: CudaArray) -> NDArray[Any]:
        """A copy of a dense array, once queued work is done."""
        host = np.empty(dense.shape, dense.dtype)
        if host.size:
            self.runtime.download(host, dense.address)
        return host


class IndexErrors:
    """A record in device memory, in which kernels note a bad index so that the host need not wait for them."""

    OP, VALUE, SIZE, LATEST_CHECK = range(4)
    """The record: the first bad index, with a number for its op, and the serial number of the last check to fail."""

    def __init__(self, device: Device) -> None:
        self._device = device
        owner, address = device.runtime.allocate(4 * INT64.itemsize)
        self.record = CudaArray(Memory(device.runtime, owner), address, (4,), (1,), INT64)
        self._clear()
        self._ops: dict[str, int] = {}
        self._lock = threading.Lock()
        self._checks = 0
        self._pending = False

    def _clear(self) -> None:
        self._device.runtime.upload(self.record.address, np.zeros(4, INT64))

    def begin_check(self, op: str) -> tuple[int, int]:
        """A positive number for `op`, and the check's serial number. Call `end_check` once it is queued."""
        with self._lock:
            self._checks += 1
            return self._ops.setdefault(op, len(self._ops) + 1), self._checks

    def end_check(self) -> None:
        """Note that the record may change."""
        self._pending = True

    def report(self) -> None:
        """Raise the first bad index that any check so far has found."""
        with self._lock:
            if not self._pending:
                return
            self._pending = False
            number, value, size, _ = self._device.download(self.record).tolist()
            if number:
                self._clear()
                raise index_error(list(self._ops)[number - 1], value, size)
