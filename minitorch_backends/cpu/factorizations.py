"""Batches of small factorisations, shared among the threads. LAPACK does the work, called with no Python in between."""

import ctypes
import functools
import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from minitorch_backends.backend.dtypes import FLOAT32, INT32, INT64
from minitorch_backends.cpu.jit import I64, emit, emitted, kernel, share
from minitorch_backends.cpu.numpy_backend import HostArray, NumpyBackend
from minitorch_backends.cpu.threads import chunks_for

# OpenBLAS starts its own threads for larger matrices, which would compete with ours.
_LARGEST = 48
_FEWEST = 8
_MOST_ARGUMENTS = 14


@emitted
def _call(routine: Any, arguments: Any, member: Any, chunk: Any) -> None:
    """Every argument of LAPACK is an address, and C lets a caller pass more of them than a function takes."""
    rows = (arguments + 3 * position for position in range(_MOST_ARGUMENTS))
    addresses = [(row[0] + row[1] * member + row[2] * chunk).ir for row in rows]
    signature = ir.FunctionType(emit.VOID, [emit.INT64] * _MOST_ARGUMENTS)
    emit.builder().call(emit.builder().inttoptr(routine.ir, signature.as_pointer()), addresses)


@kernel
def _call_for_each(chunk: int, chunks: int, routine: int, arguments: I64, count: int) -> None:
    """`arguments` has a row for each: its address, and the bytes by which it moves with each matrix and each chunk."""
    start, stop = share(count, chunk, chunks)
    for member in range(start, stop):
        _call(routine, arguments, member, chunk)


class _Workspace(NamedTuple):
    """Memory of which each chunk needs its own."""

    size: int
    dtype: np.dtype[Any]


@functools.cache
def _address(name: str) -> int:
    """That of a routine in SciPy's table for compiled code, or 0 if its integers are not of 32 bits."""
    from minitorch_backends.support.lapack import linalg

    capsule = linalg.cython_lapack.__pyx_capi__[name]
    signature = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    find = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address: int = find(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature)
    return address if signature.endswith(b" int *)") else 0


def _routine(name: str, x: HostArray, is_complex: bool) -> int:
    """The address of the routine for `x`, or 0 unless that is many small, real matrices."""
    if is_complex or math.prod(x.shape[:-2]) < _FEWEST or not x.size or max(x.shape[-2:]) > _LARGEST:
        return 0
    return _address(("s" if x.dtype == FLOAT32 else "d") + name)


def _for_each(routine: int, x: HostArray, *arguments: HostArray | _Workspace | int | str) -> None:
    """Call a routine for each matrix of `x`. Its arrays are dense, with the leading axes of `x`."""
    count, chunks = math.prod(x.shape[:-2]), chunks_for(4 * x.size)
    table, alive = np.zeros((_MOST_ARGUMENTS, 3), INT64), []
    for row, argument in zip(table, arguments, strict=False):
        if isinstance(argument, np.ndarray):
            row[:2] = argument.ctypes.data, argument.nbytes // count
        elif isinstance(argument, _Workspace):
            alive.append(np.empty((chunks, argument.size), argument.dtype))
            row[::2] = alive[-1].ctypes.data, alive[-1][0].nbytes
        else:
            alive.append(np.array(argument, "S1" if isinstance(argument, str) else INT32))
            row[0] = alive[-1].ctypes.data
    _call_for_each(chunks, routine, table, count)


class FactorizationKernels(NumpyBackend):
    """LAPACK reads a dense copy of `x.mT` as `x`. All else takes the default bodies, which call it too."""

    def cholesky(self, x: HostArray, upper: bool, is_complex: bool, /) -> tuple[HostArray, HostArray]:
        if potrf := _routine("potrf", x, is_complex):
            n, info = x.shape[-1], np.empty(x.shape[:-2], INT32)
            # OpenBLAS is quicker with the lower triangle, which is the upper one of the rows.
            factors = np.zeros(x.shape, x.dtype)
            np.copyto(factors, x if upper else x.mT, where=np.tri(n, dtype=bool).T)
            _for_each(potrf, x, "L", n, factors, n, info)
            if not np.isnan(factors[..., -1, -1]).any():
                return factors if upper else factors.mT, info
        return super().cholesky(x, upper, is_complex)

    def lu_factor(self, x: HostArray, is_complex: bool, /) -> tuple[HostArray, HostArray, HostArray]:
        if not (getrf := _routine("getrf", x, is_complex)):
            return super().lu_factor(x, is_complex)
        *batch, m, n = x.shape
        factors, pivots, info = x.mT.copy(), np.empty((*batch, min(m, n)), INT32), np.empty(batch, INT32)
        _for_each(getrf, x, m, n, factors, m, pivots, info)
        return factors.mT, pivots, info

    def svd(self, x: HostArray, full: bool, is_complex: bool, /) -> tuple[HostArray, HostArray, HostArray]:
        if (gesdd := _routine("gesdd", x, is_complex)) and np.isfinite(x).all():
            *batch, m, n = x.shape
            k = min(m, n)
            left, right = (m, n) if full else (k, k)
            u, s, vh = (np.empty((*batch, *own), x.dtype) for own in ((left, m), (k,), (n, right)))
            room, info = 4 * k * k + 7 * k + 64 * (m + n), np.empty(batch, INT32)
            work = _Workspace(room, x.dtype), room, _Workspace(8 * k, INT32)
            _for_each(gesdd, x, "A" if full else "S", m, n, x.mT.copy(), m, s, u, m, vh, right, *work, info)
            if not info.any():
                return u.mT, s, vh.mT
        return super().svd(x, full, is_complex)
