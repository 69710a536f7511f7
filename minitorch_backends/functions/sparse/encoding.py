"""The value of a sparse tensor, its conversions, and how a leaf collects its gradient."""

import math
import weakref
from typing import Any, TypeGuard

from minitorch_backends.core.pairs import like, stored
from minitorch_backends.core.promotion import common_device
from minitorch_backends.core.storage import lock, snapshot
from minitorch_backends.core.tensor import Tensor, wrap
from minitorch_backends.functions.gradients import add_to_grad, tape_tag
from minitorch_backends.functions.sorting import searchsorted
from minitorch_backends.functions.sparse.pattern import COO, Pattern, checked_pattern, layout
from minitorch_backends.functions.sparse.router import SparseValue, switch_on


class Sparse(SparseValue):
    """A pattern, and a tensor with a row for each entry, which has the storage and the place in the graph."""

    __slots__ = ("dtype", "origin", "pattern", "shape", "shown", "values")

    def __init__(self, pattern: Pattern, values: Tensor) -> None:
        self.pattern, self.values = pattern, values
        self.shape, self.dtype = (*pattern.sizes, *values.shape[1:]), values._read().dtype
        self.shown: list[tuple[Tensor, Any]] = []
        """The index tensors that users have been given and may write, each with the value that `pattern` stands for."""
        self.origin: weakref.ref[Tensor] | None = None
        """The tensor that this was detached from, which must see a write that changes the pattern."""

    @property
    def sparse_dim(self) -> int:
        """How many dimensions the pattern has, those of a compressed batch included."""
        return len(self.pattern.sizes)

    def tensor(self) -> Tensor:
        """A tensor that takes this over."""
        switch_on()
        return wrap(self, self.values._backend)

    def holding(self, values: Tensor) -> "Sparse":
        """The same pattern with other values."""
        return Sparse(self.pattern, values)

    def alias(self, pattern: Pattern | None = None) -> "Sparse":
        """A view of the values, in this pattern or in another for the same entries."""
        return Sparse(pattern or self.pattern, self.values[...])

    def coalesced(self) -> "Sparse":
        """In row-major order with one entry for each place. The layout may become COO."""
        return self if self.pattern.coalesced else self.merged()

    def distinct(self) -> "Sparse":
        """With one entry for each place. The layout may become COO."""
        return self if self.pattern.distinct else self.merged()

    def merged(self) -> "Sparse":
        """As coalesced COO."""
        pattern, slots, firsts = self.pattern.merging
        if slots is None or firsts is None:
            return self.alias(pattern)
        if pattern.count == self.pattern.count:
            return Sparse(pattern, self.values.index_select(0, firsts))
        return Sparse(pattern, summed(self.values, slots, pattern.count))

    def in_layout(self, op: str, target: layout) -> "Sparse":
        """The same elements in a sparse layout."""
        if self.pattern.layout is target:
            return self
        if target is COO:
            return self.merged()
        source = self.coalesced()
        pattern, order = source.pattern.arranged(op, target)
        return source.alias(pattern) if order is None else Sparse(pattern, source.values.index_select(0, order))

    def dense(self) -> Tensor:
        """All the elements."""
        return summed(self.values, self.pattern.keys, math.prod(self.pattern.sizes)).view(self.shape)

    def in_graph(self, tensor: Tensor) -> Tensor:
        return sparse_of(tensor).values

    def as_gradient(self, found: Tensor) -> Tensor:
        return gradient(self.pattern, found)

    def as_weight(self, gradient: Tensor) -> Tensor:
        return entries_at(self.pattern, gradient)

    def indices(self) -> list[Tensor]:
        """The index tensors of the layout, for a user."""
        with lock:
            if not self.shown:
                # Holding a value pins it, so a user's write goes to a copy and never to the pattern.
                self.shown = [(wrap(x._read(), x._backend), x._read()) for x in self.pattern.indices()]
            return [x.detach() for x, _ in self.shown]


def summed(values: Tensor, slots: Tensor, count: int) -> Tensor:
    """`count` rows, each the sum of the rows of `values` that name it."""
    return values.new_zeros(count, *values.shape[1:]).index_add(0, slots, values)


def is_sparse(x: object) -> TypeGuard[Tensor]:
    """Whether `x` is a tensor of any sparse layout."""
    return isinstance(x, Tensor) and type(x._value) is Sparse


def sparse_of(tensor: Tensor) -> Sparse:
    """The value of a sparse tensor. Indices that a user has written since are checked first."""
    value: Sparse = tensor._value
    if value.shown and any(x._read() is not seen and not x.equal(wrap(seen, x._backend)) for x, seen in value.shown):
        with lock:
            written, old = [x for x, _ in value.shown], value.pattern
            value.pattern = checked_pattern("a write to the indices", old.layout, written, old.sizes)
            value.shown = [(x, snapshot(x)) for x in written]
            if value.values.requires_grad and value.values.is_leaf:
                collect_gradient(tensor)
    return value


def gradient(pattern: Pattern, of_values: Tensor) -> Tensor:
    """A gradient of the values as a sparse tensor. Entries that share a place have the same one, and count once."""
    if pattern.coalesced or (pattern.distinct and pattern.layout is not COO):
        return Sparse(pattern, of_values).tensor()
    merged, _, firsts = pattern.merging
    once = Sparse(merged, of_values if firsts is None else of_values.index_select(0, firsts))
    return once.in_layout("backward", pattern.layout).tensor()


def collect_gradient(tensor: Tensor) -> None:
    """Send the gradient of the values to `tensor.grad`. The graph must not hold the tensor or its values."""
    value, reference, device = tensor._value, weakref.ref(tensor), tensor._backend
    pattern, kind = value.pattern, value.values.detach()[:0].clone()
    kind = kind.conj() if value.values.is_complex() and value.values.is_conj() else kind

    def sink(grad: Any) -> None:
        if (owner := reference()) is not None and owner.requires_grad:
            add_to_grad(owner, gradient(pattern, like(kind, wrap(grad, device))))

    if (tag := tape_tag(stored(value.values)._read())) is not None:
        tag.node.watched().sink = sink


def check_alike(op: str, first: Tensor, second: Tensor) -> None:
    """Raise unless two tensors have one shape and device and, if both are sparse, the same sparse dimensions."""
    common_device(op, first, second)
    if first.shape != second.shape:
        raise RuntimeError(f"{op}: expected the same sizes, got {list(first.shape)} and {list(second.shape)}")
    if is_sparse(first) and is_sparse(second) and first._value.sparse_dim != second._value.sparse_dim:
        raise RuntimeError(
            f"{op}: expected the same number of sparse dimensions, got {first._value.sparse_dim} and "
            f"{second._value.sparse_dim}"
        )


def entries_at(pattern: Pattern, source: Tensor) -> Tensor:
    """The rows that a pattern picks from a tensor of its rank or more. A dense one's dimensions of 1 are broadcast."""
    rank = len(pattern.sizes)
    if is_sparse(source):
        held = sparse_of(source).coalesced()
        if held.pattern is pattern:
            return held.values.clone()
        which, places = matches(pattern, held.pattern)
        return summed(held.values.index_select(0, places), which, pattern.count)
    axes = [axis for axis in range(rank) if source.size(axis) != 1]
    rows = source.reshape(math.prod(source.shape[:rank]), *source.shape[rank:])
    return rows.index_select(0, pattern.keys if len(axes) == rank else pattern.positions(axes))


def matches(pattern: Pattern, coalesced: Pattern) -> tuple[Tensor, Tensor]:
    """The entries of `pattern` that a coalesced one has too, and where that has them."""
    if not coalesced.count:
        return coalesced.keys, coalesced.keys
    places = searchsorted(coalesced.keys, pattern.keys).clamp_max(coalesced.count - 1)
    which = (coalesced.keys.index_select(0, places) == pattern.keys).nonzero().flatten()
    return which, places.index_select(0, which)


def from_dense(input: Tensor, sparse_dim: int) -> Sparse:
    """The slices below the first `sparse_dim` dimensions that are not all zero."""
    sizes = input.shape[:sparse_dim]
    is_used = (input.detach() != 0).reshape(*sizes, math.prod(input.shape[sparse_dim:])).any(-1)
    pattern = Pattern(is_used.nonzero().t().contiguous(), sizes, coalesced=True)
    return Sparse(pattern, entries_at(pattern, input))
