"""Loops over strided arrays, from which every device plans its kernels."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from minitorch_backends.backend.arguments import Shape


class Axis(NamedTuple):
    """An axis of a loop over several operands, with the stride of each."""

    size: int
    strides: Shape


def broadcast_strides(own: Shape, strides: Shape, shape: Shape) -> Shape:
    """The strides of an array of shape `own` when it is broadcast to `shape`."""
    moving = tuple(stride if size != 1 else 0 for size, stride in zip(own, strides, strict=True))
    return (0,) * (len(shape) - len(own)) + moving


def axes_of(shape: Shape, strides: Sequence[Shape]) -> list[Axis]:
    """The axes of a loop over `shape`, given the strides of each operand over it."""
    return [Axis(size, each) for size, each in zip(shape, zip(*strides, strict=True), strict=True)]


def merge(axes: Iterable[Axis]) -> list[Axis]:
    """The same loop with as few axes as the strides allow, which may be none."""
    merged: list[Axis] = []
    for size, strides in axes:
        if size == 1:
            continue
        if merged and merged[-1].strides == tuple(stride * size for stride in strides):
            size *= merged.pop().size
        merged.append(Axis(size, strides))
    return merged
