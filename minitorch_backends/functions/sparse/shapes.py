"""Moving, selecting and joining the entries of sparse tensors."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any

from minitorch_backends.core import dtypes
from minitorch_backends.core.checks import checked_dim, distinct_dims
from minitorch_backends.core.promotion import common_device
from minitorch_backends.core.routing import Call
from minitorch_backends.core.tensor import Tensor, wrap
from minitorch_backends.functions.gathering import checked_index
from minitorch_backends.functions.joining import cat
from minitorch_backends.functions.sorting import searchsorted
from minitorch_backends.functions.sparse.encoding import Sparse, is_sparse, sparse_of
from minitorch_backends.functions.sparse.pattern import COO, CSC, CSR, Pattern, numbers, runs
from minitorch_backends.functions.sparse.router import rule, shared_rule, unsupported
from minitorch_backends.functions.sparse.state import assign


def _permuted(op: str, input: Tensor, order: Sequence[int]) -> Tensor:
    source = sparse_of(input)
    rank, layout = source.sparse_dim, source.pattern.layout
    axes = list(order[:rank])
    if sorted(axes) != list(range(rank)):
        raise RuntimeError(f"{op}: cannot exchange a sparse dimension with a dense one")
    values = source.values.permute(0, *(axis - rank + 1 for axis in order[rank:]))
    if axes == sorted(axes):
        return source.holding(values).tensor()
    if layout is not COO and axes != [*range(rank - 2), rank - 1, rank - 2]:
        raise unsupported(op, f"the batch dimensions of {layout}")
    return Sparse(source.pattern.picked(axes, {CSR: CSC, CSC: CSR}.get(layout, COO)), values).tensor()


@rule("permute")
def _permute(input: Tensor, *given: Any, dims: Sequence[int] = ()) -> Tensor:
    listed = given[0] if len(given) == 1 and isinstance(given[0], Sequence) else given or dims
    if len(listed) != input.ndim:
        raise RuntimeError(f"permute: {list(listed)} is no order of {input.ndim} dimensions")
    return _permuted("permute", input, distinct_dims("permute", listed, input.ndim))


@rule("transpose")
def _transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    first, second = (checked_dim("transpose", dim, input.ndim) for dim in (dim0, dim1))
    return _permuted("transpose", input, [{first: second, second: first}.get(n, n) for n in range(input.ndim)])


@rule("t")
def _t(input: Tensor) -> Tensor:
    if input.ndim > 2:
        raise RuntimeError(f"t: expected at most 2 dimensions, got shape {list(input.shape)}")
    return _reversed(input)


@rule("T")
def _reversed(input: Tensor) -> Tensor:
    return _permuted("T", input, range(input.ndim)[::-1])


@rule("mT")
def _matrices_transposed(input: Tensor) -> Tensor:
    return _transpose(input, -2, -1)


@shared_rule("t_", "transpose_")
def _transpose_(call: Call, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return assign(call.name, input, sparse_of(getattr(input, call.name[:-1])(*args, **kwargs)), reshapes=True)


def _coo(op: str, input: Tensor) -> Sparse:
    if not is_sparse(input) or input._value.pattern.layout is not COO:
        raise unsupported(op, f"a tensor of layout {input.layout} where sparse_coo is needed")
    return sparse_of(input)


def _with_row(coordinates: Tensor, sizes: Sequence[int], axis: int, row: Tensor, size: int, drop: int) -> Pattern:
    """A pattern with a dimension inserted, in place of `drop` others."""
    rows = cat([coordinates[:axis], row[None], coordinates[axis + drop :]])
    return Pattern(rows, (*sizes[:axis], size, *sizes[axis + drop :]))


@rule("unsqueeze")
def _unsqueeze(input: Tensor, dim: int) -> Tensor:
    source, axis = _coo("unsqueeze", input), checked_dim("unsqueeze", dim, input.ndim + 1)
    old = source.pattern
    if axis > source.sparse_dim:
        return source.holding(source.values.unsqueeze(axis - source.sparse_dim + 1)).tensor()
    pattern = _with_row(old.coordinates, old.sizes, axis, old.coordinates.new_zeros(old.count), 1, 0)
    pattern.coalesced, pattern.distinct = old.coalesced, old.distinct
    return source.alias(pattern).tensor()


@rule("index_select")
def _index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    if is_sparse(index) or index.ndim > 1 or not input.ndim:
        raise IndexError("index_select: expected a tensor with dimensions, and a dense vector as the index")
    source, axis = _coo("index_select", input), checked_dim("index_select", dim, input.ndim)
    if axis >= source.sparse_dim:
        return source.holding(source.values.index_select(axis - source.sparse_dim + 1, index)).tensor()
    wanted = wrap(checked_index("index_select", input, index.view(-1), input.size(axis), True), input._backend)
    keys, order = source.pattern.coordinates[axis].sort(stable=True)
    starts = searchsorted(keys, wanted)
    which, places = runs(starts, searchsorted(keys, wanted, right=True) - starts)
    entries, old = order.index_select(0, places), source.pattern
    pattern = _with_row(old.coordinates.index_select(1, entries), old.sizes, axis, which, len(wanted), 1)
    return Sparse(pattern, source.values.index_select(0, entries)).tensor()


@rule("narrow_copy")
def _narrow_copy(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    if not 0 <= start <= start + length <= input.size(dim):
        raise RuntimeError(f"narrow_copy: {length} elements from {start} do not fit a size of {input.size(dim)}")
    return _index_select(input, dim, numbers(length, input) + start)


@rule("select")
def _select(input: Tensor, dim: int, index: int) -> Tensor:
    source, size = sparse_of(input), input.size(dim)
    axis, old = dim % input.ndim, source.pattern
    if not -size <= index < size:
        raise IndexError(f"select: index {index} is out of range for dimension {axis} of size {size}")
    if axis >= source.sparse_dim:
        return source.holding(source.values.select(axis - source.sparse_dim + 1, index)).tensor()
    entries = (old.coordinates[axis] == index % size).nonzero().flatten()
    values, rows = source.values.index_select(0, entries), old.coordinates.index_select(1, entries)
    if source.sparse_dim == 1:
        return values.sum(0, dtype=values.dtype)
    sizes = (*old.sizes[:axis], *old.sizes[axis + 1 :])
    result = Sparse(Pattern(cat([rows[:axis], rows[axis + 1 :]]), sizes, coalesced=old.coalesced), values)
    return result.in_layout("select", old.layout if axis < source.sparse_dim - 2 else COO).tensor()


def _is_integer(part: object) -> bool:
    if isinstance(part, Tensor):
        return not part.ndim and not is_sparse(part) and part.dtype in (dtypes.int32, dtypes.int64)
    return isinstance(part, Integral) and not isinstance(part, bool)


@rule("__getitem__")
def _getitem(self: Tensor, index: Any) -> Tensor:
    parts, axis = index if isinstance(index, tuple) else (index,), 0
    for part in parts:
        if isinstance(part, slice) and part == slice(None):
            axis += 1
        elif _is_integer(part):
            self = self.select(axis, operator.index(part))
        else:
            raise unsupported("__getitem__", "sparse tensors, except with integers and ':'")
    return self


@rule("unbind")
def _unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    return tuple(_select(input, dim, index) for index in range(input.size(dim)))


@rule("__iter__")
def _iterate(self: Tensor) -> Iterator[Tensor]:
    return iter(_unbind(self))


@rule("cat")
def _cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    sources = [_coo("cat", x) for x in tensors]
    common_device("cat", *tensors)
    first = sources[0]
    axis, rank = checked_dim("cat", dim, len(first.shape)), first.sparse_dim
    if not first.shape or len({(x.sparse_dim, len(x.shape), x.shape[:axis], x.shape[axis + 1 :]) for x in sources}) > 1:
        shapes = [list(x.shape) for x in sources]
        raise RuntimeError(f"cat: shapes {shapes} must match outside dimension {axis}, as must their sparse_dim")
    *starts, size = itertools.accumulate((x.shape[axis] for x in sources), initial=0)
    coordinates, values = [x.pattern.coordinates for x in sources], [x.values for x in sources]
    for position, start in enumerate(starts):
        if axis < rank:
            coordinates[position] = coordinates[position].clone()
            coordinates[position][axis] += start
        else:
            part, inner = values[position], axis - rank + 1
            margins = (start, size - start - part.size(inner))
            before, after = (part.new_zeros(*part.shape[:inner], n, *part.shape[inner + 1 :]) for n in margins)
            values[position] = cat([before, part, after], inner)
    sizes = (*first.shape[:axis], size, *first.shape[axis + 1 :])[:rank]
    return Sparse(Pattern(cat(coordinates, 1), sizes), cat(values)).tensor()


@rule("stack")
def _stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return _cat([x.unsqueeze(dim) for x in tensors], dim)
