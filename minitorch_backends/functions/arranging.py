"""NumPy's shorthands for splitting, stacking and turning, and tensors with a pattern."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from minitorch_backends.backend.dtypes import INT64
from minitorch_backends.core import dtypes
from minitorch_backends.core.calling import public
from minitorch_backends.core.checks import as_int, checked_shape, distinct_dims
from minitorch_backends.core.promotion import common_device
from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.functions.creation import Maker, Options, arange, full, tensor, zeros
from minitorch_backends.functions.joining import cat, meshgrid, repeat_interleave, stack

_NEW_AXES: dict[int, tuple[tuple[Any, ...], ...]] = {
    1: ((None,),),
    2: ((None, None), (None,)),
    3: ((None, None, None), (None, ..., None), (..., None)),
}
"""By the rank wanted and then the rank given, the index that adds the missing dimensions."""


def _at_least(rank: int, tensors: Any) -> Any:
    if len(tensors) == 1 and isinstance(tensors[0], Tensor):
        return _at_least(rank, [tensors])[0]
    given = tensors[0] if len(tensors) == 1 else tensors
    checked = (require_tensor(f"atleast_{rank}d", "each input", x) for x in given)
    return tuple(x if x.ndim >= rank else x[_NEW_AXES[rank][x.ndim]] for x in checked)


@public(method=False, out=False, complex=True)
def atleast_1d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """Each tensor with one dimension or more."""
    return _at_least(1, tensors)


@public(method=False, out=False, complex=True)
def atleast_2d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """Each tensor with two dimensions or more. A vector becomes a row."""
    return _at_least(2, tensors)


@public(method=False, out=False, complex=True)
def atleast_3d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """Each tensor with three dimensions or more. Rows and matrices gain a last one."""
    return _at_least(3, tensors)


@public(method=False, complex=True)
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along dimension 2, after `atleast_3d`."""
    if not isinstance(tensors, list | tuple) or not tensors:
        raise RuntimeError("dstack: expected a non-empty list of tensors")
    return cat(atleast_3d(tensors), 2)


def _require_rank(op: str, input: Tensor, rank: int) -> None:
    if input.ndim < rank:
        raise RuntimeError(f"{op}: expected at least {rank} dimensions, got shape {list(input.shape)}")


def _split(op: str, input: Tensor, cuts: int | Sequence[int], rank: int, axis: int) -> tuple[Tensor, ...]:
    _require_rank(op, input, rank)
    if not isinstance(cuts, Sequence) and (as_int(op, "sections", cuts) < 1 or input.shape[axis] % cuts):
        raise RuntimeError(f"{op}: dimension {axis} of shape {list(input.shape)} has no {cuts} equal sections")
    return input.tensor_split(cuts, axis)


@public(out=False, complex=True)
def hsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """Split a vector, or dimension 1, into equal sections or at the positions listed."""
    return _split("hsplit", input, indices_or_sections, 1, int(input.ndim > 1))


@public(out=False, complex=True)
def vsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """Split dimension 0 into equal sections or at the positions listed."""
    return _split("vsplit", input, indices_or_sections, 2, 0)


@public(out=False, complex=True)
def dsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """Split dimension 2 into equal sections or at the positions listed."""
    return _split("dsplit", input, indices_or_sections, 3, 2)


@public(aliases=["unsafe_split_with_sizes"], out=False, complex=True)
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Pieces of the sizes listed."""
    return input.split(list(split_sizes), dim)


@public(out=False, complex=True)
def unsafe_split(input: Tensor, split_size: int, dim: int = 0) -> tuple[Tensor, ...]:
    """`split`."""
    return input.split(split_size, dim)


@public(out=False, complex=True)
def unsafe_chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """`chunk`."""
    return input.chunk(chunks, dim)


@public(out=False, complex=True)
def fliplr(input: Tensor) -> Tensor:
    """A copy, reversed along dimension 1."""
    _require_rank("fliplr", input, 2)
    return input.flip(1)


@public(out=False, complex=True)
def flipud(input: Tensor) -> Tensor:
    """A copy, reversed along dimension 0."""
    _require_rank("flipud", input, 1)
    return input.flip(0)


@public(out=False, complex=True)
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy after `k` quarter turns from the first of `dims` toward the second."""
    if len(dims) != 2 or not all(-input.ndim <= dim < input.ndim for dim in dims):
        raise RuntimeError(f"rot90: expected two dimensions of shape {list(input.shape)}, got {list(dims)}")
    (first, second), turns = distinct_dims("rot90", dims, input.ndim), as_int("rot90", "k", k) % 4
    flipped = input.flip([(), (second,), (first, second), (first,)][turns])
    return flipped.transpose(first, second) if turns % 2 else flipped


@public(out=False, complex=True)
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """The matrix with all the elements on a diagonal."""
    return input.flatten().diag(offset)


@public(method=False, out=False, complex=True)
def block_diag(*tensors: Tensor) -> Tensor:
    """The matrix with these blocks along its diagonal. A vector is a row."""
    blocks = atleast_2d(tensors)
    if any(block.ndim > 2 for block in blocks):
        raise RuntimeError(f"block_diag: expected at most 2 dimensions, got shapes {[list(x.shape) for x in tensors]}")
    if not blocks:
        return zeros(1, 0)
    common_device("block_diag", *blocks)
    rows, before, width = [], 0, sum(block.shape[1] for block in blocks)
    for block in blocks:
        after = width - before - block.shape[1]
        rows.append(cat([block.new_zeros(len(block), before), block, block.new_zeros(len(block), after)], 1))
        before = width - after
    return cat(rows)


def _require_vector(op: str, input: Tensor) -> None:
    if require_tensor(op, "each input", input).ndim != 1:
        raise RuntimeError(f"{op}: expected a vector, got shape {list(input.shape)}")


@public(method=False, out=False, complex=True)
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """One row for each way to take an element from each vector. A single vector stays as it is."""
    for vector in tensors:
        _require_vector("cartesian_prod", vector)
    return tensors[0] if len(tensors) == 1 else stack([grid.flatten() for grid in meshgrid(*tensors)], 1)


@public(method=False, out=False, complex=True)
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """One row for each way to choose `r` of a vector's elements."""
    _require_vector("combinations", input)
    if as_int("combinations", "r", r) < 0:
        raise RuntimeError(f"combinations: r must not be negative, got {r}")
    if not r:
        return input.new_zeros(0)
    places = range(len(input))
    count = math.comb(len(places) + (r - 1) * with_replacement, r)
    checked_shape("combinations", (count, r))
    chosen = (itertools.combinations_with_replacement if with_replacement else itertools.combinations)(places, r)
    index = np.fromiter(itertools.chain.from_iterable(chosen), INT64, count * r)
    return input.index_select(0, tensor(index, device=input._backend)).view(count, r)


@public(method=False, out=False, complex=True)
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """The first `N` powers of each element of a vector, as a row."""
    _require_vector("vander", x)
    rows, columns = checked_shape("vander", (len(x), len(x) if N is None else N))
    powers = cat([x.new_ones(rows, min(columns, 1)), x.unsqueeze(1).expand(rows, max(columns - 1, 0))], 1).cumprod(1)
    return powers if increasing else powers.flip(1)


def _triangle_indices(op: str, row: int, col: int, offset: int, options: Options) -> Tensor:
    maker, (rows, columns) = Maker(op, options, INT64), checked_shape(op, (row, col))
    edge = arange(rows, device=maker.device) + as_int(op, "offset", offset)
    lengths = (edge + 1 if op == "tril_indices" else columns - edge).clamp(0, columns)
    ends = lengths if op == "tril_indices" else columns
    lines = repeat_interleave(lengths)
    places = arange(len(lines), device=maker.device) + (ends - lengths.cumsum(0)).index_select(0, lines)
    return maker.finish(stack([lines, places])._read())


@public(method=False, out=False)
def tril_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The rows and the columns of what `tril` keeps."""
    return _triangle_indices("tril_indices", row, col, offset, options)


@public(method=False, out=False)
def triu_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The rows and the columns of what `triu` keeps."""
    return _triangle_indices("triu_indices", row, col, offset, options)


@public(method=False, out=False, complex=True)
def scalar_tensor(s: float, **options: Unpack[Options]) -> Tensor:
    """A 0-d tensor, of the default dtype unless told otherwise."""
    options["dtype"] = options.get("dtype") or dtypes.get_default_dtype()
    return full((), s, **options)


@public(name="range", method=False)
def closed_range(start: float, end: float, step: float = 1, **options: Unpack[Options]) -> Tensor:
    """As `arange` in the default dtype, but `end` is included."""
    maker = Maker("range", options)
    if not step or not 0 <= (end - start) / step < math.inf:
        raise RuntimeError(f"range: cannot count from {start} to {end} in steps of {step}")
    return maker.finish((arange(int((end - start) / step) + 1, device=maker.device).double() * step + start)._read())
