"""Fourier transforms."""

from typing import Protocol

from minitorch_backends.backend.arguments import A
from minitorch_backends.backend.indexing import IndexingOps


class SpectralOps(IndexingOps[A], Protocol[A]):
    """Fourier transforms."""
