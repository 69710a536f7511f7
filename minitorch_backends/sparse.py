"""Functions of sparse tensors, under the names that PyTorch's `sparse` gives them."""

__all__: list[str] = []
