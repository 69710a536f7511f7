"""Fourier transforms, whose values come from SciPy."""

import importlib
from types import ModuleType
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np

from minitorch_backends.backend.arguments import A, Shape
from minitorch_backends.backend.compose import cast, widen
from minitorch_backends.backend.declare import op
from minitorch_backends.backend.indexing import IndexingOps

Scaling: TypeAlias = Literal["none", "root", "size"]
"""What a transform's sums are divided by: nothing, the root of the number of points, or that number."""

_NORMS = {"none": ("backward", "forward"), "root": ("ortho", "ortho"), "size": ("forward", "backward")}


class SpectralOps(IndexingOps[A], Protocol[A]):
    """A complex array is a float one with a last axis of 2. The `rank` axes before that are transformed.

    Those are never empty. A real array has no such last axis.
    """

    @op(since=2, batched=True, linear=True, host=True, reorders=True, precision="float32")
    def fft(self, x: A, rank: int, inverse: bool, scaling: Scaling, /) -> A:
        """From complex to complex, with a positive exponent if `inverse`."""
        out = complex_to_complex(scipy_fft(), self.to_numpy(widen(self, x)), rank, inverse, scaling)
        return cast(self, self.from_numpy(out), x.dtype)

    @op(since=2, batched=True, linear=True, host=True, reorders=True, precision="float32")
    def rfft(self, x: A, rank: int, onesided: bool, scaling: Scaling, /) -> A:
        """From real to complex, with a negative exponent. `onesided` keeps `n // 2 + 1` of the last axis's `n`."""
        out = real_to_complex(scipy_fft(), self.to_numpy(widen(self, x)), rank, onesided, scaling)
        return cast(self, self.from_numpy(out), x.dtype)

    @op(since=2, batched=True, linear=True, host=True, reorders=True, precision="float32")
    def irfft(self, x: A, rank: int, size: int, scaling: Scaling, /) -> A:
        """From `size // 2 + 1` complex values along the last axis to `size` real ones, with a positive exponent.

        That axis is transformed last, and the imaginary parts then at its frequencies 0 and `size / 2` are ignored.
        """
        out = complex_to_real(scipy_fft(), self.to_numpy(widen(self, x)), rank, size, scaling)
        return cast(self, self.from_numpy(out), x.dtype)


def scipy_fft() -> ModuleType:
    """`scipy.fft`, which takes too long to import with the package."""
    return importlib.import_module("scipy.fft")


# These take a library with the interface of `scipy.fft`, its arrays in float32 or float64, and its own options.


def complex_to_complex(library: Any, x: Any, rank: int, inverse: bool, scaling: Scaling, **options: Any) -> Any:
    """The `fft` op."""
    transform = library.ifftn if inverse else library.fftn
    return _as_pairs(transform(_as_complex(x), axes=_last(rank), norm=_NORMS[scaling][inverse], **options))


def real_to_complex(library: Any, x: Any, rank: int, onesided: bool, scaling: Scaling, **options: Any) -> Any:
    """The `rfft` op."""
    transform = library.rfftn if onesided else library.fftn
    return _as_pairs(transform(x, axes=_last(rank), norm=_NORMS[scaling][False], **options))


def complex_to_real(library: Any, x: Any, rank: int, size: int, scaling: Scaling, **options: Any) -> Any:
    """The `irfft` op."""
    sizes = (*x.shape[-rank - 1 : -2], size)
    return library.irfftn(_as_complex(x), s=sizes, axes=_last(rank), norm=_NORMS[scaling][True], **options)


def _last(rank: int) -> Shape:
    return tuple(range(-rank, 0))


def _as_complex(x: Any) -> Any:
    adjacent = x if x.strides[-1] == x.itemsize else x.copy(order="C")
    return adjacent.view(np.dtype(f"c{2 * x.itemsize}"))[..., 0]


def _as_pairs(z: Any) -> Any:
    return z[..., None].view(np.dtype(f"f{z.itemsize // 2}"))
