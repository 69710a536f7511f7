"""A complex tensor is one real tensor with a last dimension of 2, which has its storage and its place in the graph."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from minitorch_backends.backend import Layout
from minitorch_backends.backend.compose import stack
from minitorch_backends.core import dtypes
from minitorch_backends.core.routing import Encoded, wake
from minitorch_backends.core.tensor import Tensor, wrap
from minitorch_backends.dispatch.stack import current_stack


class Pairs(Encoded):
    """The value of a complex tensor. No user holds `parts`. If `conjugated`, its imaginary parts count as negated."""

    __slots__ = ("conjugated", "dtype", "parts", "shape")

    kind = "complex"

    def __init__(self, parts: Tensor, conjugated: bool) -> None:
        value = parts._read()
        self.parts, self.conjugated = parts, conjugated
        self.shape, self.dtype = value.shape[:-1], dtypes.complex_of(value.dtype)


def complex_tensor(parts: Tensor, conjugated: bool = False) -> Tensor:
    """A complex tensor that takes over a float32 or float64 one, in which the two parts of a number are neighbours."""
    result = wrap(Pairs(parts, conjugated), parts._backend)
    if (layout := parts._layout) is not None:
        result._layout = Layout(
            layout.shape[:-1], tuple([step // 2 for step in layout.strides[:-1]]), layout.offset // 2
        )
    wake(result)
    return result


def stored(tensor: Tensor) -> Tensor:
    """The real tensor that holds `tensor`, which for a real one is itself."""
    value = tensor._value
    return value.parts if type(value) is Pairs else tensor


def like(tensor: Tensor, parts: Tensor) -> Tensor:
    """The inverse of `stored`, for a view or a derivative of what holds `tensor`."""
    value = tensor._value
    return complex_tensor(parts, value.conjugated) if type(value) is Pairs else parts


def resolved(tensor: Tensor, conjugated: bool = False) -> Tensor:
    """The real and imaginary parts of a complex tensor or of its conjugate, to read. A real tensor stays as it is."""
    value = tensor._value
    if type(value) is not Pairs or value.conjugated == conjugated:
        return stored(tensor)
    real, imag = value.parts.unbind(-1)
    b = current_stack()[tensor._backend]
    return wrap(stack(b, [real._read(), b.neg(imag._read())], len(value.shape)), tensor._backend)


def stored_as(tensor: Tensor, other: Tensor) -> Tensor:
    """The inverse of `like`: what `tensor` would store if it had the value of `other`."""
    return resolved(other, type(tensor._value) is Pairs and tensor._value.conjugated)


def as_pairs(array: NDArray[Any]) -> NDArray[Any]:
    """A view of a complex array with its parts along a new last axis."""
    return np.asarray(array)[..., None].view(dtypes.PARTS[array.dtype])


def from_pairs(pairs: NDArray[Any]) -> NDArray[Any]:
    """The inverse of `as_pairs`, which copies only if the parts are not neighbours."""
    adjacent = pairs if pairs.strides[-1] == pairs.itemsize else pairs.copy()
    return adjacent.view(dtypes.complex_of(pairs.dtype))[..., 0]
