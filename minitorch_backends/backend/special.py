"""Special functions, whose values come from SciPy."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from minitorch_backends.backend.arguments import A
from minitorch_backends.backend.declare import op
from minitorch_backends.backend.dtypes import FLOAT64, INT64, DType, Scalar
from minitorch_backends.backend.indexing import IndexingOps
from minitorch_backends.support.interrupts import imported

UNARY: Mapping[str, str] = {
    "airy_ai": "airy",
    "airy_ai_slope": "airy",
    "bessel_j0": "j0",
    "bessel_j1": "j1",
    "bessel_y0": "y0",
    "bessel_y1": "y1",
    "digamma": "psi",
    "entr": "entr",
    "erfc": "erfc",
    "erfcx": "erfcx",
    "erfinv": "erfinv",
    "i0": "i0",
    "i0e": "i0e",
    "i1": "i1",
    "i1e": "i1e",
    "lgamma": "gammaln",
    "log_ndtr": "log_ndtr",
    "modified_bessel_k0": "k0",
    "modified_bessel_k1": "k1",
    "ndtr": "ndtr",
    "ndtri": "ndtri",
    "scaled_modified_bessel_k0": "k0e",
    "scaled_modified_bessel_k1": "k1e",
}
"""The functions of `special_unary`, each with its name in `scipy.special`."""
POLYNOMIALS: Mapping[str, str] = {
    "chebyshev_polynomial_t": "eval_chebyt",
    "chebyshev_polynomial_u": "eval_chebyu",
    "hermite_polynomial_h": "eval_hermite",
    "hermite_polynomial_he": "eval_hermitenorm",
    "laguerre_polynomial_l": "eval_laguerre",
    "legendre_polynomial_p": "eval_legendre",
}
"""The functions whose first operand is a degree: a whole number that is not negative."""
BINARY: Mapping[str, str] = {"igamma": "gammainc", "igammac": "gammaincc", "zeta": "zeta", **POLYNOMIALS}
"""The functions of `special_binary`, each with its name in `scipy.special`."""
RESULT: Mapping[str, int] = {"airy_ai": 0, "airy_ai_slope": 1}
"""Which result is meant, where SciPy's function has several."""


class SpecialOps(IndexingOps[A], Protocol[A]):
    """Both take floats."""

    @op(since=2, elementwise=True, host=True)
    def special_unary(self, x: A, function: str, /) -> A:
        """The function of that name in `UNARY`."""
        return self.from_numpy(evaluate(function, x.dtype, self.to_numpy(x)))

    @op(since=2, elementwise=True, host=True)
    def special_binary(self, x: A | Scalar, y: A | Scalar, function: str, /) -> A:
        """The function of that name in `BINARY`."""
        dtype = next(operand.dtype for operand in (x, y) if not isinstance(operand, int | float))
        operands = (operand if isinstance(operand, int | float) else self.to_numpy(operand) for operand in (x, y))
        return self.from_numpy(evaluate(function, dtype, *operands))


def evaluate(function: str, dtype: DType, *operands: NDArray[Any] | Scalar) -> NDArray[Any]:
    """A function of the tables on the host, computed in float64 and rounded to `dtype`."""
    library = imported("scipy.special")
    with np.errstate(all="ignore"):
        wide = [np.asarray(operand, FLOAT64) for operand in operands]
        if function in POLYNOMIALS:
            # SciPy runs the recurrence for an integer degree, and a less accurate series for a float.
            wide[0] = wide[0].astype(INT64)
        result = getattr(library, UNARY.get(function) or BINARY[function])(*wide)
        if function == "lgamma":
            result = np.where(result == -np.inf, np.inf, result)  # At -inf, SciPy departs from C.
        return np.asarray(result[RESULT[function]] if function in RESULT else result, dtype)
