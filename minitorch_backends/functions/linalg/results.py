"""The named results of linear algebra."""

from typing import NamedTuple

from minitorch_backends.core.tensor import Tensor


class LuFactors(NamedTuple):
    """Both triangles in one matrix, and the row, from 1, that each row in turn was swapped with."""

    LU: Tensor
    pivots: Tensor


class LuFactorsAndInfo(NamedTuple):
    """`LuFactors`, and for each matrix 0 or the position of a pivot that is zero."""

    LU: Tensor
    pivots: Tensor
    info: Tensor


class PermutedTriangles(NamedTuple):
    """A permutation, a unit lower triangle and an upper one, whose product is the matrix."""

    P: Tensor
    L: Tensor
    U: Tensor


class SignAndLogarithm(NamedTuple):
    """A determinant as `sign * logabsdet.exp()`."""

    sign: Tensor
    logabsdet: Tensor


class Qr(NamedTuple):
    """Orthonormal columns, and the upper triangle that combines them."""

    Q: Tensor
    R: Tensor


class LeastSquares(NamedTuple):
    """Solutions, and those of the other results that the driver gives. The rest are empty."""

    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


class Solved(NamedTuple):
    """Solutions, and for each matrix 0 or the position of a pivot that is zero."""

    result: Tensor
    info: Tensor


class Inverted(NamedTuple):
    """Inverses, and for each matrix 0 or the position of a pivot that is zero."""

    inverse: Tensor
    info: Tensor


class Svd(NamedTuple):
    """A matrix as `U @ S.diag_embed() @ Vh`."""

    U: Tensor
    S: Tensor
    Vh: Tensor


class Eigen(NamedTuple):
    """Eigenvalues, and a vector for each as a column."""

    eigenvalues: Tensor
    eigenvectors: Tensor


class Cholesky(NamedTuple):
    """Triangular factors, and for each matrix 0 or the order of a leading minor that is not positive-definite."""

    L: Tensor
    info: Tensor


class LdlFactors(NamedTuple):
    """A unit triangle and a block-diagonal matrix in one, with pivots, as LAPACK's `sytrf` gives them."""

    LD: Tensor
    pivots: Tensor


class LdlFactorsAndInfo(NamedTuple):
    """`LdlFactors`, and for each matrix 0 or the position of a pivot that is zero."""

    LD: Tensor
    pivots: Tensor
    info: Tensor


class SvdWithV(NamedTuple):
    """A matrix as `U @ S.diag_embed() @ V.mH`."""

    U: Tensor
    S: Tensor
    V: Tensor


class Reflectors(NamedTuple):
    """The triangle of a QR factorisation with Householder's reflectors below it, and their scales."""

    a: Tensor
    tau: Tensor


class TriangularSolution(NamedTuple):
    """Solutions, and a copy of the matrix for each."""

    solution: Tensor
    cloned_coefficient: Tensor
