"""Where a sparse tensor's entries are. Every layout keeps whole coordinates, in the order of its values."""

import enum
import functools
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from minitorch_backends.backend import Shape
from minitorch_backends.core import dtypes, naming
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.creation import arange
from minitorch_backends.functions.joining import cat, stack


class layout(enum.Enum):
    """How a tensor stores its elements: all of them, or some by their coordinates, by rows or by columns."""

    strided = enum.auto()
    sparse_coo = enum.auto()
    sparse_csr = enum.auto()
    sparse_csc = enum.auto()

    def __repr__(self) -> str:
        return f"{naming.prefix}.{self.name}"

    __str__ = __repr__


STRIDED, COO, CSR, CSC = layout
INDEX_NAMES = {COO: ["indices"], CSR: ["crow_indices", "col_indices"], CSC: ["ccol_indices", "row_indices"]}


class Merging(NamedTuple):
    """How to sort a pattern's entries and add up those that share a place. Nothing moves if the tensors are None."""

    pattern: "Pattern"
    slots: Tensor | None
    """Where each old entry goes."""
    firsts: Tensor | None
    """One old entry for each new one."""


def numbers(count: int, like: Tensor) -> Tensor:
    """0, 1, 2... on the device of `like`."""
    return arange(count, device=like._backend)


def flat_index(coordinates: Sequence[Tensor], sizes: Sequence[int]) -> Tensor:
    """The row-major positions of one or more rows of coordinates."""
    result = coordinates[0]
    for row, size in zip(coordinates[1:], sizes[1:], strict=True):
        result = result * size + row
    return result


def rises(keys: Tensor, strictly: bool) -> bool:
    """Whether a vector is sorted."""
    return bool((keys[1:] > keys[:-1] if strictly else keys[1:] >= keys[:-1]).all())


def offsets(counts: Tensor) -> Tensor:
    """Where each run starts along the last dimension, and where the last one ends."""
    return cat([counts.new_zeros(*counts.shape[:-1], 1), counts.cumsum(-1)], -1)


def runs(starts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """For every element of the ranges from `starts[i]` of length `lengths[i]`: its `i`, and itself."""
    which = numbers(len(lengths), lengths).repeat_interleave(lengths)
    return which, numbers(len(which), which) + (starts - offsets(lengths)[:-1]).index_select(0, which)


class Pattern:
    """Coordinates that are in range and that nothing writes, so whatever is worked out from them stays true."""

    def __init__(
        self,
        coordinates: Tensor,
        sizes: Shape,
        layout: layout = COO,
        *,
        coalesced: bool = False,
        distinct: bool = False,
        index_dtype: dtypes.dtype = dtypes.int64,
    ) -> None:
        if math.prod(sizes) >= 2**63:
            raise RuntimeError(f"sparse dimensions of sizes {list(sizes)} have more places than int64 can count")
        self.coordinates, self.sizes, self.layout, self.index_dtype = coordinates, tuple(sizes), layout, index_dtype
        self.count = coordinates.size(1)
        self.coalesced = coalesced or self.count < 2
        """Whether the entries are known to be distinct and in row-major order."""
        self.distinct = distinct or self.coalesced
        self._picked: dict[Hashable, Pattern] = {}
        self._arranged: dict[Hashable, tuple[Pattern, Tensor | None]] = {}
        self._lines: dict[bool, tuple[Tensor, Tensor]] = {}

    def positions(self, axes: Sequence[int]) -> Tensor:
        """Each entry's row-major position among some dimensions."""
        if not axes:
            return self.coordinates.new_zeros(self.count)
        return flat_index([self.coordinates[axis] for axis in axes], [self.sizes[axis] for axis in axes])

    @functools.cached_property
    def keys(self) -> Tensor:
        """Each entry's row-major position."""
        return self.positions(range(len(self.sizes)))

    @functools.cached_property
    def merging(self) -> Merging:
        """The way to the coalesced COO pattern."""
        if self.coalesced or rises(self.keys, True):
            return Merging(Pattern(self.coordinates, self.sizes, coalesced=True), None, None)
        keys, order = self.keys.sort(stable=True)
        is_first = cat([keys.new_ones(1, dtype=dtypes.bool), keys[1:] != keys[:-1]])
        firsts, slots = order[is_first], order.scatter(0, order, is_first.cumsum(0) - 1)
        return Merging(Pattern(self.coordinates.index_select(1, firsts), self.sizes, coalesced=True), slots, firsts)

    def picked(self, axes: Sequence[int], layout: layout = COO) -> "Pattern":
        """The same entries with only these dimensions, in this order."""
        key = tuple(axes), layout
        if key not in self._picked:
            rows = self.coordinates.index_select(0, self.coordinates.new_tensor(list(axes)))
            distinct, sizes = self.distinct and len(axes) == len(self.sizes), tuple(self.sizes[axis] for axis in axes)
            self._picked[key] = Pattern(rows, sizes, layout, distinct=distinct, index_dtype=self.index_dtype)
        return self._picked[key]

    def _axes(self, by_column: bool) -> tuple[list[int], list[int]]:
        """The dimensions that name a line of a batch of matrices, and those that name a line across it."""
        *batch, row, column = range(len(self.sizes))
        return ([*batch, column], [*batch, row]) if by_column else ([*batch, row], [*batch, column])

    def arranged(self, op: str, layout: layout) -> tuple["Pattern", Tensor | None]:
        """A coalesced pattern as CSR or CSC, and the order of its entries if that is another."""
        if layout not in self._arranged:
            if len(self.sizes) < 2:
                raise IndexError(f"{op}: {layout} needs two sparse dimensions, got {len(self.sizes)}")
            counts = self.positions(range(len(self.sizes) - 2)).bincount(minlength=math.prod(self.sizes[:-2]))
            if (counts != counts[:1]).any():
                raise RuntimeError(f"{op}: expected the same number of specified elements in every matrix of a batch")
            order = self.positions(self._axes(True)[0]).argsort(stable=True) if layout is CSC else None
            rows = self.coordinates if order is None else self.coordinates.index_select(1, order)
            self._arranged[layout] = Pattern(rows, self.sizes, layout, coalesced=order is None, distinct=True), order
        return self._arranged[layout]

    def lines(self, by_column: bool) -> tuple[Tensor, Tensor]:
        """The `starts` and `links` that `Backend.sparse_matmul` takes. A batch is one block-diagonal matrix."""
        if by_column not in self._lines:
            along, across = self._axes(by_column)
            lines, places = self.positions(along), self.positions(across)
            order = numbers(self.count, lines) if rises(lines, False) else lines.argsort(stable=True)
            starts = offsets(lines.bincount(minlength=math.prod(self.sizes[axis] for axis in along)))
            self._lines[by_column] = starts, stack([lines.index_select(0, order), places.index_select(0, order), order])
        return self._lines[by_column]

    @property
    def entry_shape(self) -> Shape:
        """The leading dimensions of the values as users see them, for which a compressed batch is kept apart."""
        batch = () if self.layout is COO else self.sizes[:-2]
        return (*batch, self.count // max(math.prod(batch), 1))

    def indices(self) -> list[Tensor]:
        """The index tensors of the layout."""
        if self.layout is COO:
            return [self.coordinates]
        along, across = self._axes(self.layout is CSC)
        shape = [self.sizes[axis] for axis in along]
        counts = self.positions(along).bincount(minlength=math.prod(shape)).view(shape)
        return [x.to(self.index_dtype) for x in (offsets(counts), self.coordinates[across[-1]].view(self.entry_shape))]


def _check_range(op: str, coordinates: Tensor, sizes: Shape) -> None:
    if not coordinates.numel():
        return
    lows, highs = coordinates.amin(1).tolist(), coordinates.amax(1).tolist()
    for axis, (low, high, size) in enumerate(zip(lows, highs, sizes, strict=True)):
        if low < 0 or high >= size:
            raise RuntimeError(
                f"{op}: size is inconsistent with indices: dimension {axis} has size {size}, but found index "
                f"{low if low < 0 else high}"
            )


def checked_pattern(op: str, layout: layout, indices: Sequence[Tensor], sizes: Shape) -> Pattern:
    """The inverse of `Pattern.indices`, for a user's tensors, whose shapes fit. It keeps a copy."""
    if layout is COO:
        coordinates = indices[0].to(dtypes.int64, copy=True)
        _check_range(op, coordinates, sizes)
        return Pattern(coordinates, sizes)
    starts, across = (x.long() for x in indices)
    lengths, count = starts[..., 1:] - starts[..., :-1], across.size(-1)
    if (
        starts[..., 0].any()
        or (starts[..., -1] != count).any()
        or ((starts < 0) | (starts > count)).any()
        or (lengths < 0).any()
    ):
        raise RuntimeError(
            f"{op}: the compressed indices must start at 0, never fall, and end at nnz, which is {count}"
        )
    rest, rows = numbers(lengths.numel(), starts).repeat_interleave(lengths.flatten()), [across.flatten()]
    for size in reversed(lengths.shape[1:]):
        rest, rows = rest // size, [rest % size, *rows]
    rows.insert(0, rest)
    coordinates = stack([*rows[:-2], rows[-1], rows[-2]] if layout is CSC else rows)
    _check_range(op, coordinates, sizes)
    distinct = rises(flat_index(rows, [*lengths.shape, sizes[-2 if layout is CSC else -1]]), True)
    return Pattern(
        coordinates,
        sizes,
        layout,
        coalesced=distinct and layout is CSR,
        distinct=distinct,
        index_dtype=indices[0].dtype,
    )
