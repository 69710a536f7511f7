"""Products with sparse matrices."""

from minitorch_backends.cpu.numpy_backend import NumpyBackend


class SparseKernels(NumpyBackend):
    """Products with sparse matrices."""
