"""AdamW, under the name that PyTorch gives its module."""

from minitorch_backends.optim.adam import AdamW

__all__ = ["AdamW"]
