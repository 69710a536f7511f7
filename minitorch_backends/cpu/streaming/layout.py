"""How arrays lie in memory. Kernels walk memory in its own order, and give results the layout of their inputs."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from minitorch_backends.backend.arguments import Axes, Shape, row_major_strides
from minitorch_backends.backend.compose import inverse
from minitorch_backends.backend.dtypes import FLOAT32, DType
from minitorch_backends.backend.loops import Axis, axes_of, merge
from minitorch_backends.cpu import buffers
from minitorch_backends.cpu.numpy_backend import HostArray

# Geometry is worked out once for each combination of shapes and strides. This bounds how many are remembered.
remembered = functools.lru_cache(maxsize=2048)


@remembered
def memory_order(shape: Shape, strides: Shape) -> Axes:
    """The axes from the slowest to the fastest in memory. An axis that does not move keeps its place."""
    moving = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis]]
    by_stride = iter(sorted(moving, key=lambda axis: -abs(strides[axis])))
    return tuple(next(by_stride) if axis in moving else axis for axis in range(len(shape)))


def dense_strides(shape: Shape, order: Axes) -> Shape:
    """The strides, in elements, of a dense array whose axes lie in `order`."""
    strides = row_major_strides([shape[axis] for axis in order])
    return tuple(strides[place] for place in inverse(order))


def merged_axes(shape: Shape, order: Axes, strides: Sequence[Shape]) -> list[Axis]:
    """The shortest nest of loops that walks `shape` in `order`, given the strides of each array."""
    axes = axes_of(shape, strides)
    return merge(axes[axis] for axis in order)


class Arrangement(NamedTuple):
    """A dense array of shape `stored`, seen through the permutation `axes`, if there is one."""

    stored: Shape
    axes: Axes | None

    def empty(self, dtype: DType = FLOAT32) -> HostArray:
        """An uninitialised array with this arrangement."""
        array = buffers.empty(self.stored, dtype)
        return array if self.axes is None else array.transpose(self.axes)


@remembered
def arrangement(shape: Shape, order: Axes) -> Arrangement:
    """How to store `shape` with its axes in `order`."""
    moving = [axis for axis in order if shape[axis] > 1]
    if moving == sorted(moving):
        return Arrangement(shape, None)
    return Arrangement(tuple(shape[axis] for axis in order), inverse(order))


def channels_last(rank: int) -> Axes:
    """The memory order in which the channels of `[N, C, ...]` are adjacent."""
    return (0, *range(2, rank), 1)
