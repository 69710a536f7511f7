"""Window functions, under the names that PyTorch's `signal` gives them."""

from minitorch_backends.signal import windows

__all__ = ["windows"]
