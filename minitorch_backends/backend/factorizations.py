"""Matrix factorisations and solves."""

from typing import Protocol

from minitorch_backends.backend.arguments import A
from minitorch_backends.backend.indexing import IndexingOps


class FactorizationOps(IndexingOps[A], Protocol[A]):
    """Matrix factorisations and solves."""
