"""The functions of `fft`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Unpack

import numpy as np

from minitorch_backends.backend import Axes, Backend, Shape
from minitorch_backends.backend.compose import inverse, narrow, stack
from minitorch_backends.backend.dtypes import FLOAT64, FLOATS, HALVES
from minitorch_backends.backend.spectral import Scaling
from minitorch_backends.core.calling import public
from minitorch_backends.core.checks import Dims, as_int, as_ints, checked_dim, checked_shape, distinct_dims
from minitorch_backends.core.pairs import complex_tensor, resolved
from minitorch_backends.core.promotion import as_scalar, converted, floating, widened
from minitorch_backends.core.tensor import Tensor, wrap
from minitorch_backends.dispatch.stack import current_stack
from minitorch_backends.functions.creation import Maker, Options


class Transform(NamedTuple):
    """One family of transforms, such as `rfft`, `rfft2` and `rfftn`."""

    real: Literal["input", "result", None]
    """Which side is real. The other holds half of a symmetric sequence."""
    inverse: bool
    summary: str


TRANSFORMS = {
    "fft": Transform(None, False, "The discrete Fourier transform"),
    "ifft": Transform(None, True, "The inverse discrete Fourier transform"),
    "rfft": Transform("input", False, "The Fourier transform of real values, without the negative frequencies,"),
    "irfft": Transform("result", True, "The real values that have this half of a spectrum"),
    "hfft": Transform("result", False, "The real spectrum of a Hermitian signal, of which this is half,"),
    "ihfft": Transform("input", True, "Half of the Hermitian signal that has this real spectrum"),
}


def _scaling(op: str, norm: str | None, is_inverse: bool) -> Scaling:
    if norm not in (None, "backward", "forward", "ortho"):
        raise RuntimeError(f"{op}: norm must be 'backward', 'forward' or 'ortho', got {norm!r}")
    return "root" if norm == "ortho" else "size" if is_inverse != (norm == "forward") else "none"


def _axes(op: str, rank: int, dim: Axes | None, count: int | None) -> Axes:
    """The axes to transform, when `count` sizes are given."""
    if dim is None:
        if count is not None and count > rank:
            raise RuntimeError(f"{op}: got {count} sizes for a tensor of {rank} dimensions")
        return tuple(range(0 if count is None else rank - count, rank))
    axes = distinct_dims(op, dim, rank)
    if axes and not rank:
        raise IndexError(f"{op}: dim is {list(dim)}, but the tensor has no dimensions")
    if count is not None and count != len(axes):
        raise RuntimeError(f"{op}: s and dim must have the same length, got {count} and {len(axes)}")
    return axes


def _as_floats(op: str, input: Tensor) -> Tensor:
    dtype = floating(input._read().dtype)
    if dtype in HALVES and current_stack().layers.autocast is None:
        raise RuntimeError(f"{op}: unsupported dtype {dtype}. Convert the tensor with float().")
    return widened(converted(input, dtype))


def _resized(b: Backend[Any], x: Any, axes: Axes, sizes: Shape) -> Any:
    """`x` cut, or padded with zeros, at the end of each axis."""
    for axis, size in zip(axes, sizes, strict=True):
        if (missing := size - x.shape[axis]) < 0:
            x = narrow(b, x, axis, 0, size)
        elif missing:
            x = b.concat([x, b.full((*x.shape[:axis], missing, *x.shape[axis + 1 :]), 0.0, x.dtype)], axis)
    return x


def _permuted(b: Backend[Any], x: Any, order: Axes) -> Any:
    """`x` with its axes in `order`, but for that of the real and imaginary parts."""
    return x if order == tuple(sorted(order)) else b.permute(x, (*order, *range(len(order), len(x.shape))))


class _Plan(NamedTuple):
    """The checked arguments of a call."""

    axes: Axes
    sizes: Shape
    """How many points the signal has along each axis."""
    read: Shape
    """How many values of the input that takes."""
    order: Axes
    """The permutation that puts `axes` last."""
    back: Axes
    scaling: Scaling


@functools.lru_cache(maxsize=1024)
def _plan(op: str, kind: Transform, shape: Shape, s: Shape | None, dim: Axes | None, norm: str | None) -> _Plan:
    axes, to_real = _axes(op, len(shape), dim, None if s is None else len(s)), kind.real == "result"
    if kind.real and not axes:
        raise RuntimeError(f"{op}: must transform at least one dimension")
    natural = [2 * (shape[axis] - 1) if to_real and axis == axes[-1] else shape[axis] for axis in axes]
    sizes = tuple(own if size == -1 else size for size, own in zip(s or natural, natural, strict=True))
    if min(sizes, default=1) < 1:
        raise RuntimeError(f"{op}: invalid number of data points ({min(sizes)})")
    batch = [axis for axis in range(len(shape)) if axis not in axes]
    checked_shape(op, [*(shape[axis] for axis in batch), *sizes])
    read, order = (*sizes[:-1], sizes[-1] // 2 + 1) if to_real else sizes, (*batch, *axes)
    return _Plan(axes, sizes, read, order, inverse(order), _scaling(op, norm, kind.inverse))


def _transform(op: str, kind: Transform, input: Tensor, s: Shape | None, dim: Axes | None, norm: str | None) -> Tensor:
    axes, sizes, read, order, back, scaling = _plan(op, kind, input._read().shape, s, dim, norm)
    is_complex, to_real, device = input.is_complex(), kind.real == "result", input._backend
    if kind.real == "input" and is_complex:
        raise RuntimeError(f"{op}: expected a real tensor, got {input.dtype}")
    # The ops on real values each have one sign of the exponent. Conjugating the complex side gives the other.
    x = (resolved(input, to_real and not kind.inverse) if is_complex else _as_floats(op, input))._read()
    b = current_stack()[device]
    if not is_complex and (to_real or not axes):
        x, is_complex = stack(b, [x, b.full(x.shape, 0.0, x.dtype)], len(order)), True
    x = _permuted(b, _resized(b, x, axes, read), order)
    if to_real:
        return wrap(_permuted(b, b.irfft(x, len(axes), sizes[-1], scaling), back), device)
    if is_complex:
        x = b.fft(x, len(axes), kind.inverse, scaling) if axes else b.copy(x)
    else:
        x = b.rfft(x, len(axes), kind.real == "input", scaling)
    result = complex_tensor(wrap(_permuted(b, x, back), device))
    return complex_tensor(resolved(result, True)) if kind.inverse and not is_complex else result


def _given(op: str, name: str, values: Dims) -> tuple[int, ...] | None:
    return None if values is None else as_ints(op, name, values)


def transform(family: str, input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The transform of that name in `TRANSFORMS`, along one dimension."""
    sizes = None if n is None else (as_int(family, "n", n),)
    if sizes == (-1,):
        raise RuntimeError(f"{family}: invalid number of data points (-1)")
    return _transform(family, TRANSFORMS[family], input, sizes, (as_int(family, "dim", dim),), norm)


def _declare_family(family: str, kind: Transform) -> None:
    def line(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
        return transform(family, input, n, dim, norm)

    def plane(input: Tensor, s: Dims = None, dim: Sequence[int] = (-2, -1), norm: str | None = None) -> Tensor:
        op = f"{family}2"
        return _transform(op, kind, input, _given(op, "s", s), as_ints(op, "dim", dim), norm)

    def space(input: Tensor, s: Dims = None, dim: Dims = None, norm: str | None = None) -> Tensor:
        op = f"{family}n"
        return _transform(op, kind, input, _given(op, "s", s), _given(op, "dim", dim), norm)

    forms: list[tuple[Callable[..., Tensor], str, str]] = [
        (line, "", "one dimension of `n` points"),
        (plane, "2", "two dimensions of sizes `s`"),
        (space, "n", "all dimensions, or some, of sizes `s`"),
    ]
    for function, suffix, where in forms:
        function.__name__ = function.__qualname__ = family + suffix
        function.__doc__ = f"{kind.summary} along {where}."
        public("fft")(function)


for _family, _kind in TRANSFORMS.items():
    _declare_family(_family, _kind)


def _frequencies(op: str, n: int, d: float, options: Options, onesided: bool) -> Tensor:
    maker, (size,) = Maker(op, options), checked_shape(op, as_int(op, "n", n))
    if maker.dtype not in FLOATS:
        raise RuntimeError(f"{op}: expected a floating point dtype, got {maker.dtype}")
    cycles = np.arange(size // 2 + 1 if onesided else size, dtype=FLOAT64)
    if not onesided:
        cycles[(size + 1) // 2 :] -= size
    return maker.finish(maker.b.div(maker.b.from_numpy(cycles), size * float(as_scalar(op, "d", d))))


@public("fft")
def fftfreq(n: int, d: float = 1.0, **options: Unpack[Options]) -> Tensor:
    """The frequency of each result of `fft`, for `n` samples that are `d` apart."""
    return _frequencies("fftfreq", n, d, options, onesided=False)


@public("fft")
def rfftfreq(n: int, d: float = 1.0, **options: Unpack[Options]) -> Tensor:
    """The frequency of each result of `rfft`, for `n` samples that are `d` apart."""
    return _frequencies("rfftfreq", n, d, options, onesided=True)


def _shifted(op: str, input: Tensor, dim: Dims, direction: int) -> Tensor:
    axes = [
        checked_dim(op, axis, input.ndim) for axis in (range(input.ndim) if dim is None else as_ints(op, "dim", dim))
    ]
    if not axes or not input.ndim:
        raise RuntimeError(f"{op}: must shift at least one dimension")
    return input.roll([direction * (input.shape[axis] // 2) for axis in axes], axes)


@public("fft", out=False)
def fftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """Move frequency 0 to the middle, along `dim` or along all dimensions."""
    return _shifted("fftshift", input, dim, 1)


@public("fft", out=False)
def ifftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted("ifftshift", input, dim, -1)
