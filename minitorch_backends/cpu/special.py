"""Special functions."""

from minitorch_backends.cpu.numpy_backend import NumpyBackend


class SpecialKernels(NumpyBackend):
    """Special functions."""
