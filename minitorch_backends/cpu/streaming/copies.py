"""Ops that only move float32 elements: copies, changes of layout, fills, joins and writes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from minitorch_backends.backend.arguments import Axes, Index, Shape
from minitorch_backends.backend.compose import span
from minitorch_backends.backend.dtypes import FLOAT32, DType, Scalar
from minitorch_backends.backend.loops import Axis
from minitorch_backends.cpu import buffers
from minitorch_backends.cpu.jit import F32, emitted, kernel, share
from minitorch_backends.cpu.jit.vectors import LANES, load, select, store, transposed
from minitorch_backends.cpu.numpy_backend import HostArray, NumpyBackend, silent
from minitorch_backends.cpu.streaming.layout import arrangement, memory_order, merged_axes, remembered
from minitorch_backends.cpu.streaming.mapping import LARGE, single
from minitorch_backends.cpu.threads import chunks_for

_COPY = single("astype", (FLOAT32,), FLOAT32)


class _Steps(NamedTuple):
    """One number for each axis of a transposition: its sizes, or an array's strides in elements."""

    volume: int
    plane: int
    row: int
    column: int


class _Walk(NamedTuple):
    shape: _Steps
    out: _Steps
    source: _Steps


@emitted
def _transpose_tile(out: Any, out_stride: Any, source: Any, source_stride: Any, rows: Any, columns: Any) -> None:
    """Write a tile of up to `LANES` rows and columns, whose columns are adjacent runs of `source`."""
    vectors = transposed([load(source + select(columns > i, source_stride * i, 0), rows) for i in range(LANES)])
    # Rows past the end land on row 0, which is written last.
    for line in reversed(range(LANES)):
        store(out + select(rows > line, out_stride * line, 0), vectors[line], columns)


@kernel
def _transpose(chunk: int, chunks: int, walk: _Walk, out: F32, source: F32) -> None:
    """Copy where the source is adjacent along rows, in square tiles that use each cache line once."""
    volumes, planes, rows, columns = walk.shape
    bands = (rows + LANES - 1) // LANES
    start, stop = share(volumes * planes * bands, chunk, chunks)
    for task in range(start, stop):
        volume, plane, row = task // (planes * bands), task // bands % planes, task % bands * LANES
        out_band = out + (volume * walk.out.volume + plane * walk.out.plane + row * walk.out.row)
        source_band = source + (volume * walk.source.volume + plane * walk.source.plane + row)
        for column in range(0, columns, LANES):
            tile = source_band + column * walk.source.column
            _transpose_tile(out_band + column, walk.out.row, tile, walk.source.column, rows - row, columns - column)


@remembered
def _plan(shape: Shape, out_strides: Shape, source_strides: Shape) -> tuple[_Walk | None, bool]:
    """The walk of a copy that is a transposition, and whether the copy is one for a kernel at all."""
    if any(stride % 4 for stride in out_strides + source_strides):
        return None, False
    strides = [tuple(stride // 4 for stride in each) for each in (out_strides, source_strides)]
    *outer, columns = merged_axes(shape, memory_order(shape, out_strides), strides)
    adjacent = [axis for axis in outer if axis.strides[1] == 1]
    if columns.strides[0] != 1 or len(outer) > 3:
        return None, False
    if columns.strides[1] in (0, 1) or not adjacent:
        return None, True
    outer.remove(adjacent[0])
    axes = [*[Axis(1, (0, 0))] * (2 - len(outer)), *outer, adjacent[0], columns]
    return _Walk(*(_Steps(*field) for field in zip(*((size, *steps) for size, steps in axes), strict=True))), True


def assign(out: HostArray, source: HostArray) -> None:
    """`out[...] = source`, for arrays of one shape and dtype."""
    if out.size >= LARGE // 4 and out.dtype == FLOAT32 and not np.may_share_memory(out, source):
        transposition, for_a_kernel = _plan(out.shape, out.strides, source.strides)
        if transposition:
            return _transpose(chunks_for(out.size), transposition, out, source)
        if for_a_kernel and out.size >= LARGE:
            return _COPY.into(out, source)
    out[...] = source


def copied(x: HostArray) -> HostArray:
    """A row-major copy."""
    if x.size < LARGE // 4:
        return x.copy()
    out = buffers.empty(x.shape, x.dtype)
    assign(out, x)
    return out


def contiguous(x: HostArray) -> HostArray:
    """`x`, copied unless it is row-major."""
    return x if x.flags.c_contiguous else copied(x)


def in_order(x: HostArray, order: Axes) -> HostArray:
    """`x` with its axes permuted to `order`, copied unless that makes it row-major."""
    return contiguous(x.transpose(order))


class CopyKernels(NumpyBackend):
    """Large results come from the buffer pool, and large float32 ones are written by all threads."""

    def full(self, shape: Shape, value: Scalar, dtype: DType, /) -> HostArray:
        out = buffers.empty(shape, dtype)
        if out.size >= LARGE and dtype == FLOAT32:
            assign(out, np.broadcast_to(super().full((), value, dtype), shape))
        else:
            silent().run(np.copyto, out, value, "unsafe")
        return out

    def copy(self, x: HostArray, /) -> HostArray:
        return copied(x)

    def reshape(self, x: HostArray, shape: Shape, /) -> HostArray:
        if x.size < LARGE:
            return x.reshape(shape)
        try:
            return x.reshape(shape, copy=False)
        except ValueError:
            return copied(x).reshape(shape)

    def setitem(self, x: HostArray, index: Index, source: HostArray, overwrite: bool, /) -> HostArray:
        out = x if overwrite else copied(x)
        assign(out[(*index, ...)], source)
        return out

    def concat(self, arrays: Sequence[HostArray], axis: int, /) -> HostArray:
        largest = max(arrays, key=lambda array: array.size)
        if largest.size < LARGE:
            return np.concatenate(arrays, axis)
        shape = (*largest.shape[:axis], sum(array.shape[axis] for array in arrays), *largest.shape[axis + 1 :])
        out = arrangement(shape, memory_order(largest.shape, largest.strides)).empty(largest.dtype)
        start = 0
        for array in arrays:
            assign(out[span(shape, axis, start, start + array.shape[axis])], array)
            start += array.shape[axis]
        return out

    def flip(self, x: HostArray, axes: Axes, /) -> HostArray:
        return copied(np.flip(x, axes))
