"""Fourier transforms."""

from collections.abc import Iterator

from minitorch_backends.testing.case import Case


def cases() -> Iterator[Case]:
    """The cases of this family."""
    yield from ()
