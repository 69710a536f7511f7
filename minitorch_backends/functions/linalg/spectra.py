"""Singular values and eigenvalues, and what is defined by them."""

# mypy: disable-error-code="no-any-return"
from typing import Any

from minitorch_backends.core.calling import public
from minitorch_backends.core.checks import broadcast
from minitorch_backends.core.pairs import stored
from minitorch_backends.core.promotion import as_scalar, common_device
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.comparison import where
from minitorch_backends.functions.linalg.operands import (
    check_matrices,
    epsilon,
    in_full_precision,
    is_tracked,
    peek,
    report,
    run,
)
from minitorch_backends.functions.linalg.results import Eigen, Svd


def _converged(op: str, values: Tensor) -> Tensor:
    if ((found := peek(stored(values))) != found).any():
        report(op, values.isnan().any(-1), "the algorithm failed to converge, or the input has non-finite values")
    return values


@in_full_precision
def _svd(op: str, A: Tensor, full: bool, driver: str | None, vectors: bool) -> Any:
    check_matrices(op, A)
    if driver is not None:
        raise RuntimeError(f"{op}: driver={driver!r} is not supported, because the backend chooses the routine")
    # The gradient of the values needs the vectors, and finding both at once is quicker.
    if not vectors and not is_tracked(A):
        return _converged(op, run("svdvals", [A], results="-"))
    result = Svd(*run("svd", [A], bool(full), results="s-s"))
    _converged(op, result.S)
    return result if vectors else result.S


@public("linalg")
def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> Svd:
    """The singular value decomposition, with square `U` and `Vh` if `full_matrices`. The values descend."""
    return _svd("linalg.svd", A, full_matrices, driver, True)


@public("linalg")
def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The singular values, in descending order."""
    return _svd("linalg.svdvals", A, False, driver, False)


@in_full_precision
def _eigen(name: str, input: Tensor, vectors: bool, UPLO: str | None = None) -> Any:
    op, hermitian = f"linalg.{name}", name.endswith("h")
    check_matrices(op, input, square=True)
    if hermitian and UPLO not in ("L", "U", "l", "u"):
        raise RuntimeError(f"{op}: UPLO must be 'L' or 'U', got {UPLO!r}")
    options, kinds = ([UPLO in ("U", "u")], "-s") if hermitian else ([], "cc")
    if not vectors and not is_tracked(input):
        return _converged(op, run(name, [input], *options, results=kinds))
    result = Eigen(*run("eigh" if hermitian else "eig", [input], *options, results=kinds))
    _converged(op, result.eigenvalues)
    return result if vectors else result.eigenvalues


@public("linalg")
def eigh(input: Tensor, UPLO: str = "L") -> Eigen:
    """The ascending eigenvalues and orthonormal vectors of a Hermitian matrix, from its lower or upper triangle."""
    return _eigen("eigh", input, True, UPLO)


@public("linalg")
def eigvalsh(input: Tensor, UPLO: str = "L") -> Tensor:
    """The values of `eigh`."""
    return _eigen("eigvalsh", input, False, UPLO)


@public("linalg")
def eig(input: Tensor) -> Eigen:
    """The complex eigenvalues, in no set order, and vectors of length 1."""
    return _eigen("eig", input, True)


@public("linalg")
def eigvals(input: Tensor) -> Tensor:
    """The values of `eig`."""
    return _eigen("eigvals", input, False)


Tolerance = float | Tensor | None


def _tolerances(op: str, input: Tensor, atol: Tolerance, rtol: Tolerance) -> tuple[Tensor, Tensor]:
    """Both as real tensors. Without a positive `atol`, `rtol` is by default what rounding can explain."""
    parts = stored(input).detach()

    def as_tensor(name: str, value: Any) -> Tensor:
        if not isinstance(value, Tensor):
            return parts.new_full((), as_scalar(op, name, value))
        if value.is_complex():
            raise RuntimeError(f"{op}: {name} must not be complex")
        common_device(op, input, value if value.ndim else None)
        return value.detach().to(parts)

    absolute = as_tensor("atol", 0.0 if atol is None else atol)
    if rtol is not None:
        return absolute, as_tensor("rtol", rtol)
    return absolute, where(absolute > 0, 0.0, as_tensor("rtol", epsilon(input) * max(input.shape[-2:])))


def _only_one(op: str, name: str, old: Tolerance, atol: Tolerance, rtol: Tolerance) -> None:
    if old is not None and (atol is not None or rtol is not None):
        raise TypeError(f"{op}: give {name}, or atol and rtol, not both")


@public("linalg")
@in_full_precision
def pinv(
    input: Tensor, rcond: Tolerance = None, hermitian: bool = False, *, atol: Tolerance = None, rtol: Tolerance = None
) -> Tensor:
    """The pseudo-inverse, without the singular values up to `max(atol, rtol * largest)`. `rcond` is `rtol`."""
    op = "linalg.pinv"
    check_matrices(op, input, square=hermitian)
    _only_one(op, "rcond", rcond, atol, rtol)
    limits = _tolerances(op, input, atol, rtol if rcond is None else rcond)
    batch = broadcast(op, tuple(input.shape[:-2]), broadcast(op, *(tuple(limit.shape) for limit in limits)))
    operands = [input.expand(*batch, *input.shape[-2:]), *(limit.expand(batch) for limit in limits)]
    result: Tensor = run("pseudo_inverse", operands, bool(hermitian))
    _converged(op, result.detach()[..., :1, :1].flatten(-2))
    return result


@public("linalg")
@in_full_precision
def matrix_rank(
    input: Tensor, tol: Tolerance = None, hermitian: bool = False, *, atol: Tolerance = None, rtol: Tolerance = None
) -> Tensor:
    """How many singular values exceed `max(atol, rtol * largest)`. `tol` is `atol`, with no `rtol`."""
    op = "linalg.matrix_rank"
    check_matrices(op, input, square=hermitian)
    _only_one(op, "tol", tol, atol, rtol)
    absolute, relative = _tolerances(op, input, *((atol, rtol) if tol is None else (tol, 0.0)))
    sizes = eigvalsh(input.detach()).abs() if hermitian else svdvals(input.detach())
    largest = sizes.amax(-1) if sizes.shape[-1] else sizes.sum(-1)
    return (sizes > absolute.maximum(relative * largest).unsqueeze(-1)).sum(-1)
