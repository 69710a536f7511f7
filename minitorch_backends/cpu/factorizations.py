"""Matrix factorisations and solves."""

from minitorch_backends.cpu.numpy_backend import NumpyBackend


class FactorizationKernels(NumpyBackend):
    """Matrix factorisations and solves."""
