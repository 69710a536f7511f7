"""Elementwise ops and activations: NumPy for small arrays, and a program of one op for large float32 ones."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minitorch_backends.backend import OPS, Engine, Layout, Program
from minitorch_backends.backend.dtypes import BOOL, FLOAT32, FLOAT64, HALVES, DType
from minitorch_backends.backend.memory import host_part
from minitorch_backends.backend.programs import Input, Step
from minitorch_backends.cpu.numpy_backend import HostArray, NumpyBackend, binary, made_of, silent, unary
from minitorch_backends.cpu.streaming.lanes import converts
from minitorch_backends.cpu.streaming.mapping import LARGE, CpuEngine, map_of, single

Op = Callable[..., HostArray]

_KERNEL_FROM: dict[str, int] = {"relu": LARGE // 8, "erf": 0}
"""For each op that has a kernel for float32, the size from which that is quicker than NumPy."""
_PAIR = (FLOAT32, FLOAT32)


def _as_float32(operand: Any) -> HostArray:
    """A number is passed as an array, so that it needs no kernel of its own."""
    return operand if type(operand) is np.ndarray else silent().run(np.array, operand, FLOAT32)


def _unary(name: str, ufunc: Callable[..., Any], large: int = LARGE) -> Op:
    """An op that NumPy has."""
    general, mapped = unary(ufunc), single(name).__call__
    _KERNEL_FROM[name] = large

    def op(self: Any, x: HostArray, /) -> HostArray:
        if x.dtype is not FLOAT32:
            return general(self, x)
        return mapped(x) if x.size >= large else silent().run(ufunc, x, out=...)

    return made_of(ufunc, op)


def _binary(name: str, ufunc: Callable[..., Any]) -> Op:
    """As `_unary`, for two operands, of which one may be a scalar."""
    general, mapped = binary(ufunc), single(name, _PAIR).__call__
    _KERNEL_FROM[name] = LARGE

    def op(self: Any, x: Any, y: Any, /) -> HostArray:
        if type(x) is type(y) and x.dtype is FLOAT32 and x.size < LARGE > y.size:
            small: HostArray = silent().run(ufunc, x, y, out=...)
            return small
        array = y if type(x) is not np.ndarray or (type(y) is np.ndarray and y.size > x.size) else x
        if array.dtype != FLOAT32:
            return general(self, x, y)
        return mapped(_as_float32(x), _as_float32(y)) if array.size >= LARGE else silent().run(ufunc, x, y, out=...)

    return made_of(ufunc, op)


def _compound(name: str, *options: object) -> Op:
    """An op that would take NumPy several calls, so that the kernel is quicker at any size."""
    default, count = OPS[name].default, len(OPS[name].array_positions)
    mapped = single(name, _PAIR[:count], *options).__call__
    if count == 1 and not options:
        _KERNEL_FROM[name] = 0

    def forward(self: Any, x: HostArray, /) -> HostArray:
        return mapped(x) if x.dtype == FLOAT32 else default(self, x, *options)

    def backward(self: Any, grad: HostArray, x: HostArray, /) -> HostArray:
        return mapped(x, grad) if x.dtype == FLOAT32 else default(self, grad, x, *options)

    return forward if count == 1 else backward


# Indexed by `approximate`.
_GELU = _compound("gelu", False), _compound("gelu", True)
_GELU_BACKWARD = _compound("gelu_backward", False), _compound("gelu_backward", True)
_RELU, _ERF = single("relu").__call__, single("erf").__call__
_CASTS = {
    (source, target): (single("astype", (source,), target).__call__, half)
    for half in HALVES
    for source, target in ((half, FLOAT32), (FLOAT32, half))
}
_CUBE = map_of(
    Program((Input(FLOAT32),), (Step("mul", (~0, ~0), (), FLOAT32), Step("mul", (0, ~0), (), FLOAT32)), (1,))
)
# The condition comes last, so that the result is laid out like the values.
_WHERE = map_of(Program(tuple(map(Input, (*_PAIR, BOOL))), (Step("where", (~2, ~0, ~1), (), FLOAT32),), (0,)))


class ElementwiseKernels(NumpyBackend):
    """Results keep the memory layout of their operands."""

    neg = _unary("neg", np.negative)
    abs = _unary("abs", np.absolute)
    sqrt = _unary("sqrt", np.sqrt)
    exp = _unary("exp", np.exp, LARGE // 8)
    log = _unary("log", np.log, LARGE // 8)
    tanh = _unary("tanh", np.tanh, LARGE // 4)

    add = _binary("add", np.add)
    sub = _binary("sub", np.subtract)
    mul = _binary("mul", np.multiply)
    div = _binary("div", np.divide)
    maximum = _binary("maximum", np.maximum)
    minimum = _binary("minimum", np.minimum)

    rsqrt, sigmoid, silu = map(_compound, ("rsqrt", "sigmoid", "silu"))
    relu_backward, sigmoid_backward = _compound("relu_backward"), _compound("sigmoid_backward")
    tanh_backward, silu_backward = _compound("tanh_backward"), _compound("silu_backward")

    ne = binary(np.not_equal)
    bitwise_not = unary(np.invert)
    ceil = unary(np.ceil)
    trunc = unary(np.trunc)
    log2 = unary(np.log2)
    log10 = unary(np.log10)
    tan = unary(np.tan)
    asin = unary(np.arcsin)
    acos = unary(np.arccos)
    atan = unary(np.arctan)
    sinh = unary(np.sinh)
    cosh = unary(np.cosh)

    def gelu(self, x: HostArray, approximate: bool, /) -> HostArray:
        return _GELU[approximate](self, x)

    def gelu_backward(self, grad: HostArray, x: HostArray, approximate: bool, /) -> HostArray:
        return _GELU_BACKWARD[approximate](self, grad, x)

    def relu(self, x: HostArray, /) -> HostArray:
        if x.dtype not in (FLOAT32, FLOAT64):
            return super().relu(x)
        return _RELU(x) if x.size >= LARGE // 8 and x.dtype == FLOAT32 else np.maximum(x, 0.0, out=...)

    def erf(self, x: HostArray, /) -> HostArray:
        if x.dtype in HALVES:
            return self.astype(self.erf(self.astype(x, FLOAT32)), x.dtype)
        return _ERF(x) if x.dtype == FLOAT32 else super().erf(x)

    def pow(self, x: Any, y: Any, /) -> HostArray:
        if type(y) is not np.ndarray and x.dtype == FLOAT32:
            if y == 2:
                return self.mul(x, x)
            if y == 3:
                return _CUBE(x)
        return super().pow(x, y)

    def where(self, condition: HostArray, x: Any, y: Any, /) -> HostArray:
        array = x if type(x) is np.ndarray else y
        if max(array.size, condition.size) >= LARGE // 8 and array.dtype == FLOAT32:
            return _WHERE(_as_float32(x), _as_float32(y), condition)
        return super().where(condition, x, y)

    def astype(self, x: HostArray, dtype: DType, /) -> HostArray:
        if x.size >= LARGE // 8 and (cast := _CASTS.get((x.dtype, dtype))) and converts(cast[1]):
            return cast[0](x)
        return super().astype(x, dtype)

    def elementwise_into(self, op: str, args: Sequence[Any], out: HostArray, layout: Layout | None, /) -> bool:
        if op in _KERNEL_FROM and out.dtype == FLOAT32:
            destination = out if layout is None else host_part(out, layout)
            if destination.size >= _KERNEL_FROM[op]:
                single(op, _PAIR[: len(args)]).run([*map(_as_float32, args)], destination)
                return True
        return super().elementwise_into(op, args, out, layout)

    def elementwise_engine(self) -> Engine | None:
        return CpuEngine(self)
