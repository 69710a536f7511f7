"""Ops whose results depend on the order along an axis: running totals, sorting and compaction."""

import math
from collections.abc import Callable

from minitorch_backends.backend import DType
from minitorch_backends.backend.dtypes import FLOATS, INT64, accumulator
from minitorch_backends.cuda.array import CudaArray, positions
from minitorch_backends.cuda.compiler import Kernel, kernel
from minitorch_backends.cuda.kernels.elementwise import assign, reshape
from minitorch_backends.cuda.kernels.formulas import FORMULAS
from minitorch_backends.cuda.language.memory import Operand
from minitorch_backends.cuda.language.pack import Pack, split
from minitorch_backends.cuda.language.threads import Extents, steps, thread_in_grid, unravel
from minitorch_backends.cuda.launch import launch_over
from minitorch_backends.cuda.state import Device

_CHUNK = 32
"""The elements that one thread scans in sequence."""


def _scan_kernel(name: str, join: Callable[[Pack, Pack], Pack]) -> Kernel:
    def scan_chunks(
        out: Operand, totals: Operand, x: Operand, carries: Operand, length: int, carried: int, extents: Extents,
        count: int,
    ) -> None:  # fmt: skip
        if thread_in_grid() < count:
            outer, chunk, inner = split(unravel(thread_in_grid(), extents))
            start = chunk * _CHUNK
            running = x[outer, start, inner]
            if carried and chunk > 0:
                running = join(carries[outer, chunk - 1, inner], running)
            out[outer, start, inner] = running
            for place in steps(start + 1, min(start + _CHUNK, length), 1):
                running = join(running, x[outer, place, inner])
                out[outer, place, inner] = running
            totals[outer, chunk, inner] = running

    return Kernel(name, scan_chunks)


CUMSUM, CUMPROD = _scan_kernel("cumsum", FORMULAS["add"].function), _scan_kernel("cumprod", FORMULAS["mul"].function)


def _around(device: Device, x: CudaArray, axis: int) -> CudaArray:
    return reshape(device, x, (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])))


def scan(device: Device, scanner: Kernel, x: CudaArray, axis: int, dtype: DType) -> CudaArray:
    """Running totals. Each thread totals a chunk, those totals are scanned, and the chunks start again from them."""
    out = device.empty(x.shape, dtype)
    if 0 in x.shape:
        return out
    lines, results = _around(device, x, axis), _around(device, out, axis)
    outer, length, inner = lines.shape
    totals = device.empty((outer, -(-length // _CHUNK), inner), accumulator(dtype) if dtype in FLOATS else INT64)
    launch_over(device, scanner, totals.shape, (results, totals, lines, totals), length, False)
    if length > _CHUNK:
        carries = scan(device, scanner, totals, 1, totals.dtype)
        launch_over(device, scanner, totals.shape, (results, totals, lines, carries), length, True)
    return out


@kernel
def _merge_runs(
    new_keys: Operand, new_order: Operand, keys: Operand, order: Operand, length: int, run_bits: int, extents: Extents,
    count: int,
) -> None:  # fmt: skip
    """Each element counts, by bisection, how many of the neighbouring sorted run go before it."""
    if thread_in_grid() < count:
        outer, place, inner = split(unravel(thread_in_grid(), extents))
        key, run = keys[outer, place, inner], place >> run_bits
        other_start = min((run ^ 1) << run_bits, length)
        low, high = other_start, min(other_start + (1 << run_bits), length)
        while low < high:
            middle = low + high >> 1
            other = keys[outer, middle, inner]
            first, second = (key, other) if run & 1 else (other, key)
            strictly_before = bool((first < second) | ((first == first) & (second != second)))
            if strictly_before != (run & 1 == 1):  # Of equal keys, that of the earlier run goes first.
                low = middle + 1
            else:
                high = middle
        target = place - ((run & 1) << run_bits) + low - other_start
        new_keys[outer, target, inner] = key
        new_order[outer, target, inner] = order[outer, place, inner]


def argsort(device: Device, x: CudaArray, axis: int) -> CudaArray:
    """A stable merge sort, with a launch for each doubling of the sorted runs."""
    keys = _around(device, x, axis)
    shape, length = keys.shape, x.shape[axis]
    order = assign(device, device.empty(shape, INT64), positions((length, 1)))
    for run_bits in range((length - 1).bit_length() if 0 not in shape else 0):
        merged = device.empty(shape, x.dtype), device.empty(shape, INT64)
        launch_over(device, _merge_runs, shape, (*merged, keys, order), length, run_bits)
        keys, order = merged
    return reshape(device, order, x.shape)


@kernel
def _compact(out: Operand, mask: Operand, ranks: Operand, extents: Extents, count: int) -> None:
    place = thread_in_grid()
    if place < count and mask[place] != 0:
        out[ranks[place] - 1] = place


def nonzero(device: Device, mask: CudaArray) -> CudaArray:
    """The protocol's op. It waits for the device, to learn the size of the result."""
    (length,) = mask.shape
    if not length:
        return device.empty((0,), INT64)
    ranks = scan(device, CUMSUM, mask, 0, INT64)
    out = device.empty((device.download(ranks.narrow(0, length - 1, length)).item(),), INT64)
    device.index_errors.report()
    launch_over(device, _compact, mask.shape, (out, mask, ranks))
    return out
