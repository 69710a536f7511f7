"""Condition numbers."""

import math

from minitorch_backends.core.calling import public
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.comparison import where
from minitorch_backends.functions.linalg.operands import check_matrices, in_full_precision
from minitorch_backends.functions.linalg.solving import inv_ex
from minitorch_backends.functions.linalg.spectra import svdvals
from minitorch_backends.functions.norms import MATRIX_ORDERS, matrix_norm


@public("linalg")
@in_full_precision
def cond(input: Tensor, p: float | str | None = None) -> Tensor:
    """The `p`-norm of each matrix times that of its inverse. For 2, the default, and -2 it need not be square."""
    if p is not None and p not in MATRIX_ORDERS:
        raise RuntimeError(f"linalg.cond: p must be one of {MATRIX_ORDERS}, got {p!r}")
    if 0 in check_matrices("linalg.cond", input, square=p not in (None, 2, -2)):
        return input.abs().sum((-2, -1))
    if p is None or p in (2, -2):
        values = svdvals(input)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    inverse, info = inv_ex(input)
    product = matrix_norm(input, p) * matrix_norm(inverse, p)
    return where((info > 0) | product.isnan(), math.inf, product)
