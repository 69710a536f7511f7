"""Small steps that default bodies and gradient rules share."""

from collections.abc import Sequence

from minitorch_backends.backend.arguments import A, Axes, Index, Shape
from minitorch_backends.backend.dtypes import FLOAT32, HALVES, DType
from minitorch_backends.backend.primitives import Primitives


def cast(b: Primitives[A], x: A, dtype: DType) -> A:
    """`x` in `dtype`, with no work if it already is."""
    return x if x.dtype == dtype else b.astype(x, dtype)


def widen(b: Primitives[A], x: A) -> A:
    """Half types as float32, so that a chain of ops rounds once."""
    return b.astype(x, FLOAT32) if x.dtype in HALVES else x


def whole(shape: Shape) -> Index:
    """The index that keeps all of `shape`."""
    return tuple(slice(0, size, 1) for size in shape)


def span(shape: Shape, axis: int, start: int, stop: int) -> Index:
    """The index of `start:stop` along one axis."""
    return (*whole(shape[:axis]), slice(start, stop, 1))


def narrow(b: Primitives[A], x: A, axis: int, start: int, stop: int) -> A:
    """`start:stop` of `x` along one axis."""
    return b.getitem(x, span(x.shape, axis, start, stop))


def transpose(b: Primitives[A], x: A) -> A:
    """Swap the last two axes."""
    rank = len(x.shape)
    return b.permute(x, (*range(rank - 2), rank - 1, rank - 2))


def inverse(axes: Axes) -> Axes:
    """The permutation that undoes `axes`."""
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def stack(b: Primitives[A], arrays: Sequence[A], axis: int) -> A:
    """Join arrays along a new axis."""
    return b.concat([b.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in arrays], axis)


def kept(shape: Shape, axes: Axes) -> Shape:
    """`shape` after a reduction that keeps its axes."""
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def along(b: Primitives[A], vector: A, axis: int, rank: int) -> A:
    """A 1-D array laid along one axis of `rank`, ready to broadcast."""
    return b.reshape(vector, tuple(vector.shape[0] if i == axis else 1 for i in range(rank)))


def sum_to(b: Primitives[A], x: A, shape: Shape) -> A:
    """Undo a broadcast from `shape` by summing."""
    have = x.shape
    if have == shape:
        return x
    extra = len(have) - len(shape)
    axes = tuple(axis for axis, size in enumerate(have) if axis < extra or size != shape[axis - extra])
    total = b.sum(x, axes, not extra)
    return total if total.shape == shape else b.reshape(total, shape)
