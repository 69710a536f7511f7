"""Order: sorting, ranking, searching and counting."""

import math
from typing import Any, Literal, overload

from minitorch_backends.backend.dtypes import FLOAT32, INT32, INT64, INTEGERS
from minitorch_backends.core.calling import public
from minitorch_backends.core.checks import as_int, checked_dim, checked_shape
from minitorch_backends.core.dtypes import FROM_NUMPY
from minitorch_backends.core.promotion import Operand, as_operand, common_device, common_dtype, converted
from minitorch_backends.core.tensor import Tensor, apply, require_tensor, wrap
from minitorch_backends.dispatch.stack import current_stack
from minitorch_backends.functions.comparison import where
from minitorch_backends.functions.creation import arange, tensor
from minitorch_backends.functions.joining import cat
from minitorch_backends.functions.reductions import ValuesAndIndices, picked


@public
def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """The positions in sorted order, where NaN is largest. Equal elements always keep their order."""
    axis, x, b = checked_dim("argsort", dim, input.ndim), input._read(), current_stack()[input._backend]
    if not input.ndim:
        return wrap(b.full_like(x, (), 0, INT64), input._backend)
    if not descending:
        return apply("argsort", input, axis)
    # Reversing before and after keeps equal elements in their order.
    return wrap(b.sub(x.shape[axis] - 1, b.flip(b.argsort(b.flip(x, (axis,)), axis), (axis,))), input._backend)


@public
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> ValuesAndIndices:
    """The sorted values, and `argsort`."""
    return picked(input, dim, argsort(input, dim, descending), True)


def _largest(x: Tensor, count: int) -> Tensor:
    """The positions of the few largest of a long last axis. They are in the `count` blocks with the largest maxima."""
    size = x.shape[-1]
    width = math.isqrt(size // count)
    covered = size - size % width
    peaks = x[..., :covered].unflatten(-1, (covered // width, width)).amax(-1)
    blocks = sort(argsort(peaks, -1, True)[..., :count]).values
    inside = (blocks.unsqueeze(-1) * width + arange(width, device=x.device)).flatten(-2)
    candidates = cat([inside, arange(covered, size, device=x.device).expand(*x.shape[:-1], -1)], -1)
    return candidates.gather(-1, argsort(x.gather(-1, candidates), -1, True)[..., :count])


def _ranked(op: str, input: Tensor, dim: int, start: int, count: int, descending: bool) -> Tensor:
    axis = checked_dim(op, dim, input.ndim)
    size = input.shape[axis] if input.ndim else 1
    if not 0 <= start <= start + count <= size:
        raise RuntimeError(f"{op}: k = {start + count} is out of range for a dimension of size {size}")
    if count == 1 and start == 0 and descending:
        return input.argmax(axis, True)
    if descending and start == 0 and 0 < 64 * count <= size:
        return _largest(input.detach().movedim(axis, -1), count).movedim(-1, axis).clone()
    order = argsort(input, axis, descending)
    return order.narrow(axis, start, count).clone() if input.ndim else order


@public
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> ValuesAndIndices:
    """The `k` largest or smallest values, always in order, and their positions."""
    return picked(input, dim, _ranked("topk", input, dim, 0, as_int("topk", "k", k), largest), True)


@public
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """The `k`-th smallest value, counted from 1, and its position."""
    return picked(input, dim, _ranked("kthvalue", input, dim, as_int("kthvalue", "k", k) - 1, 1, False), keepdim)


@overload
def median(input: Tensor) -> Tensor: ...
@overload
def median(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@public
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower of the middle values, or NaN if there is one. Along `dim`, its position too."""
    if dim is None:
        if not input.numel():
            return input.mean()
        middle = median(input.detach().flatten(), 0).values
        # All elements equal to the median share its gradient.
        return where((input == middle) | input.isnan(), input, input.detach().amin()).amax()
    largest = input.argmax(dim, True)
    middle = _ranked("median", input, dim, (input.shape[dim] - 1) // 2 if input.ndim else 0, 1, False)
    return picked(input, dim, where(input.isnan().any(dim, True), largest, middle), keepdim)


@public(method=False)
def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: Literal["left", "right"] | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where along the last dimension of `sorted_sequence` each value would go."""
    sequence = require_tensor("searchsorted", "sorted_sequence", sorted_sequence)
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(f"searchsorted: side must be 'left' or 'right' and agree with right={right}, got {side!r}")
    dtype = common_dtype([sequence, as_operand("searchsorted", input)])
    values = input if isinstance(input, Tensor) else tensor(input, dtype=FROM_NUMPY[dtype], device=sequence.device)
    device, shape = common_device("searchsorted", sequence, values), values._read().shape
    if not sequence.ndim or (sequence.ndim > 1 and (not shape or sequence.shape[:-1] != shape[:-1])):
        raise RuntimeError(
            f"searchsorted: a sequence of shape {list(sequence.shape)} needs values with the same leading dimensions, "
            f"got {list(shape)}"
        )
    if sorter is not None:
        sequence = sequence.gather(-1, sorter)
    rows = converted(values.reshape(values.numel()) if sequence.ndim == 1 else values, dtype)
    b = current_stack()[device]
    found = b.searchsorted(converted(sequence, dtype)._read(), rows._read(), right or side == "right")
    return converted(wrap(b.reshape(found, shape), device), INT32 if out_int32 else INT64)


@public(method=False)
def bucketize(input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """The bucket of each value, between 1-D sorted `boundaries`."""
    if require_tensor("bucketize", "boundaries", boundaries).ndim != 1:
        raise RuntimeError(f"bucketize: boundaries must be 1-D, got shape {list(boundaries.shape)}")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


@public(method=False)
def isin(elements: Tensor, test_elements: Operand, *, invert: bool = False) -> Tensor:
    """Which of `elements` are among `test_elements`."""
    if not isinstance(test_elements, Tensor):
        found = elements == test_elements
    elif not test_elements.numel():
        found = elements.new_zeros(elements.shape).bool()
    else:
        known = sort(test_elements.flatten()).values
        found = known.take(searchsorted(known, elements).clamp_max(len(known) - 1)) == elements
    return ~found if invert else found


@public
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each non-negative integer occurs, or the sum of its weights."""
    if input.ndim != 1 or input._read().dtype not in INTEGERS or (input.numel() and input.min() < 0) or minlength < 0:
        raise RuntimeError(
            f"bincount: expected 1-D non-negative integers and minlength >= 0, got {input.dtype} of shape "
            f"{list(input.shape)} and {minlength}"
        )
    if weights is not None and weights.shape != input.shape:
        raise RuntimeError(f"bincount: weights of shape {list(weights.shape)} for input of shape {list(input.shape)}")
    index = input.long()
    shape = checked_shape("bincount", max(int(index.max()) + 1 if index.numel() else 0, minlength))
    if weights is None or not index.numel():
        return index.new_zeros(shape).index_add(0, index, index.new_ones(index.shape))
    terms = weights if weights._read().dtype == FLOAT32 else weights.double()
    return terms.new_zeros(shape).index_add(0, index, terms)


@public
def unique(input: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False) -> Any:
    """The distinct values, always in order; and if asked, each element's place among them and their counts."""
    values, order = sort(input.flatten())
    starts = cat([values.new_ones(min(len(values), 1)).bool(), values[1:] != values[:-1]])
    results = [values[starts]]
    groups = starts.cumsum(0) - 1
    if return_inverse:
        results.append(groups.scatter(0, order, groups).reshape(input.shape))
    if return_counts:
        results.append(bincount(groups))
    return tuple(results) if len(results) > 1 else results[0]
