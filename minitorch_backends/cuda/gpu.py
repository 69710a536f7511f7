"""The runtime of a real GPU: CuPy for pooled memory, copies and launches, cuBLAS for products, and `libraries`.

Without a GPU this file can only be run against a stand-in, so it does no arithmetic and makes few decisions.
All work goes to the default stream, which is PyTorch's and CuPy's default too.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minitorch_backends.backend import BackendUnavailableError
from minitorch_backends.cuda import assembler
from minitorch_backends.cuda.cublas import Cublas
from minitorch_backends.cuda.runtime import DLPACK_CUDA, Argument, Dim3, Gemm, Runtime, Span

OLDEST_CAPABILITY = (8, 0)
_OLDEST_DRIVER = 13000
_WITHOUT_A_GPU = "To run the same kernels without a GPU, select the backend 'cuda-emulated'."


def count_devices() -> int:
    """How many GPUs there are. Raises `BackendUnavailableError` rather than return 0."""
    try:
        import cupy
    except ImportError as error:
        raise BackendUnavailableError(
            f"cuda: CuPy cannot be imported ({error}). Install it with: pip install 'minitorch-backends[cuda]'"
        ) from error
    api = cupy.cuda.runtime
    try:
        version = api.driverGetVersion()
        count: int = api.getDeviceCount() if version >= _OLDEST_DRIVER else 0
    except api.CUDARuntimeError as error:
        raise BackendUnavailableError(
            f"cuda: no GPU can be used ({error}). Check nvidia-smi and CUDA_VISIBLE_DEVICES. {_WITHOUT_A_GPU}"
        ) from error
    if not count:
        found = f"the driver is for CUDA {version // 1000}.{version % 1000 // 10}" if version else "no driver was found"
        raise BackendUnavailableError(
            f"cuda: needs a GPU with an NVIDIA driver for CUDA 13 (release 580 or later), but {found}. {_WITHOUT_A_GPU}"
        )
    return count


def _span(array: Any) -> Span:
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return Span(array, array.data.ptr, array.shape, strides, array.dtype)


class GpuRuntime(Runtime):
    """One GPU. Each call makes it the thread's current device, and puts the previous one back."""

    def __init__(self, index: int) -> None:
        count = count_devices()
        if not 0 <= index < count:
            raise BackendUnavailableError(f"cuda:{index}: no such device. Choose from cuda:0 to cuda:{count - 1}")
        import cupy

        properties = cupy.cuda.runtime.getDeviceProperties(index)
        self.name = properties["name"].decode()
        self.total_memory = properties["totalGlobalMem"]
        self.capability = (properties["major"], properties["minor"])
        self.multiprocessors = properties["multiProcessorCount"]
        if self.capability < OLDEST_CAPABILITY:
            raise BackendUnavailableError(
                f"cuda:{index}: {self.name} has compute capability {self.capability}, and the kernels need "
                f"{OLDEST_CAPABILITY} (Ampere) or later. {_WITHOUT_A_GPU}"
            )
        self._cupy, self._api = cupy, cupy.cuda.runtime
        self._device = cupy.cuda.Device(index)
        self._stream = cupy.cuda.Stream.null
        self._pool = cupy.cuda.MemoryPool()

    def allocate(self, size: int) -> tuple[object, int]:
        with self._device:
            block = self._pool.malloc(size)  # CuPy's OutOfMemoryError is a MemoryError.
        return block, block.ptr

    def reserved_bytes(self) -> int:
        with self._device:
            return int(self._pool.total_bytes())

    def release_pool(self) -> None:
        with self._device:
            self._pool.free_all_blocks()

    def upload(self, address: int, host: NDArray[Any]) -> None:
        # The driver has read pageable memory by the time it returns, but not pinned memory, which `host` might be.
        pageable = np.array(host)
        with self._device:
            self._api.memcpyAsync(
                address, pageable.ctypes.data, pageable.nbytes, self._api.memcpyHostToDevice, self._stream.ptr
            )

    def download(self, host: NDArray[Any], address: int) -> None:
        with self._device:
            self._api.memcpy(host.ctypes.data, address, host.nbytes, self._api.memcpyDeviceToHost)

    def load(self, ptx: str) -> object:
        module = self._cupy.cuda.Module()
        with self._device:
            module.load(assembler.cubin(ptx, self.capability))
            return module.get_function(assembler.entry_name(ptx))  # A function keeps its module loaded.

    def launch(self, kernel: Any, grid: Dim3, block: Dim3, arguments: Sequence[Argument]) -> None:
        with self._device:
            kernel(grid, block, arguments, 0, self._stream)

    @functools.cached_property
    def _cublas(self) -> Cublas:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        self._pool.free_all_blocks()  # cuBLAS allocates its workspace outside the pool.
        return Cublas(load_nvidia_dynamic_lib("cublas").abs_path)

    def gemm(self, problem: Gemm, a: int, b: int, c: int, tf32: bool) -> None:
        with self._device:
            self._cublas.gemm(problem, a, b, c, tf32)

    def compute(self, routine: str, arguments: Sequence[Any]) -> list[Span]:
        try:
            from minitorch_backends.cuda.libraries import ROUTINES
        except ImportError as error:
            raise BackendUnavailableError(
                f"{routine}: cuda: cuSOLVER and cuFFT cannot be loaded ({error}). Install them with: "
                "pip install 'cuda-toolkit[cufft,cusolver,cusparse]==13.0.*'"
            ) from error
        with self._device, self._stream, self._cupy.cuda.using_allocator(self._pool.malloc):
            results = ROUTINES[routine](*(self._array(x) if isinstance(x, Span) else x for x in arguments))
        return [_span(array) for array in results]

    def synchronize(self) -> None:
        self._device.synchronize()

    def _array(self, span: Span) -> Any:
        cuda, size = self._cupy.cuda, span.dtype.itemsize
        memory = cuda.MemoryPointer(cuda.UnownedMemory(span.address, 0, span.owner, self._device.id), 0)
        return self._cupy.ndarray(span.shape, span.dtype, memory, tuple(stride * size for stride in span.strides))

    def export_dlpack(self, span: Span, options: dict[str, Any]) -> object:
        # CuPy orders the consumer's stream after the current one, so ours must be current.
        with self._device, self._stream:
            return self._array(span).__dlpack__(**options)

    def import_dlpack(self, source: Any) -> Span:
        with self._device, self._stream:
            return _span(self._cupy.from_dlpack(source))

    def dlpack_device(self) -> tuple[int, int]:
        return DLPACK_CUDA, self._device.id
