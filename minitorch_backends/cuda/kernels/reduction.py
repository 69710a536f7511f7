"""The skeleton of every reduction, and of every kernel that reduces a row and then rewrites it, such as softmax.

A *row* is the elements that reduce to one result. A power-of-two number of threads, its *lanes*, take turns over it,
and then combine their states by shuffles. Where a row is contiguous, its lanes are neighbouring threads. Where
neighbouring rows are, a warp takes `pitch` rows side by side instead. Either way its loads coalesce. If there are too
few rows to fill the device, a row's lanes spill over several blocks, and a second launch combines what those leave.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from minitorch_backends.backend import Axes, DType, Shape
from minitorch_backends.backend.arguments import row_major_strides
from minitorch_backends.backend.compose import kept
from minitorch_backends.backend.dtypes import FLOATS, INT64, accumulator
from minitorch_backends.backend.loops import Axis, merge
from minitorch_backends.cuda.array import CudaArray
from minitorch_backends.cuda.compiler import Kernel
from minitorch_backends.cuda.kernels.elementwise import Formula
from minitorch_backends.cuda.language.memory import Operands, load_all, store_all
from minitorch_backends.cuda.language.pack import lane_of, spread
from minitorch_backends.cuda.language.threads import BLOCK, Extents, exchange, steps, thread_in_grid, unravel
from minitorch_backends.cuda.launch import Loop, Plan, Source, layouts, planned
from minitorch_backends.cuda.layout import Strided, loop_axes
from minitorch_backends.cuda.state import Device

_GENERIC_RANK = 3
_WARP = 32
_BLOCK_BITS = BLOCK.bit_length() - 1
_TURNS = 8
"""Packs for each lane to aim at, so that loading outweighs combining."""
_LONGEST_CHAIN = 512
"""The most elements that one thread adds in sequence when a row can be split, which bounds the rounding error."""


class Reduction(NamedTuple):
    """`prepare(inputs)` makes one element's state, a tuple of packs, and `combine(a, b)` joins two states.

    `finish(state, *context)` makes a row's results. Every lane has an element, so no identity is needed. `state` has a
    letter for each member of the state: `v` if it is of the first input's kind, and `i` if it is an integer.
    """

    name: str
    prepare: Formula
    combine: Formula
    finish: Formula
    state: str = "v"


state_itself = Formula(lambda state: state, "state_itself")
no_results = Formula(lambda state: (), "no_results")


@functools.lru_cache(maxsize=1024)
def _kernel(reduction: Reduction, rewriter: Formula | None, width: int, folds: bool) -> Kernel:
    prepare, combine, finish = (formula.function for formula in reduction[1:4])
    rewrite: Any = rewriter and rewriter.function
    each_lane, rewrites = (0,) * width, rewriter is not None

    def reduce_rows(
        results: Operands, context: Operands, inputs: Operands, outputs: Operands, rewritten: Operands,
        row_extents: Extents, column_extents: Extents, rows: int, length: int, pitch_bits: int, lane_bits: int,
        block_lanes: int,
    ) -> None:  # fmt: skip
        thread, lanes = thread_in_grid(), 1 << lane_bits
        lane = thread >> pitch_bits & lanes - 1
        number = (thread >> pitch_bits + lane_bits << pitch_bits) + (thread & (1 << pitch_bits) - 1)
        wanted = number < rows
        # Spare threads repeat a row, because every thread of the block must take part in an exchange.
        row = unravel(number if wanted else rows - 1, row_extents)

        state = spread(prepare(load_all(inputs, (row, unravel(lane, column_extents)))), each_lane)
        for column in steps(lane + lanes, length, lanes):
            element = spread(prepare(load_all(inputs, (row, unravel(column, column_extents)))), each_lane)
            state = combine(state, element)
        if folds:
            total = lane_of(state, 0)
            for place in range(1, width):
                total = combine(total, lane_of(state, place))
        else:
            total = state
        distance = 1
        while distance < block_lanes:
            other = exchange(total, distance << pitch_bits)
            if lane & distance:  # Partners combine in the same order, and so agree to the last bit.
                total, other = other, total
            total = combine(total, other)
            distance *= 2

        if wanted:
            if lane & block_lanes - 1 == 0:
                store_all(results, (lane >> _BLOCK_BITS - pitch_bits, row), finish(total, *load_all(context, row)))
            if rewrites:
                for column in steps(lane, length, lanes):
                    at = row, unravel(column, column_extents)
                    store_all(outputs, at, rewrite(total, *load_all(rewritten, at)))

    formulas = [formula.variant for formula in (*reduction[1:4], rewriter) if formula]
    return Kernel(rewriter.name if rewriter else reduction.name, reduce_rows, f"reduce {formulas} {width} {folds}")


def _round_up(count: float) -> int:
    return 1 << (math.ceil(count) - 1).bit_length()


def _round_down(count: int) -> int:
    return 1 << max(count.bit_length() - 1, 0)


def _groups(shape: Shape, axes: Axes, operands: Sequence[Strided], leader: int) -> list[list[Axis]]:
    """The axes of the rows and those of the columns, each in the order in which the leader lies in memory."""
    every = sorted(enumerate(loop_axes(shape, operands)), key=lambda pair: -abs(pair[1].strides[leader]) or -math.inf)
    return [merge([axis for number, axis in every if (number in axes) == reduced]) for reduced in (False, True)]


@planned
def _pitch_and_splits(device: Device, shape: Shape, axes: Axes, leader: Strided) -> tuple[int, int]:
    across, along = _groups(shape, axes, [leader], 0)
    rows, length = (math.prod(axis.size for axis in group) for group in (across, along))
    pitch = min(_round_up(rows), _WARP) if across and across[-1].strides == (1,) else 1
    block_lanes = BLOCK // pitch
    lanes = min(_round_up(max(device.threads / rows, length / _LONGEST_CHAIN)), _round_down(length // (4 * _TURNS)))
    return pitch, max(lanes // block_lanes, 1) if device.specializes(shape) else 1


@planned
def _plan(
    device: Device, reduction: Reduction, rewriter: Formula | None, shape: Shape, axes: Axes, splits: int,
    *roles: tuple[Strided, ...],
) -> Plan:  # fmt: skip
    """`roles` are the layouts of the kernel's five tuples of operands."""
    operands = [operand for role in roles for operand in role]
    numbers = iter(range(len(operands)))
    results, context, inputs, outputs, rewritten = ([next(numbers) for _ in role] for role in roles)
    pitch, _ = _pitch_and_splits(device, shape, axes, operands[inputs[0]])
    loop = Loop(operands, _groups(shape, axes, operands, inputs[0]), device.specializes(shape), _GENERIC_RANK)
    if pitch == 1:
        loop.vectorize(1, stored=outputs)
    elif loop.count(0) >= BLOCK:
        loop.vectorize(0, stored=results + outputs)
    rows, length = loop.count(0), loop.count(1)

    lanes = BLOCK // pitch * splits
    if splits == 1:
        coalescing = _WARP // min(loop.width, 4) if pitch == 1 else 1
        wanted = max(coalescing, length / _TURNS, min(device.threads / rows, length / 2))
        lanes = min(lanes, _round_up(wanted), _round_down(length))

    by_row, by_element = list(loop.slots(0)), list(loop.slots(0, 1))
    split_stride = math.prod(kept(shape, axes))
    return Plan(
        device,
        _kernel(reduction, rewriter, loop.width, pitch == 1 and loop.width > 1),
        -(-rows // pitch) * pitch * lanes,
        tuple(by_row[number]._replace(strides=(split_stride, *by_row[number].strides)) for number in results),
        tuple(by_row[number] for number in context),
        *(tuple(by_element[number] for number in role) for role in (inputs, outputs, rewritten)),
        loop.extents(0), loop.extents(1), rows, length, pitch.bit_length() - 1, lanes.bit_length() - 1, lanes // splits,
    )  # fmt: skip


def _launch(
    device: Device, reduction: Reduction, rewriter: Formula | None, shape: Shape, axes: Axes, splits: int,
    *roles: Sequence[Source],
) -> None:  # fmt: skip
    plan = _plan(device, reduction, rewriter, shape, axes, splits, *map(layouts, roles))
    plan(*[source for role in roles for source in role])


def reduce(
    device: Device, reduction: Reduction, shape: Shape, axes: Axes, dtypes: Sequence[DType], inputs: Sequence[Source],
    context: Sequence[Source] = (),
) -> list[CudaArray]:  # fmt: skip
    """Dense results of the given dtypes, with `axes` kept at size 1. Rows must not be empty, unless there are none.

    The inputs broadcast to `shape`, the context to the results. The first input decides how memory is walked.
    """
    row_shape = kept(shape, axes)
    results = [device.empty(row_shape, dtype) for dtype in dtypes]
    if 0 in row_shape:
        return results
    while (splits := _pitch_and_splits(device, shape, axes, inputs[0].layout)[1]) > 1:
        first = inputs[0].layout.dtype
        wide = accumulator(first) if first in FLOATS else INT64
        partials = [device.empty((splits, *row_shape), wide if kind == "v" else INT64) for kind in reduction.state]
        starts = [partial.view(row_shape, row_major_strides(row_shape)) for partial in partials]
        _launch(device, reduction._replace(finish=state_itself), None, shape, axes, splits, starts, (), inputs, (), ())
        reduction, inputs = reduction._replace(prepare=state_itself), partials
        shape, axes = partials[0].shape, (0,)
    _launch(device, reduction, None, shape, axes, 1, results, context, inputs, (), ())
    return results


def reduce_and_rewrite(
    device: Device, reduction: Reduction, rewriter: Formula, axis: int, inputs: Sequence[Source],
    outputs: Sequence[CudaArray], rewritten: Sequence[Source], results: Sequence[CudaArray] = (),
) -> None:  # fmt: skip
    """In one launch, reduce each row to a state and then store `rewriter(state, *rewritten)` along it.

    One block handles a row, so its second reading comes from the cache. An output may be one of the inputs.
    """
    if 0 not in outputs[0].shape:
        _launch(device, reduction, rewriter, outputs[0].shape, (axis,), 1, results, (), inputs, outputs, rewritten)
