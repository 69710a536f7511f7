"""Elementwise functions, sums and softmax of sparse tensors."""

import functools
from collections.abc import Sequence
from typing import Any

from minitorch_backends.core import dtypes
from minitorch_backends.core.checks import broadcast, checked_dim, distinct_dims
from minitorch_backends.core.promotion import common_device, kind
from minitorch_backends.core.routing import Call
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.joining import cat
from minitorch_backends.functions.sparse.encoding import (
    Sparse,
    check_alike,
    entries_at,
    is_sparse,
    matches,
    sparse_of,
    summed,
)
from minitorch_backends.functions.sparse.pattern import COO, Pattern, numbers
from minitorch_backends.functions.sparse.router import RULES, rule, shared_rule, unsupported
from minitorch_backends.functions.sparse.state import assign

_LINEAR = ("neg", "positive", "deg2rad", "rad2deg", "conj", "conj_physical", "resolve_conj")
_KEEP_ZERO = (
    "abs", "angle", "asin", "asinh", "atan", "atanh", "ceil", "erf", "erfinv", "expm1", "floor", "frac", "isinf",
    "isnan", "isneginf", "isposinf", "log1p", "nan_to_num", "relu", "round", "sgn", "sign", "signbit", "sin", "sinh",
    "sqrt", "square", "tan", "tanh", "trunc",
)  # fmt: skip


@shared_rule(*_LINEAR)
def _linear(call: Call, input: Tensor) -> Tensor:
    source = sparse_of(input)
    return source.holding(call.function(source.values)[...]).tensor()


@shared_rule(*_KEEP_ZERO)
def _on_values(call: Call, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    source = sparse_of(input).distinct()
    return _as(call.name, input, source.holding(call.function(source.values, *args, **kwargs)))


def _as(op: str, input: Tensor, result: Sparse) -> Tensor:
    """`result` in the layout of `input`."""
    return result.in_layout(op, input._value.pattern.layout).tensor()


@rule("nn.functional.relu")
def _relu(input: Tensor, inplace: bool = False) -> Tensor:
    return input.relu_() if inplace else input.relu()


def _is_number(x: Any) -> bool:
    return not is_sparse(x) and not getattr(x, "ndim", 0)


@shared_rule("pow")
def _pow(call: Call, input: Tensor, exponent: Any) -> Tensor:
    if not _is_number(exponent):
        raise unsupported("pow", "a sparse tensor, unless the exponent is a number")
    if exponent <= 0:
        raise RuntimeError(f"pow: cannot raise a sparse tensor to the power {exponent}, which would make it dense")
    return _on_values(call, input, exponent)


@shared_rule("div", "true_divide", "floor_divide")
def _div(call: Call, input: Tensor, other: Any, **options: Any) -> Tensor:
    if not _is_number(other):
        raise RuntimeError(f"{call.name}: sparse division requires a number or a 0-d dense tensor as the divisor")
    if call.name == "floor_divide" or options.get("rounding_mode"):
        return _on_values(call, input, other, **options)
    source = sparse_of(input)
    return source.holding(call.function(source.values, other, **options)).tensor()


@rule("mul")
def _mul(input: Any, other: Any) -> Tensor:
    input, other = (input, other) if is_sparse(input) else (other, input)
    source = sparse_of(input)
    if _is_number(other):
        return source.holding(source.values * other).tensor()
    if is_sparse(other):
        check_alike("mul", input, other)
        left, right = source.coalesced(), sparse_of(other).coalesced()
        if left.pattern is right.pattern:
            return _as("mul", input, left.holding(left.values * right.values))
        which, places = matches(left.pattern, right.pattern)
        both = Pattern(left.pattern.coordinates.index_select(1, which), left.pattern.sizes, coalesced=True)
        return _as(
            "mul", input, Sparse(both, left.values.index_select(0, which) * right.values.index_select(0, places))
        )
    common_device("mul", input, other)
    if broadcast("mul", source.shape, other.shape) != source.shape:
        raise unsupported("mul", f"a sparse tensor of shape {list(source.shape)} that would have to broadcast")
    factors = entries_at(source.pattern, other[(None,) * (input.ndim - other.ndim)])
    return source.holding(source.values * factors).tensor()


def _add_into(op: str, dense: Tensor, addend: Tensor, alpha: Any, in_place: bool) -> Tensor:
    """This costs what it touches, if it is in place."""
    check_alike(op, dense, addend)
    source = sparse_of(addend)
    # An empty sum checks `alpha`, and finds the dtype.
    dtype = dense.new_zeros(0).add(source.values.new_zeros(0), alpha=alpha).dtype
    values = source.values.to(dtype) if alpha == 1 else (source.values.to(dtype) * alpha).to(dtype)
    if in_place:
        _check_cast(op, values, dense)
    target = dense if in_place else dense.to(dtype)
    rows, values = source.pattern.coordinates.unbind(), values.to(target.dtype)
    if len(rows) == 1:
        return (target.index_add_ if in_place else target.index_add)(0, rows[0], values)
    if not rows:
        return (target.add_ if in_place else target.add)(values.sum(0, dtype=values.dtype))
    return (target.index_put_ if in_place else target.index_put)(rows, values, accumulate=True)


@shared_rule("add", "sub", "add_", "sub_")
def _add(call: Call, input: Any, other: Any, *, alpha: Any = 1) -> Tensor:
    op, in_place = call.name, call.name.endswith("_")
    if not isinstance(input, Tensor) or not isinstance(other, Tensor):
        raise RuntimeError(f"{op}: cannot add a number to a sparse tensor, which would make it dense")
    if not is_sparse(input):
        return _add_into(op, input, other, -alpha if op.startswith("sub") else alpha, in_place)
    left, plain = sparse_of(input), getattr(Tensor, op.rstrip("_"))
    if not is_sparse(other):
        if left.pattern.layout is COO or in_place:
            raise RuntimeError(f"{op}(sparse, dense) is not supported. Put the dense tensor first.")
        result: Tensor = plain(input.to_dense(), other, alpha=alpha)
        return result
    check_alike(op, input, other)
    right = sparse_of(other)
    if left.pattern is right.pattern:
        total = left.holding(plain(left.values, right.values, alpha=alpha))
    else:
        added = plain(left.values.new_zeros(1), right.values, alpha=alpha)
        coordinates = cat([left.pattern.coordinates, right.pattern.coordinates], 1)
        total = Sparse(Pattern(coordinates, left.pattern.sizes), cat([left.values.to(added.dtype), added]))
        # Merging is put off while it would cost a sort, but not until there are more entries than elements.
        if (left.pattern.coalesced and right.pattern.coalesced) or total.values.numel() > input.numel():
            total = total.merged()
    return _store(op, input, total.tensor()) if in_place else _as(op, input, total)


def _check_cast(op: str, result: Tensor, target: Tensor) -> None:
    if kind(result._read().dtype) > kind(target._read().dtype):
        raise RuntimeError(f"{op}: result type {result.dtype} can't be cast to the destination's type {target.dtype}")


def _store(op: str, target: Tensor, result: Tensor) -> Tensor:
    _check_cast(op, result, target)
    if is_sparse(target):
        return assign(op, target, sparse_of(result if is_sparse(result) else result.to_sparse()))
    return target.copy_(result.to_dense())


def _in_place(name: str, call: Call) -> Tensor:
    target, *rest = call.args
    return _store(call.name, target, getattr(target, name)(*rest, **call.kwargs))


for _name in (*_LINEAR, *_KEEP_ZERO, "pow", "div", "true_divide", "floor_divide", "mul", "addmm", "addmv"):
    RULES[f"{_name}_"] = functools.partial(_in_place, _name)


@rule("sum")
def total(
    input: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None
) -> Tensor:
    """The sum, which is dense if no sparse dimension is left."""
    source = sparse_of(input)
    rank, dims = source.sparse_dim, dim if dim is None or isinstance(dim, Sequence) else [dim]
    axes = sorted(distinct_dims("sum", dims, input.ndim)) if dims and input.ndim else list(range(input.ndim))
    if source.pattern.layout is not COO and not keepdim and len(axes) < input.ndim:
        raise RuntimeError(f"sum: {source.pattern.layout} needs keepdim=True")
    inner = [axis - rank + 2 for axis in axes if axis >= rank]
    values = source.values.unsqueeze(0).sum([0, *inner], dtype=dtype)
    kept = [axis for axis in range(rank) if axis not in axes]
    if not kept and not keepdim:
        return values.sum(0, dtype=values.dtype)
    result = Sparse(source.pattern.picked(kept), values).merged().tensor()
    for axis in axes if keepdim else ():
        result = result.unsqueeze(axis)
    return _as("sum", input, sparse_of(result))


@shared_rule("norm", "linalg.vector_norm", "any", "count_nonzero")
def _ignoring_zeros(call: Call, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    order = [*args, kwargs.get("p", kwargs.get("ord", 2))][0] if "norm" in call.name else None
    extra = [*args[order is not None :], *(value for key, value in kwargs.items() if key in ("dim", "keepdim"))]
    if any(x is not None and x is not False for x in extra) or not (order in (None, "fro") or order >= 0):
        raise unsupported(call.name, "a sparse tensor with a dim, keepdim or a negative or nuclear order")
    values = sparse_of(input).distinct().values.flatten()
    result: Tensor = call.function(cat([values, values.new_zeros(1)]), *args, **kwargs)
    return result


def softmax(op: str, input: Tensor, dim: int, dtype: dtypes.dtype | None, log: bool) -> Tensor:
    """Softmax or its logarithm, in which the elements that are left out count as minus infinity."""
    source, axis = sparse_of(input if dtype is None else input.to(dtype)).distinct(), checked_dim(op, dim, input.ndim)
    values, rank = source.values, source.sparse_dim
    if not values.is_floating_point():
        raise NotImplementedError(f"{op}: not supported for {values.dtype}")
    if axis >= rank:
        inner = axis - rank + 1 if input.ndim else 0
        return _as(op, input, source.holding(values.log_softmax(inner) if log else values.softmax(inner)))
    lines, slots, _ = source.pattern.picked([other for other in range(rank) if other != axis]).merging
    slots = numbers(lines.count, values) if slots is None else slots
    shifted = values - reduced(values.detach(), slots, lines.count, "amax").index_select(0, slots)
    powers = shifted.exp()
    sums = summed(powers, slots, lines.count).index_select(0, slots)
    return _as(op, input, source.holding(shifted - sums.log() if log else powers / sums))


def reduced(values: Tensor, slots: Tensor, count: int, how: str) -> Tensor:
    """As `summed`, for any reduction that `scatter_reduce` has. A row that nothing names is zero."""
    places = slots.view(-1, *[1] * (values.ndim - 1)).expand_as(values)
    return values.new_zeros(count, *values.shape[1:]).scatter_reduce(0, places, values, how, include_self=False)
