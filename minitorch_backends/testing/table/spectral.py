"""Cases for the Fourier transforms."""

from collections.abc import Iterator
from typing import Any

from minitorch_backends.testing.case import Case, row
from minitorch_backends.testing.layouts import DENSE
from minitorch_backends.testing.recipes import values

# Label, the shape of the signal, how many axes to transform, the scaling, and how to run it.
_SIGNALS: tuple[tuple[str, tuple[int, ...], int, str, dict[str, Any]], ...] = (
    ("even", (3, 8), 1, "none", {}),
    ("prime", (13,), 1, "size", {"layouts": DENSE}),
    ("one point", (3, 1), 1, "root", {"layouts": DENSE}),
    ("two points", (2,), 1, "none", {"layouts": DENSE}),
    ("planes", (2, 5, 6), 2, "root", {}),
    ("volume", (4, 3, 5), 3, "size", {"layouts": DENSE}),
    ("empty", (0, 4), 1, "none", {"layouts": DENSE}),
    ("large", (9, 67, 120), 2, "root", {"large": True}),
)


def cases() -> Iterator[Case]:
    """Every case of this family."""
    for label, shape, rank, scaling, options in _SIGNALS:
        half = values(*shape[:-1], shape[-1] // 2 + 1, 2)
        yield from row("fft", label, values(*shape, 2), rank, False, scaling, **options)
        yield from row("fft", f"{label}, inverse", values(*shape, 2), rank, True, scaling, **options)
        yield from row("rfft", label, values(*shape), rank, True, scaling, **options)
        yield from row("rfft", f"{label}, both sides", values(*shape), rank, False, scaling, **options)
        yield from row("irfft", label, half, rank, shape[-1], scaling, **options)
