"""The LU factorisation, solves with it, and determinants."""

import math

import numpy as np

from minitorch_backends.core import dtypes
from minitorch_backends.core.calling import public
from minitorch_backends.core.promotion import common_device
from minitorch_backends.core.tensor import Tensor, apply, require_tensor
from minitorch_backends.functions.comparison import where
from minitorch_backends.functions.joining import stack
from minitorch_backends.functions.linalg.operands import (
    check_matrices,
    check_system,
    derivatives_of,
    epsilon,
    for_columns,
    identity,
    in_full_precision,
    is_tracked,
    matrix_sizes,
    peek,
    positions,
    report,
    run,
)
from minitorch_backends.functions.linalg.results import LuFactors, LuFactorsAndInfo, PermutedTriangles, SignAndLogarithm
from minitorch_backends.functions.linalg.solving import SINGULAR, substitute


@in_full_precision
def _factor(
    op: str, A: Tensor, pivot: bool = True, check_errors: bool = False, square: bool = False
) -> LuFactorsAndInfo:
    check_matrices(op, A, square=square)
    if not pivot:
        raise NotImplementedError(f"{op}: LU without pivoting is not implemented")
    result = LuFactorsAndInfo(*run("lu_factor", [A], results="s--"))
    if check_errors:
        report(op, result.info, SINGULAR)
    return result


@public("linalg")
def lu_factor(A: Tensor, *, pivot: bool = True) -> LuFactors:
    """The compact LU factorisation with partial pivoting, for `lu_solve`."""
    return LuFactors(*_factor("linalg.lu_factor", A, pivot, True)[:2])


@public("linalg")
def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> LuFactorsAndInfo:
    """`lu_factor`, which reports a singular matrix in `info`."""
    return _factor("linalg.lu_factor_ex", A, pivot, check_errors)


def _checked_order(op: str, LU: Tensor, pivots: Tensor) -> Tensor:
    """The order of the rows that a user's pivots stand for."""
    common_device(op, LU, require_tensor(op, "pivots", pivots))
    rows, shape = LU.shape[-2], (*LU.shape[:-2], min(LU.shape[-2:]))
    if pivots.dtype is not dtypes.int32 or pivots.shape != shape:
        raise RuntimeError(
            f"{op}: pivots must be int32 of shape {list(shape)}, got {pivots.dtype} {list(pivots.shape)}"
        )
    if (((values := peek(pivots)) < 1) | (values > rows)).any():
        raise RuntimeError(f"{op}: pivots must be between 1 and {rows}, as lu_factor gives them")
    return apply("pivot_order", pivots, rows)


def _permutation(like: Tensor, order: Tensor) -> Tensor:
    """The matrix that puts rows that are in `order` back."""
    return (positions(like, order.shape[-1]).unsqueeze(-1) == order.unsqueeze(-2)).to(like.dtype)


def _triangles(LU: Tensor) -> tuple[Tensor, Tensor]:
    """The two factors that a compact matrix holds."""
    rows, rank = LU.shape[-2], min(LU.shape[-2:])
    return LU[..., :rank].tril(-1) + identity(LU, rows, rank), LU[..., :rank, :].triu()


def _unpacked(LU: Tensor, pivots: Tensor) -> PermutedTriangles:
    return PermutedTriangles(_permutation(LU, apply("pivot_order", pivots, LU.shape[-2])), *_triangles(LU))


def unpack(LU: Tensor, pivots: Tensor, data: bool, swaps: bool) -> PermutedTriangles:
    """The matrices that compact factors stand for, of which those that are not wanted are empty."""
    matrix_sizes("lu_unpack", LU)
    P = _permutation(LU, _checked_order("lu_unpack", LU, pivots)) if swaps else LU.new_zeros(0)
    return PermutedTriangles(P, *(_triangles(LU) if data else (LU.new_zeros(0), LU.new_zeros(0))))


@public("linalg")
def lu(A: Tensor, *, pivot: bool = True) -> PermutedTriangles:
    """The LU factorisation with partial pivoting, as three matrices."""
    return _unpacked(*_factor("linalg.lu", A, pivot)[:2])


@public("linalg")
@in_full_precision
def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    """`solve` with the results of `lu_factor`, for that matrix or for its `adjoint`. `B` holds matrices."""
    op = "linalg.lu_solve"
    check_system(op, LU, B, left)
    order = _checked_order(op, LU, pivots)

    def solve_columns(columns: Tensor) -> Tensor:
        if bool(adjoint) != bool(left):
            swapped = columns.gather(-2, order.unsqueeze(-1).expand(columns.shape))
            return substitute(op, LU, substitute(op, LU, swapped, False, unit=True), True)
        swapped = substitute(op, LU.mH, substitute(op, LU.mH, columns, False), True, unit=True)
        return swapped.gather(-2, order.argsort(-1).unsqueeze(-1).expand(columns.shape))

    X = for_columns(op, LU.shape[:-2], B if left else B.mH, solve_columns)
    return X if left else X.mH.resolve_conj().contiguous()


def _diagonal_and_parity(factors: LuFactorsAndInfo) -> tuple[Tensor, Tensor]:
    """The pivots' values, and -1 where the rows were swapped an odd number of times, or else 1."""
    swaps = (factors.pivots != positions(factors.LU, factors.LU.shape[-1]) + 1).sum(-1)
    return factors.LU.diagonal(0, -2, -1), 1 - 2 * (swaps & 1)


def _determinant(factors: LuFactorsAndInfo) -> Tensor:
    diagonal, parity = _diagonal_and_parity(factors)
    return diagonal.prod(-1) * parity


def _around_singular(A: Tensor, factors: LuFactorsAndInfo) -> Tensor:
    """The determinant from those of regular matrices nearby, since a singular one's factors have no derivative.

    A step that fills `count` missing pivots has that rank, so along it the determinant of any matrix is a polynomial of
    that degree. Interpolating it is exact, and so are all derivatives.
    """
    LU = factors.LU.detach()
    scale = A.detach().abs().amax(-2)
    scale = where(scale == 0, 1.0, scale)
    small = LU.diagonal(0, -2, -1).abs() <= scale * (epsilon(A) * A.shape[-1])
    missing = small & (factors.info != 0).unsqueeze(-1)
    P, L, _ = _unpacked(LU, factors.pivots)
    step, count = P @ (L * (scale * missing).unsqueeze(-2)), int(peek(missing.sum(-1)).max())
    # An even number of Chebyshev's points leaves out zero, and their barycentric weights for it are tame.
    points = count + 2 - count % 2
    angles = (np.arange(points) + 0.5) * math.pi / points
    weights = (-1) ** np.arange(points) * np.tan(angles)
    terms = zip(np.cos(angles).tolist(), (weights / weights.sum()).tolist(), strict=True)
    return stack([_determinant(_factor("linalg.det", A + step * at)) * weight for at, weight in terms]).sum(0)


@public("linalg")
@in_full_precision
def det(A: Tensor) -> Tensor:
    """The determinant of each matrix. It has derivatives at singular ones too."""
    factors = _factor("linalg.det", A, square=True)
    value = _determinant(factors)
    if is_tracked(A) and peek(factors.info).any():
        nearby = _around_singular(A, factors)
        return where(nearby.isfinite(), value.detach() + derivatives_of(nearby), nearby)
    return value


@public("linalg")
def slogdet(A: Tensor) -> SignAndLogarithm:
    """The sign of each determinant, and the logarithm of its absolute value."""
    diagonal, parity = _diagonal_and_parity(_factor("linalg.slogdet", A, square=True))
    return SignAndLogarithm(diagonal.sgn().prod(-1) * parity, diagonal.abs().log().sum(-1))
