"""Fits the polynomials in minitorch_backends/cpu/jit/maths.py. Run it to print their coefficients and errors."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Curve = Callable[[NDArray[np.float64]], NDArray[np.float64]]

erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)


def fit(curve: Curve, low: float, high: float, degree: int, weight: Curve | None = None) -> tuple[list[float], float]:
    """Return the float32 coefficients, lowest power first, that minimise the largest weighted error, and that error.

    This is Lawson's iteration: least squares, with more weight each round on the points that are worst.
    """
    x = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(2000) + 0.5) / 2000)
    y = curve(x)
    scale = weight(x) if weight else 1 / np.abs(y)
    powers = np.vander(x, degree + 1, increasing=True)
    emphasis = np.ones_like(x)
    for _ in range(100):
        root = np.sqrt(emphasis) * scale
        coefficients = np.linalg.lstsq(powers * root[:, None], y * root)[0]
        error = np.abs(powers @ coefficients - y) * scale
        emphasis = emphasis * error / (emphasis * error).max()
    return [float(str(c)) for c in coefficients.astype(np.float32)], float(error.max())


def normal_tail(t: NDArray[np.float64]) -> NDArray[np.float64]:
    """The normal distribution's upper tail at x, over t * exp(-x^2 / 2), where t = 1 / (1 + 0.3 x)."""
    x = (1 / t - 1) / 0.3
    return erfc(x / math.sqrt(2)) / 2 * np.exp(x * x / 2) / t


FITS = {
    "_EXP": fit(lambda r: (np.expm1(r) - r) / r**2, -0.347, 0.347, 4, np.square),
    "_LOG": fit(lambda f: (np.log1p(f) - f) / f**2, math.sqrt(0.5) - 1, math.sqrt(2) - 1, 8, np.abs),
    "_TANH": fit(lambda s: (np.tanh(s**0.5) / s**0.5 - 1) / s, 0, 0.625**2, 4, np.abs),
    "_ERF": fit(lambda s: erf(s**0.5) / s**0.5, 0, 1, 6),
    "_NORMAL_TAIL": fit(normal_tail, 1 / (1 + 0.3 * 14), 1, 8),
}

if __name__ == "__main__":
    for name, (coefficients, error) in FITS.items():
        print(f"{name} = {tuple(coefficients)}  # error {error:.1e}")
