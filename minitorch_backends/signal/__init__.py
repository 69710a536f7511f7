"""Window functions, under the names that PyTorch's `signal` gives them."""

__all__: list[str] = []
