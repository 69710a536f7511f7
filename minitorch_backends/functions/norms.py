"""Norms of vectors and matrices."""

import math

from minitorch_backends.backend import Axes
from minitorch_backends.backend.levels import Tagged
from minitorch_backends.core import dtypes
from minitorch_backends.core.calling import public
from minitorch_backends.core.checks import Dims, reduced_dims
from minitorch_backends.core.promotion import converted, promote, require_float, widened
from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.functions.comparison import where


def safe_power(x: Tensor, exponent: float) -> Tensor:
    """A power of non-negative values whose gradient at 0 is 0, where a root's would be infinite."""
    if not isinstance(x._read(), Tagged) or not 0 < exponent < 1:
        return x**exponent
    zero = x == 0
    return where(zero, 0.0, where(zero, 1.0, x) ** exponent)


def p_norm(x: Tensor, order: float, axes: Axes, keepdim: bool) -> Tensor:
    """`vector_norm` of real floats, with the arguments already checked."""
    if order == 2:
        return safe_power(x.square().sum(axes, keepdim), 0.5)
    if order == 0:
        return (x.sign().abs() + x.isnan()).sum(axes, keepdim)
    if abs(order) == math.inf:
        return x.abs().amax(axes, keepdim) if order > 0 else x.abs().amin(axes, keepdim)
    if order == 1:
        return x.abs().sum(axes, keepdim)
    if order < 0 and isinstance(x._read(), Tagged):
        # One zero makes the norm zero, whatever the rest are. Its infinite power must stay out of the gradient.
        zero = x == 0
        total = (where(zero, 1.0, x).abs() ** order).sum(axes, keepdim)
        return where(zero.any(axes, keepdim) & ~total.isnan(), 0.0, total ** (1 / order))
    return safe_power(safe_power(x.abs(), order).sum(axes, keepdim), 1 / order)


@public("linalg")
def vector_norm(
    x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Tensor:
    """The `ord`-norm of the elements along `dim`. Its gradient at zero is zero."""
    own = require_float("vector_norm", require_tensor("vector_norm", "x", x))
    target, axes = dtypes.numpy_dtype("vector_norm", dtype, own), reduced_dims("vector_norm", dim, x.ndim)
    if promote(own, target) != target:
        raise RuntimeError(f"vector_norm: dtype {target} cannot hold the input's {own}")
    if (ord < 0 or ord == math.inf) and not all(x.shape[axis] for axis in axes):
        raise RuntimeError(f"vector_norm: the {ord} norm of no elements is undefined, got shape {list(x.shape)}")
    return converted(p_norm(widened(converted(x, target)), ord, axes, keepdim), target)


@public
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """`linalg.vector_norm`, where "fro" means 2."""
    if isinstance(p, str) and p != "fro":
        raise NotImplementedError(f"norm: p must be a number or 'fro', got {p!r}")
    return vector_norm(input, 2 if p is None or isinstance(p, str) else p, dim, keepdim, dtype=dtype)


@public("linalg", name="norm")
def linalg_norm(
    A: Tensor,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """A vector norm along one dimension, or the Frobenius norm. Other matrix norms are not supported."""
    count = len(reduced_dims("linalg.norm", dim, require_tensor("linalg.norm", "A", A).ndim))
    if ord is not None and count != (2 if ord == "fro" else 1):
        raise NotImplementedError(
            f"linalg.norm: ord={ord!r} over {count} dimensions is not supported. See vector_norm."
        )
    return norm(A, ord, dim, keepdim, dtype=dtype)
