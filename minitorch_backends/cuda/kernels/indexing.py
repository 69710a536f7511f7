"""Gathers, scatters and the check that makes their indices safe.

An index that is broadcast along the last axis, as an embedding's is, lets whole packs move.
"""

import math

from minitorch_backends.backend import Shape
from minitorch_backends.backend.dtypes import FLOATS, INT64, accumulator
from minitorch_backends.cuda.array import NO_CHECK, CudaArray, Virtual, scalar
from minitorch_backends.cuda.compiler import Kernel, kernel
from minitorch_backends.cuda.kernels.elementwise import assign, cast, convert, dense, plan_loop, writable
from minitorch_backends.cuda.language.memory import Operand, atomic_add, claim
from minitorch_backends.cuda.language.threads import Extents, thread_in_grid, unravel
from minitorch_backends.cuda.launch import Plan, Slot, layouts, planned
from minitorch_backends.cuda.layout import Strided, replace
from minitorch_backends.cuda.state import Device, IndexErrors

_OP, _VALUE, _SIZE, _LATEST_CHECK = IndexErrors.OP, IndexErrors.VALUE, IndexErrors.SIZE, IndexErrors.LATEST_CHECK


@kernel
def _gather(indexed: Operand, index: Operand, out: Operand, extents: Extents, count: int) -> None:
    if thread_in_grid() < count:
        at = unravel(thread_in_grid(), extents)
        out[at] = indexed[index[at], at]


@kernel
def _scatter(
    indexed: Operand, index: Operand, source: Operand, extents: Extents, count: int, errors: Operand, check: Operand
) -> None:
    if thread_in_grid() < count and errors[_LATEST_CHECK] < check[()]:
        at = unravel(thread_in_grid(), extents)
        indexed[index[at], at] = source[at]


@kernel
def _scatter_add(
    indexed: Operand, index: Operand, source: Operand, extents: Extents, count: int, errors: Operand, check: Operand
) -> None:
    if thread_in_grid() < count and errors[_LATEST_CHECK] < check[()]:
        at = unravel(thread_in_grid(), extents)
        atomic_add(indexed, (index[at], at), source[at])


@kernel
def _check_index(
    out: Operand, index: Operand, extents: Extents, count: int, size: int, lowest: int, ignore: int, errors: Operand,
    op: Operand, check: Operand,
) -> None:  # fmt: skip
    if thread_in_grid() < count:
        at = unravel(thread_in_grid(), extents)
        value = int(index[at])
        if value == ignore:
            out[at] = value
        elif lowest <= value < size:
            out[at] = value + size if value < 0 else value
        else:
            out[at] = 0
            errors[_LATEST_CHECK] = check[()]
            if claim(errors, _OP, op[()]):
                errors[_VALUE] = value
                errors[_SIZE] = size


def _cells(layout: Strided) -> Slot:
    """A few int64 values that a kernel indexes by number, or one scalar."""
    return Slot(layout, (1,), specialized=True)


@planned
def _plan(device: Device, moving: Kernel, axis: int, indexed: Strided, *others: Strided) -> Plan:
    index, values, *guards = others
    jump = indexed.strides[axis]
    # A pack that starts at any index must be as aligned as the jump between indices.
    alignment = math.gcd(indexed.alignment, jump * indexed.dtype.itemsize)
    line = indexed._replace(shape=replace(indexed.shape, axis, 1), alignment=alignment)
    loop = plan_loop(device, index.shape, [line, index, values])
    loop.vectorize(0, stored=[2 if moving is _gather else 0], uniform=[1])
    first, *slots = loop.slots(0)
    first = first._replace(strides=(jump, *first.strides))
    count = loop.count(0)
    return Plan(device, moving, count, first, *slots, loop.extents(0), count, *map(_cells, guards))


def _launch(device: Device, moving: Kernel, axis: int, indexed: CudaArray, index: CudaArray, values: CudaArray) -> None:
    # A scatter whose own indices failed their check writes nothing, so the error leaves its target as it was.
    first_check, index.memory.first_check = index.memory.first_check, NO_CHECK
    guards = () if moving is _gather else (device.index_errors.record, scalar(first_check, INT64))
    sources: tuple[CudaArray | Virtual, ...] = (indexed, index, values, *guards)
    if 0 not in index.shape:
        _plan(device, moving, axis, *layouts(sources))(*sources)


def gather(device: Device, x: CudaArray, axis: int, index: CudaArray) -> CudaArray:
    """The protocol's op."""
    out = device.empty(index.shape, x.dtype)
    _launch(device, _gather, axis, x.bits(), index, out.bits())
    return out


def scatter(device: Device, x: CudaArray, axis: int, index: CudaArray, source: CudaArray, overwrite: bool) -> CudaArray:
    """The protocol's op."""
    out = writable(device, x, overwrite)
    _launch(device, _scatter, axis, out.bits(), index, source.bits())
    return out


def scatter_add(
    device: Device, x: CudaArray, axis: int, index: CudaArray, source: CudaArray, overwrite: bool
) -> CudaArray:
    """The protocol's op. Narrow dtypes add up in a wide copy, which has atomics and does not round each term."""
    wide = accumulator(x.dtype) if x.dtype in FLOATS else INT64
    total = writable(device, x, overwrite) if wide == x.dtype else convert(device, x, wide)
    _launch(device, _scatter_add, axis, total, index, source)
    return assign(device, dense(device, x), total) if overwrite and wide != x.dtype else cast(device, total, x.dtype)


@planned
def _plan_check(device: Device, shape: Shape, size: int, lowest: int, ignore: int, *operands: Strided) -> Plan:
    loop = plan_loop(device, shape, operands[:2])
    count, cells = loop.count(0), map(_cells, operands[2:])
    return Plan(device, _check_index, count, *loop.slots(0), loop.extents(0), count, size, lowest, ignore, *cells)


def check_index(device: Device, index: CudaArray, size: int, wrap: bool, ignore: int | None, op: str) -> CudaArray:
    """The protocol's op, for `size >= 1` and an index that is not empty. It never waits for the device."""
    errors = device.index_errors
    out = device.empty(index.shape, INT64)
    number, check = errors.begin_check(op)
    out.memory.first_check = min(check, index.memory.first_check)
    sources = (out, index, errors.record, scalar(number, INT64), scalar(check, INT64))
    # With nothing to ignore, 0 will do: it is in range, and stays as it is.
    _plan_check(device, index.shape, size, -size if wrap else 0, ignore or 0, *layouts(sources))(*sources)
    errors.end_check()
    return out
