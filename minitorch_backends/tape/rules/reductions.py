"""Gradients of reductions and scans."""

import math
from typing import Any

from minitorch_backends.backend import Axes, Backend, Shape
from minitorch_backends.backend.compose import cast, inverse, kept, narrow, widen
from minitorch_backends.tape.plans import rule


def _spread(b: Backend[Any], g: Any, axes: Axes, x_shape: Shape) -> Any:
    return b.broadcast_to(b.reshape(g, kept(x_shape, axes)), x_shape)


def _mean(b: Backend[Any], g: Any, axes: Axes, x_shape: Shape) -> Any:
    return _spread(b, b.div(g, float(math.prod(x_shape[axis] for axis in axes))), axes, x_shape)


def _extreme(b: Backend[Any], g: Any, x: Any, out: Any, axes: Axes) -> Any:
    """Tied winners share the gradient."""
    shape = kept(x.shape, axes)
    g = widen(b, b.reshape(g, shape))
    winners = cast(b, b.bitwise_or(b.eq(x, b.reshape(out, shape)), b.isnan(x)), g.dtype)
    return b.mul(winners, b.div(g, b.sum(winners, axes, True)))


def _shift(b: Backend[Any], x: Any, axis: int, by: int, fill: float) -> Any:
    """`x` moved `by` places up an axis, or down if negative, with `fill` moving in."""
    size = x.shape[axis]
    count = min(abs(by), size)
    filler = b.full((*x.shape[:axis], count, *x.shape[axis + 1 :]), fill, x.dtype)
    if by > 0:
        return b.concat([filler, narrow(b, x, axis, 0, size - count)], axis)
    return b.concat([narrow(b, x, axis, count, size), filler], axis)


def _prod(b: Backend[Any], g: Any, x: Any, axes: Axes) -> Any:
    """The product of all other elements, as those before times those after: dividing would fail at zeros."""
    order = (*(axis for axis in range(len(x.shape)) if axis not in axes), *axes)
    moved, last = b.permute(x, order), len(order) - len(axes)
    rows = b.reshape(moved, (*moved.shape[:last], math.prod(moved.shape[last:])))
    before = _shift(b, b.cumprod(rows, last), last, 1, 1.0)
    after = _shift(b, b.flip(b.cumprod(b.flip(rows, (last,)), last), (last,)), last, -1, 1.0)
    others = b.permute(b.reshape(b.mul(before, after), moved.shape), inverse(order))
    return b.mul(b.reshape(g, kept(x.shape, axes)), others)


def _cumprod(b: Backend[Any], g: Any, x: Any, out: Any, axis: int) -> Any:
    """Solves `s[i] = g[i] + x[i + 1] * s[i + 1]` by doubling its reach, again without dividing."""
    total, factor, reach = g, _shift(b, x, axis, -1, 0.0), 1
    while reach < x.shape[axis]:
        total = b.add(total, b.mul(factor, _shift(b, total, axis, -reach, 0.0)))
        factor = b.mul(factor, _shift(b, factor, axis, -reach, 0.0))
        reach *= 2
    return b.mul(total, _shift(b, out, axis, 1, 1.0))


rule("sum", x=_spread)
rule("mean", x=_mean)
rule("prod", x=_prod)
rule("amax", x=_extreme)
rule("amin", x=_extreme)
rule("cumsum", x=lambda b, g, axis: b.flip(b.cumsum(b.flip(g, (axis,)), axis), (axis,)))
rule("cumprod", x=_cumprod)
