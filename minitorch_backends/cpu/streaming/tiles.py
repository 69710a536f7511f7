"""The one elementwise kernel: a program over strided arrays of any rank, tile by tile, stored or summed."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir

from minitorch_backends.backend import DType, Program
from minitorch_backends.backend.dtypes import BOOL, FLOAT32
from minitorch_backends.backend.loops import Axis
from minitorch_backends.cpu.jit import F32, I64, U8, U16, Kernel, emitted
from minitorch_backends.cpu.jit.emit import INT32, INT64, VOID, Value, Variable, builder, call, convert, loop, suffix
from minitorch_backends.cpu.jit.vectors import (
    LANES,
    first_lanes,
    lane_numbers,
    load,
    minimum,
    select,
    splat,
    store,
    total,
)
from minitorch_backends.cpu.numpy_backend import HostArray
from minitorch_backends.cpu.streaming.formulas import compute
from minitorch_backends.cpu.streaming.lanes import wide, wide_zeros

Ending: TypeAlias = Literal["store", "scatter", "sum_rows", "sum_columns"]
"""What becomes of the outputs. To `store`, their columns must be adjacent."""

# Tiles have a fixed size, so that sums do not depend on the number of threads. A tile's running column sums stay in the
# first-level cache.
TILE_COLUMNS = 2048
_HEADER = 5


def walk(outer: Sequence[Axis], rows: Axis, columns: Axis, tile_rows: int, out_tile: Sequence[int] = ()) -> HostArray:
    """The numbers that steer a kernel. The first stride of each axis is that of the outputs.

    `out_tile` says how far the outputs move from one tile to the next, down and across, if not as the inputs do.
    After a header and the strides within a tile comes each axis of the grid of tiles, from the fastest: its size, and
    how far a step along it moves the row, the column and each array.
    """
    down, across = [step * tile_rows for step in rows.strides], [step * TILE_COLUMNS for step in columns.strides]
    down[0], across[0] = out_tile or (down[0], across[0])
    grid = [
        (-(-columns.size // TILE_COLUMNS), 0, TILE_COLUMNS, *across),
        (-(-rows.size // tile_rows), tile_rows, 0, *down),
        *((axis.size, 0, 0, *axis.strides) for axis in reversed(outer)),
    ]
    grid = [axis for axis in grid if axis[0] != 1] or grid[:1]
    header = math.prod(axis[0] for axis in grid), len(grid), rows.size, columns.size, tile_rows
    return np.array([*header, *rows.strides, *columns.strides, *(number for axis in grid for number in axis)], np.int64)


def _lane_pointers(pointer: Value, step: Value) -> ir.Value:
    start, second = (Value(builder().ptrtoint(place.ir, INT64)) for place in (pointer, pointer + step))
    addresses = lane_numbers().to(INT64) * (second - start) + start
    return builder().inttoptr(addresses.ir, ir.VectorType(pointer.type, LANES))


def _load_strided(pointer: Value, step: Value, count: Value | None) -> Value:
    """Read `count` lanes that lie `step` elements apart. With no count, read them all, and `step` is 0 or 1."""
    emit, kind = builder(), ir.VectorType(pointer.pointee, LANES)
    result = Variable(convert(0, kind))
    with emit.if_else((step == 1).ir, likely=True) as (adjacent, other):
        with adjacent:
            result.set(load(pointer, count))
        with other:
            result.set(convert(pointer[0], kind))
            if count is not None:
                with emit.if_then((step != 0).ir):
                    arguments = [_lane_pointers(pointer, step), INT32(1), first_lanes(count).ir, result.get().ir]
                    result.set(call(f"llvm.masked.gather.{suffix(kind)}.v{LANES}p0", kind, arguments))
    return result.get()


def _scatter(pointer: Value, step: Value, vector: Value, count: Value) -> None:
    vector = vector.to(pointer.pointee)
    arguments = [vector.ir, _lane_pointers(pointer, step), INT32(1), first_lanes(count).ir]
    call(f"llvm.masked.scatter.{suffix(vector.type)}.v{LANES}p0", VOID, arguments)


def _emit_row(
    program: Program, ending: Ending, arrays: Sequence[Value], steps: Sequence[Value], columns: Value, row: Value
) -> None:
    """One row of a tile. `arrays` are the outputs and then the inputs. A vector is read before it is written."""
    count = len(program.outputs)
    out, row_total = arrays[0], Variable(wide_zeros()) if ending == "sum_rows" else None

    def emit_vector(done: Value, left: Any) -> None:
        loaded = [
            splat(x) if x.pointee is None else _load_strided(x + done * step, step, left)
            for x, step in zip(arrays[count:], steps[count:], strict=True)
        ]
        for target, result in zip(arrays, compute(program, loaded), strict=False):
            if row_total is not None:
                row_total.set(row_total.get() + wide(select(first_lanes(left), result, 0.0)))
            elif ending == "sum_columns":
                store(out + done, select(row > 0, load(out + done, left), 0.0) + result, left)
            elif ending == "scatter":
                _scatter(target + done * steps[0], steps[0], result, left)
            else:
                store(target + done, result, left)

    # In one op on several arrays, testing for strides and for the row's end takes as long as the arithmetic. Other
    # programs gain nothing from a second loop, and take longer to compile.
    whole = convert(0, INT64)
    if len(program.steps) == 1 < len(program.inputs) and ending == "store":
        whole = select(functools.reduce(operator.or_, steps) == 1, columns / LANES, 0)
        with loop(whole) as vector:
            emit_vector(vector * LANES, None)
    with loop((columns + (LANES - 1)) / LANES - whole) as vector:
        done = (vector + whole) * LANES
        emit_vector(done, columns - done)
    if row_total is not None:
        out[0] = total(row_total.get())


def _find_corner(tile: Value, rank: Value, grid: Value, corner: Sequence[Variable]) -> None:
    """Set the row, the column and the offsets at which a tile starts."""
    rest = Variable(tile)
    for offset in corner:
        offset.set(convert(0, INT64))
    with loop(rank) as axis:
        entry = grid + axis * (len(corner) + 1)
        quotient = rest.get() / entry[0]
        index = rest.get() - quotient * entry[0]
        rest.set(quotient)
        for number, offset in enumerate(corner, 1):
            offset.set(offset.get() + index * entry[number])


def _emit_tiles(program: Program, ending: Ending, chunk: Value, chunks: Value, table: Value, arrays: Any) -> None:
    tiles, rank, rows, columns, tile_rows = (table[number] for number in range(_HEADER))
    count = 1 + len(program.inputs)
    places = [0] * len(program.outputs) + list(range(1, count))
    row_steps, steps = ([table[start + place] for place in places] for start in (_HEADER, _HEADER + count))
    grid, first = table + (_HEADER + 2 * count), tiles * chunk / chunks
    ahead, *corner = (Variable(convert(0, INT64)) for _ in range(count + 3))
    with loop(tiles * (chunk + 1) / chunks - first) as number:
        # Dividing takes longer than a small tile does, so along the grid's fastest axis the corner is moved by adding.
        with builder().if_then((ahead.get() == 0).ir):
            tile = first + number
            _find_corner(tile, rank, grid, corner)
            ahead.set((tile / grid[0] + 1) * grid[0] - tile)
        first_row, first_column, *offsets = (variable.get() for variable in corner)
        width = minimum(columns - first_column, TILE_COLUMNS)
        with loop(minimum(rows - first_row, tile_rows)) as row:
            starts = [
                x if x.pointee is None else x + (offsets[place] + row * row_step)
                for x, place, row_step in zip(arrays, places, row_steps, strict=True)
            ]
            _emit_row(program, ending, starts, steps, width, row)
        ahead.set(ahead.get() - 1)
        for position, variable in enumerate(corner, 1):
            variable.set(variable.get() + grid[position])


def _pointer(dtype: DType) -> type:
    return F32 if dtype == FLOAT32 else U8 if dtype == BOOL else U16


@functools.cache
def kernel_for(program: Program, ending: Ending) -> Kernel:
    """Called as `(chunks, walk, (*outputs, *inputs))`, with bools and 16-bit floats viewed as unsigned integers."""

    @emitted
    def run_tiles(chunk: Any, chunks: Any, table: Any, arrays: Any) -> None:
        _emit_tiles(program, ending, chunk, chunks, table, arrays)

    def elementwise(chunk: int, chunks: int, table: I64, arrays: Any) -> None:
        run_tiles(chunk, chunks, table, arrays)

    kinds = [_pointer(program.steps[step].dtype) for step in program.outputs]
    kinds += [float if x.is_scalar else _pointer(x.dtype) for x in program.inputs]
    record: Any = NamedTuple
    elementwise.__annotations__["arrays"] = record("Arrays", [(f"array{n}", kind) for n, kind in enumerate(kinds)])
    return Kernel(elementwise)
