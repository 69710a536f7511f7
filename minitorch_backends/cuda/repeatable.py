"""Scatters that give the same bits on every run. Threads race only at repeated indices, so those are settled first.

Sorting brings equal indices together, and each element then looks 1, 2, 4 and more places ahead within its run.
"""

from collections.abc import Iterator
from typing import Any, TypeVar

from minitorch_backends.backend import Backend
from minitorch_backends.backend.compose import cast
from minitorch_backends.backend.dtypes import FLOAT32, HALVES

A = TypeVar("A", bound=Any)


def _positions(b: Backend[A], index: A, axis: int) -> A:
    line = tuple(size if at == axis else 1 for at, size in enumerate(index.shape))
    return b.broadcast_to(b.reshape(b.arange(index.shape[axis]), line), index.shape)


def _ahead(b: Backend[A], index: A, axis: int) -> Iterator[tuple[A, A]]:
    """For each distance, the position that far ahead, and whether it is in the same run of a sorted `index`."""
    here, count = _positions(b, index, axis), index.shape[axis]
    for power in range((count - 1).bit_length()):
        there = b.minimum(b.add(here, 1 << power), count - 1)
        yield there, b.bitwise_and(b.lt(here, count - (1 << power)), b.eq(index, b.gather(index, axis, there)))


def _sorted(b: Backend[A], axis: int, index: A, source: A) -> tuple[A, A]:
    order = b.argsort(index, axis)
    return b.gather(index, axis, order), b.gather(source, axis, order)


def last_wins(b: Backend[A], axis: int, index: A, source: A) -> tuple[A, A]:
    """An index and a source in which every write to one place has the value of the last."""
    index, source = _sorted(b, axis, index, source)
    for there, same in _ahead(b, index, axis):
        source = b.where(same, b.gather(source, axis, there), source)
    return index, source


def summed(b: Backend[A], axis: int, index: A, source: A) -> tuple[A, A]:
    """An index and a float source in which the first term for one place is their sum, and the others are zero."""
    index, source = _sorted(b, axis, index, source)
    total = cast(b, source, FLOAT32) if source.dtype in HALVES else source
    for there, same in _ahead(b, index, axis):
        total = b.where(same, b.add(total, b.gather(total, axis, there)), total)
    here = _positions(b, index, axis)
    repeats = b.bitwise_and(b.lt(0, here), b.eq(index, b.gather(index, axis, b.maximum(b.sub(here, 1), 0))))
    return index, cast(b, b.where(repeats, -0.0, total), source.dtype)
