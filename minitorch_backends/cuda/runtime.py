"""The little that the CUDA backend asks of a device. CuPy provides it on a GPU, and the emulator on a CPU."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from minitorch_backends.backend import DType, Shape

Argument: TypeAlias = int | np.float32 | np.float64
"""A kernel's parameter. An `int` is passed as 64 bits, and addresses are ints."""
Dim3: TypeAlias = tuple[int, int, int]
TRANSFORMS = ("fftn", "ifftn", "rfftn", "irfft")


class Span(NamedTuple):
    """An array in device memory, as other libraries see it. `owner` keeps the memory alive."""

    owner: object
    address: int
    shape: Shape
    strides: Shape
    """In elements."""
    dtype: DType


class Matrices(NamedTuple):
    """A batch of column-major matrices, as cuBLAS describes them. Distances are in elements."""

    dtype: DType
    transposed: bool
    leading: int
    batch_stride: int


class Gemm(NamedTuple):
    """`c = a @ b`, or `c += a @ b`, for `batch` results of `m` by `n`. No size is zero."""

    m: int
    n: int
    k: int
    batch: int
    a: Matrices
    b: Matrices
    c: Matrices
    accumulate: bool


class Runtime(Protocol):
    """One device with one queue: work runs in the order in which it is asked for."""

    name: str
    total_memory: int
    capability: tuple[int, int]
    multiprocessors: int

    def allocate(self, size: int) -> tuple[object, int]:
        """`size >= 1` bytes aligned to 256: an owner that frees them when it dies, and their address.

        Raises `MemoryError` if there is no room.
        """

    def reserved_bytes(self) -> int:
        """The bytes held from the device, whether in use or pooled."""

    def release_pool(self) -> None:
        """Give pooled memory back to the device."""

    def upload(self, address: int, host: NDArray[Any]) -> None:
        """Copy a dense, non-empty array to the device. The caller may change it as soon as this returns."""

    def download(self, host: NDArray[Any], address: int) -> None:
        """Wait for queued work, then fill a dense, non-empty array from the device."""

    def load(self, ptx: str) -> object:
        """The one kernel in `ptx`, ready to launch."""

    def launch(self, kernel: Any, grid: Dim3, block: Dim3, arguments: Sequence[Argument]) -> None:
        """Queue a kernel over a grid that is not empty."""

    def gemm(self, problem: Gemm, a: int, b: int, c: int, tf32: bool) -> None:
        """Queue a matrix product on the given addresses. Half types accumulate in float32."""

    def compute(self, routine: str, arguments: Sequence[Any]) -> list[Span]:
        """Run a library's routine. Its arrays are dense spans with elements, which may be complex, and stay unchanged.

        It is a factorisation as in `support/lapack.py`, one of `TRANSFORMS` as in `numpy.fft`, or "special", whose
        arguments are the name of a special function and its float64 operands. It may wait for the device.
        """

    def synchronize(self) -> None:
        """Wait for queued work."""

    def export_dlpack(self, span: Span, options: dict[str, Any]) -> object:
        """A DLPack capsule over `span`. `options` are the consumer's arguments to `__dlpack__`."""

    def import_dlpack(self, source: Any) -> Span:
        """The memory of another library's array, which is on `dlpack_device()`."""

    def dlpack_device(self) -> tuple[int, int]:
        """DLPack's device type and number for this runtime's memory."""


DLPACK_HOST, DLPACK_CUDA = 1, 2
