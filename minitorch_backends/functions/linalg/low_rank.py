"""Randomised approximations of low rank, by the subspace iteration of Halko, Martinsson and Tropp (2011)."""

from minitorch_backends.core.checks import as_int
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.creation import ones
from minitorch_backends.functions.linalg.operands import adjoint, check_matrices, in_full_precision, matrix_sizes
from minitorch_backends.functions.linalg.orthogonal import qr
from minitorch_backends.functions.linalg.spectra import svd
from minitorch_backends.functions.random import randn


def _count(op: str, name: str, value: int | None, default: int) -> int:
    if (count := default if value is None else as_int(op, name, value)) < 0:
        raise ValueError(f"{op}: {name} must not be negative, got {count}")
    return count


@in_full_precision
def approximate(
    op: str, A: Tensor, q: int | None, niter: int | None, M: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """`U`, `S` and `V` of rank `q` for `A - M`. It only multiplies by `A`, which may therefore be sparse."""
    rows, columns = check_matrices(op, A, *(() if M is None else (M,)))
    rank, rounds = _count(op, "q", q, 6), _count(op, "niter", niter, 2)
    offset = None if M is None else M.broadcast_to(A.shape)

    def times(x: Tensor) -> Tensor:
        return A @ x if offset is None else A @ x - offset @ x

    def adjoint_times(x: Tensor) -> Tensor:
        product = (A.transpose(-2, -1) @ x.conj()).conj()
        return product if offset is None else product - offset.mH @ x

    # The basis is for the longer side, so that the matrix that is left to decompose is the smaller.
    there, back = (adjoint_times, times) if rows < columns else (times, adjoint_times)
    basis = qr(there(qr(randn(min(rows, columns), rank, dtype=A.dtype, device=A.device)).Q)).Q
    for _ in range(rounds):
        basis = qr(there(qr(back(basis)).Q)).Q
    short, values, turn = svd(back(basis), False)
    long = basis @ adjoint(turn)
    return (short, values, long) if rows < columns else (long, values, short)


def components(A: Tensor, q: int | None, center: bool, niter: int) -> tuple[Tensor, Tensor, Tensor]:
    """`approximate`, for rows that are samples."""
    rows, columns = matrix_sizes("pca_lowrank", A)
    if (rank := _count("pca_lowrank", "q", q, min(6, rows, columns))) > min(rows, columns):
        raise ValueError(f"pca_lowrank: q must not exceed the smaller of {rows} and {columns}, got {q}")
    A, mean = A if A.is_complex() or A.is_floating_point() else A.float(), None
    if center and (A.is_sparse or A.is_sparse_csr):
        mean = (A.transpose(-2, -1) @ ones(rows, 1, dtype=A.dtype, device=A.device)).mT / rows
    elif center:
        A = A - A.mean(-2, True)
    return approximate("pca_lowrank", A, rank, niter, mean)
