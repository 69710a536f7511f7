"""Fourier transforms."""

from minitorch_backends.cpu.numpy_backend import NumpyBackend


class SpectralKernels(NumpyBackend):
    """Fourier transforms."""
