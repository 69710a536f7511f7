"""The factorisations on the host. Each function has the name of an op, and takes stacks of real or complex matrices.

NumPy loops over a stack in C, but computes in double precision and fails as a whole. So it takes stacks of small
matrices, and SciPy's wrappers, which keep the precision, take the rest one by one.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from minitorch_backends.support.interrupts import imported

Stack: TypeAlias = NDArray[Any]
"""Has one leading axis, and at least one element."""
Results: TypeAlias = Sequence[Stack]

_SMALL = 24


def _import_linalg() -> ModuleType:
    """`scipy.linalg`. If this loads its OpenBLAS, those threads spin for 2**21 cycles after a call and then sleep.

    By default they spin for tens of milliseconds, on cores that the next kernels need.
    """
    setting = "OPENBLAS_THREAD_TIMEOUT"
    if unset := setting not in os.environ:
        os.environ[setting] = "21"
    try:
        return imported("scipy.linalg")
    finally:
        if unset:
            os.environ.pop(setting, None)


linalg = _import_linalg()


def run(name: str, arrays: Sequence[NDArray[Any]], options: Sequence[bool], is_complex: bool) -> list[NDArray[Any]]:
    """One op on its arrays, as the protocol lays them out."""
    if is_complex:
        arrays = [_as_complex(x) if x.dtype.kind == "f" else x for x in arrays]
    batch = arrays[0].shape[:-2]
    count = arrays[0].size // (arrays[0].shape[-2] * arrays[0].shape[-1])
    with np.errstate(all="ignore"):
        results = ROUTINES[name](*(x.reshape(count, *x.shape[len(batch) :]) for x in arrays), *options)
    shaped = (x.reshape((*batch, *x.shape[1:])) for x in results)
    return [x[..., None].view(x.real.dtype) if x.dtype.kind == "c" else x for x in shaped]


def _as_complex(pairs: NDArray[Any]) -> NDArray[Any]:
    adjacent = pairs if pairs.strides[-1] == pairs.itemsize else pairs.copy()
    return adjacent.view(np.result_type(pairs.dtype, np.complex64))[..., 0]


@functools.cache
def _routine(name: str, dtype: np.dtype[Any]) -> Any:
    find = linalg.get_blas_funcs if name == "trsm" else linalg.get_lapack_funcs
    return find(name, dtype=dtype)


def _are_small(x: Stack) -> bool:
    return len(x) > 1 and max(x.shape[1:]) <= _SMALL


def _stacked(results: Iterable[Sequence[Any]]) -> list[Stack]:
    """The results of each matrix, joined. Those of a single one are not copied."""
    return [np.asarray(parts[0])[None] if len(parts) == 1 else np.array(parts) for parts in zip(*results, strict=True)]


def _no_failures(x: Stack) -> Stack:
    return np.zeros(len(x), np.int32)


def _column_major(x: Stack) -> Stack:
    """A copy that LAPACK can work on in place."""
    return x.mT.copy().mT


def _in_place(target: Stack, results: Any) -> Sequence[Any]:
    """The other results of a routine that may overwrite `target`. It returns a copy if that is not aligned enough."""
    first, *others = results if isinstance(results, tuple) else (results,)
    if first is not target:
        target[...] = first
    return others


def cholesky(x: Stack, upper: bool) -> Results:
    """By `potrf`."""
    factors, info = None, _no_failures(x)
    if _are_small(x):
        with contextlib.suppress(np.linalg.LinAlgError):
            factors = np.linalg.cholesky(x, upper=upper)
    if factors is None:
        # Rows read as columns are the conjugate matrix, whose other factor read back is the one wanted.
        factors, potrf = x.copy(), _routine("potrf", x.dtype)
        info[:] = [_in_place(matrix, potrf(matrix, upper, True, True))[0] for matrix in factors.mT]
    # OpenBLAS lets NaN pass for positive. One on the diagonal reaches its end.
    if (unnoticed := np.isnan(factors[:, -1, -1]) & (info == 0)).any():
        info[unnoticed] = np.isnan(factors.diagonal(0, 1, 2)[unnoticed]).argmax(1) + 1
    return factors, info


def triangular_solve(x: Stack, rhs: Stack, upper: bool, unit: bool) -> Results:
    """By `trsm`, or a row at a time for the whole stack where that makes fewer calls."""
    size, out = x.shape[1], rhs.copy()
    if _are_small(x) and len(x) > 4 * size and rhs.shape[2] <= _SMALL:
        for row in reversed(range(size)) if upper else range(size):
            known = slice(row + 1, size) if upper else slice(row)
            out[:, row] -= np.einsum("bi,bij->bj", x[:, row, known], out[:, known])
            if not unit:
                out[:, row] /= x[:, row, row, None]
    elif out.size:
        # Solving the transposed system from the right needs no copy in column order.
        trsm, by_columns = _routine("trsm", x.dtype), x[0].flags.f_contiguous
        for matrix, columns in zip(x if by_columns else x.mT, out.mT, strict=True):
            _in_place(columns, trsm(1.0, matrix, columns, 1, upper != by_columns, by_columns, unit, True))
    return (out,)


def lu_factor(x: Stack) -> Results:
    """By `getrf`."""
    factors, getrf = _column_major(x), _routine("getrf", x.dtype)
    pivots, info = _stacked(_in_place(matrix, getrf(matrix, True)) for matrix in factors)
    return factors, pivots + 1, info.astype(np.int32)


def solve(x: Stack, rhs: Stack) -> Results:
    """By `getrf` and `getrs`."""
    if _are_small(x) and rhs.size:
        with contextlib.suppress(np.linalg.LinAlgError):
            return np.linalg.solve(x, rhs), _no_failures(x)
    (factors, pivots, info), out, getrs = lu_factor(x), _column_major(rhs), _routine("getrs", x.dtype)
    for matrix, swaps, columns in zip(factors, pivots - 1, out if out.size else (), strict=False):
        _in_place(columns, getrs(matrix, swaps, columns, 0, True))
    return out, info


def _symmetric_routine(step: str, x: Stack, hermitian: bool) -> Any:
    return _routine(("he" if hermitian and x.dtype.kind == "c" else "sy") + step, x.dtype)


def ldl_factor(x: Stack, hermitian: bool) -> Results:
    """By `sytrf` or `hetrf`."""
    factor, room = _symmetric_routine("trf", x, hermitian), 64 * x.shape[1]
    factors, pivots, info = _stacked(factor(matrix, True, room, True) for matrix in np.tril(x))
    return factors, pivots, info.astype(np.int32)


def ldl_solve(x: Stack, rhs: Stack, pivots: Stack, hermitian: bool) -> Results:
    """By `sytrs` or `hetrs`."""
    out, substitute = _column_major(rhs), _symmetric_routine("trs", x, hermitian)
    for matrix, swaps, columns in zip(x, pivots, out if out.size else (), strict=False):
        _in_place(columns, substitute(matrix, swaps, columns, True, True))
    return (out,)


def geqrf(x: Stack) -> Results:
    """By `geqrf`."""
    factors, factor, room = _column_major(x), _routine("geqrf", x.dtype), 64 * x.shape[2]
    return factors, *_stacked(_in_place(matrix, factor(matrix, room, True))[:1] for matrix in factors)


def qr(x: Stack, full: bool) -> Results:
    """By `geqrf` and `orgqr`."""
    if _are_small(x):
        with contextlib.suppress(np.linalg.LinAlgError):
            return np.linalg.qr(x, "complete" if full else "reduced")
    return _stacked(linalg.qr(matrix, mode="full" if full else "economic", check_finite=False) for matrix in x)


def _iterated(x: Stack, together: Callable[[Stack], Any], alone: Callable[[Stack], Any]) -> Results:
    """An iterative routine's results, which are NaN for a matrix that it fails on or might never finish."""

    def listed(results: Any) -> Sequence[Stack]:
        return results if isinstance(results, tuple) else (results,)

    def guarded(matrix: Stack, finite: bool) -> Sequence[Stack]:
        if finite:
            with contextlib.suppress(np.linalg.LinAlgError):
                return listed(alone(matrix))
        return [np.full_like(result, np.nan) for result in listed(alone(np.zeros_like(matrix)))]

    finite = np.asarray(np.isfinite(x).all((1, 2)))
    if _are_small(x) and finite.all():
        with contextlib.suppress(np.linalg.LinAlgError):
            return listed(together(x))
    return _stacked(map(guarded, x, finite))


def svd(x: Stack, full: bool, vectors: bool = True) -> Results:
    """By `gesdd`, or where that does not converge by `gesvd`."""

    def alone(matrix: Stack) -> Any:
        with contextlib.suppress(np.linalg.LinAlgError):
            return linalg.svd(matrix, full, vectors, check_finite=False)
        return linalg.svd(matrix, full, vectors, check_finite=False, lapack_driver="gesvd")

    return _iterated(x, functools.partial(np.linalg.svd, full_matrices=full, compute_uv=vectors), alone)


def eigh(x: Stack, upper: bool, vectors: bool = True) -> Results:
    """By `syevd` or `heevd`."""
    if not np.isfinite(x).all():
        x = np.triu(x) if upper else np.tril(x)
    together = functools.partial(np.linalg.eigh if vectors else np.linalg.eigvalsh, UPLO="U" if upper else "L")
    options = {"lower": not upper, "eigvals_only": not vectors, "driver": "evd", "check_finite": False}
    return _iterated(x, together, functools.partial(linalg.eigh, **options))


def eig(x: Stack, vectors: bool = True) -> Results:
    """By `geev`."""
    alone = functools.partial(linalg.eig, right=vectors, check_finite=False)
    results = _iterated(x, np.linalg.eig if vectors else np.linalg.eigvals, alone)
    return [result.astype(np.result_type(x.dtype, np.complex64), copy=False) for result in results]


ROUTINES: dict[str, Callable[..., Results]] = {
    **{f.__name__: f for f in (cholesky, triangular_solve, lu_factor, solve, ldl_factor, ldl_solve, geqrf, qr)},
    **{f.__name__: f for f in (svd, eigh, eig)},
    "svdvals": lambda x: svd(x, False, vectors=False),
    "eigvalsh": functools.partial(eigh, vectors=False),
    "eigvals": functools.partial(eig, vectors=False),
}
