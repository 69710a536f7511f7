"""Special functions."""

from typing import Protocol

from minitorch_backends.backend.arguments import A
from minitorch_backends.backend.indexing import IndexingOps


class SpecialOps(IndexingOps[A], Protocol[A]):
    """Special functions."""
