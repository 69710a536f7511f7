"""The Cholesky and LDL factorisations of Hermitian matrices, and solves with them."""

import numpy as np

from minitorch_backends.core import dtypes
from minitorch_backends.core.calling import public
from minitorch_backends.core.promotion import common_device
from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.functions.linalg.operands import (
    check_matrices,
    check_system,
    derivatives_of,
    for_columns,
    identity,
    in_full_precision,
    is_tracked,
    peek,
    positions,
    report,
    run,
)
from minitorch_backends.functions.linalg.results import Cholesky, LdlFactors, LdlFactorsAndInfo
from minitorch_backends.functions.linalg.solving import SINGULAR, substitute


@in_full_precision
def _cholesky(op: str, input: Tensor, upper: bool, check_errors: bool) -> Cholesky:
    check_matrices(op, input, square=True)
    result = Cholesky(*run("cholesky", [input], bool(upper), results="s-"))
    if check_errors:
        report(op, result.info, "the input is not positive-definite: its leading minor of order {} is not")
    return result


@public("linalg")
def cholesky(input: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangle `L` for which `L @ L.mH` is `input`, or if `upper` its adjoint. It reads that triangle."""
    return _cholesky("linalg.cholesky", input, upper, True).L


@public("linalg")
def cholesky_ex(input: Tensor, *, upper: bool = False, check_errors: bool = False) -> Cholesky:
    """`cholesky`, which reports a matrix that is not positive-definite in `info`."""
    return _cholesky("linalg.cholesky_ex", input, upper, check_errors)


@in_full_precision
def cholesky_solve(op: str, B: Tensor, factor: Tensor, upper: bool) -> Tensor:
    """Solve with the matrix whose Cholesky factor is given."""
    check_system(op, factor, B)
    lower = factor.mH if upper else factor

    def solve_columns(columns: Tensor) -> Tensor:
        half = substitute(op, lower, columns, False)
        X = substitute(op, lower.mH, half, True)
        if not is_tracked(factor):
            return X
        # PyTorch's gradient is that of `lower @ lower.mH`, in which the triangle that is not read takes part too.
        unread = derivatives_of(lower).triu(1)
        return X - substitute(op, lower.mH, substitute(op, lower, unread @ half, False) + unread.mH @ X, True)

    return for_columns(op, factor.shape[:-2], B, solve_columns)


def check_diagonal(op: str, triangle: Tensor) -> None:
    """Raise if a triangular matrix is singular."""
    if size := triangle.shape[-1]:
        from_the_end = ((triangle.detach().diagonal(0, -2, -1) == 0) * (size - positions(triangle, size))).amax(-1)
        report(op, (size + 1 - from_the_end) % (size + 1), SINGULAR)


@in_full_precision
def cholesky_inverse(factor: Tensor, upper: bool) -> Tensor:
    """The inverse of the matrix whose Cholesky factor is given."""
    size = check_matrices("cholesky_inverse", factor, square=True)[0]
    check_diagonal("cholesky_inverse", factor)
    inverse = cholesky_solve("cholesky_inverse", identity(factor, size), factor, upper)
    return (inverse + inverse.mH) / 2


@in_full_precision
def _ldl_factor(op: str, input: Tensor, hermitian: bool, check_errors: bool) -> LdlFactorsAndInfo:
    check_matrices(op, input, square=True)
    result = LdlFactorsAndInfo(*run("ldl_factor", [input], bool(hermitian), results="s--"))
    if check_errors:
        report(op, result.info, "the matrix is singular: pivot {} is zero")
    return result


@public("linalg")
def ldl_factor(input: Tensor, *, hermitian: bool = False) -> LdlFactors:
    """Factorise a symmetric or Hermitian matrix that may be indefinite, from its lower triangle. No gradient."""
    return LdlFactors(*_ldl_factor("linalg.ldl_factor", input, hermitian, True)[:2])


@public("linalg")
def ldl_factor_ex(input: Tensor, *, hermitian: bool = False, check_errors: bool = False) -> LdlFactorsAndInfo:
    """`ldl_factor`, which reports a singular matrix in `info`."""
    return _ldl_factor("linalg.ldl_factor_ex", input, hermitian, check_errors)


@public("linalg")
@in_full_precision
def ldl_solve(LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: bool = False) -> Tensor:
    """Solve with the results of `ldl_factor`. No gradient."""
    op = "linalg.ldl_solve"
    check_system(op, LD, B)
    common_device(op, LD, require_tensor(op, "pivots", pivots))
    if pivots.shape != LD.shape[:-1] or pivots.dtype not in (dtypes.int32, dtypes.int64):
        raise RuntimeError(
            f"{op}: pivots must be integers of shape {list(LD.shape[:-1])}, got {pivots.dtype} {list(pivots.shape)}"
        )
    if (values := peek(pivots)).size:
        # A block of two has two negative pivots, so the count of those so far is even wherever no block is open.
        open_block = np.cumsum(values < 0, -1) % 2 == 1
        in_range = (abs(values) >= 1) & (abs(values) <= LD.shape[-1])
        if not in_range.all() or open_block[..., -1].any() or (open_block & (values > 0)).any():
            raise RuntimeError(f"{op}: these pivots cannot have come from ldl_factor")
    return for_columns(op, LD.shape[:-2], B, lambda rhs: run("ldl_solve", [LD, rhs, pivots.int()], bool(hermitian)))
