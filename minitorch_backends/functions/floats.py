"""The sign, exponent and neighbours of floats, exactly and from arithmetic alone."""

import math
from typing import NamedTuple

import numpy as np

from minitorch_backends.backend.dtypes import FLOAT64, FLOATS, INT32
from minitorch_backends.core import dtypes
from minitorch_backends.core.calling import public
from minitorch_backends.core.promotion import Operand, common_dtype, converted, floating, require_float
from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.functions.arithmetic import widened_pair
from minitorch_backends.functions.comparison import where
from minitorch_backends.functions.creation import tensor
from minitorch_backends.functions.sorting import searchsorted

_LOWEST, _HIGHEST = -1074, 1023
# A table, because a backend's `pow` need not be exact.
_POWERS_OF_TWO = np.array([math.ldexp(1.0, exponent) for exponent in range(_LOWEST, _HIGHEST + 1)])


class MantissaAndExponent(NamedTuple):
    """A float is `mantissa * 2 ** exponent`."""

    mantissa: Tensor
    exponent: Tensor


@public
def signbit(input: Tensor) -> Tensor:
    """Which elements are negative, or -0.0. No NaN is."""
    x = input.detach()
    return (x < 0) | (1 / x < 0) if x.is_floating_point() else x < 0


@public(in_place=True, elementwise=True)
def copysign(input: Tensor, other: Operand) -> Tensor:
    """The magnitude of `input` with the sign of `other`, whose gradient is zero."""
    x, y, dtype = widened_pair("copysign", input, other, to_float=True)
    magnitude = x.abs() + y.sign() * 0
    return converted(where(signbit(y), -magnitude, magnitude), dtype)


def _scaled(x: Tensor, exponent: Tensor) -> Tensor:
    """float64 values times 2 to int64 powers, in three steps, because the whole power may be out of range."""
    powers, exponent = tensor(_POWERS_OF_TWO, device=exponent._backend), exponent.clamp(-3 * _HIGHEST, 3 * _HIGHEST)
    third = exponent.div(3, rounding_mode="trunc")
    step = powers.take(third - _LOWEST)
    return x * powers.take(exponent - 2 * third - _LOWEST) * step * step


def _exponent(x: Tensor) -> Tensor:
    """For float64 values, the least `e` with `|x| < 2 ** e`."""
    return searchsorted(tensor(_POWERS_OF_TWO, device=x._backend), x.detach().abs(), right=True) + _LOWEST


@public
def frexp(input: Tensor) -> MantissaAndExponent:
    """A mantissa of a magnitude in [0.5, 1), and an int32 exponent. Zero, NaN and infinities have the exponent 0."""
    dtype, x = require_float("frexp", input), converted(input, FLOAT64)
    exponent = where(x.isfinite() & (x != 0), _exponent(x), 0)
    return MantissaAndExponent(converted(_scaled(x, -exponent), dtype), converted(exponent, INT32))


@public(in_place=True, elementwise=True, complex=True)
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """`input * 2 ** other`."""
    dtype = floating(common_dtype([input, require_tensor("ldexp", "other", other)]))
    if other.is_floating_point() or dtype not in FLOATS:
        return input * 2.0 ** (other if other.is_floating_point() else converted(other, dtype))
    return converted(_scaled(converted(input, FLOAT64), other.long()), dtype)


@public(in_place=True, elementwise=True)
def nextafter(input: Tensor, other: Tensor) -> Tensor:
    """The neighbour of `input` in the direction of `other`."""
    dtype = common_dtype([input, require_tensor("nextafter", "other", other)])
    if dtype not in FLOATS:
        raise NotImplementedError(f"nextafter: expected floats, got {dtype}")
    info = dtypes.finfo(dtypes.FROM_NUMPY[dtype])
    x, y = (converted(converted(z, dtype), FLOAT64) for z in (input, other))
    sign = where(where(x == 0, y, x) < 0, -1, x.new_ones(()))
    size, exponent = x * sign, _exponent(x)
    outward, floor = y * sign > size, _scaled(x.new_ones(()), exponent - 1)
    # Just below a power of two, the floats are twice as close.
    gap = (floor * info.eps * where(~outward & (size == floor), 0.5, 1.0)).clamp_min(info.tiny * info.eps)
    moved = where(size == math.inf, info.max, size + where(outward, gap, -gap)) * sign
    return converted(where((x == y) | y.isnan(), y.detach(), moved), dtype)
