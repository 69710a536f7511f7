"""Cases for the special functions."""

from collections.abc import Iterator
from dataclasses import replace

from minitorch_backends.backend.special import POLYNOMIALS, UNARY
from minitorch_backends.testing.case import Case, row
from minitorch_backends.testing.layouts import DENSE
from minitorch_backends.testing.recipes import between, given, spiked, values

_NARROW = {"erfinv": (-0.9, 0.9), "ndtri": (0.05, 0.95)}
_FOR_POSITIVES = ("digamma", "entr", "lgamma", "y0", "y1", "k0", "k1")


def cases() -> Iterator[Case]:
    """Every case of this family."""
    for function in UNARY:
        low, high = _NARROW.get(function, (0.3 if function.endswith(_FOR_POSITIVES) else -2.0, 4.0))
        yield from row("special_unary", function, between(low, high, 3, 5), function, layouts=DENSE)
    for function in ("bessel_j1", "i1", "i1e"):
        yield from row("special_unary", f"{function} near 0", between(-0.02, 0.02, 9), function, layouts=DENSE)
    for label, shape in (("odd", (3, 5, 7)), ("0-d", ()), ("empty", (2, 0, 3)), ("large", (3, 151, 157))):
        # Only the second operand has a derivative.
        first, second = replace(between(1.5, 4, *shape[-1:]), differentiable=False), between(0.5, 4, *shape)
        yield from row("special_unary", label, values(*shape), "erfc", large=label == "large")
        yield from row("special_binary", label, first, second, "igamma", large=label == "large")
    for function in ("erfc", "erfinv", "lgamma"):
        yield from row("special_unary", f"{function} of spikes", spiked(3, 5), function, layouts=DENSE, smooth=False)
    for function in ("igamma", "igammac", "zeta"):
        yield from row("special_binary", f"{function} of a scalar", 2.5, between(0.5, 4, 7), function, layouts=DENSE)
    yield from row("special_binary", "at a scalar", between(1.5, 4, 7), 2.5, "zeta", layouts=DENSE, smooth=False)
    for function in POLYNOMIALS:
        yield from row("special_binary", function, given([[0], [1], [4]]), values(5), function, smooth=False)
