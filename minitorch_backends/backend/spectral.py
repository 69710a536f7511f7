"""Fourier transforms, whose values come from SciPy."""

from collections.abc import Callable
from functools import cache, partial
from types import ModuleType
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from minitorch_backends.backend.arguments import A, Shape
from minitorch_backends.backend.compose import cast, widen
from minitorch_backends.backend.declare import op
from minitorch_backends.backend.indexing import IndexingOps
from minitorch_backends.support.interrupts import imported

Host: TypeAlias = NDArray[Any]
Scaling: TypeAlias = Literal["none", "root", "size"]
"""What a transform's sums are divided by: nothing, the root of the number of points, or that number."""

# What SciPy calls each, in a transform with a negative exponent and in one with a positive.
_NORMS = {"none": ("backward", "forward"), "root": ("ortho", "ortho"), "size": ("forward", "backward")}


class SpectralOps(IndexingOps[A], Protocol[A]):
    """A complex array is a float one with a last axis of 2. The `rank` axes before that are transformed.

    Those are never empty. A real array has no such last axis.
    """

    @op(since=2, batched=True, linear=True, host=True, reorders=True, precision="float32")
    def fft(self, x: A, rank: int, inverse: bool, scaling: Scaling, /) -> A:
        """From complex to complex, with a positive exponent if `inverse`."""
        return _on_host(self, x, x.shape, complex_to_complex, rank, inverse, scaling)

    @op(since=2, batched=True, linear=True, host=True, reorders=True, precision="float32")
    def rfft(self, x: A, rank: int, onesided: bool, scaling: Scaling, /) -> A:
        """From real to complex, with a negative exponent. `onesided` keeps `n // 2 + 1` of the last axis's `n`."""
        bins = x.shape[-1] // 2 + 1 if onesided else x.shape[-1]
        return _on_host(self, x, (*x.shape[:-1], bins, 2), real_to_complex, rank, onesided, scaling)

    @op(since=2, batched=True, linear=True, host=True, reorders=True, precision="float32")
    def irfft(self, x: A, rank: int, size: int, scaling: Scaling, /) -> A:
        """From `size // 2 + 1` complex values along the last axis to `size` real ones, with a positive exponent.

        That axis is transformed last, and the imaginary parts then at its frequencies 0 and `size / 2` are ignored.
        """
        return _on_host(self, x, (*x.shape[:-2], size), complex_to_real, rank, size, scaling)


def _on_host(b: IndexingOps[A], x: A, shape: Shape, routine: Callable[..., Any], *args: Any) -> A:
    """A result of `shape`, which is all that there is to it if there are no values."""
    if 0 in shape or getattr(b, "device_type", None) == "meta":
        return b.full(shape, 0.0, x.dtype)
    return cast(b, b.from_numpy(routine(b.to_numpy(widen(b, x)), *args)), x.dtype)


def scipy_fft() -> ModuleType:
    """`scipy.fft`, which takes too long to import with the package."""
    return imported("scipy.fft")


def complex_to_complex(x: Host, rank: int, inverse: bool, scaling: Scaling, workers: int = 1) -> Host:
    """The `fft` op on the host, in float32 or float64."""
    transform = _over_last("ifft" if inverse else "fft", rank)
    return _as_pairs(transform(_as_complex(x), norm=_NORMS[scaling][inverse], workers=workers))


def real_to_complex(x: Host, rank: int, onesided: bool, scaling: Scaling, workers: int = 1) -> Host:
    """The `rfft` op on the host, in float32 or float64."""
    transform = _over_last("rfft" if onesided else "fft", rank)
    return _as_pairs(transform(x, norm=_NORMS[scaling][False], workers=workers))


def complex_to_real(x: Host, rank: int, size: int, scaling: Scaling, workers: int = 1) -> Host:
    """The `irfft` op on the host, in float32 or float64."""
    sizes = size if rank == 1 else (*x.shape[-rank - 1 : -2], size)
    return _over_last("irfft", rank)(_as_complex(x), sizes, norm=_NORMS[scaling][True], workers=workers)


@cache
def _over_last(name: str, rank: int) -> Callable[..., Host]:
    library = scipy_fft()
    # The forms for one axis take half as long to check their arguments.
    return getattr(library, name) if rank == 1 else partial(getattr(library, f"{name}n"), axes=tuple(range(-rank, 0)))


def _as_complex(x: Host) -> Host:
    adjacent = x if x.strides[-1] == x.itemsize else x.copy(order="C")
    return adjacent.view(np.dtype(f"c{2 * x.itemsize}"))[..., 0]


def _as_pairs(z: Host) -> Host:
    return z[..., None].view(np.dtype(f"f{z.itemsize // 2}"))
