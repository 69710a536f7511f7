"""Products with sparse matrices."""

from typing import Any

from minitorch_backends.backend.compose import cast, widen
from minitorch_backends.backend.dtypes import FLOAT64, FLOATS
from minitorch_backends.cpu import buffers
from minitorch_backends.cpu.jit import F32, F64, I64, Kernel, helper, kernel, share
from minitorch_backends.cpu.jit.vectors import LANES, fma, load, store, total
from minitorch_backends.cpu.numpy_backend import HostArray, NumpyBackend
from minitorch_backends.cpu.streaming.copies import contiguous
from minitorch_backends.cpu.threads import chunks_for


@helper
def _row_at(starts: I64, rows: int, work: int) -> int:
    """The first row before which there is this much work, counting one for each row and each link."""
    low, high = 0, rows
    while low < high:
        middle = (low + high) // 2
        if starts[middle] + middle < work:
            low = middle + 1
        else:
            high = middle
    return low


@helper
def _rows_of(starts: I64, rows: int, chunk: int, chunks: int) -> tuple[int, int]:
    """A chunk's rows. Graphs have a few rows with most of the links, so equal numbers of rows would not do."""
    first, last = share(starts[rows] + rows, chunk, chunks)
    return _row_at(starts, rows, first), _row_at(starts, rows, last)


@helper
def _product(
    chunk: int, chunks: int, out: Any, values: Any, dense: Any, starts: I64, links: I64, rows: int, width: int
) -> None:
    """A row's sums stay in registers over all its links, four vectors at a time, so the result is written once."""
    entries, (first, last) = links + starts[rows], _rows_of(starts, rows, chunk, chunks)
    for row in range(first, last):
        begin, end, target, done = starts[row], starts[row + 1], out + row * width, 0
        if width == 1:
            single = 0.0
            for link in range(begin, end):
                single += values[entries[link]] * dense[links[link]]
            target[0] = single
            continue
        while done + 4 * LANES <= width:
            a = b = c = d = load(out, 0)
            for link in range(begin, end):
                weight, source = values[entries[link]], dense + (links[link] * width + done)
                a, b = fma(load(source), weight, a), fma(load(source + LANES), weight, b)
                c, d = fma(load(source + 2 * LANES), weight, c), fma(load(source + 3 * LANES), weight, d)
            store(target + done, a)
            store(target + done + LANES, b)
            store(target + done + 2 * LANES, c)
            store(target + done + 3 * LANES, d)
            done += 4 * LANES
        while done + LANES < width:
            a = b = load(out, 0)
            rest = width - done - LANES
            for link in range(begin, end):
                weight, source = values[entries[link]], dense + (links[link] * width + done)
                a, b = fma(load(source), weight, a), fma(load(source + LANES, rest), weight, b)
            store(target + done, a)
            store(target + done + LANES, b, rest)
            done += 2 * LANES
        if done < width:
            a = load(out, 0)
            for link in range(begin, end):
                a = fma(load(dense + (links[link] * width + done), width - done), values[entries[link]], a)
            store(target + done, a, width - done)


@helper
def _samples(
    chunk: int, chunks: int, out: Any, left: Any, right: Any, starts: I64, links: I64, rows: int, width: int
) -> None:
    entries, (first, last) = links + starts[rows], _rows_of(starts, rows, chunk, chunks)
    for row in range(first, last):
        own = left + row * width
        for link in range(starts[row], starts[row + 1]):
            other = right + links[link] * width
            if width == 1:
                out[entries[link]] = own[0] * other[0]
                continue
            sums = load(out, 0)
            for i in range(0, width, LANES):
                sums = fma(load(own + i, width - i), load(other + i, width - i), sums)
            out[entries[link]] = total(sums)


@kernel
def _product32(
    chunk: int, chunks: int, out: F32, x: F32, y: F32, starts: I64, links: I64, rows: int, width: int
) -> None:
    _product(chunk, chunks, out, x, y, starts, links, rows, width)


@kernel
def _product64(
    chunk: int, chunks: int, out: F64, x: F64, y: F64, starts: I64, links: I64, rows: int, width: int
) -> None:
    _product(chunk, chunks, out, x, y, starts, links, rows, width)


@kernel
def _samples32(
    chunk: int, chunks: int, out: F32, x: F32, y: F32, starts: I64, links: I64, rows: int, width: int
) -> None:
    _samples(chunk, chunks, out, x, y, starts, links, rows, width)


@kernel
def _samples64(
    chunk: int, chunks: int, out: F64, x: F64, y: F64, starts: I64, links: I64, rows: int, width: int
) -> None:
    _samples(chunk, chunks, out, x, y, starts, links, rows, width)


def _launch(
    b: NumpyBackend,
    run: Kernel,
    shape: tuple[int, ...],
    x: HostArray,
    y: HostArray,
    starts: HostArray,
    links: HostArray,
) -> HostArray:
    first, second = contiguous(widen(b, x)), contiguous(widen(b, y))
    out, rows, width = buffers.empty(shape, second.dtype), len(starts) - 1, y.shape[1]
    chunks = chunks_for((links.shape[1] + rows) * max(width // 4, 2))
    run(chunks, out, first, second, contiguous(starts), contiguous(links), rows, width)
    return cast(b, out, y.dtype)


class SparseKernels(NumpyBackend):
    """Each thread has whole rows of the result, so the sums are the same for any number of threads."""

    def sparse_matmul(
        self, values: HostArray, dense: HostArray, starts: HostArray, links: HostArray, starts_t: HostArray | None,
        links_t: HostArray | None, /,
    ) -> HostArray:  # fmt: skip
        if dense.dtype not in FLOATS or not links.size or not dense.size:
            return super().sparse_matmul(values, dense, starts, links, starts_t, links_t)
        run = _product64 if dense.dtype == FLOAT64 else _product32
        return _launch(self, run, (len(starts) - 1, dense.shape[1]), values, dense, starts, links)

    def sampled_matmul(
        self, left: HostArray, right: HostArray, starts: HostArray, links: HostArray, starts_t: HostArray | None,
        links_t: HostArray | None, /,
    ) -> HostArray:  # fmt: skip
        if right.dtype not in FLOATS or not links.size or not right.size:
            return super().sampled_matmul(left, right, starts, links, starts_t, links_t)
        run = _samples64 if right.dtype == FLOAT64 else _samples32
        return _launch(self, run, links.shape[1:], left, right, starts, links)
