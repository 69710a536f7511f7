"""Programs as vectorised, multi-threaded CPU kernels."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from minitorch_backends.backend import Axes, DType, Shape
from minitorch_backends.backend.arguments import row_major_strides
from minitorch_backends.backend.compose import inverse, kept
from minitorch_backends.backend.dtypes import BOOL, FLOAT32, INT64
from minitorch_backends.backend.programs import Program
from minitorch_backends.cpu import buffers, memory
from minitorch_backends.cpu.jit import F32, I64, U8, Kernel, emitted, maths, share
from minitorch_backends.cpu.jit.emit import FLOAT, Value, Variable, call, convert, loop, suffix
from minitorch_backends.cpu.jit.vectors import LANES, first_lanes, fma, load, minimum, select, splat, sqrt, store, total
from minitorch_backends.cpu.numpy_backend import HostArray, NumpyBackend
from minitorch_backends.cpu.streaming.elementwise import gelu_gradient, silu_gradient, tanh_gate, tanh_gelu_gradient
from minitorch_backends.cpu.streaming.lanes import nan_maximum, nan_minimum, wide, wide_zeros
from minitorch_backends.cpu.streaming.layout import arrangement, memory_order, remembered
from minitorch_backends.cpu.streaming.mapping import load_strided
from minitorch_backends.cpu.threads import chunks_for

Ending: TypeAlias = Literal["store", "sum_rows", "sum_columns"]

# Work is cut into tiles of a fixed size, so that sums do not depend on the number of threads. A tile's running column
# sums stay in the first-level cache, and have few enough terms for float32.
_TILE_COLUMNS = 2048
_SUMMED_ROWS = 32


def _intrinsic(name: str) -> Callable[[Value], Value]:
    return lambda x: call(f"llvm.{name}.{suffix(x.type)}", x.type, [x.ir])


def _logical(function: Callable[[Any, Any], Value]) -> Callable[[Value, Value], Value]:
    return lambda x, y: function(x != 0.0, y != 0.0)


# Bools travel between steps as 0.0 and 1.0, which LLVM turns back into masks.
_FORMULAS: dict[str, Callable[..., Value]] = {
    **{name: getattr(operator, name) for name in ("neg", "abs", "add", "sub", "mul", "eq", "ne", "lt", "le")},
    **{name: getattr(maths, name) for name in ("exp", "log", "tanh", "erf", "sigmoid")},
    **{name: _intrinsic(name) for name in ("floor", "ceil", "trunc")},
    "round": _intrinsic("rint"),
    "div": operator.truediv,
    "sqrt": sqrt,
    "rsqrt": lambda x: 1.0 / sqrt(x),
    "sign": lambda x: (x > 0.0).to(FLOAT) - (x < 0.0).to(FLOAT),
    "maximum": nan_maximum,
    "minimum": nan_minimum,
    "bitwise_and": _logical(operator.and_),
    "bitwise_or": _logical(operator.or_),
    "bitwise_xor": _logical(operator.xor),
    "where": lambda condition, x, y: select(condition != 0.0, x, y),
    "relu": lambda x: select(x <= 0.0, 0.0, x),
    "relu_backward": lambda grad, out: select(out <= 0.0, 0.0, grad),
    "sigmoid_backward": lambda grad, out: grad * (out * (1.0 - out)),
    # Spelled out, since LLVM would not merge a square that another step shares.
    "tanh_backward": lambda grad, out: grad * fma(-out, out, 1.0),
    "silu": lambda x: x * maths.sigmoid(x),
    "silu_backward": lambda grad, x: silu_gradient(x, grad),
    "gelu": lambda x: x * maths.normal_cdf_and_density(x)[0],
    "gelu_backward": lambda grad, x: gelu_gradient(x, grad),
    "tanh_gelu": lambda x: x * tanh_gate(x),
    "tanh_gelu_backward": lambda grad, x: tanh_gelu_gradient(x, grad),
}
# Without this LLVM would merge one step's multiply into another's add, in some kernels and not in others. A value that
# is computed twice would then differ from itself, and `y == y.max()` could be false everywhere.
_round_here = _intrinsic("arithmetic.fence")


def _compute(program: Program, inputs: Sequence[Value]) -> list[Value]:
    results: list[Value] = []
    for formula, operands, dtype in program.steps:
        result = _FORMULAS[formula](*(inputs[~n] if n < 0 else results[n] for n in operands)).to(FLOAT)
        results.append(result if dtype == BOOL else _round_here(result))
    return results


class Tiling(NamedTuple):
    """How the two innermost axes are cut into tiles."""

    rows: int
    columns: int
    tile_rows: int
    tiles: int
    rank: int
    """How many axes the grid of tiles has."""


def _corner(tile: Value, rank: Value, grid: Value, count: int) -> list[Value]:
    """Where a tile starts. For each axis from the fastest, `grid` has the size and then `count` strides."""
    rest, offsets = Variable(tile), [Variable(convert(0, tile.type)) for _ in range(count)]
    with loop(rank) as axis:
        entry = grid + axis * (count + 1)
        quotient = rest.get() / entry[0]
        index = rest.get() - quotient * entry[0]
        rest.set(quotient)
        for number, offset in enumerate(offsets, 1):
            offset.set(offset.get() + index * entry[number])
    return [offset.get() for offset in offsets]


def _record(name: str, kinds: Sequence[type]) -> Any:
    return NamedTuple(name, [(f"field{number}", kind) for number, kind in enumerate(kinds)])


def _pointer(dtype: DType) -> type:
    return U8 if dtype == BOOL else F32


@functools.cache
def _kernel(program: Program, ending: Ending) -> Kernel:
    @emitted
    def run_tile(tile: Any, tiling: Any, grid: Any, strides: Any, outputs: Any, inputs: Any) -> None:
        first_row, first_column, out_start, *starts = _corner(tile, tiling.rank, grid, len(inputs) + 3)
        columns = minimum(tiling.columns - first_column, _TILE_COLUMNS)
        out_step, *row_steps = (strides[2 * n] for n in range(len(inputs) + 1))
        column_steps = [strides[2 * n + 3] for n in range(len(inputs))]
        with loop(minimum(tiling.rows - first_row, tiling.tile_rows)) as row:
            outs, row_total = [out + (out_start + row * out_step) for out in outputs], Variable(wide_zeros())
            with loop((columns + (LANES - 1)) / LANES) as vector:
                done = vector * LANES
                left, values = columns - done, []
                for x, start, row_step, step in zip(inputs, starts, row_steps, column_steps, strict=True):
                    lanes = (
                        x if x.pointee is None else load_strided(x + (start + row * row_step + done * step), step, left)
                    )
                    values.append(splat(lanes))
                results = _compute(program, values)
                for out, step in zip(outs, program.stored, strict=False):
                    store(out + done, results[step], left)
                if ending == "sum_rows":
                    row_total.set(row_total.get() + wide(select(first_lanes(left), results[-1], 0.0)))
                elif ending == "sum_columns":
                    store(outs[0] + done, select(row > 0, load(outs[0] + done, left), 0.0) + results[-1], left)
            if ending == "sum_rows":
                outs[0][0] = total(row_total.get())

    def fused(chunk: int, chunks: int, tiling: Tiling, grid: I64, strides: I64, outputs: Any, inputs: Any) -> None:
        first, last = share(tiling.tiles, chunk, chunks)
        for tile in range(first, last):
            run_tile(tile, tiling, grid, strides, outputs, inputs)

    fused.__annotations__.update(
        outputs=_record("Outputs", [_pointer(program.steps[step].dtype) for step in program.stored] or [F32]),
        inputs=_record("Inputs", [float if x.is_scalar else _pointer(x.dtype) for x in program.inputs]),
    )
    return Kernel(fused)


class _Axis(NamedTuple):
    size: int
    summed: bool
    strides: Shape
    """Of each input, in elements."""


class _Walk(NamedTuple):
    ending: Ending
    arguments: tuple[Tiling, HostArray, HostArray]
    order: Axes
    out_shape: Shape
    """Of the results or the partial sums, with axes merged."""
    unfinished: Axes
    """The axes of the partial sums that remain to be added up."""


def _merged_axes(shape: Shape, order: Axes, summed: Axes, strides: Sequence[Shape]) -> list[_Axis]:
    """At least two axes, in `order`, joined wherever every input steps through them evenly."""
    merged: list[_Axis] = []
    for axis in (axis for axis in order if shape[axis] != 1):
        size, own = shape[axis], tuple(each[axis] for each in strides)
        if merged and merged[-1][1:] == (axis in summed, tuple(stride * size for stride in own)):
            size *= merged.pop().size
        merged.append(_Axis(size, axis in summed, own))
    return [_Axis(1, False, (0,) * len(strides))] * (2 - len(merged)) + merged


@remembered
def _walk(shape: Shape, summed: Axes, inputs: tuple[tuple[Shape, Shape, int], ...]) -> _Walk:
    strides = [
        (0,) * (len(shape) - len(own)) + tuple(s // itemsize * (n > 1) for n, s in zip(own, steps, strict=True))
        for own, steps, itemsize in inputs
    ]
    order = memory_order(shape, min(strides, key=lambda steps: steps.count(0)))
    *outer, columns = _merged_axes(shape, order, summed, strides)
    ending: Ending = "sum_rows" if columns.summed else "sum_columns" if summed else "store"
    # To sum columns, the rows must be an axis that is summed.
    rows = outer.pop(max(n for n, axis in enumerate(outer) if axis.summed or ending != "sum_columns"))
    tile_rows = _SUMMED_ROWS if ending == "sum_columns" else max(_TILE_COLUMNS // columns.size, 1)
    bands, segments = -(-rows.size // tile_rows), -(-columns.size // _TILE_COLUMNS)

    # A sum leaves one value for each row or each column of a tile.
    out_rows, out_row_step = (bands, 0) if ending == "sum_columns" else (rows.size, 1)
    out_columns, out_segment = (segments, 1) if ending == "sum_rows" else (columns.size, _TILE_COLUMNS)
    out_shape = (*(axis.size for axis in outer), out_rows, out_columns)
    out_band = out_columns * (out_row_step * tile_rows or 1)
    grid = [
        *(
            (axis.size, 0, 0, out, *axis.strides)
            for axis, out in zip(outer, row_major_strides(out_shape), strict=False)
        ),
        (bands, tile_rows, 0, out_band, *(stride * tile_rows for stride in rows.strides)),
        (segments, 0, _TILE_COLUMNS, out_segment, *(stride * _TILE_COLUMNS for stride in columns.strides)),
    ]
    within = [out_row_step * out_columns, 1, *itertools.chain(*zip(rows.strides, columns.strides, strict=True))]
    tiling = Tiling(rows.size, columns.size, tile_rows, math.prod(entry[0] for entry in grid), len(grid))
    unfinished = tuple(number for number, axis in enumerate((*outer, rows, columns)) if axis.summed)
    return _Walk(ending, (tiling, np.array(grid[::-1], INT64), np.array(within, INT64)), order, out_shape, unfinished)


def _geometry(inputs: Sequence[Any]) -> tuple[tuple[Shape, Shape, int], ...]:
    return tuple([((), (), 1) if isinstance(x, int | float) else (x.shape, x.strides, x.itemsize) for x in inputs])


def _launch(program: Program, shape: Shape, walk: _Walk, outputs: Sequence[Any], inputs: Sequence[Any]) -> None:
    def as_passed(values: Sequence[Any]) -> tuple[Any, ...]:
        return tuple([x.view(np.uint8) if isinstance(x, np.ndarray) and x.dtype == BOOL else x for x in values])

    chunks = chunks_for(math.prod(shape) * len(program.steps))
    _kernel(program, walk.ending)(chunks, *walk.arguments, as_passed(outputs), as_passed(inputs))


class CpuEngine:
    """Results keep the memory layout of the first input that is not broadcast."""

    floats: Collection[DType] = frozenset({FLOAT32})
    formulas: Collection[str] = frozenset(_FORMULAS)

    def __init__(self, backend: NumpyBackend) -> None:
        self._backend = backend

    def memory_of(self, x: HostArray) -> object:
        return x.base if isinstance(x.base, np.ndarray) else x

    def may_wait(self, x: HostArray) -> bool:
        return x.flags.aligned and not memory.is_borrowed(x)

    def run(self, program: Program, shape: Shape, inputs: Sequence[Any]) -> Sequence[HostArray]:
        walk = _walk(shape, (), _geometry(inputs))
        outputs = [arrangement(shape, walk.order).empty(program.steps[step].dtype) for step in program.stored]
        _launch(program, shape, walk, outputs, inputs)
        return outputs

    def sum(self, program: Program, shape: Shape, inputs: Sequence[Any], axes: Axes) -> HostArray:
        walk = _walk(shape, axes, _geometry(inputs))
        partial_sums = buffers.empty(walk.out_shape)
        _launch(program, shape, walk, [partial_sums], inputs)
        result, result_shape = self._backend.sum(partial_sums, walk.unfinished, False), kept(shape, axes)
        return result.reshape([result_shape[axis] for axis in walk.order]).transpose(inverse(walk.order))
