"""Elementary functions on float32 scalars and vectors, without branches or library calls.

Each is within a few units in the last place, and treats NaN, infinities and subnormal numbers as NumPy does.
"""

import math
from collections.abc import Sequence

from llvmlite import ir

from minitorch_backends.cpu.jit import target
from minitorch_backends.cpu.jit.emit import FLOAT, INT32, Operand, Value, call, convert, emitted
from minitorch_backends.cpu.jit.vectors import fma, select

# Printed by scripts/fit_polynomials.py, lowest power first.
_EXP = (0.5, 0.16666518, 0.041666202, 0.00836897, 0.001395063)
_LOG = (-0.49999988, 0.33333308, -0.25001523, 0.20003015, -0.1661115, 0.1416347, -0.132088, 0.13004825, -0.07823356)
_TANH = (-0.33333284, 0.13331491, -0.053743497, 0.020650584, -0.005717042)
_ERF = (1.1283791, -0.37612626, 0.112835854, -0.026853811, 0.0051883277, -0.0008010193, 7.85386e-05)
_NORMAL_TAIL = (
    0.11964387,
    0.12047387,
    0.10215702,
    0.118777886,
    -0.028241161,
    0.16585965,
    -0.11857421,
    0.015419826,
    0.0044832947,
)

# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this to a small float32 rounds it to a whole number, which is left in the low bits.
_ROUNDER = 1.5 * 2**23
_SIGN_BIT = -(2**31)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = convert(coefficients[-1], x.type)
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def _scale(x: Value, exponent: Value) -> Value:
    """Return `x * 2**exponent` for a whole, floating-point exponent."""
    if x.type == ir.VectorType(FLOAT, 16) and "avx512f" in target.features():
        return call(
            "llvm.x86.avx512.mask.scalef.ps.512", x.type, [x.ir, exponent.ir, x.ir, ir.IntType(16)(-1), INT32(4)]
        )
    # In two halves, since 2**exponent alone may overflow or be subnormal when the result does not.
    biased = (exponent + (_ROUNDER + 2 * 127)).view(INT32) & 0x1FF
    half = biased >> 1
    return x * (half << 23).view(FLOAT) * ((biased - half) << 23).view(FLOAT)


@emitted
def copysign(magnitude: Operand, sign: Value) -> Value:
    """Return a non-negative `magnitude` with the sign of `sign`."""
    return (convert(magnitude, sign.type).view(INT32) | (sign.view(INT32) & _SIGN_BIT)).view(FLOAT)


@emitted
def exp(x: Value) -> Value:
    """Return e to the power `x`."""
    # Lanes that vanish are computed at 0, because arithmetic that underflows is a hundred times slower.
    vanishes = x < -104.0
    x = select(vanishes, 0.0, select(x > 89.0, 89.0, x))
    exponent = fma(x, 1 / math.log(2), _ROUNDER) - _ROUNDER
    rest = fma(exponent, -_LN2_LOW, fma(exponent, -_LN2_HIGH, x))
    return select(vanishes, 0.0, _scale(_polynomial(rest, (1.0, 1.0, *_EXP)), exponent))


@emitted
def log(x: Value) -> Value:
    """Return the natural logarithm."""
    subnormal = x < 2.0**-126
    bits = select(subnormal, x * 2.0**23, x).view(INT32)
    # Split x into 2**exponent * (1 + rest), with 1 + rest between the square roots of a half and of two.
    exponent_bits = (bits - 0x3F3504F3) & -(1 << 23)
    rest = (bits - exponent_bits).view(FLOAT) - 1.0
    exponent = exponent_bits.to(FLOAT) * 2.0**-23 - select(subnormal, 23.0, 0.0)
    result = fma(exponent, _LN2_HIGH, rest + fma(rest * rest, _polynomial(rest, _LOG), exponent * _LN2_LOW))
    return select(x > 0.0, select(x < math.inf, result, x), select(x == 0.0, -math.inf, math.nan))


@emitted
def sigmoid(x: Value) -> Value:
    """Return `1 / (1 + exp(-x))`."""
    small = exp(-abs(x))
    return select(x < 0.0, small, 1.0) / (1.0 + small)


@emitted
def tanh(x: Value) -> Value:
    """Return the hyperbolic tangent."""
    size, square = abs(x), x * x
    near_zero = fma(size * square, _polynomial(square, _TANH), size)
    return copysign(select(size < 0.625, near_zero, abs(1.0 - 2.0 / (exp(size + size) + 1.0))), x)


def _normal_tail(size: Value, bell: Value) -> Value:
    """Return the chance that a standard normal number exceeds `size`, given `bell = exp(-size**2 / 2)`."""
    t = 1.0 / fma(size, 0.3, 1.0)
    return bell * t * _polynomial(t, _NORMAL_TAIL)


@emitted
def normal_cdf_and_density(x: Value) -> tuple[Value, Value]:
    """Return the standard normal distribution function and its derivative."""
    bell = exp(-0.5 * x * x)
    tail = _normal_tail(abs(x), bell)
    return select(x < 0.0, tail, 1.0 - tail), bell * (1 / math.sqrt(2 * math.pi))


@emitted
def erf(x: Value) -> Value:
    """Return the error function."""
    size, square = abs(x), x * x
    far = fma(_normal_tail(size * math.sqrt(2), exp(-square)), -2.0, 1.0)
    return copysign(select(size < 1.0, size * _polynomial(square, _ERF), abs(far)), x)
