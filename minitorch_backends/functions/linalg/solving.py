"""Square systems and inverses."""

import math
from collections.abc import Sequence

from minitorch_backends.core.calling import public
from minitorch_backends.core.checks import as_int, distinct_dims
from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.functions.linalg.operands import (
    adjoint,
    are_vectors,
    check_inexact,
    check_matrices,
    check_system,
    for_columns,
    identity,
    in_full_precision,
    report,
    run,
)
from minitorch_backends.functions.linalg.results import Inverted, Solved

SINGULAR = "the matrix is singular: diagonal element {} of its triangular factor is zero"


@in_full_precision
def _solve(op: str, A: Tensor, B: Tensor, left: bool, check_errors: bool) -> Solved:
    check_matrices(op, A, B)
    vectors = are_vectors(A, B)
    if vectors and not left:
        raise RuntimeError(f"{op}: with left=False, B must be a matrix, got shape {list(B.shape)}")
    B = B.unsqueeze(-1) if vectors else B
    check_system(op, A, B, left)
    infos = []

    def solve_columns(columns: Tensor) -> Tensor:
        solution, info = run("solve", [A if left else A.mT, columns], results="s-")
        infos.append(info)
        return solution  # type: ignore[no-any-return]

    X = for_columns(op, A.shape[:-2], B if left else B.mT, solve_columns)
    if check_errors:
        report(op, infos[0], SINGULAR)
    return Solved(X.squeeze(-1) if vectors else X if left else X.mT.contiguous(), infos[0])


@public("linalg")
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The `X` for which `A @ X`, or unless `left` `X @ A`, is `B`, which may hold vectors."""
    return _solve("linalg.solve", A, B, left, True).result


@public("linalg")
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> Solved:
    """`solve`, which reports a singular matrix in `info`."""
    return _solve("linalg.solve_ex", A, B, left, check_errors)


@in_full_precision
def _invert(op: str, A: Tensor, check_errors: bool) -> Inverted:
    size = check_matrices(op, A, square=True)[0]
    result = Inverted(*run("solve", [A, identity(A, size).expand(A.shape)], results="s-"))
    if check_errors:
        report(op, result.info, SINGULAR)
    return result


@public("linalg")
def inv(A: Tensor) -> Tensor:
    """The inverse of each matrix."""
    return _invert("linalg.inv", A, True).inverse


@public("linalg")
def inv_ex(A: Tensor, *, check_errors: bool = False) -> Inverted:
    """`inv`, which reports a singular matrix in `info`."""
    return _invert("linalg.inv_ex", A, check_errors)


def substitute(op: str, A: Tensor, B: Tensor, upper: bool, unit: bool = False) -> Tensor:
    """`inv(A) @ B` for a triangle of `A`, with the sizes already checked."""
    return for_columns(op, A.shape[:-2], B, lambda rhs: run("triangular_solve", [A, rhs], bool(upper), bool(unit)))


@public("linalg")
@in_full_precision
def solve_triangular(
    input: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """`solve` for one triangle of `input`, whose diagonal counts as ones if `unitriangular`. `B` holds matrices."""
    op = "linalg.solve_triangular"
    if require_tensor(op, "B", B).dtype is not input.dtype and (input.is_complex() or not B.is_complex()):
        check_inexact(op, input)
        B = B.to(input.dtype)
    check_system(op, input, B, left)
    if left:
        return substitute(op, input, B, upper, unitriangular)
    return adjoint(substitute(op, input.mH, B.mH, not upper, unitriangular))


def _as_square(op: str, x: Tensor, rows: int) -> Tensor:
    """`x` as a matrix whose rows are its first `rows` dimensions."""
    if (size := math.prod(x.shape[:rows])) != math.prod(x.shape[rows:]):
        raise RuntimeError(
            f"{op}: the first {rows} dimensions of {list(x.shape)} must have as many elements as the others"
        )
    return x.reshape(size, size)


@public("linalg")
def tensorinv(input: Tensor, ind: int = 2) -> Tensor:
    """The inverse under `tensordot` over the first `ind` dimensions."""
    if (count := as_int("linalg.tensorinv", "ind", ind)) <= 0:
        raise RuntimeError(f"linalg.tensorinv: ind must be positive, got {ind}")
    inverse = _invert("linalg.tensorinv", _as_square("linalg.tensorinv", input, count), True).inverse
    return inverse.reshape((*input.shape[count:], *input.shape[:count]))


@public("linalg")
def tensorsolve(input: Tensor, other: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """The `X` for which `tensordot(input, X, X.ndim)` is `other`, after `dims` have moved to the end."""
    op, rank = "linalg.tensorsolve", require_tensor("linalg.tensorsolve", "other", other).ndim
    if dims is not None:
        last = distinct_dims(op, dims, input.ndim)
        input = input.permute([*(axis for axis in range(input.ndim) if axis not in last), *last])
    return _solve(op, _as_square(op, input, rank), other.flatten(), True, True).result.reshape(input.shape[rank:])
