"""Products with sparse matrices."""

from typing import Protocol

from minitorch_backends.backend.arguments import A
from minitorch_backends.backend.indexing import IndexingOps


class SparseOps(IndexingOps[A], Protocol[A]):
    """Products with sparse matrices."""
