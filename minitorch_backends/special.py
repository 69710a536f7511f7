"""Special functions, under the names that PyTorch's `special` gives them."""

__all__: list[str] = []
