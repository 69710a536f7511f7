"""Overwriting all of a tensor's elements."""

from minitorch_backends.core import layouts
from minitorch_backends.core.calling import method, public
from minitorch_backends.core.checks import check_expands
from minitorch_backends.core.promotion import stored_scalar
from minitorch_backends.core.tensor import Tensor, require_tensor
from minitorch_backends.core.updates import source_value, write
from minitorch_backends.dispatch.stack import current_stack


@method()
def copy_(self: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    """Copy `src`, which may have another dtype or device and must broadcast. `non_blocking` only permits overlap."""
    if isinstance(src, int | float):
        return fill_(self, src)
    shape = self._read().shape
    check_expands("copy_", require_tensor("copy_", "src", src)._read().shape, shape)
    value = source_value(self, src)
    if value.shape != shape:
        value = current_stack()[self._backend].broadcast_to(value, shape)
    return write("copy_", self, value)


@method()
def fill_(self: Tensor, value: Tensor | float) -> Tensor:
    """Set every element to a number or a 0-d tensor."""
    if isinstance(value, Tensor):
        if value.ndim:
            raise RuntimeError(f"fill_: the value must be a 0-d tensor, got shape {list(value.shape)}")
        return copy_(self, value)
    if self._layout is not None and layouts.repeats_elements(self._layout):
        fill_(self[tuple(slice(None if stride else 1) for stride in self._layout.strides)], value)
        return self
    b, dtype = current_stack()[self._backend], self._read().dtype
    return write(
        "fill_", self, b.broadcast_to(b.full((), stored_scalar("fill_", value, dtype), dtype), self._read().shape)
    )


@public
def zero_(input: Tensor) -> Tensor:
    """Set every element to zero."""
    return fill_(input, 0)
