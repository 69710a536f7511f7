"""Runs programs of elementwise ops on arrays that broadcast together. An eager op is a program of one step."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from minitorch_backends.backend import Axes, DType, Program, Shape
from minitorch_backends.backend.arguments import row_major_strides
from minitorch_backends.backend.compose import inverse, kept
from minitorch_backends.backend.dtypes import FLOAT32
from minitorch_backends.backend.loops import Axis, broadcast_strides
from minitorch_backends.backend.programs import Input, Step
from minitorch_backends.cpu import buffers
from minitorch_backends.cpu.jit import Kernel
from minitorch_backends.cpu.numpy_backend import HostArray, NumpyBackend
from minitorch_backends.cpu.streaming import formulas
from minitorch_backends.cpu.streaming.layout import (
    Arrangement,
    arrangement,
    dense_strides,
    memory_order,
    merged_axes,
    remembered,
)
from minitorch_backends.cpu.streaming.tiles import TILE_COLUMNS, Ending, kernel_for, walk
from minitorch_backends.cpu.threads import chunks_for

# Below this many elements, one call to NumPy is quicker than allocating from the pool and launching.
LARGE = 32768

_SMALL = 4096
# Few enough terms for a sum in float32.
_SUMMED_ROWS = 32
_UNSIGNED = {1: np.dtype(np.uint8), 2: np.dtype(np.uint16)}


@dataclass(frozen=True, slots=True)
class _Plan:
    kernel: Kernel
    walk: HostArray
    size: int
    layout: Arrangement
    """Of new outputs, or of the partial sums."""


class _Unaligned(Exception):
    """A stride is not a whole number of elements, as in a field of packed records."""


def _geometry(inputs: Sequence[Any]) -> list[Shape]:
    """The shape and the strides of each input, by which plans are remembered."""
    return [part for x in inputs for part in ((x.shape, x.strides) if type(x) is np.ndarray else ((), ()))]


def _aligned(inputs: Sequence[Any]) -> list[Any]:
    return [x.copy("K") if type(x) is np.ndarray and not x.flags.aligned else x for x in inputs]


def _in_elements(own: Shape, strides: Shape, dtype: DType, shape: Shape) -> Shape:
    strides = broadcast_strides(own, strides, shape)
    if any(stride % dtype.itemsize for stride in strides) and 0 not in shape:
        raise _Unaligned
    return tuple(stride // dtype.itemsize for stride in strides)


def _rows_and_columns(shape: Shape, order: Axes, strides: Sequence[Shape]) -> list[Axis]:
    """At least two axes."""
    axes = merged_axes(shape, order, strides)
    return [Axis(1, (1,) + (0,) * (len(strides) - 1))] * (2 - len(axes)) + axes


class Map:
    """A program's kernels. New outputs are laid out like the first input that is least broadcast."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._dtypes = [program.steps[step].dtype for step in program.outputs]
        passed = [*self._dtypes, *(FLOAT32 if x.is_scalar else x.dtype for x in program.inputs)]
        self._views = [(place, _UNSIGNED[dtype.itemsize]) for place, dtype in enumerate(passed) if dtype != FLOAT32]
        self._steps = len(program.steps)
        self._plan = remembered(self._plan_stores)
        self._sum_plan = remembered(self._plan_sums)

    def _strides(self, shape: Shape, geometry: Sequence[Shape]) -> tuple[list[Shape], Axes]:
        """Of each input over `shape`, and the order in which to walk them."""
        inputs = zip(geometry[::2], geometry[1::2], self._program.inputs, strict=True)
        strides = [_in_elements(own, steps, kind.dtype, shape) for own, steps, kind in inputs]
        return strides, memory_order(shape, min(strides, key=lambda steps: steps.count(0)))

    def _plan_stores(self, destination: tuple[Shape, Shape] | None, *geometry: Shape) -> _Plan:
        shape = np.broadcast_shapes(*geometry[::2]) if destination is None else destination[0]
        strides, order = self._strides(shape, geometry)
        if destination is None:
            out = dense_strides(shape, order)
        else:
            out = _in_elements(*destination, self._dtypes[0], shape)
            order = memory_order(shape, out)
        *outer, rows, columns = _rows_and_columns(shape, order, [out, *strides])
        kernel = kernel_for(self._program, "store" if columns.strides[0] == 1 else "scatter")
        table = walk(outer, rows, columns, max(TILE_COLUMNS // (columns.size or 1), 1))
        return _Plan(kernel, table, math.prod(shape), arrangement(shape, order))

    def _plan_sums(self, shape: Shape, summed: Axes, *geometry: Shape) -> tuple[_Plan, Axes, Axes]:
        """A plan that leaves a sum for each row or each column of a tile, their axes still to add up, and the order."""
        strides, order = self._strides(shape, geometry)
        totals = kept(shape, summed)
        out = broadcast_strides(totals, dense_strides(totals, order), shape)
        *outer, columns = _rows_and_columns(shape, order, [out, *strides])
        ending: Ending = "sum_columns" if columns.strides[0] else "sum_rows"
        if ending == "sum_columns":
            rows = outer.pop(max(number for number, axis in enumerate(outer) if not axis.strides[0]))
            tile_rows, sums = _SUMMED_ROWS, (-(-rows.size // _SUMMED_ROWS), columns.size)
            within, between = (0, 1), (columns.size, TILE_COLUMNS)
        else:
            rows = outer.pop()
            tile_rows, sums = max(TILE_COLUMNS // columns.size, 1), (rows.size, -(-columns.size // TILE_COLUMNS))
            within, between = (sums[1], 0), (sums[1] * tile_rows, 1)
        axes, stored = (*outer, rows, columns), (*(axis.size for axis in outer), *sums)
        steps = (*row_major_strides(stored)[:-2], *within)
        *outer, rows, columns = (Axis(a.size, (step, *a.strides[1:])) for a, step in zip(axes, steps, strict=True))
        table = walk(outer, rows, columns, tile_rows, between)
        plan = _Plan(kernel_for(self._program, ending), table, math.prod(shape), Arrangement(stored, None))
        return plan, tuple(number for number, axis in enumerate(axes) if not axis.strides[0]), order

    def _as_passed(self, arrays: Sequence[Any]) -> tuple[Any, ...]:
        passed = list(arrays)
        for place, dtype in self._views:
            passed[place] = passed[place].view(dtype)
        return tuple(passed)

    def _launch(self, plan: _Plan, *arrays: Any) -> None:
        passed = self._as_passed(arrays) if self._views else arrays
        plan.kernel.launch(chunks_for(plan.size * self._steps), plan.walk, passed)

    def __call__(self, x: HostArray, y: HostArray | None = None, z: HostArray | None = None) -> HostArray:
        """As `run`, for one output of a few arrays, without the calls that would double the time of a tiny op."""
        try:
            if y is None:
                plan = self._plan(None, x.shape, x.strides)
            elif z is None:
                plan = self._plan(None, x.shape, x.strides, y.shape, y.strides)
            else:
                plan = self._plan(None, x.shape, x.strides, y.shape, y.strides, z.shape, z.strides)
        except _Unaligned:
            return self(*_aligned((x, y, z)))
        if plan.size < _SMALL and plan.layout.axes is None:
            out, chunks = np.empty(plan.layout.stored, self._dtypes[0]), 1
        else:
            out, chunks = plan.layout.empty(self._dtypes[0]), chunks_for(plan.size)
        arrays = (out, x) if y is None else (out, x, y) if z is None else (out, x, y, z)
        plan.kernel.launch(chunks, plan.walk, self._as_passed(arrays) if self._views else arrays)
        return out

    def into(self, out: HostArray, x: HostArray) -> None:
        """As `run`, for one aligned array and a destination."""
        self._launch(self._plan((out.shape, out.strides), x.shape, x.strides), out, x)

    def run(self, inputs: Sequence[Any], out: HostArray | None = None) -> list[HostArray]:
        """The outputs. If there is one, it may go to `out`, which an input may show but not overlap otherwise."""
        destination = None if out is None else (out.shape, out.strides)
        try:
            plan = self._plan(destination, *_geometry(inputs))
        except _Unaligned:
            inputs = _aligned(inputs)
            plan = self._plan(destination, *_geometry(inputs))
        outputs = [*map(plan.layout.empty, self._dtypes)] if out is None else [out]
        self._launch(plan, *outputs, *inputs)
        return outputs

    def sum(self, backend: NumpyBackend, shape: Shape, inputs: Sequence[Any], axes: Axes) -> HostArray:
        """The sum of the only output, with `axes` kept."""
        inputs = _aligned(inputs)
        plan, unfinished, order = self._sum_plan(shape, axes, *_geometry(inputs))
        partial_sums, totals = buffers.empty(plan.layout.stored), kept(shape, axes)
        self._launch(plan, partial_sums, *inputs)
        result = backend.sum(partial_sums, unfinished, False)
        return result.reshape([totals[axis] for axis in order]).transpose(inverse(order))


map_of = functools.cache(Map)


@functools.cache
def single(op: str, dtypes: tuple[DType, ...] = (FLOAT32,), *options: Any) -> Map:
    """The program of one op on arrays of these dtypes, whose result is float32 unless it is a cast.

    It takes a backward op's arrays in reverse, so that the result is laid out like that of the forward pass.
    """
    operands = tuple(~number for number in range(len(dtypes)))[:: -1 if op.endswith("_backward") else 1]
    step = Step(op, operands, options, options[0] if op == "astype" else FLOAT32)
    return map_of(Program(tuple(map(Input, dtypes)), (step,), (0,)))


class CpuEngine:
    """Programs of float32 arithmetic and masks, and casts of the 16-bit floats."""

    def __init__(self, backend: NumpyBackend) -> None:
        self._backend = backend

    def result_dtype(self, op: str, dtype: DType, options: tuple[Any, ...], /) -> DType | None:
        return formulas.result_dtype("add" if op == "sum" else op, dtype, options)

    def memory_of(self, x: HostArray, /) -> object:
        return x.base if isinstance(x.base, np.ndarray) else x

    def run(self, program: Program, shape: Shape, inputs: Sequence[Any], /) -> Sequence[HostArray]:
        return map_of(program).run(inputs)

    def sum(self, program: Program, shape: Shape, inputs: Sequence[Any], axes: Axes, /) -> HostArray:
        return map_of(program).sum(self._backend, shape, inputs, axes)
