"""Products, powers and the exponential of matrices, and products of vectors."""

import functools
import itertools
import math
from collections.abc import Sequence

from minitorch_backends.core import dtypes
from minitorch_backends.core.calling import public
from minitorch_backends.core.checks import as_int, broadcast, checked_dim
from minitorch_backends.core.pairs import stored
from minitorch_backends.core.promotion import check_same_dtype, common_device, widened
from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.functions.comparison import where
from minitorch_backends.functions.joining import cat, stack
from minitorch_backends.functions.linalg.operands import check_inexact, identity, in_full_precision, matrix_sizes, peek
from minitorch_backends.functions.linalg.solving import inv

# The terms of the exponential's series, and the norm up to which the rest is below the rounding error.
_SERIES = {dtypes.float32: (16, 2.0), dtypes.float64: (20, 1.0)}
_TERMS_PER_PRODUCT = 4


@public("linalg")
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """As `matmul`."""
    return input.matmul(other)


@public("linalg", out=False)
def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """As `diagonal`, but of the last two dimensions by default."""
    return require_tensor("linalg.diagonal", "A", A).diagonal(offset, dim1, dim2)


@public("linalg")
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The inner products along `dim`, where `x` is conjugated."""
    check_inexact("linalg.vecdot", x, halves=True)
    check_same_dtype("linalg.vecdot", x, require_tensor("linalg.vecdot", "y", y))
    return (widened(x).conj() * widened(y)).sum(dim).to(x.dtype)


@public("linalg")
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross products of vectors of three elements along `dim`."""
    op = "linalg.cross"
    common_device(op, input, require_tensor(op, "other", other))
    check_same_dtype(op, input, other)
    if input.dtype is dtypes.bool:
        raise NotImplementedError(f"{op}: not supported for bool tensors")
    axis = checked_dim(op, dim, input.ndim)
    if input.ndim != other.ndim or not input.ndim or (input.shape[axis], other.shape[axis]) != (3, 3):
        raise RuntimeError(
            f"{op}: inputs must have the same number of dimensions, and length 3 along dimension {dim}, "
            f"got shapes {list(input.shape)} and {list(other.shape)}"
        )
    broadcast(op, tuple(input.shape), tuple(other.shape))
    x, y = widened(input).unbind(axis), widened(other).unbind(axis)
    return stack([x[i - 2] * y[i - 1] - x[i - 1] * y[i - 2] for i in range(3)], axis).to(input.dtype)


@public("linalg", out=False)
def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """The first `N` powers of each element, from the zeroth, along a new last dimension."""
    if require_tensor("linalg.vander", "x", x).dtype is dtypes.bool:
        raise RuntimeError("linalg.vander: expected numbers, got a bool tensor")
    x = x if x.ndim else x.unsqueeze(0)
    if (count := x.shape[-1] if N is None else as_int("linalg.vander", "N", N)) < 2:
        raise RuntimeError(f"linalg.vander: N must be greater than 1, got {count}")
    powers = x.unsqueeze(-1).expand(*x.shape, count - 1).cumprod(-1)
    return cat([powers.new_ones((*x.shape, 1)), powers], -1)


@public("linalg")
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of two or more matrices, in the order that takes least work. The ends may be vectors."""
    op = "linalg.multi_dot"
    if len(tensors) < 2:
        raise RuntimeError(f"{op}: expected at least 2 tensors, got {len(tensors)}")
    common_device(op, *(require_tensor(op, "each input", x) for x in tensors))
    check_same_dtype(op, *tensors)
    first, *middle, last = tensors
    chain = [first.unsqueeze(0) if first.ndim == 1 else first, *middle, last.unsqueeze(1) if last.ndim == 1 else last]
    if any(x.ndim != 2 for x in chain) or any(x.shape[1] != y.shape[0] for x, y in itertools.pairwise(chain)):
        raise RuntimeError(f"{op}: shapes {[list(x.shape) for x in tensors]} cannot be multiplied")
    sizes = [chain[0].shape[0], *(x.shape[1] for x in chain)]
    # For each run of matrices: the fewest multiplications, and where its last product then splits it.
    best = {(start, start + 1): (0, start) for start in range(len(chain))}
    for length in range(2, len(chain) + 1):
        for start, stop in zip(range(len(chain)), range(length, len(sizes)), strict=False):
            best[start, stop] = min(
                (best[start, cut][0] + best[cut, stop][0] + sizes[start] * sizes[cut] * sizes[stop], cut)
                for cut in range(start + 1, stop)
            )
    return _chained(chain, best, 0, len(chain)).reshape((*first.shape[:-1], *last.shape[1:]))


def _chained(chain: Sequence[Tensor], best: dict[tuple[int, int], tuple[int, int]], start: int, stop: int) -> Tensor:
    if stop - start == 1:
        return chain[start]
    cut = best[start, stop][1]
    return _chained(chain, best, start, cut) @ _chained(chain, best, cut, stop)


@public("linalg")
def matrix_power(input: Tensor, n: int) -> Tensor:
    """The `n`-th power of each matrix, or for a negative `n` that of its inverse."""
    size, count = matrix_sizes("linalg.matrix_power", input, square=True)[0], as_int("linalg.matrix_power", "n", n)
    if not count:
        # The mask keeps the result in the graph, with a gradient of zero.
        return where(input.new_zeros((), dtype=dtypes.bool), input, identity(input, size))
    squares = [inv(input) if count < 0 else input]
    while len(squares) < abs(count).bit_length():
        squares.append(squares[-1] @ squares[-1])
    chosen = [square for bit, square in enumerate(squares) if abs(count) >> bit & 1]
    return input.clone() if count == 1 else functools.reduce(Tensor.matmul, chosen)


@public("linalg", out=False)
@in_full_precision
def matrix_exp(input: Tensor) -> Tensor:
    """The exponential of each matrix."""
    size = matrix_sizes("linalg.matrix_exp", input, square=True)[0]
    check_inexact("linalg.matrix_exp", input, halves=True)
    if size < 2:
        return input.exp()
    x = widened(input)
    terms, reach = _SERIES[stored(x).dtype]
    # Each matrix is halved until the series is exact for it, and its result is squared as often.
    norms = x.detach().abs().sum(-2, True).amax(-1, True)
    halvings = where(norms.isfinite(), (norms / reach).log2().ceil().clamp_min(0), 0.0)
    powers = [identity(x, size), x * where(norms.isfinite(), 0.5**halvings, math.nan)]
    while len(powers) <= _TERMS_PER_PRODUCT:
        powers.append(powers[-1] @ powers[1])
    result = None
    for start in reversed(range(0, terms, _TERMS_PER_PRODUCT)):
        first, *others = (powers[i] * (1 / math.factorial(start + i)) for i in reversed(range(_TERMS_PER_PRODUCT)))
        result = sum(others, first if result is None else result @ powers[-1] + first)
    assert result is not None
    counts = peek(halvings)
    for done in range(int(counts.max(initial=0))):
        if done < counts.min():
            result = result @ result
        else:
            # A matrix that is finished must not overflow on the side, where its gradient would become NaN.
            going = where(halvings > done, result, 0)
            result = where(halvings > done, going @ going, result)
    return result.to(input.dtype)
