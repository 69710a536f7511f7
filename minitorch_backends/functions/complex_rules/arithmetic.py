"""Sums, products, quotients and comparisons of complex numbers."""

import math
import operator
from collections.abc import Callable
from typing import Any

from minitorch_backends.backend.levels import Tagged
from minitorch_backends.core import dtypes
from minitorch_backends.core.checks import broadcast
from minitorch_backends.core.pairs import complex_tensor, resolved, stored
from minitorch_backends.core.promotion import as_scalar, check_same_dtype
from minitorch_backends.core.routing import Call
from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.functions.comparison import maximum, where
from minitorch_backends.functions.complex_numbers import holds_complex
from minitorch_backends.functions.complex_rules.parts import (
    Parts,
    complex_operands,
    components,
    dense,
    is_complex,
    joined,
    promoted,
)
from minitorch_backends.functions.complex_rules.router import formula, rule


def sign_bit(x: Tensor) -> Tensor:
    """1 or -1 as a constant, where a zero counts by its sign. Times it, `x` is an `abs` that is smooth at zero."""
    x = x.detach()
    return 1 - 2 * ((x < 0) | (1 / x < 0)).to(x.dtype)


def _scale_of(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """A constant factor after which `a * a + b * b` neither overflows nor underflows, and where both are zero."""
    size = maximum(a.detach().abs(), b.detach().abs())
    # Scaling by a power of two rounds nothing.
    edge, factor = (2.0**500, 2.0**600) if a.dtype is dtypes.float64 else (2.0**50, 2.0**90)
    return where(size > edge, 1 / factor, where(size < 1 / edge, factor, size.new_ones(()))), size == 0


def modulus(a: Tensor, b: Tensor) -> Tensor:
    """`sqrt(a * a + b * b)`, without overflow, and with a gradient of zero at zero."""
    scale, zero = _scale_of(a, b)
    x, y = a * scale, b * scale
    root = where(zero, 0.0, where(zero, 1.0, x * x + y * y).sqrt()) / scale
    return where(a.isinf() | b.isinf(), math.inf, root)


def argument(a: Tensor, b: Tensor) -> Tensor:
    """The angle of `a + b * 1j`, with a gradient of zero at zero."""
    if not isinstance(a._read(), Tagged) and not isinstance(b._read(), Tagged):
        return b.atan2(a)
    scale, zero = _scale_of(a, b)
    return where(zero, b.detach(), b * scale).atan2(where(zero, sign_bit(a), a * scale))


def over(a: Any, b: Any, c: Tensor, d: Tensor) -> Parts:
    """`(a + b * 1j) / (c + d * 1j)`, where the divisor is scaled so that its square cannot overflow."""
    size = maximum(c.detach().abs(), d.detach().abs())
    zero = size == 0
    size = where(zero, 1.0, size)
    p, q = (where(x.isinf(), x.detach().sign(), x / size) for x in (c, d))
    norm, p = c * p + d * q, where(zero, 1.0, p)
    return (a * p + b * q) / norm, (b * p - a * q) / norm


def _promoted(op: str, input: Any, other: Any) -> list[Any]:
    x, y = operands = promoted(op, input, other)[0]
    if isinstance(x, Tensor) and isinstance(y, Tensor):
        broadcast(op, x._read().shape, y._read().shape)
    return operands


def _on_both_parts(function: Callable[[Any, Any], Tensor], z: Any, real: Any) -> Tensor:
    """A product or quotient with a real operand. Broadcasting that along the pairs would make inner loops of two."""
    if isinstance(real, Tensor):
        return joined(*(function(part, real) for part in components(z)))
    return complex_tensor(function(resolved(z), real))


@rule("add sub")
def _add(call: Call, input: Any, other: Any, *, alpha: Any = 1) -> Tensor:
    factor = as_scalar(call.name, "alpha", alpha)
    if isinstance(factor, complex) and not holds_complex((input, other)):
        raise RuntimeError(f"{call.name}: alpha must not be complex for real operands, got {alpha}")
    x, y = _promoted(call.name, input, other)
    y = y if factor == 1 else y * factor
    if all(isinstance(z, Tensor) and is_complex(z) for z in (x, y)) and x.shape == y.shape and x._backend is y._backend:
        return complex_tensor(call.body(resolved(x), resolved(y)))
    (a, b), (c, d) = components(x), components(y)
    return joined(call.body(a, c), call.body(b, d))


@formula("mul")
def _mul(input: Any, other: Any) -> Tensor:
    x, y = _promoted("mul", input, other)
    for z, factor in ((x, y), (y, x)):
        if not is_complex(factor):
            return _on_both_parts(operator.mul, z, factor)
    (a, b), (c, d) = dense(x), dense(y)
    return joined(a * c - b * d, a * d + b * c)


@formula("div true_divide")
def _div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is not None:
        raise NotImplementedError(f"div: rounding_mode={rounding_mode!r} is not supported for complex tensors")
    x, y = _promoted("div", input, other)
    if is_complex(y):
        divisor = y if isinstance(y, Tensor) else complex_operands("div", x, y)[1]
        return joined(*over(*dense(x), *dense(divisor)))
    return _on_both_parts(operator.truediv, x, y)


@formula("neg")
def _neg(input: Tensor) -> Tensor:
    return complex_tensor(-resolved(input))


@formula("abs")
def _abs(input: Tensor) -> Tensor:
    return modulus(*dense(input))


@formula("angle")
def _angle(input: Tensor) -> Tensor:
    return argument(*dense(input))


@formula("sgn")
def _sgn(input: Tensor) -> Tensor:
    size = input.abs()
    return where(size == 0, 0, input / where(size == 0, 1.0, size))


@rule("addcmul addcdiv")
def _add_scaled(call: Call, input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Any = 1) -> Tensor:
    if not holds_complex((input, tensor1, tensor2)):
        raise RuntimeError(f"{call.name}: value must not be complex for real operands, got {value}")
    base, first, second = promoted(call.name, input, tensor1, tensor2)[0]
    scaled = first * as_scalar(call.name, "value", value)
    return base.add(scaled * second if call.name == "addcmul" else scaled / second)  # type: ignore[no-any-return]


@formula("lerp")
def _lerp(input: Tensor, end: Tensor, weight: Any) -> Tensor:
    check_same_dtype("lerp", input, end, weight if isinstance(weight, Tensor) and weight.ndim else None)
    if not input.is_complex():
        raise RuntimeError("lerp: weight must not be complex for real operands")
    gap, share = complex_operands("lerp", end - input, weight)
    return where(share.abs() < 0.5, input + share * gap, end - gap * (1 - share)).to(input.dtype)


@rule("eq ne")
def _compare(call: Call, input: Any, other: Any) -> Tensor:
    (a, b), (c, d) = map(components, _promoted(call.name, input, other))
    real, imag = call.body(a, c), call.body(b, d)
    return real & imag if call.name == "eq" else real | imag  # type: ignore[no-any-return]


@rule("isnan isinf isfinite")
def _classify(call: Call, input: Tensor) -> Any:
    real, imag = call.body(stored(input)).unbind(-1)
    return real & imag if call.name == "isfinite" else real | imag


@rule("logical_and logical_or logical_xor")
def _logical(call: Call, input: Tensor, other: Tensor) -> Any:
    return call.body(*(require_tensor(call.name, "each input", x).bool() for x in (input, other)))
