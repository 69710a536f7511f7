"""Matrix products."""

import math
from collections.abc import Sequence
from typing import Any

from minitorch_backends.backend import Backend, Shape
from minitorch_backends.backend.dtypes import BOOL
from minitorch_backends.core.calling import public
from minitorch_backends.core.checks import as_int, broadcast, check_expands, checked_shape, distinct_dims
from minitorch_backends.core.promotion import check_same_dtype, common_device, stored_scalar
from minitorch_backends.core.tensor import Tensor, require_tensor, wrap
from minitorch_backends.dispatch.stack import current_stack
from minitorch_backends.functions.comparison import where


def _shaped(b: Backend[Any], x: Any, shape: Shape) -> Any:
    return x if x.shape == shape else b.reshape(x, shape)


def _product(op: str, input: Tensor, other: Tensor) -> Tensor:
    device = common_device(op, input, other)
    check_same_dtype(op, input, other)
    b, x, y = current_stack()[device], input._read(), other._read()
    left, right = x.shape, y.shape
    if len(left) == len(right) == 2 and left[1] == right[0] and x.dtype != BOOL:
        return wrap(b.matmul(x, y), device)
    if not left or not right or left[-1] != right[-2:][0]:
        raise RuntimeError(f"{op}: shapes {list(left)} and {list(right)} cannot be multiplied")
    if x.dtype == BOOL:
        raise NotImplementedError(f"{op}: not supported for bool tensors")
    batch, depth = broadcast(op, left[:-2], right[:-2]), left[-1]
    shape = checked_shape(op, (*batch, *left[-2:-1], *(right[-1:] if len(right) > 1 else ())))
    if len(right) <= 2:
        # With one matrix on the right, the whole batch is the rows of one product.
        x, y = _shaped(b, x, (math.prod(left[:-1]), depth)), _shaped(b, y, (*right, 1)[:2])
    else:
        x = _shaped(b, x, left if len(left) > 1 else (1, depth))
        x, y = (z if z.shape[:-2] == batch else b.broadcast_to(z, batch + z.shape[-2:]) for z in (x, y))
    return wrap(_shaped(b, b.matmul(x, y), shape), device)


@public(operator="matmul")
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """The matrix product. A vector counts as a row on the left or a column on the right, and batches broadcast."""
    return _product("matmul", input, other)


def _of_ranks(op: str, input: Tensor, other: Tensor, ranks: tuple[int, int]) -> Tensor:
    common_device(op, input, other)
    if (input.ndim, other.ndim) != ranks or input.shape[:-2] != other.shape[:-2]:
        raise RuntimeError(
            f"{op}: expected {ranks[0]}-D and {ranks[1]}-D tensors with equal batches, if any, "
            f"got shapes {list(input.shape)} and {list(other.shape)}"
        )
    return _product(op, input, other)


@public
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    return _of_ranks("mm", input, mat2, (2, 2))


@public
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two equally long batches of matrices."""
    return _of_ranks("bmm", input, mat2, (3, 3))


@public
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """A matrix times a vector."""
    return _of_ranks("mv", input, vec, (2, 1))


@public
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The inner product of two vectors."""
    return _of_ranks("dot", input, tensor, (1, 1))


@public
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of all products of two vectors' elements."""
    if input.ndim != 1 or require_tensor("outer", "vec2", vec2).ndim != 1:
        raise RuntimeError(f"outer: expected two vectors, got shapes {list(input.shape)} and {list(vec2.shape)}")
    return input.unsqueeze(1) * vec2


def _add_product(op: str, input: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    check_same_dtype(op, product, input)
    check_expands(op, input._read().shape, product._read().shape)
    weight, scale = (stored_scalar(op, factor, product._read().dtype) for factor in (beta, alpha))
    # With beta = 0, even NaN in `input` does not count.
    term = input * weight if weight else where(input.new_zeros(()).bool(), input, 0)
    return (input if weight == 1 else term).to(product.dtype).add(product, alpha=scale)


@public(in_place=True)
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * (mat1 @ mat2)`."""
    return _add_product("addmm", input, _of_ranks("addmm", mat1, mat2, (2, 2)), beta, alpha)


@public(in_place=True)
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * (batch1 @ batch2)`."""
    return _add_product("baddbmm", input, _of_ranks("baddbmm", batch1, batch2, (3, 3)), beta, alpha)


@public
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if input.ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, got shape {list(input.shape)}")
    return input.diagonal().sum()


@public(method=False)
def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] = 2) -> Tensor:
    """Sum the products over the last `dims` dimensions of `a` and the first of `b`, or over two lists of them."""
    common_device("tensordot", a, b)
    if not isinstance(dims, Sequence):
        count = as_int("tensordot", "dims", dims)
        if not 0 <= count <= min(a.ndim, b.ndim):
            raise RuntimeError(f"tensordot: cannot contract {count} dimensions of {list(a.shape)} and {list(b.shape)}")
        dims = list(range(-count, 0)), list(range(count))
    left, right = (distinct_dims("tensordot", axes, x.ndim) for axes, x in zip(dims, (a, b), strict=True))
    pairs = [(a.size(i), b.size(j)) for i, j in zip(left, right, strict=False)]
    if len(left) != len(right) or any(m != n and 1 not in (m, n) for m, n in pairs):
        raise RuntimeError(
            f"tensordot: dimensions {list(left)} of {list(a.shape)} do not match {list(right)} of {list(b.shape)}"
        )
    for i, j in zip(left, right, strict=True):
        if a.size(i) != b.size(j):
            a, b = a.sum(i, True, dtype=a.dtype), b.sum(j, True, dtype=b.dtype)
    rows, columns = ([axis for axis in range(x.ndim) if axis not in axes] for x, axes in ((a, left), (b, right)))
    row_sizes, column_sizes = [a.shape[axis] for axis in rows], [b.shape[axis] for axis in columns]
    depth = math.prod(a.shape[axis] for axis in left)
    first = a.permute([*rows, *left]).reshape(math.prod(row_sizes), depth)
    second = b.permute([*right, *columns]).reshape(depth, math.prod(column_sizes))
    return _product("tensordot", first, second).reshape([*row_sizes, *column_sizes])
