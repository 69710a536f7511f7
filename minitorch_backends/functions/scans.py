"""Running extremes and other scans that no backend has an op for."""

from collections.abc import Callable

from minitorch_backends.backend.dtypes import FLOAT64
from minitorch_backends.core.calling import public
from minitorch_backends.core.checks import checked_dim
from minitorch_backends.core.promotion import converted, require_float
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.arithmetic import logaddexp
from minitorch_backends.functions.comparison import maximum, minimum, where
from minitorch_backends.functions.joining import cat
from minitorch_backends.functions.reductions import ValuesAndIndices, picked
from minitorch_backends.functions.sorting import searchsorted

Combine = Callable[[Tensor, Tensor], Tensor]


def running(combine: Combine, x: Tensor, axis: int, groups: Tensor | None = None) -> Tensor:
    """An associative function of each element and all before it, by doubling its reach. Each group starts anew."""
    size, reach = x.shape[axis], 1
    while reach < size:
        later = x.narrow(axis, reach, size - reach)
        merged = combine(x.narrow(axis, 0, size - reach), later)
        if groups is not None:
            merged = where(
                groups.narrow(axis, 0, size - reach) == groups.narrow(axis, reach, size - reach), merged, later
            )
        x, reach = cat([x.narrow(axis, 0, reach), merged], axis), 2 * reach
    return x


def _records(op: str, combine: Combine, input: Tensor, dim: int) -> ValuesAndIndices:
    axis = checked_dim(op, dim, input.ndim)
    if not input.ndim:
        return picked(input, dim, input.detach().new_zeros(()).long(), True)
    x = input.detach().movedim(axis, -1)
    count = ((x == running(combine, x, -1)) | x.isnan()).cumsum(-1)
    return picked(input, axis, searchsorted(count, count).movedim(-1, axis).contiguous(), True)


@public
def cummax(input: Tensor, dim: int) -> ValuesAndIndices:
    """The largest value so far, and its latest position."""
    return _records("cummax", maximum, input, dim)


@public
def cummin(input: Tensor, dim: int) -> ValuesAndIndices:
    """The smallest value so far, and its latest position."""
    return _records("cummin", minimum, input, dim)


@public
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """`log(cumsum(exp(input)))`, without overflow."""
    dtype, axis = require_float("logcumsumexp", input), checked_dim("logcumsumexp", dim, input.ndim)
    if not input.ndim or input.shape[axis] < 2:
        return input.clone()
    # Each round would lose digits of the differences between large values, on which the gradient depends.
    return converted(running(logaddexp, converted(input, FLOAT64), axis), dtype)
