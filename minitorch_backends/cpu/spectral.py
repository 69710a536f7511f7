"""Fourier transforms on several threads."""

from minitorch_backends.backend import spectral
from minitorch_backends.backend.dtypes import HALVES
from minitorch_backends.backend.spectral import Scaling, scipy_fft
from minitorch_backends.cpu.numpy_backend import HostArray, NumpyBackend
from minitorch_backends.cpu.threads import chunks_for, get_num_threads


def _workers(x: HostArray) -> int:
    return min(chunks_for(x.size), get_num_threads())


class SpectralKernels(NumpyBackend):
    """SciPy reads the arrays where they lie, and its results are viewed as pairs."""

    def fft(self, x: HostArray, rank: int, inverse: bool, scaling: Scaling, /) -> HostArray:
        if x.dtype in HALVES:
            return super().fft(x, rank, inverse, scaling)
        out: HostArray = spectral.complex_to_complex(scipy_fft(), x, rank, inverse, scaling, workers=_workers(x))
        return out

    def rfft(self, x: HostArray, rank: int, onesided: bool, scaling: Scaling, /) -> HostArray:
        if x.dtype in HALVES:
            return super().rfft(x, rank, onesided, scaling)
        out: HostArray = spectral.real_to_complex(scipy_fft(), x, rank, onesided, scaling, workers=_workers(x))
        return out

    def irfft(self, x: HostArray, rank: int, size: int, scaling: Scaling, /) -> HostArray:
        if x.dtype in HALVES:
            return super().irfft(x, rank, size, scaling)
        out: HostArray = spectral.complex_to_real(scipy_fft(), x, rank, size, scaling, workers=_workers(x))
        return out
