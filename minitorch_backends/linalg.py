"""Norms, under the names that PyTorch's `linalg` gives them."""

from minitorch_backends.functions.statistics import linalg_norm as norm
from minitorch_backends.functions.statistics import vector_norm

__all__ = ["norm", "vector_norm"]
