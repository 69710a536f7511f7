"""Selections and indexed writes."""

import math

import numpy as np

from minitorch_backends.backend.arguments import Layout
from minitorch_backends.backend.dtypes import FLOAT32, HALVES
from minitorch_backends.backend.memory import host_part
from minitorch_backends.cpu import buffers
from minitorch_backends.cpu.jit import F32, I64, kernel, share
from minitorch_backends.cpu.jit.vectors import LANES, load, store
from minitorch_backends.cpu.memory import is_borrowed
from minitorch_backends.cpu.numpy_backend import HostArray, NumpyBackend
from minitorch_backends.cpu.streaming.copies import assign, contiguous, copied
from minitorch_backends.cpu.threads import chunks_for, get_num_threads


@kernel
def _index_add(
    chunk: int, chunks: int, out: F32, source: F32, index: I64, outer: int, length: int, count: int, inner: int
) -> None:
    """Add `[outer, count, inner]` into `[outer, length, inner]`.

    Each chunk owns a range of the result's rows and skips the others, so repeated indices add up in a fixed order.
    """
    first, last = share(outer * length, chunk, chunks)
    for block in range(first // length, (last + length - 1) // length):
        for entry in range(count):
            row = block * length + index[entry]
            if first <= row < last:
                target, addend = out + row * inner, source + (block * count + entry) * inner
                whole = inner - inner % LANES
                for i in range(0, whole, LANES):
                    store(target + i, load(target + i) + load(addend + i))
                for i in range(whole, inner):
                    target[i] += addend[i]


def _writable(x: HostArray, overwrite: bool) -> HostArray:
    return x if overwrite and x.flags.c_contiguous else copied(x)


class IndexingKernels(NumpyBackend):
    """Whole slices move at once, where the default bodies index every element."""

    def check_index(self, index: HostArray, size: int, wrap: bool, ignore: int | None, op: str, /) -> HostArray:
        if is_borrowed(index):
            # NumPy could change it between this check and a backward pass, whose kernels trust it.
            index = index.copy()
        # Seen as unsigned, negative numbers are huge, so one comparison clears the usual case.
        if index.size and np.maximum.reduce(index.view(np.uint64), None) < size:
            return index
        return super().check_index(index, size, wrap, ignore, op)

    def index_select(self, x: HostArray, axis: int, index: HostArray, /) -> HostArray:
        shape = (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
        if not x.flags.c_contiguous or not x.size:
            # `take` would copy all of `x` first.
            return np.moveaxis(np.moveaxis(x, axis, 0)[index.ravel()], 0, axis).reshape(shape)
        out = buffers.empty(shape, x.dtype)
        x.take(index, axis, out, "clip")  # the default mode works through a temporary
        return out

    def index_add(self, x: HostArray, axis: int, index: HostArray, source: HostArray, overwrite: bool, /) -> HostArray:
        if x.dtype != FLOAT32 or not source.size or (overwrite and not x.flags.c_contiguous):
            return super().index_add(x, axis, index, source, overwrite)
        out, chunks = _writable(x, overwrite), min(chunks_for(source.size), get_num_threads())
        source = copied(source) if np.may_share_memory(out, source) else contiguous(source)
        outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
        _index_add(chunks, out, source, contiguous(index), outer, x.shape[axis], index.size, inner)
        return out

    def as_strided(self, x: HostArray, layout: Layout, /) -> HostArray:
        return host_part(contiguous(x), layout)

    def as_strided_scatter(self, x: HostArray, layout: Layout, source: HostArray, overwrite: bool, /) -> HostArray:
        out = _writable(x, overwrite)
        assign(host_part(out, layout), source)
        return out

    def searchsorted(self, sequence: HostArray, values: HostArray, right: bool, /) -> HostArray:
        if sequence.ndim > 1 or sequence.dtype in HALVES:
            return super().searchsorted(sequence, values, right)
        return np.asarray(sequence.searchsorted(values, "right" if right else "left"))
