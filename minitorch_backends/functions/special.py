"""Special functions: those of the top level, and those that only `special` has."""

import math
from collections.abc import Callable
from typing import Any, Unpack

from minitorch_backends.backend.dtypes import BOOL, FLOAT64, FLOATS
from minitorch_backends.backend.special import POLYNOMIALS
from minitorch_backends.core.calling import TOP, Forms, method, public
from minitorch_backends.core.checks import as_int
from minitorch_backends.core.promotion import Operand, as_operand, common_dtype, converted, floating, prepare, widened
from minitorch_backends.core.tensor import Tensor, apply, require_tensor, wrap
from minitorch_backends.dispatch.stack import current_stack
from minitorch_backends.functions.comparison import where

# Below this, four terms of the series of sin(x) / x are exact in float64.
_NEAR_ZERO = 0.03
_LARGEST_FACTORIAL = 170


def _declare(namespace: str, own: str, doc: str, function: Callable[..., Tensor], **forms: Unpack[Forms]) -> None:
    function.__name__ = function.__qualname__ = own
    function.__doc__ = doc
    public(namespace, **forms)(function)


def _as_float(input: Tensor) -> Tensor:
    return converted(input, floating(input._read().dtype))


def _unary(namespace: str, name: str, doc: str, *aliases: str) -> None:
    def function(input: Tensor) -> Tensor:
        return apply("special_unary", _as_float(input), name)

    _declare(namespace, name, doc, function, aliases=aliases, in_place=namespace == TOP, elementwise=True)


_unary(TOP, "digamma", "The derivative of `lgamma`.", "special.digamma", "special.psi")
_unary(TOP, "erfc", "`1 - erf(input)`, accurate for large input.", "special.erfc")
_unary(TOP, "erfinv", "The inverse of `erf`.", "special.erfinv")
_unary(TOP, "i0", "The modified Bessel function I of order 0.", "special.i0", "special.modified_bessel_i0")
_unary(TOP, "lgamma", "The logarithm of the absolute value of the gamma function.", "special.gammaln")
_unary("special", "airy_ai", "The Airy function Ai.")
_unary("special", "bessel_j0", "The Bessel function of the first kind and order 0.")
_unary("special", "bessel_j1", "The Bessel function of the first kind and order 1.")
_unary("special", "bessel_y0", "The Bessel function of the second kind and order 0.")
_unary("special", "bessel_y1", "The Bessel function of the second kind and order 1.")
_unary("special", "entr", "`-input * log(input)`, which is 0 at 0 and -inf below it.")
_unary("special", "erfcx", "`exp(input ** 2) * erfc(input)`, without overflow.")
_unary("special", "i0e", "`exp(-abs(input)) * i0(input)`, without overflow.")
_unary("special", "i1", "The modified Bessel function I of order 1.", "modified_bessel_i1")
_unary("special", "i1e", "`exp(-abs(input)) * i1(input)`, without overflow.")
_unary("special", "log_ndtr", "`log(ndtr(input))`, without underflow.")
_unary("special", "modified_bessel_k0", "The modified Bessel function K of order 0.")
_unary("special", "modified_bessel_k1", "The modified Bessel function K of order 1.")
_unary("special", "ndtr", "The distribution function of the standard normal distribution.")
_unary("special", "ndtri", "The inverse of `ndtr`.")
_unary("special", "scaled_modified_bessel_k0", "`exp(input) * modified_bessel_k0(input)`, without underflow.")
_unary("special", "scaled_modified_bessel_k1", "`exp(input) * modified_bessel_k1(input)`, without underflow.")


def _sine_ratio(x: Tensor) -> Tensor:
    """`sin(x) / x`, by its series near 0 so that the derivatives are right there too."""
    near = x.detach().abs() < _NEAR_ZERO
    square, far = where(near, x, 0.0).square(), where(near, 1.0, x)
    return where(near, 1 - square / 6 * (1 - square / 20 * (1 - square / 42)), far.sin() / far)


@public(aliases=["special.sinc"], in_place=True, elementwise=True, complex=True)
def sinc(input: Tensor) -> Tensor:
    """`sin(pi * input) / (pi * input)`, which is 1 at 0."""
    x = _as_float(input)
    return _sine_ratio(widened(x) * math.pi).to(x.dtype)


@public("special", elementwise=True)
def spherical_bessel_j0(input: Tensor) -> Tensor:
    """`sin(input) / input`, which is 1 at 0 and 0 at infinity."""
    x = _as_float(input)
    return where(x.isinf(), 0.0, _sine_ratio(widened(x))).to(x.dtype)


@public(aliases=["special.exp2"], in_place=True, elementwise=True, complex=True)
def exp2(input: Tensor) -> Tensor:
    """`2 ** input`."""
    return 2.0**input


def _binary(first: Tensor, second: Tensor, function: str) -> Tensor:
    device, (x, y) = prepare(function, (first, second), first._read().dtype)
    return wrap(current_stack()[device].special_binary(x, y, function), device)


def _floats(op: str, first: Any, second: Any) -> list[Tensor]:
    """Two operands, of which one may be a number, as tensors of one float dtype on one device."""
    operands = as_operand(op, first, second), as_operand(op, second, first)
    dtype = floating(common_dtype(operands))
    device, values = prepare(op, operands, dtype)
    b = current_stack()[device]
    return [wrap(b.full((), x, dtype) if isinstance(x, float) else x, device) for x in values]


def _incomplete_gamma(op: str, input: Tensor, other: Tensor) -> Tensor:
    if common_dtype((input, require_tensor(op, "other", other))) not in FLOATS:
        raise NotImplementedError(f"{op}: expected a floating point tensor, got {input.dtype} and {other.dtype}")
    shape, limit = _floats(op, input, other)
    return _binary(shape, limit, op)


@public(aliases=["special.gammainc"], in_place=True, elementwise=True)
def igamma(input: Tensor, other: Tensor) -> Tensor:
    """The regularised lower incomplete gamma function. Only `other` has a gradient."""
    return _incomplete_gamma("igamma", input, other)


@public(aliases=["special.gammaincc"], in_place=True, elementwise=True)
def igammac(input: Tensor, other: Tensor) -> Tensor:
    """`1 - igamma(input, other)`, accurate where that is small. Only `other` has a gradient."""
    return _incomplete_gamma("igammac", input, other)


@public("special", elementwise=True)
def zeta(input: Operand, other: Operand) -> Tensor:
    """The Hurwitz zeta function: the sum of `(k + other) ** -input` over k from 0. Only `other` has a gradient."""
    exponent, offset = _floats("zeta", input, other)
    return _binary(exponent, offset, "zeta")


@public("special", elementwise=True)
def xlog1py(input: Operand, other: Operand) -> Tensor:
    """`input * log1p(other)`, which is 0 where `input` is 0, unless `other` is NaN."""
    first, second = _floats("xlog1py", input, other)
    x, y = widened(first), widened(second)
    return (x * where((x == 0) & ((y <= -1) | (y == math.inf)), 0.0, y).log1p()).to(first.dtype)


@method(name="polygamma", in_place=True, elementwise=True)
def _polygamma_of(input: Tensor, n: int) -> Tensor:
    """The `n`th derivative of `digamma`."""
    order, x = as_int("polygamma", "n", n), _as_float(input)
    if order < 0:
        raise RuntimeError(f"polygamma: n must not be negative, got {order}")
    if not order:
        return x.digamma()
    # In float32 the factorial would overflow, and the sum underflow, long before their product does.
    wide = converted(x, FLOAT64)
    factorial = float(math.factorial(order)) if order <= _LARGEST_FACTORIAL else math.inf
    return (zeta(order + 1.0, wide) * (factorial if order % 2 else -factorial)).to(x.dtype)


@public(aliases=["special.polygamma"], method=False)
def polygamma(n: int, input: Any) -> Tensor:
    """The `n`th derivative of `digamma`."""
    return _polygamma_of(require_tensor("polygamma", "input", input), n)


@public(aliases=["special.multigammaln"], in_place=True, elementwise=True)
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the gamma function of `p` dimensions, for input above `(p - 1) / 2`."""
    if (count := as_int("mvlgamma", "p", p)) < 1:
        raise RuntimeError(f"mvlgamma: p must be at least 1, got {count}")
    if input._read().dtype == BOOL:
        raise RuntimeError("mvlgamma: not supported for a bool tensor")
    x = _as_float(input)
    wide = widened(x)
    shifted = wide.unsqueeze(-1) - wide.new_tensor([step / 2 for step in range(count)])
    return (shifted.lgamma().sum(-1) + count * (count - 1) / 4 * math.log(math.pi)).to(x.dtype)


def _of_degree(family: str, x: Tensor, n: Tensor) -> Tensor:
    """A polynomial of the backend's table, or 0 where there is no such degree."""
    valid = (n >= 0) & (n < math.inf)
    return where(valid, _binary(where(valid, n, 0.0), x, family), 0.0)


def _polynomial(family: str, shifted: bool = False) -> None:
    name = f"shifted_{family}" if shifted else family

    def function(x: Operand, n: Operand) -> Tensor:
        point, degree = _floats(name, x, n)
        wide, degree = converted(point, FLOAT64), converted(degree.detach(), FLOAT64).trunc()
        wide = 2 * wide - 1 if shifted else wide
        if family in POLYNOMIALS:
            return _of_degree(family, wide, degree).to(point.dtype)
        # The third and fourth kinds are the difference and the sum of two neighbours of the second.
        upper, lower = (_of_degree("chebyshev_polynomial_u", wide, degree - step) for step in (0, 1))
        return (upper - lower if family.endswith("v") else upper + lower).to(point.dtype)

    author, _, letter = family.split("_")
    doc = f"The {author.title()} polynomial {letter.title()} of degree `n` at `{'2 * x - 1' if shifted else 'x'}`."
    _declare("special", name, doc, function, elementwise=True)


for _family in (*POLYNOMIALS, "chebyshev_polynomial_v", "chebyshev_polynomial_w"):
    _polynomial(_family)
    if _family.startswith("chebyshev"):
        _polynomial(_family, shifted=True)
