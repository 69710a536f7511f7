"""Tensors that a module registers when they are assigned to it."""

from typing import Self, cast

from minitorch_backends.core.interop import as_subclass
from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.functions.creation import empty

__all__ = ["Parameter"]


class Parameter(Tensor):
    """A leaf on the storage of `data`, which `Module.parameters` lists."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        source = empty(0) if data is None else require_tensor("Parameter", "data", data)
        return cast(Self, as_subclass(source.detach(), cls).requires_grad_(requires_grad))

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"
