"""Sums, means and extremes of float32 and 16-bit float arrays."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from minitorch_backends.backend.arguments import Axes, Shape
from minitorch_backends.backend.compose import cast, inverse, kept
from minitorch_backends.backend.dtypes import FLOAT32, DType
from minitorch_backends.backend.loops import broadcast_strides
from minitorch_backends.cpu import buffers
from minitorch_backends.cpu.jit import F32, U16, Kernel, emitted, share
from minitorch_backends.cpu.jit.emit import Value
from minitorch_backends.cpu.jit.vectors import LANES, first_lanes, fold, load, select, splat, store
from minitorch_backends.cpu.numpy_backend import HostArray, NumpyBackend
from minitorch_backends.cpu.streaming.copies import in_order
from minitorch_backends.cpu.streaming.lanes import TO_FLOAT32, converts, nan_maximum, nan_minimum, wide
from minitorch_backends.cpu.streaming.layout import dense_strides, memory_order, merged_axes, remembered
from minitorch_backends.cpu.threads import chunks_for

Combine = Callable[[Value, Value], Value]

_SMALL = 2048
# A long axis is reduced in rounds, each of which shortens it by a fixed factor. The error then grows with the
# logarithm of the length, the threads always have work, and the result does not depend on how many there are.
_ROW_SEGMENT = 8192
_COLUMN_SEGMENT = 32
# Vectors added in float32 before their sum is carried into float64.
_RUN = 8 * LANES


@emitted
def _add(x: Value, y: Value) -> Value:
    return x + y


_NEUTRAL: dict[Combine, float] = {_add: 0.0, nan_maximum: -math.inf, nan_minimum: math.inf}


@functools.cache
def _kernels(combine: Combine, dtype: DType) -> tuple[Kernel, Kernel]:
    """The kernels that reduce the middle axis of `[outer, length, inner]` to one value for each segment."""
    neutral, to_float32 = _NEUTRAL[combine], TO_FLOAT32[dtype]

    @emitted
    def across(vector: Value) -> Value:
        return fold(vector, combine)

    def reduce_rows(chunk: int, chunks: int, out: F32, x: F32, outer: int, length: int, divisor: int) -> None:
        segments = (length + _ROW_SEGMENT - 1) // _ROW_SEGMENT
        first, last = share(outer * segments, chunk, chunks)
        row, start = x + first // segments * length, first % segments * _ROW_SEGMENT
        for task in range(first, last):
            stop = min(start + _ROW_SEGMENT, length)
            result = wide(splat(neutral))
            while start + _RUN <= stop:
                run = to_float32(load(row + start))
                for i in range(start + LANES, start + _RUN, LANES):
                    run = combine(run, to_float32(load(row + i)))
                result, start = combine(result, wide(run)), start + _RUN
            for i in range(start, stop, LANES):
                result = combine(
                    result, wide(select(first_lanes(stop - i), to_float32(load(row + i, stop - i)), neutral))
                )
            out[task] = across(result) / divisor
            row, start = (row + length, 0) if stop == length else (row, stop)

    def reduce_columns(
        chunk: int, chunks: int, out: F32, x: F32, outer: int, length: int, inner: int, divisor: int
    ) -> None:
        segments, vectors = (length + _COLUMN_SEGMENT - 1) // _COLUMN_SEGMENT, (inner + LANES - 1) // LANES
        done, last = share(outer * segments * vectors, chunk, chunks)
        while done < last:
            band, first = done // vectors, done % vectors
            start = band % segments * _COLUMN_SEGMENT
            rows, count = min(_COLUMN_SEGMENT, length - start), min(vectors - first, last - done)
            source = x + (band // segments * length + start) * inner
            for column in range(first * LANES, (first + count) * LANES, LANES):
                result = wide(splat(neutral))
                for row in range(rows):
                    result = combine(result, wide(to_float32(load(source + (row * inner + column), inner - column))))
                store(out + (band * inner + column), result if divisor == 1 else result / divisor, inner - column)
            done += count

    for function in (reduce_rows, reduce_columns):
        function.__annotations__["x"] = F32 if dtype == FLOAT32 else U16
    return Kernel(reduce_rows), Kernel(reduce_columns)


class _Plan(NamedTuple):
    order: Axes
    runs: list[tuple[int, int, int]]
    """`[outer, length, inner]` for each run of reduced axes that are adjacent in memory, from the fastest."""
    stored: Shape
    terms: int


@remembered
def _plan(shape: Shape, strides: Shape, axes: Axes) -> _Plan:
    order, result = memory_order(shape, strides), kept(shape, axes)
    result_strides = broadcast_strides(result, dense_strides(result, order), shape)
    runs, outer, inner = [], math.prod(shape), 1
    for length, (stride,) in reversed(merged_axes(shape, order, [result_strides])):
        outer //= length
        if stride:
            inner *= length
        else:
            runs.append((outer, length, inner))
    return _Plan(order, runs, tuple(result[axis] for axis in order), math.prod(shape[axis] for axis in axes))


def _reduce(combine: Combine, x: HostArray, axes: Axes, keepdim: bool, average: bool) -> HostArray | None:
    """The float32 result, or None if NumPy should compute it."""
    if x.size < _SMALL or not converts(x.dtype):
        return None
    order, runs, stored, count = _plan(x.shape, x.strides, axes)
    if not runs or any(size > 1 and not stride for size, stride in zip(x.shape, x.strides, strict=True)):
        return None
    values = in_order(x, order)
    for number, (outer, length, inner) in enumerate(runs, 1):
        while length > 1:
            rows, columns = _kernels(combine, values.dtype)
            source = values if values.dtype == FLOAT32 else values.view(np.uint16)
            segments = -(-length // (_ROW_SEGMENT if inner == 1 else _COLUMN_SEGMENT))
            divisor = count if average and segments == 1 and number == len(runs) else 1
            values = buffers.empty((outer, segments, inner))
            if inner == 1:
                rows(chunks_for(source.size), values, source, outer, length, divisor)
            else:
                columns(chunks_for(source.size), values, source, outer, length, inner, divisor)
            length = segments
    result = values.reshape(stored).transpose(inverse(order))
    return result if keepdim else result.squeeze(axes)


class ReductionKernels(NumpyBackend):
    """16-bit floats are read directly, with no float32 copy."""

    def sum(self, x: HostArray, axes: Axes, keepdim: bool, /) -> HostArray:
        out = _reduce(_add, x, axes, keepdim, False)
        return super().sum(x, axes, keepdim) if out is None else cast(self, out, x.dtype)

    def mean(self, x: HostArray, axes: Axes, keepdim: bool, /) -> HostArray:
        out = _reduce(_add, x, axes, keepdim, True)
        return super().mean(x, axes, keepdim) if out is None else cast(self, out, x.dtype)

    def amax(self, x: HostArray, axes: Axes, keepdim: bool, /) -> HostArray:
        out = _reduce(nan_maximum, x, axes, keepdim, False)
        return super().amax(x, axes, keepdim) if out is None else cast(self, out, x.dtype)

    def amin(self, x: HostArray, axes: Axes, keepdim: bool, /) -> HostArray:
        out = _reduce(nan_minimum, x, axes, keepdim, False)
        return super().amin(x, axes, keepdim) if out is None else cast(self, out, x.dtype)
