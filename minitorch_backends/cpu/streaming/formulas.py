"""The arithmetic of the elementwise ops, on vectors of float32 and on masks. Eager and fused kernels both use it."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from minitorch_backends.backend import OPS, DType, Program
from minitorch_backends.backend.activations import GELU_CUBIC, GELU_SCALE
from minitorch_backends.backend.dtypes import BOOL, FLOAT32, HALVES
from minitorch_backends.cpu.jit import maths
from minitorch_backends.cpu.jit.emit import FLOAT, Value, call, suffix
from minitorch_backends.cpu.jit.vectors import fma, select, sqrt
from minitorch_backends.cpu.streaming.lanes import FROM_FLOAT32, TO_FLOAT32, converts, nan_maximum, nan_minimum


def _intrinsic(name: str) -> Callable[[Value], Value]:
    return lambda x: call(f"llvm.{name}.{suffix(x.type)}", x.type, [x.ir])


def _silu_backward(grad: Value, x: Value) -> Value:
    gate = maths.sigmoid(x)
    return grad * (gate * (1.0 + x * (1.0 - gate)))


def _tanh_gate(x: Value) -> Value:
    """GELU's approximate gate. (1 + tanh(u)) / 2 is sigmoid(2 u), which is cheaper and does not cancel."""
    return maths.sigmoid(x * (x * x * (2 * GELU_SCALE * GELU_CUBIC) + 2 * GELU_SCALE))


def _gelu_backward(grad: Value, x: Value, approximate: bool) -> Value:
    if approximate:
        gate = _tanh_gate(x)
        slope = gate * (1.0 - gate) * (x * x * (6 * GELU_SCALE * GELU_CUBIC) + 2 * GELU_SCALE)
    else:
        gate, slope = maths.normal_cdf_and_density(x)
    return grad * (gate + x * slope)


FORMULAS: dict[str, Callable[..., Value]] = {
    **{name: getattr(operator, name) for name in ("neg", "abs", "add", "sub", "mul", "eq", "ne", "lt", "le")},
    **{name: getattr(maths, name) for name in ("exp", "log", "tanh", "erf", "sigmoid")},
    **{name: _intrinsic(name) for name in ("floor", "ceil", "trunc")},
    "astype": lambda x, dtype: x.to(FLOAT),
    "round": _intrinsic("rint"),
    "div": operator.truediv,
    "sqrt": sqrt,
    "rsqrt": lambda x: 1.0 / sqrt(x),
    "sign": lambda x: (x > 0.0).to(FLOAT) - (x < 0.0).to(FLOAT),
    "maximum": nan_maximum,
    "minimum": nan_minimum,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_not": operator.invert,
    "where": select,
    "relu": lambda x: select(x <= 0.0, 0.0, x),
    "relu_backward": lambda grad, out: select(out <= 0.0, 0.0, grad),
    "sigmoid_backward": lambda grad, out: grad * (out * (1.0 - out)),
    # Spelled out, since LLVM would not merge a square that another step shares.
    "tanh_backward": lambda grad, out: grad * fma(-out, out, 1.0),
    "silu": lambda x: x * maths.sigmoid(x),
    "silu_backward": _silu_backward,
    "gelu": lambda x, approximate: x * (_tanh_gate(x) if approximate else maths.normal_cdf_and_density(x)[0]),
    "gelu_backward": _gelu_backward,
}
"""By the op's name. Each takes the op's arguments."""


def result_dtype(op: str, dtype: DType, options: tuple[Any, ...]) -> DType | None:
    """The dtype of an op's result, if a kernel can compute it."""
    if op == "astype":
        target: DType = options[0]
        return target if (dtype == BOOL or converts(dtype)) and converts(target) else None
    if op not in FORMULAS or dtype != (BOOL if op.startswith("bitwise") else FLOAT32):
        return None
    return BOOL if OPS[op].constant else dtype


# Without this LLVM would merge one step's multiply into another's add, in some kernels and not in others. A value that
# is computed twice would then differ from itself, and `y == y.max()` could be false everywhere.
_round_here = _intrinsic("arithmetic.fence")


def compute(program: Program, loaded: Sequence[Value]) -> list[Value]:
    """Emit the steps on a vector of each input, and return the outputs. A 16-bit float comes and goes as its bits."""
    inputs = [x != 0 if kind.dtype == BOOL else x for x, kind in zip(loaded, program.inputs, strict=True)]
    results: list[Value] = []

    def operand(number: int) -> Value:
        x, source = (inputs[~number], program.inputs[~number]) if number < 0 else (results[number], None)
        dtype = (source or program.steps[number]).dtype
        return TO_FLOAT32[dtype](x) if dtype in HALVES else x

    for op, operands, options, dtype in program.steps:
        result = FORMULAS[op](*map(operand, operands), *options)
        results.append(result if dtype == BOOL else FROM_FLOAT32.get(dtype, _round_here)(result))
    return [results[step] for step in program.outputs]
