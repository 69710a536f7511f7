"""`Runtime.compute` on a GPU: cuSOLVER, cuFFT and the special functions, through CuPy.

Without a GPU this file can only be run against a stand-in. Each factorisation does what its namesake in
`support/lapack.py` does.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import cupyx
import numpy as np
from cupy_backends.cuda.libs import cublas, cusolver
from cupyx.scipy import linalg, special

from minitorch_backends.backend.special import BINARY, UNARY
from minitorch_backends.cuda.runtime import TRANSFORMS

_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}


def _routine(library: Any, name: str, x: Any) -> Any:
    return getattr(library, _PREFIXES[x.dtype.char] + name)


def _addresses(x: Any) -> Any:
    """Where each matrix of a dense stack starts."""
    return cupy.arange(x.data.ptr, x.data.ptr + x.nbytes, x[0].nbytes, dtype=np.uintp)


# CuPy's own Cholesky and LU functions do not return `info`, so these two call the libraries as they do.


def _cholesky(x: Any, upper: bool) -> Sequence[Any]:
    factors, info, size = x.copy(), cupy.zeros(len(x), np.int32), x.shape[1]
    # cuSOLVER reads the rows as columns, so the triangles change places.
    side = cublas.CUBLAS_FILL_MODE_LOWER if upper else cublas.CUBLAS_FILL_MODE_UPPER
    problem = cupy.cuda.Device().cusolver_handle, side, size
    if len(x) > 1:
        addresses = _addresses(factors)
        _routine(cusolver, "potrfBatched", x)(*problem, addresses.data.ptr, size, info.data.ptr, len(x))
    else:
        work = cupy.empty(_routine(cusolver, "potrf_bufferSize", x)(*problem, factors.data.ptr, size), x.dtype)
        _routine(cusolver, "potrf", x)(*problem, factors.data.ptr, size, work.data.ptr, len(work), info.data.ptr)
    lost = cupy.isnan(factors.diagonal(0, 1, 2))
    info = cupy.where((info == 0) & lost.any(1), lost.argmax(1) + 1, info).astype(np.int32)
    return (cupy.triu if upper else cupy.tril)(factors), info


def _lu_factor(x: Any) -> Sequence[Any]:
    (count, m, n), device = x.shape, cupy.cuda.Device()
    factors, pivots, info = (
        x.swapaxes(1, 2).copy(),
        cupy.empty((count, min(m, n)), np.int32),
        cupy.empty(count, np.int32),
    )
    if count > 1 and m == n:
        addresses, getrf = _addresses(factors), _routine(cublas, "getrfBatched", x)
        getrf(device.cublas_handle, n, addresses.data.ptr, n, pivots.data.ptr, info.data.ptr, count)
    else:
        problem, getrf = (device.cusolver_handle, m, n), _routine(cusolver, "getrf", x)
        work = cupy.empty(_routine(cusolver, "getrf_bufferSize", x)(*problem, factors.data.ptr, m), x.dtype)
        for i in range(count):
            getrf(*problem, factors[i].data.ptr, m, work.data.ptr, pivots[i].data.ptr, info[i:].data.ptr)
    return factors.swapaxes(1, 2), pivots, info


def _unstacked(function: Callable[..., Any], *stacks: Any) -> Sequence[Any]:
    """CuPy's routines for a batch suit small matrices, so a single one goes as itself."""
    single = len(stacks[0]) == 1
    results = function(*(x[0] if single else x for x in stacks))
    return [x[None] if single else x for x in (results if isinstance(results, tuple) else (results,))]


def _triangular_solve(x: Any, rhs: Any, upper: bool, unit: bool) -> Sequence[Any]:
    return _unstacked(functools.partial(linalg.solve_triangular, lower=not upper, unit_diagonal=unit), x, rhs)


def _geqrf(x: Any) -> Sequence[Any]:
    transposed, scales = _unstacked(functools.partial(cupy.linalg.qr, mode="raw"), x)
    return transposed.swapaxes(1, 2), scales


def _iterated(function: Callable[..., Any], x: Any, **options: Any) -> Sequence[Any]:
    """Results that are NaN for a matrix that is not finite, and for all if one does not converge."""
    call, good = functools.partial(function, **options), cupy.isfinite(x).reshape(len(x), -1).all(1)
    try:
        with cupyx.errstate(linalg="raise"):
            results = _unstacked(call, cupy.where(good[:, None, None], x, 0))
    except np.linalg.LinAlgError:
        results, good = _unstacked(call, cupy.zeros(x.shape, x.dtype)), cupy.zeros(len(x), bool)
    return [cupy.where(good.reshape(-1, *[1] * (result.ndim - 1)), result, math.nan) for result in results]


def _hermitian(function: Callable[..., Any], x: Any, upper: bool) -> Sequence[Any]:
    strict = cupy.triu(x, 1) if upper else cupy.tril(x, -1)
    return _iterated(function, (cupy.triu if upper else cupy.tril)(x) + strict.swapaxes(1, 2).conj())


def _special(function: str, *operands: Any) -> Sequence[Any]:
    result = getattr(special, UNARY.get(function) or BINARY[function])(*operands)
    return (cupy.where(result == -math.inf, math.inf, result) if function == "lgamma" else result,)


def _transform(name: str, *arguments: Any) -> Sequence[Any]:
    return (getattr(cupy.fft, name)(*arguments),)


ROUTINES: dict[str, Callable[..., Sequence[Any]]] = {
    "cholesky": _cholesky,
    "lu_factor": _lu_factor,
    "triangular_solve": _triangular_solve,
    "geqrf": _geqrf,
    "qr": lambda x, full: _unstacked(functools.partial(cupy.linalg.qr, mode="complete" if full else "reduced"), x),
    "svd": lambda x, full: _iterated(cupy.linalg.svd, x, full_matrices=full),
    "svdvals": functools.partial(_iterated, cupy.linalg.svd, compute_uv=False),
    "eigh": functools.partial(_hermitian, cupy.linalg.eigh),
    "eigvalsh": functools.partial(_hermitian, cupy.linalg.eigvalsh),
    "eig": functools.partial(_iterated, cupy.linalg.eig),
    "eigvals": functools.partial(_iterated, cupy.linalg.eigvals),
    "special": _special,
    **{name: functools.partial(_transform, name) for name in TRANSFORMS},
}
