"""Matrix factorisations and solves."""

# mypy: disable-error-code="no-any-return"
from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np

from minitorch_backends.backend.arguments import A, Shape
from minitorch_backends.backend.declare import op
from minitorch_backends.backend.dtypes import INT32, INT64
from minitorch_backends.backend.indexing import IndexingOps
from minitorch_backends.backend.matrices import Matrices
from minitorch_backends.backend.primitives import Primitives

_Kind: TypeAlias = Literal["same", "real", "complex", "integer"]
_INFO: tuple[Shape, _Kind] = ((), "integer")

# For a matrix of m by n, where k is the smaller: the shape and kind of each result, if the op has no right-hand side.
_RESULTS: dict[str, Callable[..., Sequence[tuple[Shape, _Kind]]]] = {
    "cholesky": lambda m, n, k, upper: [((n, n), "same"), _INFO],
    "lu_factor": lambda m, n, k: [((m, n), "same"), ((k,), "integer"), _INFO],
    "ldl_factor": lambda m, n, k, hermitian: [((n, n), "same"), ((n,), "integer"), _INFO],
    "geqrf": lambda m, n, k: [((m, n), "same"), ((k,), "same")],
    "qr": lambda m, n, k, full: [((m, m if full else k), "same"), ((m if full else k, n), "same")],
    "svd": lambda m, n, k, full: [((m, m if full else k), "same"), ((k,), "real"), ((n if full else k, n), "same")],
    "svdvals": lambda m, n, k: [((k,), "real")],
    "eigh": lambda m, n, k, upper: [((n,), "real"), ((n, n), "same")],
    "eigvalsh": lambda m, n, k, upper: [((n,), "real")],
    "eig": lambda m, n, k: [((n,), "complex"), ((n, n), "complex")],
    "eigvals": lambda m, n, k: [((n,), "complex")],
}


class FactorizationOps(IndexingOps[A], Protocol[A]):
    """Matrices are float32 or float64, with equal leading axes. With `is_complex`, each has one more axis of 2 last.

    Pivots are LAPACK's: int32, counted from 1. An `info` has an int32 for each matrix, which is 0 or the position, from
    1, at which it failed. Singular values and eigenvalues are NaN for a matrix that is not finite or did not converge.
    An op on Hermitian matrices reads one triangle, and its derivative is that among Hermitian matrices.
    """

    @op(since=2, host=True, batched=True)
    def cholesky(self, x: A, upper: bool, is_complex: bool, /) -> tuple[A, A]:
        """The triangular factor of a Hermitian, positive-definite matrix, and `info`."""
        return _by_lapack(self, "cholesky", [x], [upper], is_complex)

    @op(since=2, host=True, batched=True)
    def triangular_solve(self, x: A, rhs: A, upper: bool, unit: bool, is_complex: bool, /) -> A:
        """`inverse(x) @ rhs`, reading one triangle of `x`, whose diagonal counts as ones if `unit`."""
        return _by_lapack(self, "triangular_solve", [x, rhs], [upper, unit], is_complex)

    @op(since=2, host=True, batched=True)
    def solve(self, x: A, rhs: A, is_complex: bool, /) -> tuple[A, A]:
        """`inverse(x) @ rhs`, and the `info` of `lu_factor`."""
        return _by_lapack(self, "solve", [x, rhs], [], is_complex)

    @op(since=2, host=True, batched=True)
    def lu_factor(self, x: A, is_complex: bool, /) -> tuple[A, A, A]:
        """Both triangles in one matrix, the rows that were swapped, and `info`, as LAPACK's `getrf` gives them."""
        return _by_lapack(self, "lu_factor", [x], [], is_complex)

    @op(since=2, host=True, batched=True)
    def pivot_order(self, pivots: A, rows: int, /) -> A:
        """The int64 order in which the swaps of `lu_factor`, which are in range, leave this many rows."""
        if 0 in pivots.shape or _has_no_values(self):
            return self.copy(self.broadcast_to(self.arange(rows), (*pivots.shape[:-1], rows)))
        swaps = self.to_numpy(pivots).reshape(-1, pivots.shape[-1]) - 1
        order, members = np.tile(np.arange(rows, dtype=INT64), (len(swaps), 1)), np.arange(len(swaps))
        for row in np.flatnonzero((swaps != np.arange(swaps.shape[1])).any(0)):
            other = members, swaps[:, row]
            order[:, row], order[other] = order[other], order[:, row].copy()
        return self.from_numpy(order.reshape(*pivots.shape[:-1], rows))

    @op(since=2, host=True, batched=True)
    def ldl_factor(self, x: A, hermitian: bool, is_complex: bool, /) -> tuple[A, A, A]:
        """What `sytrf` or `hetrf` makes of the lower triangle: the factors, the pivots and `info`. No derivative."""
        return _by_lapack(self, "ldl_factor", [x], [hermitian], is_complex)

    @op(since=2, host=True, batched=True)
    def ldl_solve(self, x: A, rhs: A, pivots: A, hermitian: bool, is_complex: bool, /) -> A:
        """Solve with the factors and the valid pivots of `ldl_factor`. No derivative."""
        return _by_lapack(self, "ldl_solve", [x, rhs, pivots], [hermitian], is_complex)

    @op(since=2, host=True, batched=True)
    def geqrf(self, x: A, is_complex: bool, /) -> tuple[A, A]:
        """The triangle of `qr` with Householder's reflectors below it, and their scales. No derivative."""
        return _by_lapack(self, "geqrf", [x], [], is_complex)

    @op(since=2, host=True, batched=True)
    def qr(self, x: A, full: bool, is_complex: bool, /) -> tuple[A, A]:
        """The orthonormal factor, which is square if `full`, and the triangle, with the signs of `geqrf`."""
        return _by_lapack(self, "qr", [x], [full], is_complex)

    @op(since=2, host=True, batched=True)
    def svd(self, x: A, full: bool, is_complex: bool, /) -> tuple[A, A, A]:
        """The left vectors as columns, the real, descending values, and the conjugate right vectors as rows."""
        return _by_lapack(self, "svd", [x], [full], is_complex)

    @op(since=2, host=True, batched=True)
    def svdvals(self, x: A, is_complex: bool, /) -> A:
        """The values of `svd`."""
        return _by_lapack(self, "svdvals", [x], [], is_complex)

    @op(since=2, host=True, batched=True)
    def eigh(self, x: A, upper: bool, is_complex: bool, /) -> tuple[A, A]:
        """The real, ascending eigenvalues of a Hermitian matrix, and orthonormal vectors as columns."""
        return _by_lapack(self, "eigh", [x], [upper], is_complex)

    @op(since=2, host=True, batched=True)
    def eigvalsh(self, x: A, upper: bool, is_complex: bool, /) -> A:
        """The values of `eigh`."""
        return _by_lapack(self, "eigvalsh", [x], [upper], is_complex)

    @op(since=2, host=True, batched=True)
    def eig(self, x: A, is_complex: bool, /) -> tuple[A, A]:
        """The eigenvalues in any order, and vectors of length 1 as columns. Both are always complex."""
        return _by_lapack(self, "eig", [x], [], is_complex)

    @op(since=2, host=True, batched=True)
    def eigvals(self, x: A, is_complex: bool, /) -> A:
        """The values of `eig`, in any order."""
        return _by_lapack(self, "eigvals", [x], [], is_complex)

    @op(since=2, batched=True)
    def pseudo_inverse(self, x: A, atol: A, rtol: A, hermitian: bool, is_complex: bool, /) -> A:
        """The pseudo-inverse, without the singular values up to `max(atol, rtol * largest)`, given for each matrix.

        It is an op for its derivative, which exists where singular values repeat and that of `svd` does not.
        """
        if hermitian:
            values, vectors = self.eigh(x, False, is_complex)
            left = right = Matrices.of(self, vectors, is_complex)
        else:
            u, values, vh = self.svd(x, False, is_complex)
            left, right = Matrices.of(self, u, is_complex), Matrices.of(self, vh, is_complex).H
        if values.shape[-1]:
            sizes = self.abs(values)
            limit = self.maximum(atol, self.mul(rtol, self.amax(sizes, (len(atol.shape),), False)))
            dropped = self.le(sizes, self.reshape(limit, (*limit.shape, 1)))
            values = self.where(dropped, 0.0, self.div(1.0, self.where(dropped, 1.0, values)))
        return (right * Matrices.row(self, values) @ left.H).array()


def _has_no_values(b: Primitives[A]) -> bool:
    return getattr(b, "device_type", None) == "meta"


def _by_lapack(b: Primitives[A], name: str, arrays: Sequence[A], options: Sequence[bool], is_complex: bool) -> Any:
    """The results of an op, from the function of its name in `lapack`."""
    if 0 in arrays[0].shape or _has_no_values(b):
        results = _without_lapack(b, name, arrays, options, is_complex)
    else:
        from minitorch_backends.support import lapack

        results = list(map(b.from_numpy, lapack.run(name, list(map(b.to_numpy, arrays)), options, is_complex)))
    return tuple(results) if len(results) > 1 else results[0]


def _without_lapack(
    b: Primitives[A], name: str, arrays: Sequence[A], options: Sequence[bool], is_complex: bool
) -> list[A]:
    """The results for matrices without elements, where only a full set of vectors has any, or without values."""
    x = arrays[0]
    *batch, m, n = x.shape[: len(x.shape) - is_complex]
    if name not in _RESULTS:
        return [b.copy(arrays[1]), *([b.full(tuple(batch), 0, INT32)] if name == "solve" else [])]
    results = []
    for own, kind in _RESULTS[name](m, n, min(m, n), *options):
        paired = kind == "complex" or (kind == "same" and is_complex)
        result = b.full((*batch, *own, *(2,) * paired), 0, INT32 if kind == "integer" else x.dtype)
        if len(own) == 2 and 0 not in result.shape:
            identity = Matrices(b, b.full((*batch, *own), 1.0, x.dtype)).tril().triu()
            result = (Matrices.of(b, result, paired) + identity).array()
        results.append(result)
    return results
